/* Exchanges among all the ranks of one node, each as a round through their mailboxes. */
#ifndef PYCOLL_ROUNDS_H
#define PYCOLL_ROUNDS_H

#include "support/workers.h"
#include "transport/shm/arrays.h"
#include "transport/transport.h"

/* Channel 0 carries a few bytes at most, and the others `buffer_bytes`. */
typedef struct {
    int channels;
    size_t buffer_bytes;
    int ranks;                 /* of this node */
    const int *members;        /* their ranks in the group */
    const int *local_of;       /* the reverse */
    const pycoll_link *arrays; /* the group's shared arrays, which can be lent */
    const pycoll_workers *workers;
} pycoll_node;

size_t pycoll_mailbox_bytes(const pycoll_node *node);

/* The transport takes over `mailboxes`. `handles` are by local rank. NULL if out of memory. */
pycoll_transport *pycoll_rounds_open(const pycoll_node *node, pycoll_shared_array *mailboxes,
                                     const pycoll_segment_handle *handles);

/* Whether the kernel lets this rank copy from and to the node's others. */
bool pycoll_rounds_reach_node(const pycoll_transport *transport);

#endif
