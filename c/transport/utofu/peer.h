/* Messages to and from one peer.
 *
 * A short message travels in a record. A signed one waits for a *grant*, the note in which the
 * receiver says where it may land, and is then Put straight there:
 *
 *     short:   sender --[channel | payload]--> receiver
 *     signed:  sender <--[channel | signature | STADD | length]-- receiver
 *              sender ==payload==> receiver
 *
 * Notes that are written together share a record. So a call that expects all its messages at its
 * start costs one Put for each peer, and then one for each message, with no copy.
 *
 * An interface sends its Puts in order, so a grant may have to wait for another lane's long message
 * while its own link idles. But any interface can reach any link. So besides their *main* stream,
 * neighbours have a *side* stream on each interface, and a grant takes the one that is free first.
 *
 * If either end cannot get at a signed message's memory, the sender *diverts* it to the other wire.
 * A short message that comes before its receive is kept on the heap, so that the ring never stops;
 * *receipts* keep their number small. */
#ifndef PYCOLL_UTOFU_PEER_H
#define PYCOLL_UTOFU_PEER_H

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

/* The caller then sets the interfaces of the streams, and connects them. */
void pycoll_peer_init(pycoll_peer *peer, int rank, pycoll_peer_context *context,
                      pycoll_utofu_memory *memory);

pycoll_status pycoll_peer_send(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                               pycoll_ticket *ticket);
pycoll_status pycoll_peer_receive(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                  pycoll_ticket *ticket);

pycoll_status pycoll_peer_send_signed(pycoll_peer *peer, pycoll_signed_address to, const void *data,
                                      size_t bytes, pycoll_ticket *ticket);
pycoll_status pycoll_peer_receive_signed(pycoll_peer *peer, pycoll_signed_address from, void *data,
                                         size_t bytes, pycoll_ticket *ticket);

/* Grant a signed message ahead of its receive. The grant leaves when the peer next advances. */
void pycoll_peer_expect(pycoll_peer *peer, pycoll_signed_address from, void *data, size_t bytes);

/* Whether advancing could start anything. An outbox may wait for room that other peers free. */
static inline bool pycoll_peer_is_due(const pycoll_peer *peer) {
    return peer->has_news || !pycoll_link_is_alone(&peer->outbox);
}

/* Start whatever the last poll has made possible. Once the context has aborted, this gives up every
 * message that is not under way. */
pycoll_status pycoll_peer_advance(pycoll_peer *peer);

/* Finish all messages, under way or not, and stop listening. */
void pycoll_peer_close(pycoll_peer *peer);

/* Free the finished messages, and count down their tickets if those `still_exist`. Returns whether
 * there were any. */
bool pycoll_peer_context_reap(pycoll_peer_context *context, bool still_exist);

#endif
