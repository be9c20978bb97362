#include "transport/utofu/short.h"

#include "support/platform.h"
#include "support/report.h"

/* A channel has at most two receipts' worth of short messages that no receive has met. */
enum { MESSAGES_PER_RECEIPT = 16, MOST_UNCONFIRMED = 2 * MESSAGES_PER_RECEIPT };

static pycoll_header short_header(int channel) {
    return (pycoll_header){PYCOLL_SHORT_MESSAGE, .channel = (uint16_t)channel};
}

static pycoll_entry *first_on(const pycoll_link *list, int channel) {
    for (pycoll_link *link = list->next; link != list; link = link->next)
        if (pycoll_entry_at(link)->header.channel == channel)
            return pycoll_entry_at(link);
    return NULL;
}

pycoll_status pycoll_send_short(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                                pycoll_ticket *ticket) {
    bool is_held = peer->unconfirmed[channel] == MOST_UNCONFIRMED;
    if (!pycoll_entry_add_awaited(peer, is_held ? &peer->held : &peer->outbox,
                                  short_header(channel), data, bytes, ticket))
        return pycoll_out_of_memory("a message");
    peer->unconfirmed[channel] += !is_held;
    pycoll_empty_outbox(peer);
    return PYCOLL_OK;
}

void pycoll_read_receipt(pycoll_peer *peer, int channel) {
    peer->unconfirmed[channel] -= MESSAGES_PER_RECEIPT;
    for (pycoll_entry *next; peer->unconfirmed[channel] < MOST_UNCONFIRMED &&
                             (next = first_on(&peer->held, channel));) {
        peer->unconfirmed[channel]++;
        pycoll_entry_move(&peer->outbox, next);
    }
}

static void deliver_short(pycoll_entry *receive, const char *payload, size_t bytes) {
    pycoll_peer *peer = receive->peer;
    uint16_t channel = receive->header.channel;
    if (bytes > receive->bytes) {
        peer->context->fault = "a message is longer than its receive";
        return;
    }
    if (bytes > 0)
        pycoll_copy(receive->data, payload, bytes);
    pycoll_entry_finish(receive);
    if (++peer->unreported[channel] == MESSAGES_PER_RECEIPT) {
        peer->unreported[channel] = 0;
        pycoll_entry_add(peer, &peer->outbox, (pycoll_header){PYCOLL_RECEIPT, .channel = channel},
                         0);
    }
}

void pycoll_read_short(pycoll_peer *peer, pycoll_header head, const char *payload, size_t bytes) {
    pycoll_entry *receive = first_on(&peer->unmet, head.channel);
    pycoll_entry *early = receive ? NULL : pycoll_entry_add(peer, &peer->early, head, bytes);
    if (receive) {
        deliver_short(receive, payload, bytes);
    } else if (early) {
        early->bytes = bytes;
        pycoll_copy(early->copy, payload, bytes);
    }
}

pycoll_status pycoll_receive_short(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                   pycoll_ticket *ticket) {
    pycoll_entry *receive =
        pycoll_entry_add_awaited(peer, &peer->unmet, short_header(channel), data, bytes, ticket);
    pycoll_entry *early = first_on(&peer->early, channel);
    if (!receive)
        return pycoll_out_of_memory("a message");
    if (early) {
        deliver_short(receive, early->copy, early->bytes);
        pycoll_entry_discard(early);
        pycoll_empty_outbox(peer);
    }
    return PYCOLL_OK;
}
