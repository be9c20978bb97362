/* The watchdogs of a whole group, with a made-up clock and no network. The ranks form a ring, in
 * which each waits for the next. */
#include "control/watchdog.h"
#include "job.h"

#include <stdlib.h>

enum { RANKS = 100, CULPRIT = 77, SEQUENCE = 41 };
static const double STEP_S = 0.01, TIMEOUT_S = 20;

typedef struct letter {
    struct letter *next;
    int to;
    pycoll_note note;
} letter;

typedef struct {
    pycoll_roster roster;
    pycoll_identity identity;
    pycoll_view view;
    pycoll_watchdog watchdog;
    bool is_absent; /* it neither ticks nor hears */
    bool has_told[RANKS];
} member;

static member members[RANKS];
static letter *in_flight;
static int warnings, cut_from, cut_to;
static double now_s;

static void send(void *context, const int *peers, int count, const pycoll_note *note) {
    member *sender = context;
    for (int at = 0; at < count; at++) {
        int from = sender->roster.rank, to = peers[at];
        sender->has_told[to] = true;
        if ((from == cut_from && to == cut_to) || (from == cut_to && to == cut_from))
            continue;
        letter *fresh = malloc(sizeof *fresh);
        CHECK(fresh != NULL);
        fresh->next = in_flight;
        fresh->to = to;
        memcpy(&fresh->note, note, pycoll_note_bytes(note));
        in_flight = fresh;
    }
}

static void warn(void *context, const char *text) {
    (void)context;
    CHECK(strstr(text, "77") != NULL);
    warnings++;
}

/* The notes of a step arrive in the next, the last one first. */
static void pass(double seconds, double step_s) {
    for (double end_s = now_s + seconds; now_s < end_s;) {
        now_s += step_s;
        letter *arrived = in_flight;
        in_flight = NULL;
        for (letter *next; arrived; arrived = next) {
            member *to = &members[arrived->to];
            if (!to->is_absent)
                pycoll_watchdog_hear(&to->watchdog, &to->view, &arrived->note, now_s);
            next = arrived->next;
            free(arrived);
        }
        for (member *each = members; each < members + RANKS; each++)
            if (!each->is_absent)
                pycoll_watchdog_tick(&each->watchdog, &each->view, now_s);
    }
}

static void enter_a_call(void) {
    for (letter *next; in_flight; in_flight = next) {
        next = in_flight->next;
        free(in_flight);
    }
    warnings = 0;
    cut_from = cut_to = -1;
    for (int rank = 0; rank < RANKS; rank++) {
        member *each = &members[rank];
        *each = (member){.roster = {rank, RANKS, 0, TIMEOUT_S, "ring", NULL},
                         .identity.call = {PYCOLL_ALLREDUCE, PYCOLL_FLOAT32, .count = 1024},
                         .view = {.started = SEQUENCE,
                                  .identity = &each->identity,
                                  .sequence = SEQUENCE,
                                  .awaited_count = 1,
                                  .awaited = {(rank + 1) % RANKS}}};
        pycoll_watchdog_init(&each->watchdog, &each->roster, (pycoll_outlet){send, warn, each});
    }
}

/* All that listen have this status, blame `first` and `last` alone, and have told few others. */
static void expect(pycoll_status status, int first, int last) {
    for (const member *each = members; each < members + RANKS; each++) {
        const pycoll_failure *failure = &each->watchdog.failure;
        int told = 0, blamed = failure->culprits.count;
        for (int rank = 0; rank < RANKS; rank++)
            told += each->has_told[rank];
        CHECK(told <= 16);
        CHECK(each->is_absent || failure->status == status);
        if (!each->is_absent && status != PYCOLL_OK)
            CHECK(blamed == 1 + (first != last) && failure->culprits.rank[0] == first &&
                  failure->culprits.rank[blamed - 1] == last);
    }
}

static void a_mismatch_shows_long_before_the_timeout(void) {
    members[CULPRIT].identity.call.count = 1000;
    members[CULPRIT].view.awaited_count = 0;
    pass(2, STEP_S);
    expect(PYCOLL_ERR_MISMATCH, CULPRIT - 1, CULPRIT);
}

static void an_absent_rank_is_named_in_a_few_warnings_and_at_the_timeout(void) {
    members[CULPRIT].is_absent = true;
    pass(TIMEOUT_S - 1, STEP_S);
    expect(PYCOLL_OK, 0, 0);
    CHECK(warnings >= 1 && warnings <= 3);
    pass(2, STEP_S);
    expect(PYCOLL_ERR_TIMEOUT, CULPRIT, CULPRIT);
}

static void a_rank_that_answers_from_another_place_is_named_too(void) {
    members[CULPRIT].view = (pycoll_view){.started = SEQUENCE - 1};
    pass(TIMEOUT_S + 1, STEP_S);
    expect(PYCOLL_ERR_TIMEOUT, CULPRIT, CULPRIT);
}

static void a_cut_link_names_both_ends(void) {
    cut_from = CULPRIT;
    cut_to = CULPRIT + 1;
    pass(TIMEOUT_S + 1, STEP_S);
    expect(PYCOLL_ERR_TIMEOUT, CULPRIT, CULPRIT + 1);
}

static void a_slow_call_never_times_out(void) {
    for (int round = 0; round < 12; round++) {
        for (member *each = members; each < members + RANKS; each++)
            each->view.progress++;
        pass(TIMEOUT_S / 4, 10 * STEP_S);
    }
    expect(PYCOLL_OK, 0, 0);
    CHECK(warnings == 0);
}

static void a_suspended_job_does_not_time_out(void) {
    pass(1, STEP_S);
    now_s += 100 * TIMEOUT_S;
    pass(5, STEP_S);
    expect(PYCOLL_OK, 0, 0);
}

static void a_query_about_an_earlier_call_leaves_the_deadline_alone(void) {
    members[CULPRIT].is_absent = true;
    pycoll_note query = {.kind = PYCOLL_QUERY,
                         .from = 1,
                         .sequence = SEQUENCE - 1,
                         .query = {members[0].identity, .waited_s = 2 * TIMEOUT_S}};
    pass(1, STEP_S);
    pycoll_watchdog_hear(&members[0].watchdog, &members[0].view, &query, now_s);
    pass(TIMEOUT_S - 2, STEP_S);
    expect(PYCOLL_OK, 0, 0);
    pass(2, STEP_S);
    expect(PYCOLL_ERR_TIMEOUT, CULPRIT, CULPRIT);
}

int main(void) {
    void (*const tests[])(void) = {a_mismatch_shows_long_before_the_timeout,
                                   an_absent_rank_is_named_in_a_few_warnings_and_at_the_timeout,
                                   a_rank_that_answers_from_another_place_is_named_too,
                                   a_cut_link_names_both_ends,
                                   a_slow_call_never_times_out,
                                   a_suspended_job_does_not_time_out,
                                   a_query_about_an_earlier_call_leaves_the_deadline_alone};
    for (size_t at = 0; at < sizeof tests / sizeof *tests; at++) {
        enter_a_call();
        tests[at]();
    }
    return EXIT_SUCCESS;
}
