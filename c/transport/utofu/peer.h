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

#include "transport/utofu/lists.h"

/* The caller then sets the interfaces of the streams, and connects them. */
void pycoll_peer_init(pycoll_peer *peer, int rank, pycoll_peer_context *context,
                      pycoll_utofu_memory *memory);

/* Whether advancing could start anything. An outbox may wait for room that other peers free. */
static inline bool pycoll_peer_is_due(const pycoll_peer *peer) {
    return peer->has_news || !pycoll_link_is_alone(&peer->outbox);
}

/* Start whatever the last poll has made possible. Once the context has aborted, this gives up every
 * message that is not under way. */
pycoll_status pycoll_peer_advance(pycoll_peer *peer);

/* Finish all messages, under way or not, and stop listening. */
void pycoll_peer_close(pycoll_peer *peer);

#endif
