/* A network inside one process, whose ranks are threads. It lets the whole engine run where MPI
 * cannot, as under ThreadSanitizer or qemu, and does to messages the worst that a wire may. */
#ifndef PYCOLL_LOOPBACK_H
#define PYCOLL_LOOPBACK_H

#include "transport/wire.h"

typedef struct {
    int ranks;
    int ranks_per_host; /* 0 for one */
    uint64_t seed;

    /* Each message is delayed by up to this, so those of different channels or senders overtake
     * each other. */
    double most_delay_s;
    size_t eager_bytes; /* a longer send completes only once it has met its receive */
} pycoll_loopback_options;

typedef struct pycoll_loopback pycoll_loopback;

/* NULL if out of memory. Free it after all its wires. */
pycoll_loopback *pycoll_loopback_create(const pycoll_loopback_options *options);
void pycoll_loopback_free(pycoll_loopback *network);

/* The wire of `members[rank]` among `size` members, or all ranks if `members` is NULL. They all
 * pass the same `context`, which is new to each. NULL if out of memory. */
pycoll_wire *pycoll_loopback_wire(pycoll_loopback *network, const int *members, int size, int rank,
                                  int context);

/* For a pycoll_host: its `doze`, whose `context` is an endpoint. */
void pycoll_loopback_doze(void *context, double seconds);
void *pycoll_loopback_endpoint(pycoll_loopback *network, int rank);

/* From now on, each message between these two ranks breaks their link in its direction with this
 * chance. That one and all later ones are lost, since a wire never skips a message. */
void pycoll_loopback_weaken(pycoll_loopback *network, int rank, int other, double chance);

/* The number of other ranks that this one has sent to. */
int pycoll_loopback_peers(pycoll_loopback *network, int rank);

#endif
