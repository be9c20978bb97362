/* A wire over uTofu, the one-sided interface of Fugaku's network.
 *
 * It wraps the wire that a group was made on, and takes over the steps of collectives between a
 * rank and its *partners*. All else stays where it was, so word of a failure always gets through.
 *
 *     wire.c -> peer.c -> short.c, signed.c (messages) -> entry.c -> records.c (rings, credits)
 *            -> memory.c -> port.c -> library.c
 */
#ifndef PYCOLL_UTOFU_H
#define PYCOLL_UTOFU_H

#include "support/workers.h"
#include "transport/wire.h"

/* Too many transfers into one node can make the driver end the job. Only partners Put to a rank, so
 * a node's ranks have this many between them, over all their groups. */
enum { PYCOLL_MOST_SENDERS = 32 };

/* What the wires of one process share. One thread at a time may use it, or any of them. */
typedef struct pycoll_utofu pycoll_utofu;

/* Open one queue for rank `local` of the `locals` on this node. The first wire opens the rest of
 * its share, so that every rank gets one before any gets two. A failure's text is only its cause.
 */
pycoll_status pycoll_utofu_open(int local, int locals, pycoll_utofu **utofu);

/* Make all wires abort, and return whether their peers have stopped writing to this process. With
 * `last_word`, peers that have not answered are told not to. */
bool pycoll_utofu_settle(pycoll_utofu *utofu, bool last_word);

/* Free the queues, while MPI still runs. After that, a wire can only be closed. */
void pycoll_utofu_shut(pycoll_utofu *utofu);

/* Once it is shut, its wires are closed, and their heap is empty. */
void pycoll_utofu_free(pycoll_utofu *utofu);

typedef struct {
    int rank, world_rank;
    /* A lane stands for an interface: lanes that differ modulo six share none, if there are six. */
    int out_lane, in_lane;
    bool is_near; /* the group's one-hop plans use it. Both ends say the same */
} pycoll_partner;

typedef struct {
    /* The most important first. Each of them lists this rank too. */
    const pycoll_partner *partners;
    int count;
    int locals;              /* the most ranks on any node */
    int lanes;               /* that a call keeps busy; a node's next rank starts after them */
    size_t break_even_bytes; /* copying this much costs as much as one registration */
    const pycoll_workers *workers; /* for such copies */
} pycoll_utofu_options;

/* All ranks do this, while nothing else uses the bootstrap channel. The new wire owns `other`, and
 * is ready once its `opening` has completed. `*wire` may be set even after a failure. */
pycoll_status pycoll_utofu_wrap(pycoll_utofu *utofu, pycoll_wire *other,
                                const pycoll_utofu_options *options, pycoll_wire **wire);

#endif
