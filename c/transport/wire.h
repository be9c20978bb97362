/* A wire carries messages between the ranks of one group. It is all that a network has to offer.
 *
 * Messages from one rank to another on one channel match that rank's receives in the order of
 * posting. A message is never longer than its receive, but one of up to PYCOLL_ENVELOPE_BYTES may
 * be shorter. A rank may send to itself. A wire is used by one thread at a time.
 *
 * Some wires also carry *signed* messages, which match only among themselves. One is as long as its
 * receive, waits for that, and never arrives if their signatures differ. */
#ifndef PYCOLL_WIRE_H
#define PYCOLL_WIRE_H

#include "topology/machine.h"

enum {
    /* The channels below this one carry the steps of collectives, one pipeline slot each. */
    PYCOLL_BOOTSTRAP_CHANNEL = 62,
    PYCOLL_INBOX_CHANNEL = 63, /* envelopes, received from PYCOLL_ANY_PEER */
    /* From here on, a send completes only once it has met its receive. */
    PYCOLL_FIRST_PAYLOAD_CHANNEL = 64,
    PYCOLL_ENVELOPE_BYTES = 16 << 10,
    PYCOLL_ANY_PEER = -1
};

typedef struct {
    int peer, channel;
} pycoll_address;

typedef struct {
    int peer, channel;
    uint64_t signature;
} pycoll_signed_address;

/* Counts its owner's unfinished messages. When the last completes, it is pushed on `*done`, unless
 * that is NULL. */
typedef struct pycoll_ticket {
    int pending;
    struct pycoll_ticket **done, *next;
} pycoll_ticket;

/* A wire calls this, from `progress` only, when a message that counted itself has completed. */
static inline void pycoll_ticket_count_down(pycoll_ticket *ticket) {
    if (--ticket->pending == 0 && ticket->done) {
        ticket->next = *ticket->done;
        *ticket->done = ticket;
    }
}

/* Memory that a network reaches without registering it again. It outlives the wires. */
typedef struct pycoll_heap {
    void *(*allocate)(struct pycoll_heap *heap, size_t bytes);
    void (*release)(struct pycoll_heap *heap, void *data, size_t bytes); /* `data` may be NULL */
} pycoll_heap;

typedef struct pycoll_wire pycoll_wire;

typedef struct {
    /* Start a message, and add 1 to `ticket->pending` unless it is complete already. */
    pycoll_status (*send)(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket);
    pycoll_status (*receive)(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket);
    /* Whether an envelope waits in the inbox for a receive. */
    bool (*probe)(pycoll_wire *wire);
    /* Count down what has completed, and set `*moved` if anything has. */
    pycoll_status (*progress)(pycoll_wire *wire, bool *moved);
    /* Complete, with no data, the receives that no message has met. The inbox goes on working. */
    void (*abort)(pycoll_wire *wire);
    /* Free the wire. Only a receive on the inbox may still be pending. */
    void (*close)(pycoll_wire *wire);
    /* Where this rank runs. Ranks with equal `*host` share their memory. */
    void (*locate)(pycoll_wire *wire, pycoll_location *location, uint64_t *host);
    /* Optional: the network library's own allreduce. `in` and `out` are apart. */
    pycoll_status (*allreduce)(pycoll_wire *wire, const void *in, void *out, size_t count,
                               pycoll_dtype dtype, pycoll_op op, pycoll_ticket *ticket);
    /* Optional: whether messages to and from this peer may be signed. Long ones then must be. */
    bool (*signs)(pycoll_wire *wire, int peer);
    pycoll_status (*send_signed)(pycoll_wire *wire, pycoll_signed_address to, const void *data,
                                 size_t bytes, pycoll_ticket *ticket);
    pycoll_status (*receive_signed)(pycoll_wire *wire, pycoll_signed_address from, void *data,
                                    size_t bytes, pycoll_ticket *ticket);
    /* Let a signed message land from now on, though its receive is posted later. */
    void (*expect)(pycoll_wire *wire, pycoll_signed_address from, void *data, size_t bytes);
    /* Optional: a call's messages are about to use this buffer, or have finished with it. */
    void (*expose)(pycoll_wire *wire, const void *data, size_t bytes, bool writable);
    void (*withdraw)(pycoll_wire *wire, const void *data, size_t bytes, bool writable);
} pycoll_wire_ops;

struct pycoll_wire {
    const pycoll_wire_ops *ops;
    int rank, size;
    uintptr_t mpi_comm; /* the handle of its private communicator, if it has one of its own */
    /* Pending until the wire is private. Only the inbox works before that, through the program's
     * own communicator, so it is only for a job that has already failed. */
    pycoll_ticket opening;
    bool established;  /* the making of the group is over, so that communicator is out of bounds */
    pycoll_heap *heap; /* for scratch space; NULL if any memory will do */
    /* The longest eager message within a host, if the wire uses shared memory there. Otherwise 0.
     */
    size_t host_eager_bytes;
};

#endif
