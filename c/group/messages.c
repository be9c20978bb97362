#include "group/messages.h"

#include "group/failure.h"
#include "group/log.h"
#include "group/nearby.h"
#include "group/request.h"
#include "support/platform.h"

enum {
    MOST_ENCLOSED_BYTES = PYCOLL_ENVELOPE_BYTES - sizeof(pycoll_envelope_header) -
        sizeof(pycoll_message_header),
    PIECE_BYTES = 4 << 20, /* a payload goes in pieces, so that a long one shows progress */
    MOST_PIECES = 128,
    INVITED_CHANNEL = PYCOLL_FIRST_PAYLOAD_CHANNEL,
    FIRST_OWN_CHANNEL = INVITED_CHANNEL + 1
};

/* A message that has come before its receive. */
typedef struct {
    pycoll_match_entry by_source, by_tag;
    pycoll_message_header message;
    char payload[];
} early_message;

void pycoll_messages_init(pycoll_messages *messages) {
    pycoll_link_init(&messages->pending);
    pycoll_link_init(&messages->abandoned);
}

static bool fits_envelope(const pycoll_call *call) {
    return pycoll_call_bytes(call) <= MOST_ENCLOSED_BYTES;
}

static void complete(pycoll_request *request) {
    if (request->arguments.tag >= 0)
        pycoll_record(request, PYCOLL_BY_PAIRS);
    pycoll_request_complete(request, PYCOLL_OK);
}

static bool is_send(const pycoll_parcel *parcel) {
    return parcel->request->identity.call.collective == PYCOLL_SEND;
}

static void finish(pycoll_group *group, pycoll_parcel *parcel) {
    pycoll_messages *messages = &group->messages;
    pycoll_request *request = parcel->request;
    if (is_send(parcel) && parcel->message.channel >= FIRST_OWN_CHANNEL)
        messages->taken_channels &= ~(UINT64_C(1) << (parcel->message.channel - FIRST_OWN_CHANNEL));
    if (!is_send(parcel) && request->arguments.source)
        *request->arguments.source = parcel->peer;
    pycoll_link_remove(&parcel->link);
    free(parcel);
    complete(request);
}

void pycoll_messages_advance(pycoll_group *group) {
    while (group->messages.done) {
        pycoll_ticket *ticket = group->messages.done;
        group->messages.done = ticket->next;
        finish(group, PYCOLL_ITEM(ticket, pycoll_parcel, ticket));
    }
}

static pycoll_status post_payload(pycoll_group *group, pycoll_parcel *parcel, int channel) {
    const pycoll_arguments *arguments = &parcel->request->arguments;
    pycoll_wire *wire = group->wire;
    pycoll_address address = {parcel->peer, channel};
    size_t bytes = pycoll_call_bytes(&arguments->call);
    size_t piece = bytes / MOST_PIECES < PIECE_BYTES ? PIECE_BYTES : bytes / MOST_PIECES;
    pycoll_status status = PYCOLL_OK;
    if (piece > PYCOLL_MAX_MESSAGE_BYTES)
        piece = PYCOLL_MAX_MESSAGE_BYTES;

    for (size_t at = 0; at < bytes && status == PYCOLL_OK; at += piece) {
        size_t size = bytes - at < piece ? bytes - at : piece;
        status = is_send(parcel) ? wire->ops->send(wire, address, (const char *)arguments->in + at,
                                                   size, &parcel->ticket)
                                 : wire->ops->receive(wire, address, (char *)arguments->out + at,
                                                      size, &parcel->ticket);
    }
    return status;
}

/* ---- Sending ---- */

static void choose_channel(pycoll_messages *messages, pycoll_parcel *parcel) {
    if (messages->taken_channels != UINT64_MAX) {
        int bit = __builtin_ctzll(~messages->taken_channels);
        messages->taken_channels |= UINT64_C(1) << bit;
        parcel->message.channel = FIRST_OWN_CHANNEL + bit;
        return;
    }
    parcel->message.channel = INVITED_CHANNEL;
    parcel->message.offer.parcel = parcel;
    parcel->ticket.pending++;
    messages->uninvited++;
}

pycoll_status pycoll_send_invited(pycoll_group *group, const pycoll_message_header *message) {
    pycoll_parcel *parcel = message->offer.parcel;
    group->messages.uninvited--;
    pycoll_status status = post_payload(group, parcel, INVITED_CHANNEL);
    if (status == PYCOLL_OK)
        pycoll_ticket_count_down(&parcel->ticket);
    return status;
}

static pycoll_status send(pycoll_group *group, pycoll_parcel *parcel) {
    const pycoll_request *request = parcel->request;
    const pycoll_message_header *message = &parcel->message;
    size_t enclosed = pycoll_enclosed_bytes(message);
    pycoll_status status = PYCOLL_OK;
    if (!pycoll_pipe_header(group, parcel)) {
        if (enclosed > 0)
            pycoll_copy(parcel->payload, request->arguments.in, enclosed);
        status = group->wire->ops->send(
            group->wire, (pycoll_address){parcel->peer, PYCOLL_INBOX_CHANNEL}, &parcel->header,
            sizeof parcel->header + sizeof *message + enclosed, &parcel->ticket);
    }
    if (status == PYCOLL_OK && message->channel >= FIRST_OWN_CHANNEL)
        status = post_payload(group, parcel, message->channel);
    if (status == PYCOLL_OK && parcel->ticket.pending == 0)
        finish(group, parcel);
    return status;
}

static void address(pycoll_group *group, pycoll_parcel *parcel) {
    const pycoll_request *request = parcel->request;
    parcel->header = (pycoll_envelope_header){group->id, PYCOLL_MESSAGE};
    parcel->message = pycoll_header_of(request);
    if (!fits_envelope(&request->identity.call) && !pycoll_offer_payload(group, parcel))
        choose_channel(&group->messages, parcel);
}

/* ---- Receiving ---- */

static bool fits(pycoll_group *group, const pycoll_parcel *parcel,
                 const pycoll_message_header *message) {
    const pycoll_roster *roster = &group->roster;
    const pycoll_identity *wanted = &parcel->request->identity, *sent = &message->identity;
    if (wanted->call.count == sent->call.count && wanted->call.dtype == sent->call.dtype &&
        wanted->type_hash == sent->type_hash)
        return true;
    pycoll_text text = {0};
    pycoll_append(&text, "ranks disagree on a message with tag %lld in group \"%s\":\n  %s: ",
                  (long long)message->tag, roster->name,
                  pycoll_name_rank(roster, message->source).chars);
    pycoll_identity_describe(sent, &text);
    pycoll_append(&text, "\n  %s: ", pycoll_name_rank(roster, roster->rank).chars);
    pycoll_identity_describe(wanted, &text);
    pycoll_append(&text, "\nPass the same size and dtype on both ranks.");
    pycoll_fail_group(group, PYCOLL_ERR_MISMATCH, pycoll_blame(message->source, roster->rank),
                      text.chars);
    return false;
}

/* An enclosed payload lies just after its header. */
static bool copy_out(pycoll_parcel *parcel, const pycoll_message_header *message, size_t end) {
    size_t begin = parcel->copied;
    if (end > begin)
        pycoll_copy((char *)parcel->request->arguments.out + begin,
                    (const char *)(message + 1) + begin, end - begin);
    parcel->copied = end;
    return end > begin;
}

/* Invitations keep their order, so the payloads meet their receives on one channel. */
static pycoll_status invite(pycoll_group *group, pycoll_parcel *parcel,
                            const pycoll_message_header *message) {
    parcel->header = (pycoll_envelope_header){group->id, PYCOLL_INVITATION};
    parcel->message = *message;
    return group->wire->ops->send(group->wire, (pycoll_address){parcel->peer, PYCOLL_INBOX_CHANNEL},
                                  &parcel->header, sizeof parcel->header + sizeof *message,
                                  &parcel->ticket);
}

static pycoll_status accept(pycoll_group *group, pycoll_parcel *parcel,
                            const pycoll_message_header *message) {
    if (!fits(group, parcel, message))
        return PYCOLL_OK;
    parcel->peer = message->source;
    copy_out(parcel, message, pycoll_enclosed_bytes(message));
    pycoll_status status = message->channel        ? post_payload(group, parcel, message->channel)
                           : message->offer.parcel ? pycoll_fetch_payload(group, parcel, message)
                                                   : PYCOLL_OK;
    if (status == PYCOLL_OK && message->channel == INVITED_CHANNEL)
        status = invite(group, parcel, message);
    if (status == PYCOLL_OK && parcel->ticket.pending == 0)
        finish(group, parcel);
    return status;
}

static early_message *early_at(pycoll_match_entry *entry, int source) {
    return source == PYCOLL_ANY_PEER ? PYCOLL_ITEM(entry, early_message, by_tag)
                                     : PYCOLL_ITEM(entry, early_message, by_source);
}

static void forget(pycoll_messages *messages, early_message *early) {
    pycoll_match_remove(&messages->unexpected, &early->by_source);
    pycoll_match_remove(&messages->unexpected, &early->by_tag);
    free(early);
}

static pycoll_status receive(pycoll_group *group, pycoll_parcel *parcel) {
    pycoll_messages *messages = &group->messages;
    int64_t tag = parcel->request->arguments.tag;
    pycoll_match_entry *entry = pycoll_match_first(&messages->unexpected, parcel->peer, tag);
    if (entry) {
        early_message *early = early_at(entry, parcel->peer);
        pycoll_status status = accept(group, parcel, &early->message);
        forget(messages, early);
        return status;
    }
    if (!pycoll_match_append(&messages->unmatched, parcel->peer, tag, &parcel->entry))
        return pycoll_out_of_memory("a receive");
    messages->unmatched_on_wire += !pycoll_is_nearby(group, parcel->peer);
    return PYCOLL_OK;
}

static pycoll_parcel *first_receive(const pycoll_messages *messages, int source, int64_t tag) {
    pycoll_match_entry *entry = pycoll_match_first(&messages->unmatched, source, tag);
    return entry ? PYCOLL_ITEM(entry, pycoll_parcel, entry) : NULL;
}

static pycoll_parcel *receive_for(const pycoll_messages *messages,
                                  const pycoll_message_header *message) {
    pycoll_parcel *parcel = first_receive(messages, message->source, message->tag);
    pycoll_parcel *wildcard = first_receive(messages, PYCOLL_ANY_PEER, message->tag);
    return wildcard && (!parcel || wildcard->serial < parcel->serial) ? wildcard : parcel;
}

bool pycoll_receive_ahead(pycoll_group *group, const pycoll_message_header *message,
                          size_t missing) {
    pycoll_parcel *parcel = receive_for(&group->messages, message);
    return parcel && parcel->peer == message->source && fits(group, parcel, message) &&
           copy_out(parcel, message, pycoll_enclosed_bytes(message) - missing);
}

pycoll_status pycoll_deliver(pycoll_group *group, const pycoll_message_header *message) {
    pycoll_messages *messages = &group->messages;
    pycoll_parcel *parcel = receive_for(messages, message);
    if (parcel) {
        pycoll_match_remove(&messages->unmatched, &parcel->entry);
        messages->unmatched_on_wire -= !pycoll_is_nearby(group, parcel->peer);
        return accept(group, parcel, message);
    }

    size_t enclosed = pycoll_enclosed_bytes(message);
    early_message *early = malloc(sizeof *early + enclosed);
    if (!early)
        return pycoll_out_of_memory("a message that has come before its receive");
    *early = (early_message){.message = *message};
    pycoll_copy(early->payload, message + 1, enclosed);
    if (pycoll_match_append(&messages->unexpected, message->source, message->tag,
                            &early->by_source) &&
        pycoll_match_append(&messages->unexpected, PYCOLL_ANY_PEER, message->tag, &early->by_tag))
        return PYCOLL_OK;
    forget(messages, early);
    return pycoll_out_of_memory("a message that has come before its receive");
}

/* ---- Both ---- */

pycoll_status pycoll_post_message(pycoll_group *group, pycoll_request *request) {
    pycoll_messages *messages = &group->messages;
    const pycoll_call *call = &request->identity.call;
    bool sends = call->collective == PYCOLL_SEND;
    if (sends && pycoll_pipe_send(group, request)) {
        complete(request);
        return PYCOLL_OK;
    }
    pycoll_parcel *parcel =
        malloc(sizeof *parcel + (sends && fits_envelope(call) ? pycoll_call_bytes(call) : 0));
    if (!parcel)
        return pycoll_out_of_memory("a message");
    *parcel = (pycoll_parcel){.request = request,
                              .ticket.done = &messages->done,
                              .serial = messages->posted++,
                              .peer = call->root < 0 ? PYCOLL_ANY_PEER : call->root,
                              .last_pending = -1};
    if (sends)
        address(group, parcel);
    pycoll_link_append(&messages->pending, &parcel->link);
    pycoll_activate(group);
    pycoll_status status = sends ? send(group, parcel) : receive(group, parcel);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    return PYCOLL_OK;
}

static void forget_early_messages(pycoll_messages *messages) {
    int source;
    for (pycoll_match_entry *entry; (entry = pycoll_match_any(&messages->unexpected, &source));)
        forget(messages, early_at(entry, source));
}

/* The wire may still use a parcel, so it stays. */
void pycoll_messages_abort(pycoll_group *group) {
    pycoll_messages *messages = &group->messages;
    while (pycoll_has_messages(group)) {
        pycoll_parcel *parcel = PYCOLL_ITEM(messages->pending.next, pycoll_parcel, link);
        pycoll_link_remove(&parcel->link);
        pycoll_link_append(&messages->abandoned, &parcel->link);
        pycoll_match_remove(&messages->unmatched, &parcel->entry);
        parcel->ticket.done = NULL;
        pycoll_request_complete(parcel->request, group->watchdog.failure.status);
    }
    messages->done = NULL;
    messages->unmatched_on_wire = messages->uninvited = 0;
    messages->pipe_is_bypassed = false;
    if (group->pipes)
        pycoll_pipes_abort(group->pipes);
    forget_early_messages(messages);
}

void pycoll_messages_free(pycoll_messages *messages) {
    forget_early_messages(messages);
    for (pycoll_link *link = messages->abandoned.next, *next; link != &messages->abandoned;
         link = next) {
        next = link->next;
        free(PYCOLL_ITEM(link, pycoll_parcel, link));
    }
    free(messages->peers);
}
