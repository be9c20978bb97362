#include "group/nearby.h"

#include "group/failure.h"

#include <errno.h>

enum {
    /* Up to this, a second copy costs less than the system calls and the replies. */
    MOST_PIPED_BYTES = 128 << 10,
    PAGE_BYTES = 4096
};

static int local_rank(const pycoll_group *group, int rank) {
    return group->embedding->local_of[rank];
}

static bool pipe_message(pycoll_group *group, int peer, const pycoll_message_header *message,
                         const void *payload) {
    struct {
        pycoll_envelope_header header;
        pycoll_message_header message;
    } envelope = {{group->id, PYCOLL_MESSAGE}, *message};
    return pycoll_pipe_write(group->pipes, local_rank(group, peer), &envelope, sizeof envelope,
                             payload, pycoll_enclosed_bytes(message));
}

bool pycoll_pipe_send(pycoll_group *group, const pycoll_request *request) {
    const pycoll_call *call = &request->identity.call;
    size_t bytes = pycoll_call_bytes(call);
    if (bytes > MOST_PIPED_BYTES || !pycoll_is_nearby(group, call->root))
        return false;
    pycoll_message_header message = pycoll_header_of(request);
    return pipe_message(group, call->root, &message, request->arguments.in);
}

bool pycoll_pipe_header(pycoll_group *group, const pycoll_parcel *parcel) {
    const pycoll_message_header *message = &parcel->message;
    if (!pycoll_is_nearby(group, parcel->peer))
        return false;
    if (pycoll_enclosed_bytes(message) == 0 && pipe_message(group, parcel->peer, message, NULL))
        return true;
    pycoll_pipe_bypass(group->pipes, local_rank(group, parcel->peer));
    return false;
}

static pycoll_status send_reply(pycoll_group *group, int peer, pycoll_reply reply) {
    reply.source = group->roster.rank;
    pycoll_envelope_header header = {group->id, PYCOLL_REPLY};
    if (pycoll_pipe_write(group->pipes, local_rank(group, peer), &header, sizeof header, &reply,
                          sizeof reply))
        return PYCOLL_OK;
    pycoll_pipe_bypass(group->pipes, local_rank(group, peer));
    return pycoll_outbox_send(group, &peer, 1, PYCOLL_REPLY, &reply, sizeof reply);
}

/* A rank that has taken its memory back has failed, and its verdict is on the way. */
static pycoll_status give_up_copy(pycoll_group *group, int peer) {
    if (errno == ECANCELED)
        return PYCOLL_OK;
    pycoll_text text = {0};
    pycoll_append(&text, "the memory of %s is out of reach for a message in group \"%s\": %s.",
                  pycoll_name_rank(&group->roster, peer).chars, group->roster.name,
                  strerror(errno));
    pycoll_fail_group(group, PYCOLL_ERR_PEER, pycoll_blame(peer, peer), text.chars);
    return PYCOLL_OK;
}

bool pycoll_offer_payload(pycoll_group *group, pycoll_parcel *parcel) {
    const pycoll_request *request = parcel->request;
    if (!pycoll_is_nearby(group, parcel->peer))
        return false;
    int own = local_rank(group, group->roster.rank), peer = local_rank(group, parcel->peer);
    if (!pycoll_pipes_reach(group->pipes, peer, own))
        return false;
    bool blocks = atomic_load_explicit(&request->owners, memory_order_relaxed) == 0;
    parcel->message.offer = (pycoll_offer){parcel, (uintptr_t)request->arguments.in};
    parcel->message.would_help = blocks && pycoll_pipes_reach(group->pipes, own, peer);
    parcel->ticket.pending++;
    return true;
}

pycoll_status pycoll_fetch_payload(pycoll_group *group, pycoll_parcel *parcel,
                                   const pycoll_message_header *message) {
    char *out = parcel->request->arguments.out;
    size_t bytes = pycoll_call_bytes(&message->identity.call), head = 0;
    pycoll_status status = PYCOLL_OK;
    if (message->would_help && bytes > MOST_PIPED_BYTES) {
        head = bytes / 2 - ((uintptr_t)out + bytes / 2) % PAGE_BYTES;
        parcel->ticket.pending++;
        status = send_reply(group, parcel->peer,
                            (pycoll_reply){.parcel = message->offer.parcel,
                                           .invitation = {parcel, (uintptr_t)out},
                                           .head_bytes = head});
    }
    if (status != PYCOLL_OK)
        return status;
    if (pycoll_pipes_pull(group->pipes, local_rank(group, parcel->peer), out + head,
                          message->offer.address + head, bytes - head))
        return send_reply(group, parcel->peer, (pycoll_reply){.parcel = message->offer.parcel});
    parcel->ticket.pending++; /* for good */
    return give_up_copy(group, parcel->peer);
}

pycoll_status pycoll_take_reply(pycoll_group *group, const pycoll_reply *reply) {
    pycoll_parcel *parcel = reply->parcel;
    if (reply->head_bytes == 0) {
        pycoll_ticket_count_down(&parcel->ticket);
        return PYCOLL_OK;
    }
    if (pycoll_pipes_push(group->pipes, local_rank(group, parcel->peer),
                          parcel->request->arguments.in, reply->invitation.address,
                          reply->head_bytes))
        return send_reply(group, parcel->peer, (pycoll_reply){.parcel = reply->invitation.parcel});
    parcel->ticket.pending++; /* for good */
    return give_up_copy(group, parcel->peer);
}
