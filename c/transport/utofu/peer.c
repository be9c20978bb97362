#include "transport/utofu/peer.h"

#include "support/platform.h"
#include "support/report.h"

/* A channel has at most two receipts' worth of short messages that no receive has met. */
enum { MESSAGES_PER_RECEIPT = 16, MOST_UNCONFIRMED = 2 * MESSAGES_PER_RECEIPT };

enum { MAIN_RING_BYTES = 128 << 10, SIDE_RING_BYTES = 16 << 10 };

typedef enum { SHORT, RECEIPT, GRANT, REFUSAL, DIVERSION } record_kind;

typedef struct {
    uint16_t kind, channel;
    uint32_t number; /* of a long message */
    /* Only a grant has these two. */
    uint64_t stadd, bytes;
} header;

enum { SHORT_HEADER_BYTES = offsetof(header, stadd) };

_Static_assert(SHORT_HEADER_BYTES + PYCOLL_ENVELOPE_BYTES <= MAIN_RING_BYTES / 4, "a record fits");

/* A send, a receive or a record of the protocol's own. */
typedef struct {
    pycoll_link link;
    pycoll_peer *peer;
    header header;
    char *data;
    size_t bytes;
    pycoll_ticket *ticket; /* NULL if nobody waits for it */

    pycoll_lease lease;
    pycoll_target target;
    int departing; /* its Puts that have yet to leave */
    char copy[];   /* of an early message */
} message;

#define FIRST(list) PYCOLL_ITEM((list)->next, message, link)

static void move_to(pycoll_link *list, message *moved) {
    pycoll_link_remove(&moved->link);
    pycoll_link_append(list, &moved->link);
}

static message *first_on(const pycoll_link *list, int channel) {
    for (pycoll_link *link = list->next; link != list; link = link->next)
        if (PYCOLL_ITEM(link, message, link)->header.channel == channel)
            return PYCOLL_ITEM(link, message, link);
    return NULL;
}

static message *find_long(const pycoll_link *list, header wanted) {
    for (pycoll_link *link = list->next; link != list; link = link->next) {
        message *each = PYCOLL_ITEM(link, message, link);
        if (each->header.channel == wanted.channel && each->header.number == wanted.number)
            return each;
    }
    return NULL;
}

static message *add(pycoll_peer *peer, pycoll_link *list, header head, size_t room_bytes) {
    message *made = malloc(sizeof *made + room_bytes);
    if (!made) {
        peer->context->fault = "this rank is out of memory";
        return NULL;
    }
    *made = (message){.peer = peer, .header = head};
    pycoll_link_init(&made->target.link);
    pycoll_link_append(list, &made->link);
    return made;
}

static message *add_awaited(pycoll_peer *peer, pycoll_link *list, int channel, const void *data,
                            size_t bytes, pycoll_ticket *ticket) {
    message *made = add(peer, list, (header){SHORT, .channel = (uint16_t)channel}, 0);
    if (made) {
        made->data = (char *)data;
        made->bytes = bytes;
        made->ticket = ticket;
        ticket->pending++;
    }
    return made;
}

static void discard(message *done) {
    pycoll_link_remove(&done->link);
    free(done);
}

static void release_memory(message *done) {
    pycoll_link_remove(&done->target.link);
    pycoll_lease_end(done->peer->stream->memory, &done->lease);
}

static void finish(message *done) {
    release_memory(done);
    move_to(&done->peer->context->finished, done);
}

static void finish_all(pycoll_link *list) {
    while (!pycoll_link_is_alone(list))
        finish(FIRST(list));
}

bool pycoll_peer_context_reap(pycoll_peer_context *context, bool still_exist) {
    pycoll_link *list = &context->finished;
    bool any = !pycoll_link_is_alone(list);
    for (pycoll_link *link = list->next, *next; link != list; link = next) {
        message *done = PYCOLL_ITEM(link, message, link);
        next = link->next;
        if (done->ticket && still_exist)
            pycoll_ticket_count_down(done->ticket);
        free(done);
    }
    pycoll_link_init(list);
    return any;
}

/* ---- Records ---- */

static pycoll_written write_record(pycoll_peer *peer, const header *head, const void *data,
                                   size_t bytes, message *token) {
    if (!pycoll_records_is_open(peer->stream))
        return PYCOLL_NO_ROOM;
    return pycoll_records_write(peer->stream, head,
                                head->kind == GRANT ? sizeof *head : SHORT_HEADER_BYTES, data,
                                bytes, token);
}

static void empty_outbox(pycoll_peer *peer) {
    while (!pycoll_link_is_alone(&peer->outbox)) {
        message *next = FIRST(&peer->outbox);
        pycoll_written written = write_record(peer, &next->header, next->data, next->bytes, next);
        if (written == PYCOLL_NO_ROOM)
            return;
        next->departing = written == PYCOLL_QUEUED;
        if (written == PYCOLL_STARTED)
            finish(next);
        else
            move_to(&peer->leaving, next);
    }
}

static void has_left(void *token) {
    message *send = token;
    if (--send->departing == 0)
        finish(send);
}

/* ---- Short messages ---- */

static pycoll_status send_short(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                                pycoll_ticket *ticket) {
    bool is_held = peer->unconfirmed[channel] == MOST_UNCONFIRMED;
    if (!add_awaited(peer, is_held ? &peer->held : &peer->outbox, channel, data, bytes, ticket))
        return pycoll_out_of_memory("a message");
    peer->unconfirmed[channel] += !is_held;
    empty_outbox(peer);
    return PYCOLL_OK;
}

static void read_receipt(pycoll_peer *peer, int channel) {
    peer->unconfirmed[channel] -= MESSAGES_PER_RECEIPT;
    for (message *next; peer->unconfirmed[channel] < MOST_UNCONFIRMED &&
                        (next = first_on(&peer->held, channel));) {
        peer->unconfirmed[channel]++;
        move_to(&peer->outbox, next);
    }
}

static void deliver_short(message *receive, const char *payload, size_t bytes) {
    pycoll_peer *peer = receive->peer;
    uint16_t channel = receive->header.channel;
    if (bytes > receive->bytes) {
        peer->context->fault = "a message is longer than its receive";
        return;
    }
    if (bytes > 0)
        pycoll_copy(receive->data, payload, bytes);
    finish(receive);
    if (++peer->unreported[channel] == MESSAGES_PER_RECEIPT) {
        peer->unreported[channel] = 0;
        add(peer, &peer->outbox, (header){RECEIPT, .channel = channel}, 0);
    }
}

static void read_short(pycoll_peer *peer, header head, const char *payload, size_t bytes) {
    message *receive = first_on(&peer->expected, head.channel);
    message *early = receive ? NULL : add(peer, &peer->early, head, bytes);
    if (receive) {
        deliver_short(receive, payload, bytes);
    } else if (early) {
        early->bytes = bytes;
        pycoll_copy(early->copy, payload, bytes);
    }
}

static pycoll_status receive_short(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                   pycoll_ticket *ticket) {
    message *receive = add_awaited(peer, &peer->expected, channel, data, bytes, ticket);
    message *early = first_on(&peer->early, channel);
    if (!receive)
        return pycoll_out_of_memory("a message");
    if (early) {
        deliver_short(receive, early->copy, early->bytes);
        discard(early);
        empty_outbox(peer);
    }
    return PYCOLL_OK;
}

/* ---- Long messages ---- */

/* Notices keep their order, so that of the last Put speaks for all. */
static void has_landed(pycoll_target *target, uint64_t end) {
    (void)end;
    message *receive = PYCOLL_ITEM(target, message, target);
    if (receive->lease.staged && !receive->peer->context->aborted)
        pycoll_workers_copy(receive->peer->context->workers, receive->data, receive->lease.staged,
                            receive->bytes);
    finish(receive);
}

static bool grant_on_the_side(pycoll_peer *peer, const header *grant) {
    pycoll_records *best = peer->stream;
    for (pycoll_records *side = best + 1; side < peer->stream + PYCOLL_STREAMS; side++)
        if (pycoll_records_is_open(side) &&
            pycoll_records_free_s(side) < pycoll_records_free_s(best))
            best = side;
    return best != peer->stream &&
           pycoll_records_write(best, grant, sizeof *grant, NULL, 0, NULL) != PYCOLL_NO_ROOM;
}

static pycoll_status receive_long(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                  pycoll_ticket *ticket) {
    pycoll_records *stream = peer->stream;
    message *receive = add_awaited(peer, &peer->granted, channel, data, bytes, ticket);
    if (!receive)
        return pycoll_out_of_memory("a message");
    pycoll_lease_terms terms = {stream->in, true, peer->context->break_even_bytes};
    bool leased = pycoll_lease_take(stream->memory, terms, data, bytes, &receive->lease);
    if (leased) {
        receive->target.arrived = has_landed;
        receive->target.least_end = receive->target.most_end = receive->lease.stadd + bytes;
        pycoll_port_await(stream->memory->port, stream->in, &receive->target);
    }
    receive->header = (header){leased ? GRANT : REFUSAL, (uint16_t)channel,
                               peer->long_receives[channel]++, receive->lease.stadd, bytes};
    if (!grant_on_the_side(peer, &receive->header) && !add(peer, &peer->outbox, receive->header, 0))
        return pycoll_out_of_memory("a message");
    empty_outbox(peer);
    return PYCOLL_OK;
}

static void match(message *send, header grant) {
    send->header = grant;
    if (grant.kind == GRANT && grant.bytes != send->bytes)
        send->peer->context->fault = "a long message and its receive differ in length";
    else
        move_to(&send->peer->matched, send);
}

static void read_grant(pycoll_peer *peer, header grant) {
    message *send = find_long(&peer->ungranted, grant);
    if (send)
        match(send, grant);
    else
        add(peer, &peer->spare_grants, grant, 0);
}

/* Both ends post on the other wire in the order of the diversions, so the messages match there. */
static pycoll_status divert(message *send) {
    pycoll_peer *peer = send->peer;
    pycoll_wire *other = peer->context->other;
    header notice = {DIVERSION, send->header.channel, .number = send->header.number};
    /* The send is only over once the notice has left, or the peer would wait for this rank's next
     * call. */
    message *record = add_awaited(peer, &peer->outbox, notice.channel, NULL, 0, send->ticket);
    if (!record)
        return pycoll_out_of_memory("a message");
    record->header = notice;
    finish(send);
    return other->ops->send(other, (pycoll_address){peer->rank, notice.channel}, send->data,
                            send->bytes, send->ticket);
}

static void read_diversion(pycoll_peer *peer, header notice) {
    message *receive = find_long(&peer->granted, notice);
    if (receive) {
        release_memory(receive);
        move_to(&peer->diverted, receive);
    }
}

static pycoll_status receive_diverted(pycoll_peer *peer) {
    pycoll_wire *other = peer->context->other;
    pycoll_status status = PYCOLL_OK;
    while (!pycoll_link_is_alone(&peer->diverted) && status == PYCOLL_OK) {
        message *receive = FIRST(&peer->diverted);
        finish(receive);
        status = other->ops->receive(other, (pycoll_address){peer->rank, receive->header.channel},
                                     receive->data, receive->bytes, receive->ticket);
    }
    return status;
}

static bool lease_source(message *send) {
    pycoll_peer *peer = send->peer;
    pycoll_lease_terms terms = {peer->stream->out, false, peer->context->break_even_bytes};
    if (!pycoll_lease_take(peer->stream->memory, terms, send->data, send->bytes, &send->lease))
        return false;
    if (send->lease.staged)
        pycoll_workers_copy(peer->context->workers, send->lease.staged, send->data, send->bytes);
    return true;
}

static pycoll_status put_long(message *send) {
    if (send->header.kind == REFUSAL || !lease_source(send))
        return divert(send);
    for (size_t offset = 0; offset < send->bytes; offset += PYCOLL_PUT_BYTES) {
        size_t rest = send->bytes - offset;
        if (pycoll_records_put(
                send->peer->stream, send->lease.stadd + offset, send->header.stadd + offset,
                rest < PYCOLL_PUT_BYTES ? rest : PYCOLL_PUT_BYTES, send) == PYCOLL_NO_ROOM)
            return pycoll_out_of_memory("a message");
        send->departing++;
        move_to(&send->peer->leaving, send);
    }
    return PYCOLL_OK;
}

static pycoll_status put_matched(pycoll_peer *peer) {
    pycoll_status status = PYCOLL_OK;
    while (status == PYCOLL_OK && !pycoll_link_is_alone(&peer->matched) &&
           pycoll_records_is_open(peer->stream))
        status = put_long(FIRST(&peer->matched));
    empty_outbox(peer);
    return status;
}

static pycoll_status send_long(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                               pycoll_ticket *ticket) {
    message *send = add_awaited(peer, &peer->ungranted, channel, data, bytes, ticket);
    if (!send)
        return pycoll_out_of_memory("a message");
    send->header.number = peer->long_sends[channel]++;
    message *grant = find_long(&peer->spare_grants, send->header);
    if (grant) {
        match(send, grant->header);
        discard(grant);
    }
    return put_matched(peer);
}

/* ---- The peer ---- */

static void read_record(void *owner, const char *record, size_t bytes) {
    pycoll_peer *peer = owner;
    header head = {0};
    memcpy(&head, record, bytes == sizeof head ? sizeof head : SHORT_HEADER_BYTES);
    if (peer->context->aborted)
        return;
    if (bytes < SHORT_HEADER_BYTES || bytes > SHORT_HEADER_BYTES + PYCOLL_ENVELOPE_BYTES ||
        head.kind > DIVERSION || head.channel >= PYCOLL_BOOTSTRAP_CHANNEL)
        peer->context->fault = "a record arrived damaged";
    else if (head.kind == SHORT)
        read_short(peer, head, record + SHORT_HEADER_BYTES, bytes - SHORT_HEADER_BYTES);
    else if (head.kind == RECEIPT)
        read_receipt(peer, head.channel);
    else if (head.kind == DIVERSION)
        read_diversion(peer, head);
    else
        read_grant(peer, head);
}

void pycoll_peer_init(pycoll_peer *peer, int rank, pycoll_peer_context *context,
                      pycoll_utofu_memory *memory) {
    static const pycoll_records_ops ops = {read_record, has_left};
    *peer = (pycoll_peer){.context = context, .rank = rank};
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        peer->stream[way] = (pycoll_records){
            &ops, peer, memory, .ring_bytes = way == 0 ? MAIN_RING_BYTES : SIDE_RING_BYTES};
    pycoll_link *lists[] = {&peer->outbox,    &peer->held,         &peer->expected, &peer->early,
                            &peer->ungranted, &peer->spare_grants, &peer->matched,  &peer->leaving,
                            &peer->granted,   &peer->diverted};
    for (size_t at = 0; at < sizeof lists / sizeof *lists; at++)
        pycoll_link_init(lists[at]);
}

pycoll_status pycoll_peer_send(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                               pycoll_ticket *ticket) {
    return (bytes > PYCOLL_ENVELOPE_BYTES ? send_long : send_short)(peer, channel, data, bytes,
                                                                    ticket);
}

pycoll_status pycoll_peer_receive(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                  pycoll_ticket *ticket) {
    return (bytes > PYCOLL_ENVELOPE_BYTES ? receive_long : receive_short)(peer, channel, data,
                                                                          bytes, ticket);
}

static void give_up_waiting(pycoll_peer *peer) {
    pycoll_link *lists[] = {&peer->outbox,  &peer->held,      &peer->expected,
                            &peer->early,   &peer->ungranted, &peer->spare_grants,
                            &peer->matched, &peer->diverted};
    for (size_t at = 0; at < sizeof lists / sizeof *lists; at++)
        finish_all(lists[at]);
}

pycoll_status pycoll_peer_advance(pycoll_peer *peer) {
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        pycoll_records_answer(&peer->stream[way], peer->context->aborted);
    if (!peer->context->aborted) {
        pycoll_status status = receive_diverted(peer);
        return status == PYCOLL_OK ? put_matched(peer) : status;
    }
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
