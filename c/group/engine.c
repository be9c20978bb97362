/* An engine's beginning and end, and the ends of its groups. */
#include "group/failure.h"
#include "group/lifetime.h"
#include "group/lock.h"
#include "group/log.h"
#include "group/network.h"
#include "group/progress.h"
#include "group/queue.h"
#include "group/waiting.h"
#include "support/platform.h"
#include "transport/utofu/utofu.h"

#include <math.h>
#include <stdio.h>

/* How long a process that is ending waits for its last notes to go out. */
static const double FAREWELL_S = 1.0;

pycoll_engine *pycoll_engine_new(void) {
    pycoll_engine *engine = calloc(1, sizeof *engine);
    if (engine) {
        pycoll_lock_init(engine);
        pthread_cond_init(&engine->thread.work_to_do, NULL);
        pycoll_link_init(&engine->active);
        pycoll_link_init(&engine->idle);
    }
    return engine;
}

pycoll_status pycoll_engine_configure(pycoll_engine *engine, const pycoll_host *host) {
    if (engine->is_ending)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI has been finalized. Make all groups before that.");
    engine->host = *host;
    engine->thread.is_allowed |= host->thread_safe;
    return PYCOLL_OK;
}

void pycoll_engine_allow_thread(pycoll_engine *engine) {
    engine->thread.is_allowed = true;
}

void pycoll_engine_set_interrupt_check(pycoll_engine *engine, bool (*interrupted)(void)) {
    engine->interrupt_check = interrupted;
}

/* The first of all the engine's groups, or the one after `group`. NULL at the end. */
static pycoll_group *next_group(const pycoll_engine *engine, const pycoll_group *group) {
    const pycoll_link *link = group ? group->link.next : engine->active.next;
    if (link == &engine->active)
        link = engine->idle.next;
    return link == &engine->idle ? NULL : pycoll_group_at(link);
}

double pycoll_engine_longest_timeout_met(const pycoll_engine *engine) {
    double longest_s = 0;
    for (const pycoll_group *group = NULL; (group = next_group(engine, group));)
        if (group->watchdog.failure.status == PYCOLL_ERR_TIMEOUT)
            longest_s = fmax(longest_s, group->roster.timeout_s);
    return longest_s;
}

/* ---- One group ---- */

void pycoll_group_give_up(pycoll_group *group) {
    pycoll_engine *engine = group->facts.engine;
    atomic_store(&group->given_up, true);
    atomic_store(&engine->groups_given_up, true);
}

static bool is_over(const void *subject) {
    const pycoll_group *group = subject;
    return (group->closed && !pycoll_oldest(group)) || group->aborted;
}

static pycoll_status wait_until_over(pycoll_group *group) {
    pycoll_activate(group);
    pycoll_wait_until(group->facts.engine,
                      &(pycoll_wait_terms){is_over, group, group, pycoll_now(), INFINITY});
    return pycoll_has_failed(group) ? pycoll_recall_failure(group) : PYCOLL_OK;
}

/* An aggregator makes no calls of its own: worker 0 announces each one to its inbox. */
pycoll_status pycoll_group_serve_workers(pycoll_group *group) {
    return wait_until_over(group);
}

pycoll_status pycoll_group_dismiss_aggregators(pycoll_group *group, bool wait) {
    if (pycoll_has_failed(group))
        return PYCOLL_OK;
    pycoll_enqueue_closing(group);
    if (wait)
        return wait_until_over(group);
    pycoll_wake_progress_thread(group->facts.engine);
    return PYCOLL_OK;
}

/* ---- All of them ---- */

static bool keeps_rank(const pycoll_group *group) {
    return pycoll_has_messages(group) || (pycoll_oldest(group) && !group->watchdog.stopped_closing);
}

static bool all_are_closed(const void *engine) {
    return !pycoll_any_active(engine, keeps_rank);
}

static bool farewells_are_sent(const void *engine) {
    for (const pycoll_group *group = NULL; (group = next_group(engine, group));)
        if (!pycoll_link_is_alone(&group->outbox))
            return false;
    return true;
}

/* A group that is still there stays, to refuse further calls. The others are not told. */
static void shut(pycoll_group *group) {
    pycoll_failure *failure = &group->watchdog.failure;
    if (!group->closed)
        pycoll_summarise(group);
    if (!pycoll_has_failed(group)) {
        failure->status = PYCOLL_ERR_MPI;
        pycoll_append(&failure->text, "MPI has been finalized. Make all calls before that.");
    }
    pycoll_settle_failure(group);
    group->has_shown_failure = true;
    bool moved = false;
    group->wire->ops->progress(group->wire, &moved);
}

void pycoll_engine_close(pycoll_engine *engine, const char *how) {
    if (engine->is_ending)
        return;
    engine->is_ending = true;
    (void)snprintf(engine->how_ended, sizeof engine->how_ended, "%s", how);
    pycoll_stop_progress_thread(engine);
    pycoll_close_given_up(engine);
    pycoll_wait_until(engine,
                      &(pycoll_wait_terms){all_are_closed, engine, NULL, pycoll_now(), INFINITY});
    pycoll_wait_until(engine, &(pycoll_wait_terms){farewells_are_sent, engine, NULL, pycoll_now(),
                                                   pycoll_simulated ? 0 : FAREWELL_S});
    for (pycoll_group *group = NULL; (group = next_group(engine, group));)
        shut(group);
    engine->is_shut = true;
    pycoll_worker_pool_stop(&engine->pool);
    pycoll_leave_network(engine, FAREWELL_S);
    pycoll_end_log(engine);
}

void pycoll_engine_destroy(pycoll_engine *engine) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a destroyed group has left the list. */
    for (pycoll_group *group; (group = next_group(engine, NULL));)
        pycoll_group_destroy(group);
    if (engine->utofu)
        pycoll_utofu_free(engine->utofu);
    pthread_cond_destroy(&engine->thread.work_to_do);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}
