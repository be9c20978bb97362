#include "group/inbox.h"

#include "group/message_watch.h"
#include "group/messages.h"
#include "group/nearby.h"
#include "group/queue.h"

#include <stdlib.h>
#include <unistd.h>

enum { ENVELOPES_PER_TURN = 256 };

static pycoll_view view_of(const pycoll_group *group) {
    const pycoll_engine *engine = group->facts.engine;
    pycoll_view view = {.has_messages = pycoll_has_messages(group),
                        .is_ending = engine->is_ending,
                        .must_keep_quiet = group->wire->opening.pending > 0};
    if (group->closing)
        view.gone = engine->is_ending ? engine->how_ended : "closed the group";
    pycoll_queue_describe(group, &view);
    return view;
}

static void say_whereabouts(const pycoll_group *group, pycoll_text *text) {
    const pycoll_link *active = &group->facts.engine->active;
    for (const pycoll_link *link = active->next; link != active; link = link->next) {
        const pycoll_request *request = pycoll_oldest(pycoll_group_at(link));
        if (!request || request->identity.call.collective == PYCOLL_CLOSE)
            continue;
        pycoll_append(text, "\n  rank %d is waiting in ", group->roster.rank);
        pycoll_name_collective(&request->group->roster, request->sequence, text);
        pycoll_append(text, ", ");
        pycoll_identity_describe(&request->identity, text);
        pycoll_append(text, ".");
        return;
    }
}

static void hear(pycoll_group *group, const pycoll_note *note, double now_s) {
    pycoll_view view = view_of(group);
    pycoll_text elsewhere = {0};
    if (note->kind == PYCOLL_QUERY)
        say_whereabouts(group, &elsewhere);
    else if (note->kind == PYCOLL_GONE)
        pycoll_note_peer_gone(group, note->from, note->text);
    view.elsewhere = elsewhere.chars;
    pycoll_watchdog_hear(&group->watchdog, &view, note, now_s);
}

static pycoll_status open_message(pycoll_group *group, const pycoll_envelope *envelope) {
    return envelope->header.kind == PYCOLL_MESSAGE ? pycoll_deliver(group, &envelope->message)
                                                   : pycoll_take_reply(group, &envelope->reply);
}

/* It takes all that was there, since the news that a rank has left must come after its messages. */
static pycoll_status read_pipe(pycoll_group *group, int from, bool *moved) {
    pycoll_status status = PYCOLL_OK;
    for (int turn = 0; turn < PYCOLL_MOST_PIPED && status == PYCOLL_OK && !pycoll_has_failed(group);
         turn++) {
        size_t missing;
        const pycoll_envelope *envelope = pycoll_pipe_peek(group->pipes, from, &missing);
        if (envelope && missing > 0)
            *moved |= pycoll_receive_ahead(group, &envelope->message, missing);
        if (!envelope && turn == 0)
            pycoll_pipe_prepare(group->pipes, from);
        if (!envelope || missing > 0)
            break;
        status = open_message(group, envelope);
        pycoll_pipe_pop(group->pipes, from);
        *moved = true;
    }
    return status;
}

pycoll_status pycoll_inbox_read_pipes(pycoll_group *group, bool *moved) {
    const pycoll_embedding *embedding = group->embedding;
    const int *first = &embedding->first_member[embedding->node_of[group->roster.rank]];
    pycoll_status status = PYCOLL_OK;
    bool is_bypassed = false;
    for (int from = 0; from < first[1] - first[0] && status == PYCOLL_OK; from++) {
        if (from == embedding->local_of[group->roster.rank])
            continue;
        status = read_pipe(group, from, moved);
        is_bypassed |= pycoll_pipe_is_bypassed(group->pipes, from);
    }
    group->messages.pipe_is_bypassed = is_bypassed && !pycoll_has_failed(group);
    return status;
}

static pycoll_status open_envelope(pycoll_group *group, double now_s, bool *moved) {
    const pycoll_envelope *envelope = group->inbox.envelope;
    uint64_t kind = envelope->header.kind, sender = envelope->header.group;
    if (kind == PYCOLL_NOTE && (sender == group->id || sender == 0))
        hear(group, &envelope->note, now_s);
    if (sender != group->id || pycoll_has_failed(group) || kind < PYCOLL_MESSAGE)
        return PYCOLL_OK;
    *moved = true;
    if (kind == PYCOLL_ANNOUNCEMENT)
        return pycoll_enqueue_announced(group, envelope->announcement.sequence,
                                        &envelope->announcement.identity);
    if (kind == PYCOLL_INVITATION)
        return pycoll_send_invited(group, &envelope->message);

    int source = kind == PYCOLL_MESSAGE ? envelope->message.source : envelope->reply.source;
    if (!pycoll_is_nearby(group, source))
        return open_message(group, envelope);
    /* It has bypassed a pipe, where the earlier ones are. */
    int from = group->embedding->local_of[source];
    pycoll_status status = read_pipe(group, from, moved);
    pycoll_pipe_note_bypass(group->pipes, from);
    group->messages.pipe_is_bypassed = pycoll_pipe_is_bypassed(group->pipes, from);
    return status == PYCOLL_OK && !pycoll_has_failed(group) ? open_message(group, envelope)
                                                            : status;
}

/* On Fugaku, a forked child lacks the pages under a pending receive, so nothing else may be on
 * them.
 */
static void *allocate_pages(size_t bytes) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    return aligned_alloc(page_bytes, (bytes + page_bytes - 1) / page_bytes * page_bytes);
}

static pycoll_status listen(pycoll_group *group) {
    pycoll_wire *wire = group->wire;
    if (!group->inbox.envelope)
        group->inbox.envelope = allocate_pages(sizeof *group->inbox.envelope);
    if (!group->inbox.envelope)
        return pycoll_out_of_memory("an inbox");
    group->inbox.envelope->header = (pycoll_envelope_header){0, PYCOLL_NOTHING};
    group->inbox.listening = true;
    pycoll_status status =
        wire->ops->receive(wire, (pycoll_address){PYCOLL_ANY_PEER, PYCOLL_INBOX_CHANNEL},
                           group->inbox.envelope, PYCOLL_ENVELOPE_BYTES, &group->inbox.ticket);
    bool moved = false;
    if (status == PYCOLL_OK && group->inbox.ticket.pending > 0)
        status = wire->ops->progress(wire, &moved);
    return status;
}

/* Its sender has made the group, so this rank is about to. What has happened since, such as a
 * mismatch, is for this rank's first call to report. */
static bool is_premature(const pycoll_group *group) {
    static const double PATIENCE_S = 5;
    return !group->wire->established && group->id != 0 &&
           group->inbox.envelope->header.group == group->id &&
           pycoll_stalled_s(&group->watchdog) < PATIENCE_S;
}

pycoll_status pycoll_inbox_read(pycoll_group *group, bool probes, double now_s, bool *moved) {
    pycoll_wire *wire = group->wire;
    pycoll_status status = PYCOLL_OK;
    for (int turn = 0; turn < ENVELOPES_PER_TURN && status == PYCOLL_OK && !group->inbox.deaf;
         turn++) {
        if (!group->inbox.listening &&
            (pycoll_inbox_expects(group) || (probes && wire->ops->probe(wire))))
            status = listen(group);
        if (status != PYCOLL_OK || !group->inbox.listening || group->inbox.ticket.pending > 0 ||
            is_premature(group))
            break;
        group->inbox.listening = false;
        status = open_envelope(group, now_s, moved);
    }
    return status;
}

void pycoll_watch_group(pycoll_group *group, double now_s) {
    if (pycoll_has_failed(group))
        return;
    pycoll_view view = view_of(group);
    pycoll_watchdog_tick(&group->watchdog, &view, now_s);
    pycoll_watch_messages(group);
}
