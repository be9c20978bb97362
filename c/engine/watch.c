/* Finding out why a collective has stalled.
 *
 * One stalled rank calls the roll: it sends its call to all the others. Those in another call
 * answer with a verdict, which the caller passes on. Those that stay silent have not arrived. The
 * roll is called after a second to find mismatches, after a minute to warn, and at the timeout.
 *
 * Ranks hold back for different times, and a rank that hears a roll call makes none of its own. So
 * whichever ranks are missing, a roll call costs about two messages per rank. */
#include "engine/state.h"

#include "support/hash.h"

#include <math.h>
#include <stdio.h>

static const double COMPARE_S = 1.0;
static const double WARNING_S = 60;
static const double ANSWER_S = 1.0; /* for the answers to a roll call; half of it for a ping */
static const double TURN_S = 0.1;

enum { SILENT, BEHIND, PRESENT };
enum { MOST_NAMED = 16 };

double pycoll_warning_s(const pycoll_group *group) {
    return fmin(WARNING_S, fmax(group->timeout_s / 2, 2 * COMPARE_S));
}

/* About 2^k ranks go at turn k, so the first turn with a waiting rank in it has only a few. */
static double hold_back_s(const pycoll_group *group) {
    if (group->rank == 0)
        return 0;
    uint64_t hash = pycoll_mix(pycoll_mix(0, (uint64_t)group->rank), 0);
    int turn = 1;
    while (1 << turn < group->size)
        turn++;
    for (; turn > 1 && hash % 2 == 0; hash /= 2)
        turn--;
    return TURN_S * (turn + (double)(hash / 2 % 1024) / 1024);
}

static void end_roll_call(pycoll_watch *watch) {
    free(watch->answers);
    watch->answers = NULL;
}

/* Restart the clocks if the group has moved since they were last set. */
static void note_movement(pycoll_group *group, double now_s) {
    pycoll_watch *watch = &group->watch;
    if (watch->sequence == group->head->sequence && watch->steps == group->steps)
        return;
    watch->sequence = group->head->sequence;
    watch->steps = group->steps;
    watch->since_s = now_s;
    watch->warn_at_s = now_s + pycoll_warning_s(group) + hold_back_s(group);
    watch->fail_at_s = now_s + fmax(group->timeout_s - ANSWER_S, 0) + hold_back_s(group);
    watch->pings = 0;
    end_roll_call(watch);
}

/* Ask the peers that this rank waits for whether they hear it; `caller` learns who does not. */
static void ping_awaited(pycoll_group *group, int caller, double now_s) {
    pycoll_watch *watch = &group->watch;
    watch->pings = 0;
    watch->caller = caller;
    watch->report_at_s = now_s + ANSWER_S * 0.6;
    for (int at = 0; at < group->flight.count && watch->pings < PYCOLL_MAX_PINGS; at++) {
        int peer = group->flight.passengers[at].peer;
        bool known = peer < 0;
        for (int ping = 0; ping < watch->pings; ping++)
            known |= watch->pinged[ping] == peer;
        if (!known) {
            watch->pinged[watch->pings++] = peer;
            pycoll_tell(group, peer, pycoll_draft(group, PYCOLL_PING));
        }
    }
}

static void note_cut(pycoll_watch *watch, int from, int to) {
    if (watch->cuts < PYCOLL_MAX_PINGS) {
        watch->cut[watch->cuts][0] = from;
        watch->cut[watch->cuts++][1] = to;
    }
}

static void report_unheard(pycoll_group *group) {
    pycoll_watch *watch = &group->watch;
    while (watch->pings > 0) {
        pycoll_note *note = pycoll_draft(group, PYCOLL_UNHEARD);
        note->about = watch->pinged[--watch->pings];
        if (watch->caller == group->rank)
            note_cut(watch, group->rank, note->about);
        else
            pycoll_tell(group, watch->caller, note);
    }
}

static void call_roll(pycoll_group *group, pycoll_purpose purpose, double now_s) {
    pycoll_watch *watch = &group->watch;
    pycoll_note *roll = pycoll_draft(group, PYCOLL_ROLL);
    roll->purpose = purpose;
    roll->waited_s = now_s - watch->since_s;
    if (roll->call.collective == PYCOLL_REJECTED)
        (void)snprintf(roll->text, sizeof roll->text, "%s", group->excuse);
    pycoll_tell_all(group, roll);
    watch->compared = watch->called = watch->sequence;
    if (purpose == PYCOLL_TO_COMPARE)
        return;

    end_roll_call(watch);
    watch->answers = calloc((size_t)group->size, 1);
    if (!watch->answers) {
        pycoll_fail_with_last_error(group, pycoll_out_of_memory("a roll call"));
        return;
    }
    watch->answers[group->rank] = PRESENT;
    watch->purpose = purpose;
    watch->closes_at_s = now_s + ANSWER_S;
    watch->warn_at_s = now_s + roll->waited_s;
    watch->elsewhere[0] = '\0';
    watch->cuts = 0;
    ping_awaited(group, group->rank, now_s);
}

static int name_missing(const pycoll_group *group, pycoll_text *text) {
    int missing = 0;
    for (int rank = 0; rank < group->size; rank++)
        missing += group->watch.answers[rank] != PRESENT;
    if (missing == 0)
        return 0;

    pycoll_append(text, "\n  Not arrived, or out of reach:");
    for (int rank = 0, named = 0; rank < group->size && named < MOST_NAMED; rank++)
        if (group->watch.answers[rank] != PRESENT)
            pycoll_append(text, "%s %s%s", named++ ? "," : "", pycoll_rank_name(group, rank),
                          rank >= group->size - group->setup.aggregators ? " (an aggregator)" : "");
    if (missing > MOST_NAMED)
        pycoll_append(text, " and %d more", missing - MOST_NAMED);
    pycoll_append(text, ".%s", group->watch.elsewhere);
    /* Who is out of reach depends on where one stands. */
    pycoll_append(text, "\n  The roll was called by %s.", pycoll_rank_name(group, group->rank));
    return missing;
}

static void close_roll_call(pycoll_group *group, double now_s) {
    pycoll_watch *watch = &group->watch;
    pycoll_text text = {0};
    pycoll_name_collective(group, watch->sequence, &text);
    pycoll_append(&text, ", ");
    pycoll_call_describe(&group->head->call, &text);
    pycoll_append(&text, ", has made no progress for %.0f s.", now_s - watch->since_s);

    int culprits = name_missing(group, &text);
    for (int at = 0; at < watch->cuts; at++) {
        /* A missing rank answers no ping either, and has been named. */
        if (watch->answers[watch->cut[at][1]] == PRESENT) {
            pycoll_append(&text, "\n  %s could not reach %s.",
                          pycoll_rank_name(group, watch->cut[at][0]),
                          pycoll_rank_name(group, watch->cut[at][1]));
            culprits++;
        }
    }
    if (culprits == 0)
        pycoll_append(&text, "\n  All ranks have arrived and answer, but no data moves.");
    end_roll_call(watch);

    if (watch->purpose == PYCOLL_TO_WARN) {
        pycoll_log("%s\n  It fails after %g s.", text.chars, group->timeout_s);
        return;
    }
    pycoll_append(&text, "\nMake every rank reach this call, and check the network. If they are "
                         "only slow, raise timeout_s or PYCOLL_TIMEOUT.");
    pycoll_fail_as_caller(group, PYCOLL_ERR_TIMEOUT, text.chars);
}

void pycoll_watch_collective(pycoll_group *group, double now_s) {
    pycoll_watch *watch = &group->watch;
    pycoll_collective collective = group->head->call.collective;
    note_movement(group, now_s);

    /* Ranks may close a group hours apart, so that is no stall. It is only not worth a hang. */
    if (collective == PYCOLL_CLOSE) {
        if (!pycoll_engine.leaving)
            watch->fail_at_s = now_s + group->timeout_s + hold_back_s(group);
        else if (now_s >= watch->fail_at_s + ANSWER_S)
            pycoll_blame_self(group, pycoll_engine.leaving);
        return;
    }
    if (watch->pings > 0 && now_s >= watch->report_at_s)
        report_unheard(group);

    bool hurries = watch->suspects || collective == PYCOLL_REJECTED;
    if (watch->answers) {
        if (now_s >= watch->closes_at_s)
            close_roll_call(group, now_s);
    } else if (now_s >= watch->fail_at_s) {
        call_roll(group, PYCOLL_TO_FAIL, now_s);
    } else if (!group->has_own_comm) {
        /* A note on the user's communicator could land in a wildcard receive of theirs. */
        if (now_s >= watch->warn_at_s) {
            watch->warn_at_s = INFINITY;
            if (hold_back_s(group) < 3 * TURN_S)
                pycoll_log("rank %d has waited %.0f s for the others to make group \"%s\". It "
                           "fails, and names them, after %g s.",
                           group->rank, now_s - watch->since_s, group->name, group->timeout_s);
        }
    } else if (now_s >= watch->warn_at_s && now_s + ANSWER_S < watch->fail_at_s) {
        call_roll(group, PYCOLL_TO_WARN, now_s);
    } else if (watch->compared != watch->sequence &&
               now_s >= watch->since_s + (hurries ? 2 * TURN_S : COMPARE_S) + hold_back_s(group)) {
        call_roll(group, PYCOLL_TO_COMPARE, now_s);
    }
}

/* Whether this rank made the call in `roll` too. If not, the group fails. */
static bool matches(pycoll_group *group, const pycoll_note *roll) {
    const pycoll_call *own = pycoll_call_number(group, roll->sequence);
    if (!own || pycoll_calls_equal(own, &roll->call)) {
        if (roll->sequence > group->watch.compared)
            group->watch.compared = roll->sequence;
        return true;
    }
    pycoll_note *verdict = pycoll_draft(group, PYCOLL_VERDICT);
    pycoll_explain_mismatch(group, roll, own, verdict);
    pycoll_tell(group, roll->from, verdict);
    pycoll_fail_group(group, verdict->status, verdict->text);
    return false;
}

void pycoll_check_early_roll(pycoll_group *group) {
    const pycoll_note *early = &group->watch.early;
    if (group->watch.heard_early && early->sequence == group->sequence)
        matches(group, early);
}

static void say_whereabouts(const pycoll_group *group, pycoll_note *answer) {
    for (const pycoll_group *other = pycoll_engine.groups; other; other = other->next) {
        if (!other->head || other->head->call.collective == PYCOLL_CLOSE)
            continue;
        pycoll_text text = {0};
        pycoll_append(&text, "\n  rank %d is waiting in ", group->rank);
        pycoll_name_collective(other, other->head->sequence, &text);
        pycoll_append(&text, ", ");
        pycoll_call_describe(&other->head->call, &text);
        (void)snprintf(answer->text, sizeof answer->text, "%.400s.", text.chars);
        return;
    }
}

static void answer_roll(pycoll_group *group, const pycoll_note *roll) {
    pycoll_watch *watch = &group->watch;
    bool behind = roll->sequence > group->sequence && !pycoll_serves(group);
    if (behind) {
        if (!watch->heard_early || watch->early.sequence <= group->sequence ||
            roll->sequence < watch->early.sequence)
            watch->early = *roll;
        watch->heard_early = true;
    } else if (!matches(group, roll)) {
        return;
    }
    if (roll->purpose == PYCOLL_TO_COMPARE)
        return;

    pycoll_note *answer = pycoll_draft(group, behind ? PYCOLL_BEHIND : PYCOLL_PRESENT);
    answer->sequence = roll->sequence;
    if (behind)
        say_whereabouts(group, answer);
    pycoll_tell(group, roll->from, answer);
    if (behind || !group->head)
        return;

    /* The caller speaks for all, unless it is not heard from again. */
    double now_s = pycoll_now(), later_s = now_s + 2 * ANSWER_S + hold_back_s(group);
    note_movement(group, now_s);
    watch->warn_at_s = later_s + roll->waited_s;
    if (roll->purpose == PYCOLL_TO_FAIL)
        watch->fail_at_s = later_s;
    if (!watch->answers)
        ping_awaited(group, roll->from, now_s);
    else if (watch->purpose == PYCOLL_TO_WARN && roll->from < group->rank)
        end_roll_call(watch);
}

static void answer_ping(const pycoll_group *group, int peer) {
    pycoll_note *pong = pycoll_draft(group, PYCOLL_PONG);
    if (group->closing && !group->messages)
        (void)snprintf(pong->text, sizeof pong->text, "%s", pycoll_parting_words());
    pycoll_tell(group, peer, pong);
}

static void take_pong(pycoll_group *group, const pycoll_note *pong) {
    pycoll_watch *watch = &group->watch;
    for (int at = 0; at < watch->pings; at++)
        if (watch->pinged[at] == pong->from)
            watch->pinged[at] = watch->pinged[--watch->pings];
    if (pong->text[0])
        pycoll_peer_has_left(group, pong->from, pong->text);
}

void pycoll_hear(pycoll_group *group, const pycoll_note *note) {
    pycoll_watch *watch = &group->watch;
    bool answers_mine = watch->answers && note->sequence == watch->sequence;

    if (group->status != PYCOLL_OK) {
        if (note->kind == PYCOLL_ROLL || note->kind == PYCOLL_PING)
            pycoll_tell(group, note->from, pycoll_verdict(group));
        return;
    }
    switch (note->kind) {
    case PYCOLL_ROLL:
        answer_roll(group, note);
        break;
    case PYCOLL_PRESENT:
    case PYCOLL_BEHIND:
        if (answers_mine)
            watch->answers[note->from] = note->kind == PYCOLL_PRESENT ? PRESENT : BEHIND;
        if (answers_mine && note->text[0] && !watch->elsewhere[0])
            (void)snprintf(watch->elsewhere, sizeof watch->elsewhere, "%.500s", note->text);
        break;
    case PYCOLL_PING:
        answer_ping(group, note->from);
        break;
    case PYCOLL_PONG:
        take_pong(group, note);
        break;
    case PYCOLL_UNHEARD:
        if (watch->answers)
            note_cut(watch, note->from, note->about);
        break;
    case PYCOLL_VERDICT:
        if (note->told_all)
            pycoll_fail_group(group, note->status, note->text);
        else if (group->head && watch->called == group->head->sequence)
            pycoll_fail_as_caller(group, note->status, note->text);
        else
            pycoll_fail_everywhere(group, note->status, note->text);
        break;
    case PYCOLL_ANNOUNCE:
        pycoll_follow_workers(group, note);
        break;
    }
}
