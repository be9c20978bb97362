/* A transport moves the messages of one step of a collective: an *exchange*. It is all that the
 * executor knows of the outside. There are two: envelopes.c on any wire, and shm/rounds.c.
 *
 *     post -> test, until it has arrived -> (use the data) -> release, until it is over
 *
 * A channel has one exchange at a time. Data is only ever handed over from a rank whose exchange
 * has the same signature. */
#ifndef PYCOLL_TRANSPORT_H
#define PYCOLL_TRANSPORT_H

#include "transport/wire.h"

typedef struct {
    int peer;
    size_t bytes;
    /* A receive's is the place where it may land. Once it has arrived, it is where the data really
     * is, which may be the sender's memory: reductions then need no copy. */
    char *data;
    size_t mailbox_offset; /* within a node: its place in the sender's buffer */
    bool pushed;           /* with zero copy: the sender moves it, not the receiver */

    /* The transport's own. */
    pycoll_ticket ticket;
    void *envelope;
    bool posted;
} pycoll_message;

typedef struct {
    int channel;
    uint64_t signature;
    int sends, receives;
    pycoll_message *send, *receive;

    /* These three are alike on all ranks of the step. */
    bool is_expected;    /* the receives were given to `expect`, and so land in their places */
    bool single_readers; /* no two sends have the same data */
    bool zero_copy;      /* ranks reach into each other's buffers, if all of them ask for that */

    bool overwrites_sends; /* using the data changes what was sent */
    bool will_reply;       /* the next exchange returns each receive's result to its sender */
    bool streams; /* the receives are only copied, past the caches, and the call reads them no more
                   */

    /* What the transport has found. */
    bool reply_in_place; /* write the results over the receives as well: that is the reply */
    bool declined;       /* only some ranks asked for zero copy. Nothing arrived: start again */
    bool disagrees;      /* a peer is in another call, so this will never arrive */
} pycoll_exchange;

typedef struct pycoll_transport pycoll_transport;

typedef struct {
    pycoll_status (*post)(pycoll_transport *transport, pycoll_exchange *exchange);
    /* Both return PYCOLL_PENDING until they succeed or fail. */
    pycoll_status (*test)(pycoll_transport *transport, pycoll_exchange *exchange);
    pycoll_status (*release)(pycoll_transport *transport, pycoll_exchange *exchange);
    /* The channel's part in the call is over, so whatever is left to copy must land now. */
    void (*finish)(pycoll_transport *transport, int channel);
    /* Look for news between tests. */
    pycoll_status (*progress)(pycoll_transport *transport);
    /* List up to `most` of the peers that the exchange waits for, and return their number. */
    int (*awaited)(const pycoll_transport *transport, const pycoll_exchange *exchange, int *peers,
                   int most);
    /* Give up an exchange for good. No peer starts to write into its buffers after this. */
    void (*abort)(pycoll_transport *transport, pycoll_exchange *exchange);
    void (*close)(pycoll_transport *transport);
    /* Between nodes only: a later exchange will have this receive, whose place is free already. */
    void (*expect)(pycoll_transport *transport, pycoll_signed_address from, void *data,
                   size_t bytes);
} pycoll_transport_ops;

struct pycoll_transport {
    const pycoll_transport_ops *ops;
};

#endif
