#include "transport/utofu/peer.h"

#include "transport/utofu/short.h"
#include "transport/utofu/signed.h"

#include <string.h>

enum { MAIN_RING_BYTES = 128 << 10, SIDE_RING_BYTES = 16 << 10 };

_Static_assert(PYCOLL_SHORT_HEADER_BYTES + PYCOLL_ENVELOPE_BYTES <= MAIN_RING_BYTES / 4,
               "a record fits");

static void has_left(void *token) {
    pycoll_entry *send = token;
    if (--send->departing == 0)
        pycoll_entry_finish(send);
}

/* Returns the length of the note or short message that `data` starts with, or 0 if it is damaged.
 */
static size_t read_next(pycoll_peer *peer, const char *data, size_t bytes) {
    pycoll_header head = {0};
    memcpy(&head, data, bytes < sizeof head ? bytes : sizeof head);
    size_t least_bytes =
        head.kind == PYCOLL_SHORT_MESSAGE ? PYCOLL_SHORT_HEADER_BYTES : sizeof head;
    if (bytes < least_bytes || bytes > PYCOLL_SHORT_HEADER_BYTES + PYCOLL_ENVELOPE_BYTES ||
        head.kind > PYCOLL_DIVERSION || head.channel >= PYCOLL_BOOTSTRAP_CHANNEL)
        return 0;
    if (head.kind == PYCOLL_SHORT_MESSAGE)
        pycoll_read_short(peer, head, data + PYCOLL_SHORT_HEADER_BYTES,
                          bytes - PYCOLL_SHORT_HEADER_BYTES);
    else if (head.kind == PYCOLL_RECEIPT)
        pycoll_read_receipt(peer, head.channel);
    else if (head.kind == PYCOLL_DIVERSION)
        pycoll_read_diversion(peer, head);
    else
        pycoll_read_grant(peer, head);
    return head.kind == PYCOLL_SHORT_MESSAGE ? bytes : sizeof head;
}

static void read_record(void *owner, const char *record, size_t bytes) {
    pycoll_peer *peer = owner;
    for (size_t done = 0, read; done < bytes && !peer->context->aborted; done += read) {
        read = read_next(peer, record + done, bytes - done);
        if (read == 0) {
            peer->context->fault = "a record arrived damaged";
            return;
        }
    }
}

static void notify(void *owner) {
    ((pycoll_peer *)owner)->has_news = true;
}

void pycoll_peer_init(pycoll_peer *peer, int rank, pycoll_peer_context *context,
                      pycoll_utofu_memory *memory) {
    static const pycoll_records_ops ops = {read_record, has_left, notify};
    *peer = (pycoll_peer){.context = context, .rank = rank};
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        peer->stream[way] = (pycoll_records){
            &ops, peer, memory, .ring_bytes = way == 0 ? MAIN_RING_BYTES : SIDE_RING_BYTES};
    pycoll_link *lists[] = {&peer->outbox,    &peer->held,         &peer->unmet,   &peer->early,
                            &peer->ungranted, &peer->spare_grants, &peer->matched, &peer->leaving,
                            &peer->granted,   &peer->diverted};
    for (size_t at = 0; at < sizeof lists / sizeof *lists; at++)
        pycoll_link_init(lists[at]);
}

static void finish_all(pycoll_link *list) {
    while (!pycoll_link_is_alone(list))
        pycoll_entry_finish(pycoll_entry_at(list->next));
}

static void give_up_waiting(pycoll_peer *peer) {
    pycoll_link *lists[] = {&peer->outbox,    &peer->held,         &peer->unmet,   &peer->early,
                            &peer->ungranted, &peer->spare_grants, &peer->matched, &peer->diverted};
    for (size_t at = 0; at < sizeof lists / sizeof *lists; at++)
        finish_all(lists[at]);
}

pycoll_status pycoll_peer_advance(pycoll_peer *peer) {
    peer->has_news = false;
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        pycoll_records_answer(&peer->stream[way], peer->context->aborted);
    if (!peer->context->aborted)
        return pycoll_advance_signed(peer);
    give_up_waiting(peer);
    if (peer->stream->heard_goodbye) /* until then, the peer may use its grants */
        finish_all(&peer->granted);
    return PYCOLL_OK;
}

void pycoll_peer_close(pycoll_peer *peer) {
    give_up_waiting(peer);
    finish_all(&peer->granted);
    finish_all(&peer->leaving);
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        pycoll_records_close(&peer->stream[way]);
}
