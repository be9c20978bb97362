/* Failing a group, and the words for it.
 *
 * A failed group is never destroyed. Late messages may still land in its scratch space, and must
 * not reach a new group that has been given the same communicator. */
#include "engine/state.h"

#include <stdio.h>

/* Two names can be in use at a time. */
const char *pycoll_rank_name(const pycoll_group *group, int rank) {
    static char names[2][64];
    static unsigned turn;
    char *name = names[turn++ % 2];
    int length = snprintf(name, sizeof *names, "rank %d", rank);
    if (group->id && group->world_ranks[rank] != rank)
        (void)snprintf(name + length, sizeof *names - (size_t)length, " (world rank %d)",
                       group->world_ranks[rank]);
    return name;
}

void pycoll_name_collective(const pycoll_group *group, int64_t sequence, pycoll_text *text) {
    if (sequence > 0)
        pycoll_append(text, "collective %lld of group \"%s\"", (long long)sequence, group->name);
    else
        pycoll_append(text, "the making of group \"%s\"", group->name);
}

/* This rank's call with that number, if it still remembers. */
const pycoll_call *pycoll_call_number(const pycoll_group *group, int64_t sequence) {
    for (const pycoll_request *request = group->head; request; request = request->next)
        if (request->sequence == sequence)
            return &request->call;
    if (sequence > 0 && group->history[sequence % PYCOLL_HISTORY].sequence == sequence)
        return &group->history[sequence % PYCOLL_HISTORY].call;
    return NULL;
}

const char *pycoll_parting_words(void) {
    return pycoll_engine.leaving ? pycoll_engine.leaving : "closed the group";
}

void pycoll_explain_mismatch(const pycoll_group *group, const pycoll_note *roll,
                             const pycoll_call *own, pycoll_note *verdict) {
    struct {
        int rank;
        const pycoll_call *call;
        const char *excuse;
    } sides[2] = {{roll->from, &roll->call, roll->text}, {group->rank, own, group->excuse}};
    int culprit = roll->call.collective != PYCOLL_REJECTED;
    pycoll_collective instead = sides[culprit].call->collective;
    pycoll_text text = {0};

    if (instead == PYCOLL_REJECTED || instead == PYCOLL_CLOSE) {
        verdict->status = PYCOLL_ERR_PEER;
        pycoll_append(&text, "%s did not take part in ",
                      pycoll_rank_name(group, sides[culprit].rank));
        pycoll_name_collective(group, roll->sequence, &text);
        if (instead == PYCOLL_CLOSE)
            pycoll_append(&text, ". It %s.", pycoll_parting_words());
        else
            pycoll_append(&text, ". Its call was rejected: %s", sides[culprit].excuse);
        pycoll_append(&text, "\n  The others called ");
        pycoll_call_describe(sides[!culprit].call, &text);
        pycoll_append(&text, ".\nLook for the cause on that rank.");
    } else {
        verdict->status = PYCOLL_ERR_MISMATCH;
        pycoll_append(&text, "ranks disagree on ");
        pycoll_name_collective(group, roll->sequence, &text);
        pycoll_append(&text, ":");
        for (int line = 0; line < 2; line++) {
            int side = line ^ (sides[0].rank > sides[1].rank);
            pycoll_append(&text, "\n  %s: ", pycoll_rank_name(group, sides[side].rank));
            pycoll_call_describe(sides[side].call, &text);
        }
        pycoll_append(&text,
                      own->collective == roll->call.collective
                          ? "\nPass the same size, dtype, op, root and algorithm on every rank."
                          : "\nMake the same calls in the same order on every rank.");
    }
    memcpy(verdict->text, text.chars, text.length + 1);
}

pycoll_note *pycoll_verdict(const pycoll_group *group) {
    pycoll_note *verdict = pycoll_draft(group, PYCOLL_VERDICT);
    bool shared = group->status == PYCOLL_ERR_MISMATCH || group->status == PYCOLL_ERR_TIMEOUT;
    verdict->status = shared ? group->status : PYCOLL_ERR_PEER;
    memcpy(verdict->text, group->cause.chars, group->cause.length + 1);
    return verdict;
}

void pycoll_fail_group(pycoll_group *group, pycoll_status status, const char *cause) {
    if (group->status != PYCOLL_OK)
        return;
    group->status = status;
    pycoll_append(&group->cause, "%s", cause);
    if (group->mailboxes)
        pycoll_mailbox_withdraw(group->mailboxes->mappings[group->mailboxes->rank]);
    pycoll_flight_cancel(&group->flight, NULL);
    pycoll_fail_messages(group);
    free(group->watch.answers);
    group->watch.answers = NULL;

    if (group->head)
        pycoll_remember(group->head);
    while (group->head) {
        pycoll_request *request = group->head;
        group->head = request->next;
        pycoll_complete(request, status);
    }
}

/* Many ranks may come here at once, so none tells all the others. */
void pycoll_fail_everywhere(pycoll_group *group, pycoll_status status, const char *cause) {
    if (group->status != PYCOLL_OK)
        return;
    pycoll_fail_group(group, status, cause);
    pycoll_gossip(group, pycoll_verdict(group));
}

/* The rank that has called the roll is alone, or nearly, and relies on no other to pass it on. */
void pycoll_fail_as_caller(pycoll_group *group, pycoll_status status, const char *cause) {
    pycoll_fail_group(group, status, cause);
    pycoll_note *verdict = pycoll_verdict(group);
    verdict->told_all = true;
    pycoll_tell_all(group, verdict);
}

void pycoll_fail_with_last_error(pycoll_group *group, pycoll_status status) {
    pycoll_text text = {0};
    pycoll_append(&text, "%s failed in group \"%s\": %s", pycoll_rank_name(group, group->rank),
                  group->name, pycoll_last_error());
    pycoll_fail_everywhere(group, status, text.chars);
}

void pycoll_blame_self(pycoll_group *group, const char *did) {
    pycoll_text text = {0};
    pycoll_append(&text, "%s of group \"%s\" %s.\nLook for the cause on that rank.",
                  pycoll_rank_name(group, group->rank), group->name, did);
    pycoll_fail_everywhere(group, PYCOLL_ERR_PEER, text.chars);
}

pycoll_status pycoll_group_mismatch(pycoll_group *group, const char *cause) {
    pycoll_lock();
    pycoll_fail_everywhere(group, PYCOLL_ERR_MISMATCH, cause);
    pycoll_status status = pycoll_recall_failure(group);
    pycoll_unlock();
    return status;
}

pycoll_status pycoll_recall_failure(const pycoll_group *group) {
    pycoll_text text = group->cause;
    int64_t last = 0;
    for (int at = 0; at < PYCOLL_HISTORY; at++)
        if (group->history[at].sequence > last)
            last = group->history[at].sequence;
    if (last > 0)
        pycoll_append(&text, "\nThis rank's last calls:");
    for (int64_t sequence = last - PYCOLL_HISTORY + 1; sequence <= last; sequence++) {
        const pycoll_call *call = pycoll_call_number(group, sequence);
        if (call) {
            pycoll_append(&text, "\n  %lld: ", (long long)sequence);
            pycoll_call_describe(call, &text);
        }
    }
    return pycoll_fail(group->status, "%s", text.chars);
}
