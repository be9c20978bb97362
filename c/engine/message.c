/* Sends and receives. An envelope goes ahead of each payload, so that the receiver can check the
 * dtype and the count before any data lands. They do not queue behind the group's collectives. */
#include "engine/state.h"

#include <math.h>

/* A payload goes in pieces, so that a long one shows progress. */
enum { PIECE_BYTES = 4 << 20, MOST_PIECES = 128 };

static const double PING_S = 1.0;

typedef struct {
    pycoll_call call;
    int source, payload_tag;
} envelope;

struct pycoll_message {
    pycoll_message *next;
    pycoll_request *request; /* NULL after a failure, when only MPI still uses this */
    int *source;
    int tag, pending, last_pending;
    bool opened; /* the payload has been posted */
    double since_s, polled_s, ping_at_s, warn_at_s;
    envelope envelope;
};

int pycoll_largest_tag(void) {
    return (pycoll_abi.tag_ub >> PYCOLL_CHANNEL_BITS) - 1;
}

static pycoll_status post_payload(pycoll_group *group, pycoll_message *message, int peer) {
    const pycoll_request *request = message->request;
    pycoll_address address = {group->comm, peer, message->envelope.payload_tag};
    size_t bytes = pycoll_call_bytes(&request->call);
    size_t piece = bytes / MOST_PIECES < PIECE_BYTES ? PIECE_BYTES : bytes / MOST_PIECES;
    pycoll_status status = PYCOLL_OK;
    if (piece > PYCOLL_MAX_MESSAGE_BYTES)
        piece = PYCOLL_MAX_MESSAGE_BYTES;

    message->opened = true;
    for (size_t begin = 0; begin < bytes && status == PYCOLL_OK; begin += piece) {
        char *data = (char *)request->out + begin;
        size_t size = bytes - begin < piece ? bytes - begin : piece;
        status =
            request->call.collective == PYCOLL_SEND
                ? pycoll_flight_send(&group->flight, address, data, size, &message->pending)
                : pycoll_flight_receive(&group->flight, address, data, size, &message->pending);
    }
    return status;
}

static pycoll_status post_envelope(pycoll_group *group, pycoll_message *message) {
    const pycoll_call *call = &message->request->call;
    pycoll_address address = {group->comm, call->root,
                              message->tag << PYCOLL_CHANNEL_BITS | PYCOLL_ENVELOPE_CHANNEL};
    if (call->collective == PYCOLL_RECV)
        return pycoll_flight_receive(&group->flight, address, &message->envelope, sizeof(envelope),
                                     &message->pending);

    unsigned number = group->messages_sent++ % (unsigned)pycoll_largest_tag();
    message->envelope.call = *call;
    message->envelope.source = group->rank;
    message->envelope.payload_tag = (int)number << PYCOLL_CHANNEL_BITS | PYCOLL_PAYLOAD_CHANNEL;
    pycoll_status status = pycoll_flight_send(&group->flight, address, &message->envelope,
                                              sizeof(envelope), &message->pending);
    return status == PYCOLL_OK ? post_payload(group, message, call->root) : status;
}

pycoll_status pycoll_start_message(pycoll_group *group, const pycoll_call *call, void *buffer,
                                   int tag, int *source, pycoll_request **request) {
    pycoll_request *own = malloc(sizeof *own);
    pycoll_message *message = calloc(1, sizeof *message);
    pycoll_lock();
    pycoll_status status = !own || !message             ? pycoll_out_of_memory("a message")
                           : group->status != PYCOLL_OK ? pycoll_recall_failure(group)
                                                        : PYCOLL_OK;
    if (status == PYCOLL_OK && own && message) {
        *own = pycoll_request_for(group, *call);
        own->out = buffer;
        own->started_s = pycoll_now();
        *message = (pycoll_message){group->messages, own, source, tag, .last_pending = -1};
        group->messages = message;
        pycoll_status posted = post_envelope(group, message);
        if (posted != PYCOLL_OK)
            pycoll_fail_with_last_error(group, posted);
        pycoll_set_going();
        *request = own;
    } else {
        free(own);
        free(message);
    }
    pycoll_unlock();
    return status;
}

static bool fits(pycoll_group *group, const pycoll_message *message) {
    const pycoll_call *wanted = &message->request->call, *sent = &message->envelope.call;
    if (wanted->count == sent->count && wanted->dtype == sent->dtype)
        return true;
    pycoll_text text = {0};
    pycoll_append(&text,
                  "ranks disagree on a message with tag %d in group \"%s\":\n  %s: ", message->tag,
                  group->name, pycoll_rank_name(group, message->envelope.source));
    pycoll_call_describe(sent, &text);
    pycoll_append(&text, "\n  %s: ", pycoll_rank_name(group, group->rank));
    pycoll_call_describe(wanted, &text);
    pycoll_append(&text, "\nPass the same size and dtype on both ranks.");
    pycoll_fail_everywhere(group, PYCOLL_ERR_MISMATCH, text.chars);
    return false;
}

pycoll_status pycoll_advance_messages(pycoll_group *group) {
    for (pycoll_message **link = &group->messages; *link;) {
        pycoll_message *message = *link;
        if (message->pending == 0 && !message->opened) {
            if (!fits(group, message))
                return PYCOLL_OK;
            pycoll_status status = post_payload(group, message, message->envelope.source);
            if (status != PYCOLL_OK)
                return status;
            group->steps++;
        }
        if (message->pending > 0) {
            link = &message->next;
            continue;
        }
        if (message->source)
            *message->source = message->envelope.source;
        pycoll_record(message->request, PYCOLL_BY_PAIRS);
        pycoll_complete(message->request, PYCOLL_OK);
        *link = message->next;
        free(message);
        group->steps++;
    }
    return PYCOLL_OK;
}

static void describe(const pycoll_group *group, const pycoll_message *message, pycoll_text *text) {
    pycoll_call_describe(&message->request->call, text);
    pycoll_append(text, " with tag %d, on rank %d of group \"%s\",", message->tag, group->rank,
                  group->name);
}

static void report_stall(pycoll_group *group, pycoll_message *message, double now_s) {
    int peer = message->request->call.root;
    double waited_s = now_s - message->since_s;
    pycoll_text text = {0};
    describe(group, message, &text);
    pycoll_append(&text, " has waited %.0f s for %s.", waited_s,
                  peer < 0 ? "any rank" : pycoll_rank_name(group, peer));
    if (waited_s < group->timeout_s) {
        pycoll_log("%s It fails after %g s.", text.chars, group->timeout_s);
        message->warn_at_s = now_s + waited_s;
        return;
    }
    pycoll_append(&text, "\nMake the matching call with the same tag. If that rank is only slow, "
                         "raise timeout_s or PYCOLL_TIMEOUT.");
    pycoll_fail_everywhere(group, PYCOLL_ERR_TIMEOUT, text.chars);
}

void pycoll_watch_messages(pycoll_group *group, double now_s) {
    for (pycoll_message *message = group->messages; message && group->status == PYCOLL_OK;
         message = message->next) {
        int state = 2 * message->pending + message->opened, peer = message->request->call.root;
        /* The clock counts only while somebody polls: until then, the data may be there unseen. */
        if (state != message->last_pending || now_s - message->polled_s > PING_S) {
            message->last_pending = state;
            message->since_s = now_s;
            message->ping_at_s = now_s + PING_S;
            message->warn_at_s = now_s + pycoll_warning_s(group);
        }
        message->polled_s = now_s;
        if (now_s >= message->ping_at_s && peer >= 0) {
            pycoll_tell(group, peer, pycoll_draft(group, PYCOLL_PING));
            message->ping_at_s = now_s + fmax(PING_S, (now_s - message->since_s) / 4);
        }
        if (now_s >= fmin(message->warn_at_s, message->since_s + group->timeout_s))
            report_stall(group, message, now_s);
    }
}

/* Whatever `peer` sent before it left has arrived ahead of the news, so nothing more will. */
void pycoll_peer_has_left(pycoll_group *group, int peer, const char *how) {
    bool landed = false;
    pycoll_flight_poll(&group->flight, false, &landed);
    if (landed)
        return; /* asked again if the message stalls again */
    for (const pycoll_message *message = group->messages; message; message = message->next) {
        const pycoll_call *call = &message->request->call;
        if (call->root == peer && message->pending > 0 &&
            (call->collective == PYCOLL_SEND || !message->opened)) {
            pycoll_text text = {0};
            describe(group, message, &text);
            pycoll_append(&text, " waits for %s, which %s.\nLook for the cause on that rank.",
                          pycoll_rank_name(group, peer), how);
            pycoll_fail_everywhere(group, PYCOLL_ERR_PEER, text.chars);
            return;
        }
    }
}

void pycoll_fail_messages(pycoll_group *group) {
    for (pycoll_message *message = group->messages; message; message = message->next) {
        pycoll_complete(message->request, group->status);
        message->request = NULL;
    }
}
