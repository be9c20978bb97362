/* What a rank keeps about one peer. peer.h says how messages move between the two. */
#ifndef PYCOLL_UTOFU_LISTS_H
#define PYCOLL_UTOFU_LISTS_H

#include "support/workers.h"
#include "transport/utofu/records.h"

/* What the peers of one wire share. */
typedef struct {
    pycoll_wire *other;
    const pycoll_workers *workers;
    size_t break_even_bytes;
    pycoll_link finished; /* messages whose tickets are yet to be counted down */
    bool aborted;
    const char *fault; /* what has gone wrong on this rank, if anything */
} pycoll_peer_context;

enum { PYCOLL_STREAMS = 1 + PYCOLL_MOST_QUEUES }; /* the main one comes first */

typedef struct {
    pycoll_records stream[PYCOLL_STREAMS];
    pycoll_peer_context *context;
    int rank;
    bool has_news; /* since it last advanced */

    /* Lists of entries, each in the order of posting. */
    pycoll_link outbox;       /* records that wait for room */
    pycoll_link held;         /* short sends that wait for a receipt */
    pycoll_link unmet;        /* short receives */
    pycoll_link early;        /* short messages without a receive */
    pycoll_link ungranted;    /* signed sends */
    pycoll_link spare_grants; /* without a send */
    pycoll_link matched;      /* signed sends that have their grant */
    pycoll_link leaving;      /* sends that the interface has */
    pycoll_link granted;      /* signed receives, posted or only expected */
    pycoll_link diverted;     /* signed receives to post on the other wire */

    /* Signed messages are numbered on each channel, since grants may overtake each other. */
    struct {
        uint32_t sends, grants, receives;
    } numbered[PYCOLL_BOOTSTRAP_CHANNEL];
    uint8_t unconfirmed[PYCOLL_BOOTSTRAP_CHANNEL], unreported[PYCOLL_BOOTSTRAP_CHANNEL];
} pycoll_peer;

#endif
