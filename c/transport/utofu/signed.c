#include "transport/utofu/signed.h"

#include "support/report.h"

static pycoll_header header_of(pycoll_record_kind kind, pycoll_signed_address address,
                               uint32_t number) {
    return (pycoll_header){kind, (uint16_t)address.channel, number, .signature = address.signature};
}

static pycoll_entry *find_signed(const pycoll_link *list, pycoll_header wanted) {
    for (pycoll_link *link = list->next; link != list; link = link->next) {
        pycoll_entry *each = pycoll_entry_at(link);
        if (each->header.channel == wanted.channel && each->header.number == wanted.number &&
            each->header.signature == wanted.signature)
            return each;
    }
    return NULL;
}

/* ---- Receiving ---- */

/* Notices keep their order, so that of the last Put speaks for all. */
static void has_landed(pycoll_target *target, uint64_t end) {
    (void)end;
    pycoll_entry *receive = PYCOLL_ITEM(target, pycoll_entry, target);
    if (receive->lease.staged && !receive->peer->context->aborted)
        pycoll_workers_copy(receive->peer->context->workers, receive->data, receive->lease.staged,
                            receive->bytes);
    pycoll_entry_finish(receive);
}

static bool grant_on_the_side(pycoll_peer *peer, const pycoll_header *grant) {
    pycoll_records *best = peer->stream;
    for (pycoll_records *side = best + 1; side < peer->stream + PYCOLL_STREAMS; side++)
        if (pycoll_records_is_open(side) &&
            pycoll_records_free_s(side) < pycoll_records_free_s(best))
            best = side;
    return best != peer->stream &&
           pycoll_records_write(best, grant, sizeof *grant, NULL, 0, NULL) != PYCOLL_NO_ROOM;
}

/* Make a place ready for the channel's next message. The caller sends the header as the grant. */
static pycoll_entry *make_grant(pycoll_peer *peer, pycoll_signed_address from, void *data,
                                size_t bytes) {
    pycoll_records *stream = peer->stream;
    pycoll_header head = header_of(PYCOLL_REFUSAL, from, peer->numbered[from.channel].grants++);
    pycoll_entry *receive = pycoll_entry_add(peer, &peer->granted, head, 0);
    if (!receive)
        return NULL;
    receive->data = data;
    receive->bytes = receive->header.bytes = bytes;
    pycoll_lease_terms terms = {stream->in, true, peer->context->break_even_bytes};
    if (pycoll_lease_take(stream->memory, terms, data, bytes, &receive->lease)) {
        receive->header.kind = PYCOLL_GRANT;
        receive->header.stadd = receive->lease.stadd;
        receive->target.arrived = has_landed;
        receive->target.least_end = receive->target.most_end = receive->lease.stadd + bytes;
        pycoll_port_await(stream->memory->port, stream->in, &receive->target);
    }
    return receive;
}

void pycoll_expect_signed(pycoll_peer *peer, pycoll_signed_address from, void *data, size_t bytes) {
    const pycoll_entry *receive = make_grant(peer, from, data, bytes);
    if (receive)
        pycoll_entry_add(peer, &peer->outbox, receive->header, 0);
}

static pycoll_status receive_diverted(pycoll_peer *peer) {
    pycoll_wire *other = peer->context->other;
    pycoll_status status = PYCOLL_OK;
    for (pycoll_link *link = peer->diverted.next; link != &peer->diverted && status == PYCOLL_OK;) {
        pycoll_entry *receive = pycoll_entry_at(link);
        link = link->next;
        if (!receive->ticket) /* it is only expected so far */
            continue;
        pycoll_entry_finish(receive);
        status = other->ops->receive(other, (pycoll_address){peer->rank, receive->header.channel},
                                     receive->data, receive->bytes, receive->ticket);
    }
    return status;
}

/* An expected message that is on neither list has landed already. */
static pycoll_status receive_expected(pycoll_peer *peer, pycoll_header wanted,
                                      pycoll_ticket *ticket) {
    pycoll_entry *receive = find_signed(&peer->granted, wanted);
    receive = receive ? receive : find_signed(&peer->diverted, wanted);
    if (peer->context->fault) /* then it may never have been listed */
        return pycoll_fail(PYCOLL_ERR_MPI, "the uTofu transport failed: %s.", peer->context->fault);
    if (receive)
        pycoll_entry_await(receive, ticket);
    return receive_diverted(peer);
}

pycoll_status pycoll_receive_signed(pycoll_peer *peer, pycoll_signed_address from, void *data,
                                    size_t bytes, pycoll_ticket *ticket) {
    uint32_t number = peer->numbered[from.channel].receives++;
    if (number != peer->numbered[from.channel].grants)
        return receive_expected(peer, header_of(PYCOLL_GRANT, from, number), ticket);
    pycoll_entry *receive = make_grant(peer, from, data, bytes);
    if (!receive || (!grant_on_the_side(peer, &receive->header) &&
                     !pycoll_entry_add(peer, &peer->outbox, receive->header, 0)))
        return pycoll_out_of_memory("a message");
    pycoll_entry_await(receive, ticket);
    pycoll_empty_outbox(peer);
    return PYCOLL_OK;
}

/* ---- Sending ---- */

static void match(pycoll_entry *send, pycoll_header grant) {
    send->header = grant;
    if (grant.kind == PYCOLL_GRANT && grant.bytes != send->bytes)
        send->peer->context->fault = "a message and its receive differ in length";
    else
        pycoll_entry_move(&send->peer->matched, send);
}

void pycoll_read_grant(pycoll_peer *peer, pycoll_header grant) {
    pycoll_entry *send = find_signed(&peer->ungranted, grant);
    if (send)
        match(send, grant);
    else
        pycoll_entry_add(peer, &peer->spare_grants, grant, 0);
}

/* Both ends post on the other wire in the order of the diversions, so the messages match there. */
static pycoll_status divert(pycoll_entry *send) {
    pycoll_peer *peer = send->peer;
    pycoll_wire *other = peer->context->other;
    pycoll_header notice = send->header;
    notice.kind = PYCOLL_DIVERSION;
    /* The send is only over once the notice has left, or the peer would wait for this rank's next
     * call. */
    if (!pycoll_entry_add_awaited(peer, &peer->outbox, notice, NULL, 0, send->ticket))
        return pycoll_out_of_memory("a message");
    pycoll_entry_finish(send);
    return other->ops->send(other, (pycoll_address){peer->rank, notice.channel}, send->data,
                            send->bytes, send->ticket);
}

void pycoll_read_diversion(pycoll_peer *peer, pycoll_header notice) {
    pycoll_entry *receive = find_signed(&peer->granted, notice);
    if (receive) {
        pycoll_entry_release_memory(receive);
        pycoll_entry_move(&peer->diverted, receive);
    }
}

static bool lease_source(pycoll_entry *send) {
    pycoll_peer *peer = send->peer;
    pycoll_lease_terms terms = {peer->stream->out, false, peer->context->break_even_bytes};
    if (!pycoll_lease_take(peer->stream->memory, terms, send->data, send->bytes, &send->lease))
        return false;
    if (send->lease.staged)
        pycoll_workers_copy(peer->context->workers, send->lease.staged, send->data, send->bytes);
    return true;
}

static pycoll_status put_granted(pycoll_entry *send) {
    if (send->header.kind == PYCOLL_REFUSAL || !lease_source(send))
        return divert(send);
    for (size_t offset = 0; offset < send->bytes; offset += PYCOLL_PUT_BYTES) {
        size_t rest = send->bytes - offset;
        if (pycoll_records_put(
                send->peer->stream, send->lease.stadd + offset, send->header.stadd + offset,
                rest < PYCOLL_PUT_BYTES ? rest : PYCOLL_PUT_BYTES, send) == PYCOLL_NO_ROOM)
            return pycoll_out_of_memory("a message");
        send->departing++;
        pycoll_entry_move(&send->peer->leaving, send);
    }
    return PYCOLL_OK;
}

static pycoll_status put_matched(pycoll_peer *peer) {
    pycoll_status status = PYCOLL_OK;
    while (status == PYCOLL_OK && !pycoll_link_is_alone(&peer->matched) &&
           pycoll_records_is_open(peer->stream))
        status = put_granted(pycoll_entry_at(peer->matched.next));
    pycoll_empty_outbox(peer);
    return status;
}

pycoll_status pycoll_send_signed(pycoll_peer *peer, pycoll_signed_address to, const void *data,
                                 size_t bytes, pycoll_ticket *ticket) {
    pycoll_header head = header_of(PYCOLL_GRANT, to, peer->numbered[to.channel].sends++);
    pycoll_entry *send =
        pycoll_entry_add_awaited(peer, &peer->ungranted, head, data, bytes, ticket);
    if (!send)
        return pycoll_out_of_memory("a message");
    pycoll_entry *grant = find_signed(&peer->spare_grants, send->header);
    if (grant) {
        match(send, grant->header);
        pycoll_entry_discard(grant);
    }
    return put_matched(peer);
}

pycoll_status pycoll_advance_signed(pycoll_peer *peer) {
    pycoll_status status = receive_diverted(peer);
    return status == PYCOLL_OK ? put_matched(peer) : status;
}
