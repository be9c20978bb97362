#include "control/watchdog.h"

#include <math.h>
#include <stdio.h>

static const double QUERY_S = 1.0;
static const double HURRIED_QUERY_S = 0.02; /* when a mismatch is all but certain */
static const double WARNING_S = 60;
static const double LONGEST_TICK_S = 1.0;

/* A census first waits for answers, and then for the gossip about the silent to settle. */
static const double CENSUS_S = 1.0;
static const double SETTLING_S = 0.4;
static const double GOSSIP_S = 0.01; /* between a rank's bulletins, and lost at each hop */

void pycoll_watchdog_init(pycoll_watchdog *watchdog, const pycoll_roster *roster,
                          pycoll_outlet outlet) {
    *watchdog = (pycoll_watchdog){.roster = roster, .outlet = outlet};
    watchdog->stall.sequence = -1;
    watchdog->early.rank = -1;
}

double pycoll_warning_s(const pycoll_roster *roster) {
    if (isinf(roster->timeout_s))
        return INFINITY;
    return fmin(WARNING_S, fmax(roster->timeout_s / 2, 2 * QUERY_S));
}

static void advance_clock(pycoll_watchdog *watchdog, double now_s) {
    double longest_s = fmin(LONGEST_TICK_S, watchdog->roster->timeout_s / 4);
    watchdog->clock_s += fmin(fmax(now_s - watchdog->last_now_s, 0), longest_s);
    watchdog->last_now_s = fmax(now_s, watchdog->last_now_s);
}

/* ---- Notes ---- */

static void draft(const pycoll_watchdog *watchdog, pycoll_note *note, pycoll_note_kind kind,
                  int64_t sequence, const char *text) {
    memset(note, 0, offsetof(pycoll_note, text));
    note->kind = kind;
    note->from = watchdog->roster->rank;
    note->sequence = sequence;
    (void)snprintf(note->text, sizeof note->text, "%s", text ? text : "");
}

static void tell(const pycoll_watchdog *watchdog, const int *peers, int count,
                 const pycoll_note *note) {
    watchdog->outlet.send(watchdog->outlet.context, peers, count, note);
}

static void gossip(const pycoll_watchdog *watchdog, const pycoll_note *note) {
    int neighbours[PYCOLL_MOST_NEIGHBOURS];
    tell(watchdog, neighbours, pycoll_neighbours(watchdog->roster, neighbours), note);
}

/* The peers that the call waits for, once each, after the neighbours if they are wanted too. */
static int list_peers(const pycoll_watchdog *watchdog, const pycoll_view *view, bool neighbours,
                      int peers[PYCOLL_MOST_NEIGHBOURS + PYCOLL_MOST_AWAITED]) {
    int count = neighbours ? pycoll_neighbours(watchdog->roster, peers) : 0;
    for (int at = 0; view->identity && at < view->awaited_count; at++) {
        int known = 0;
        while (known < count && peers[known] != view->awaited[at])
            known++;
        if (known == count)
            peers[count++] = view->awaited[at];
    }
    return count;
}

/* ---- Failures ---- */

static void draft_verdict(const pycoll_watchdog *watchdog, pycoll_note *note) {
    const pycoll_failure *failure = &watchdog->failure;
    bool shared = failure->status == PYCOLL_ERR_MISMATCH || failure->status == PYCOLL_ERR_TIMEOUT;
    draft(watchdog, note, PYCOLL_VERDICT, 0, failure->text.chars);
    note->verdict.status = shared ? failure->status : PYCOLL_ERR_PEER;
    note->verdict.culprits = failure->culprits;
}

void pycoll_watchdog_fail(pycoll_watchdog *watchdog, pycoll_status status, pycoll_culprits culprits,
                          const char *text) {
    if (watchdog->failure.status != PYCOLL_OK)
        return;
    watchdog->failure.status = status;
    watchdog->failure.culprits = culprits;
    pycoll_append(&watchdog->failure.text, "%s", text);
    watchdog->census.is_open = false;
    pycoll_note verdict;
    draft_verdict(watchdog, &verdict);
    gossip(watchdog, &verdict);
}

/* ---- Comparing calls ---- */

static const char *excuse_of(const pycoll_view *view) {
    pycoll_collective collective = view->identity->call.collective;
    return collective == PYCOLL_REJECTED ? view->excuse
           : collective == PYCOLL_CLOSE  ? view->gone
                                         : NULL;
}

static pycoll_claim make_claim(int rank, int64_t sequence, const pycoll_identity *identity,
                               const char *excuse) {
    pycoll_claim claim = {rank, sequence, *identity, ""};
    (void)snprintf(claim.excuse, sizeof claim.excuse, "%.500s", excuse ? excuse : "");
    return claim;
}

static void blame_absentee(pycoll_watchdog *watchdog, const pycoll_claim *absentee,
                           const pycoll_claim *other) {
    pycoll_text text = {0};
    pycoll_append(&text, "%s did not take part in ",
                  pycoll_name_rank(watchdog->roster, absentee->rank).chars);
    pycoll_name_collective(watchdog->roster, absentee->sequence, &text);
    pycoll_append(&text,
                  absentee->identity.call.collective == PYCOLL_CLOSE
                      ? ". It %s."
                      : ". Its call was rejected: %s",
                  absentee->excuse);
    pycoll_append(&text, "\n  The others called ");
    pycoll_identity_describe(&other->identity, &text);
    pycoll_append(&text, ".\nLook for the cause on that rank.");
    pycoll_watchdog_fail(watchdog, PYCOLL_ERR_PEER, pycoll_blame(absentee->rank, absentee->rank),
                         text.chars);
}

static void blame_both(pycoll_watchdog *watchdog, const pycoll_claim *low,
                       const pycoll_claim *high) {
    pycoll_text text = {0};
    pycoll_append(&text, "ranks disagree on ");
    pycoll_name_collective(watchdog->roster, low->sequence, &text);
    pycoll_append(&text, ":\n  %s: ", pycoll_name_rank(watchdog->roster, low->rank).chars);
    pycoll_identity_describe(&low->identity, &text);
    pycoll_append(&text, "\n  %s: ", pycoll_name_rank(watchdog->roster, high->rank).chars);
    pycoll_identity_describe(&high->identity, &text);
    pycoll_append(&text, low->identity.call.collective == high->identity.call.collective
                             ? "\nPass the same size, dtype, op, root and algorithm on every rank."
                             : "\nMake the same calls in the same order on every rank.");
    pycoll_watchdog_fail(watchdog, PYCOLL_ERR_MISMATCH, pycoll_blame(low->rank, high->rank),
                         text.chars);
}

/* A rejected call explains more than a closed group, which may only be its consequence. */
static int absence(const pycoll_claim *claim) {
    pycoll_collective collective = claim->identity.call.collective;
    return collective == PYCOLL_REJECTED ? 2 : collective == PYCOLL_CLOSE;
}

static void compare(pycoll_watchdog *watchdog, const pycoll_claim *one, const pycoll_claim *other) {
    if (one->sequence != other->sequence ||
        pycoll_identities_equal(&one->identity, &other->identity))
        return;
    if (absence(one) > absence(other))
        blame_absentee(watchdog, one, other);
    else if (absence(other) > 0)
        blame_absentee(watchdog, other, one);
    else
        blame_both(watchdog, one->rank < other->rank ? one : other,
                   one->rank < other->rank ? other : one);
}

static void compare_with_own(pycoll_watchdog *watchdog, const pycoll_view *view,
                             const pycoll_claim *claim) {
    if (view->identity && claim->rank >= 0 && claim->sequence == view->sequence) {
        pycoll_claim own =
            make_claim(watchdog->roster->rank, view->sequence, view->identity, excuse_of(view));
        compare(watchdog, &own, claim);
    }
}

/* A call finishes only if all ranks have made it alike, so only the latest claim can be wrong. */
static void check_claim(pycoll_watchdog *watchdog, const pycoll_view *view,
                        const pycoll_note *query) {
    pycoll_claim claim =
        make_claim(query->from, query->sequence, &query->query.identity, query->text);
    compare_with_own(watchdog, view, &claim);
    if (watchdog->early.rank >= 0)
        compare(watchdog, &watchdog->early, &claim);
    if (watchdog->early.rank < 0 || claim.sequence > watchdog->early.sequence)
        watchdog->early = claim;
}

double pycoll_stalled_s(const pycoll_watchdog *watchdog) {
    return watchdog->clock_s - watchdog->stall.since_s;
}

static void draft_query(const pycoll_watchdog *watchdog, const pycoll_view *view,
                        pycoll_note *query) {
    draft(watchdog, query, PYCOLL_QUERY, view->sequence, excuse_of(view));
    query->query.identity = *view->identity;
    query->query.waited_s = pycoll_stalled_s(watchdog);
}

static void send_query(const pycoll_watchdog *watchdog, const pycoll_view *view, bool neighbours) {
    int peers[PYCOLL_MOST_NEIGHBOURS + PYCOLL_MOST_AWAITED];
    pycoll_note query;
    draft_query(watchdog, view, &query);
    tell(watchdog, peers, list_peers(watchdog, view, neighbours, peers), &query);
}

/* ---- The census ---- */

/* `query` is this rank's own, or the one that brought it in, which it has found to be right. */
static void open_census(pycoll_watchdog *watchdog, const pycoll_view *view, pycoll_note *query) {
    pycoll_census *census = &watchdog->census;
    int peers[PYCOLL_MOST_NEIGHBOURS + PYCOLL_MOST_AWAITED];
    *census = (pycoll_census){.is_open = true,
                              .is_own = query->from == watchdog->roster->rank,
                              .sequence = query->sequence,
                              .closes_s = watchdog->clock_s + query->query.census_s,
                              .findings.caller = query->query.caller};
    census->asked = list_peers(watchdog, view, true, peers);
    for (int at = 0; at < census->asked; at++)
        census->peer[at].rank = peers[at];

    /* One warning speaks for all. */
    if (view->identity && watchdog->stall.sequence == query->sequence)
        watchdog->stall.warn_after_s =
            fmax(watchdog->stall.warn_after_s, pycoll_stalled_s(watchdog) + query->query.waited_s);
    query->from = watchdog->roster->rank;
    query->query.census_s -= GOSSIP_S;
    tell(watchdog, peers, census->asked, query);
}

static void call_census(pycoll_watchdog *watchdog, const pycoll_view *view) {
    pycoll_note query;
    draft_query(watchdog, view, &query);
    query.query.census_s = CENSUS_S;
    query.query.caller = watchdog->roster->rank;
    open_census(watchdog, view, &query);
}

static void answer_census(pycoll_watchdog *watchdog, const pycoll_view *view,
                          const pycoll_note *query) {
    const pycoll_roster *roster = watchdog->roster;
    pycoll_census *census = &watchdog->census;
    /* An aggregator makes no calls of its own, so it is never behind. */
    bool behind =
        query->sequence > view->started && roster->rank < roster->size - roster->aggregators;
    pycoll_note note;
    draft(watchdog, &note, PYCOLL_ANSWER, query->sequence, behind ? view->elsewhere : NULL);
    note.answer = behind ? PYCOLL_BEHIND : PYCOLL_PRESENT;
    tell(watchdog, &query->from, 1, &note);

    if (census->is_open && census->sequence == query->sequence) {
        census->has_news |= pycoll_findings_merge(
            &census->findings, &(pycoll_findings){.caller = query->query.caller});
    } else if (!behind && !census->is_open && query->query.census_s > 2 * SETTLING_S) {
        memcpy(&note, query, pycoll_note_bytes(query));
        open_census(watchdog, view, &note);
    }
}

/* Whoever has heard from a rank can clear it, and so can that rank itself. */
static void vouch(pycoll_watchdog *watchdog) {
    pycoll_census *census = &watchdog->census;
    for (int at = 0; at < census->findings.count; at++) {
        pycoll_finding *finding = &census->findings.finding[at];
        bool present = finding->rank == watchdog->roster->rank;
        for (int peer = 0; peer < census->asked; peer++)
            present |= census->peer[peer].rank == finding->rank && census->peer[peer].present;
        if (present && finding->whereabouts == PYCOLL_SILENT) {
            finding->whereabouts = PYCOLL_PRESENT;
            census->has_news = true;
        }
    }
}

static void take_news(pycoll_watchdog *watchdog, const pycoll_note *note) {
    pycoll_census *census = &watchdog->census;
    if (!census->is_open || note->sequence != census->sequence)
        return;
    if (note->text[0] && !census->elsewhere[0]) {
        (void)snprintf(census->elsewhere, sizeof census->elsewhere, "%.500s", note->text);
        census->has_news = true;
    }
    if (note->kind == PYCOLL_FINDINGS) {
        census->has_news |= pycoll_findings_merge(&census->findings, &note->findings);
        return;
    }
    for (int at = 0; at < census->asked; at++) {
        if (census->peer[at].rank == note->from) {
            census->peer[at].answered = true;
            census->peer[at].present = note->answer == PYCOLL_PRESENT;
        }
    }
    if (note->answer == PYCOLL_BEHIND)
        census->has_news |= pycoll_findings_add(
            &census->findings, (pycoll_finding){note->from, watchdog->roster->rank, PYCOLL_BEHIND});
}

static void close_census(pycoll_watchdog *watchdog, const pycoll_view *view) {
    const pycoll_roster *roster = watchdog->roster;
    pycoll_census *census = &watchdog->census;
    census->is_open = false;
    if (!view->identity || view->sequence != census->sequence ||
        view->identity->call.collective == PYCOLL_CLOSE)
        return;
    bool fails = pycoll_stalled_s(watchdog) >= roster->timeout_s;
    if (!fails && !(census->is_own && census->findings.caller == roster->rank))
        return;

    pycoll_text text = {0};
    pycoll_name_collective(roster, view->sequence, &text);
    pycoll_append(&text, ", ");
    pycoll_identity_describe(view->identity, &text);
    pycoll_append(&text, ", has made no progress for %.0f s.", pycoll_stalled_s(watchdog));
    pycoll_culprits culprits =
        pycoll_findings_describe(&census->findings, roster, census->elsewhere, &text);
    if (fails) {
        pycoll_append(&text, "\nMake every rank reach this call, and check the network. If they "
                             "are only slow, raise timeout_s or PYCOLL_TIMEOUT.");
        pycoll_watchdog_fail(watchdog, PYCOLL_ERR_TIMEOUT, culprits, text.chars);
    } else {
        pycoll_append(&text, "\n  It fails after %g s.", roster->timeout_s);
        watchdog->outlet.warn(watchdog->outlet.context, text.chars);
    }
}

static void run_census(pycoll_watchdog *watchdog, const pycoll_view *view) {
    pycoll_census *census = &watchdog->census;
    if (!census->has_listed_silent && watchdog->clock_s >= census->closes_s - SETTLING_S) {
        census->has_listed_silent = true;
        for (int at = 0; at < census->asked; at++)
            if (!census->peer[at].answered)
                census->has_news |= pycoll_findings_add(
                    &census->findings,
                    (pycoll_finding){census->peer[at].rank, watchdog->roster->rank, PYCOLL_SILENT});
    }
    vouch(watchdog);
    if (census->has_news && watchdog->clock_s >= census->gossips_s) {
        pycoll_note note;
        draft(watchdog, &note, PYCOLL_FINDINGS, census->sequence, census->elsewhere);
        note.findings = census->findings;
        gossip(watchdog, &note);
        census->has_news = false;
        census->gossips_s = watchdog->clock_s + GOSSIP_S;
    }
    if (watchdog->clock_s >= census->closes_s)
        close_census(watchdog, view);
}

/* ---- Stalls ---- */

static void note_progress(pycoll_watchdog *watchdog, const pycoll_view *view) {
    if (watchdog->stall.sequence == view->sequence && watchdog->stall.progress == view->progress)
        return;
    watchdog->stall.sequence = view->sequence;
    watchdog->stall.progress = view->progress;
    watchdog->stall.since_s = watchdog->clock_s;
    watchdog->stall.query_after_s = 0;
    watchdog->stall.warn_after_s = pycoll_warning_s(watchdog->roster);
    watchdog->census.is_own = false;
}

static void spread_unclosable(pycoll_watchdog *watchdog) {
    pycoll_note note;
    draft(watchdog, &note, PYCOLL_UNCLOSABLE, 0, NULL);
    if (!watchdog->is_unclosable)
        gossip(watchdog, &note);
    watchdog->is_unclosable = true;
}

/* Ranks may close a group hours apart, so that is no stall, and never a failure. But an ending rank
 * does not wait for ever: it leaves word with those who might come to wait for it. */
static void watch_closing(pycoll_watchdog *watchdog, const pycoll_view *view) {
    if (!view->is_ending)
        watchdog->stall.since_s = watchdog->clock_s;
    else if (!watchdog->stopped_closing &&
             (watchdog->is_unclosable ||
              pycoll_stalled_s(watchdog) >= watchdog->roster->timeout_s)) {
        send_query(watchdog, view, true);
        spread_unclosable(watchdog);
        watchdog->stopped_closing = true;
    }
}

/* Nobody can be asked yet, so the ends of the group speak for it. */
static void warn_alone(pycoll_watchdog *watchdog) {
    const pycoll_roster *roster = watchdog->roster;
    watchdog->stall.warn_after_s = INFINITY;
    if (roster->rank != 0 && roster->rank != roster->size - 1)
        return;
    pycoll_text text = {0};
    pycoll_append(&text,
                  "rank %d has waited %.0f s for the others to make group \"%s\". It fails, and "
                  "names them, after %g s.",
                  roster->rank, pycoll_stalled_s(watchdog), roster->name, roster->timeout_s);
    watchdog->outlet.warn(watchdog->outlet.context, text.chars);
}

static void watch_stall(pycoll_watchdog *watchdog, const pycoll_view *view) {
    double stalled_s = pycoll_stalled_s(watchdog), timeout_s = watchdog->roster->timeout_s;
    bool warns = stalled_s >= watchdog->stall.warn_after_s;
    if (view->must_keep_quiet && stalled_s < timeout_s) {
        if (warns)
            warn_alone(watchdog);
        return;
    }
    /* The last census ends at the timeout. */
    double last_census_s = fmax(timeout_s - CENSUS_S, timeout_s / 2);
    if (!watchdog->census.is_open &&
        (stalled_s >= last_census_s || (warns && stalled_s + CENSUS_S < last_census_s))) {
        call_census(watchdog, view);
        return;
    }
    /* A rank whose call was rejected is about to leave, so it tells more ranks, and sooner. */
    bool rejected = view->identity->call.collective == PYCOLL_REJECTED;
    double first_s = rejected || view->disagrees ? HURRIED_QUERY_S : QUERY_S;
    if (!view->must_keep_quiet && stalled_s >= fmax(first_s, watchdog->stall.query_after_s)) {
        send_query(watchdog, view, rejected);
        watchdog->stall.query_after_s = 2 * stalled_s + QUERY_S;
    }
}

void pycoll_watchdog_tick(pycoll_watchdog *watchdog, const pycoll_view *view, double now_s) {
    advance_clock(watchdog, now_s);
    compare_with_own(watchdog, view, &watchdog->early);
    if (view->identity)
        note_progress(watchdog, view);
    if (watchdog->census.is_open)
        run_census(watchdog, view);
    if (!view->identity || watchdog->failure.status != PYCOLL_OK)
        return;
    if (view->identity->call.collective == PYCOLL_CLOSE)
        watch_closing(watchdog, view);
    else
        watch_stall(watchdog, view);
}

void pycoll_watchdog_hear(pycoll_watchdog *watchdog, const pycoll_view *view,
                          const pycoll_note *note, double now_s) {
    pycoll_note reply;
    advance_clock(watchdog, now_s);
    if (note->kind == PYCOLL_QUERY)
        check_claim(watchdog, view, note);
    if (watchdog->failure.status != PYCOLL_OK) {
        if (note->kind == PYCOLL_QUERY || note->kind == PYCOLL_PING) {
            draft_verdict(watchdog, &reply);
            tell(watchdog, &note->from, 1, &reply);
        }
        return;
    }
    switch (note->kind) {
    case PYCOLL_QUERY:
        if (note->query.census_s > 0)
            answer_census(watchdog, view, note);
        break;
    case PYCOLL_ANSWER:
    case PYCOLL_FINDINGS:
        take_news(watchdog, note);
        break;
    case PYCOLL_VERDICT:
        pycoll_watchdog_fail(watchdog, note->verdict.status, note->verdict.culprits, note->text);
        break;
    case PYCOLL_PING:
        if (view->gone && !view->has_messages) {
            draft(watchdog, &reply, PYCOLL_GONE, 0, view->gone);
            tell(watchdog, &note->from, 1, &reply);
        }
        break;
    case PYCOLL_UNCLOSABLE:
        spread_unclosable(watchdog);
        break;
    case PYCOLL_GONE:
        break;
    }
}
