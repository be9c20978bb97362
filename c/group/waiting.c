#include "group/waiting.h"

#include "group/failure.h"
#include "group/lock.h"
#include "group/progress.h"
#include "group/queue.h"
#include "support/platform.h"
#include "support/thread.h"

#include <math.h>
#include <sched.h>

static const double INTERRUPT_CHECK_S = 0.1;
static const double SPIN_S = 5e-6;   /* before a waiter yields its core */
static const double YIELD_S = 50e-3; /* before it sleeps */
static const double SHORTEST_NAP_S = 50e-6;
static const double LONGEST_NAP_S = 1e-3;
static const double LONGEST_DOZE_S = 0.1;
/* Longer than a nap, so that the threads of one node's ranks meet and then stay in step. */
static const double THREAD_SPIN_S = 150e-6;

/* Whether a call that the user started is under way, or aggregators wait to be let go. */
static bool is_busy(const pycoll_group *group) {
    const pycoll_request *oldest = pycoll_oldest(group);
    return pycoll_has_messages(group) ||
           (oldest &&
            (oldest->identity.call.collective != PYCOLL_CLOSE || group->roster.aggregators > 0));
}

static bool meets_in_mailboxes(const pycoll_group *group) {
    return group->node && (pycoll_oldest(group) || pycoll_has_messages(group));
}

static void nap(double seconds) {
    struct timespec span = {0, (long)(1e9 * fmin(fmax(seconds, SHORTEST_NAP_S), LONGEST_NAP_S))};
    nanosleep(&span, NULL);
}

/* ---- Waiters ---- */

/* Let time pass without the lock, after `idle_s` in which nothing moved. */
static void rest(pycoll_engine *engine, double idle_s, double now_s) {
    pycoll_host host = engine->host;
    bool core_is_shared = engine->core_is_shared;
    bool dozes = host.doze && idle_s > 0 && !pycoll_any_active(engine, meets_in_mailboxes);
    bool sleeps = idle_s > YIELD_S && !pycoll_any_active(engine, pycoll_queue_needs_polling);
    pycoll_engine_unlock(engine);
    if (dozes) {
        host.doze(host.context, fmin(fmax(idle_s / 2, LONGEST_NAP_S), LONGEST_DOZE_S));
    } else if (sleeps) {
        nap(idle_s / 256);
    } else if (idle_s > SPIN_S || core_is_shared) {
        sched_yield();
        core_is_shared = pycoll_now() - now_s > SPIN_S;
    } else {
        pycoll_pause();
    }
    pycoll_lock_after_others(engine);
    engine->core_is_shared = core_is_shared;
}

/* The check may run any code, even wait for the same request, so this thread is no waiter
 * meanwhile. */
static bool is_interrupted(pycoll_engine *engine) {
    bool (*check)(void) = engine->interrupt_check;
    if (!check)
        return false;
    if (--engine->waiters == 0 && engine->thread.runs)
        pthread_cond_signal(&engine->thread.work_to_do);
    pycoll_engine_unlock(engine);
    bool answer = check();
    pycoll_engine_lock(engine);
    engine->waiters++;
    return answer;
}

static bool wait(pycoll_engine *engine, const pycoll_wait_terms *terms) {
    double now_s = terms->now_s, moved_s = now_s;
    double give_up_s = now_s + terms->patience_s, check_s = now_s + INTERRUPT_CHECK_S;
    for (;;) {
        bool moved = pycoll_advance_all(engine, now_s);
        if (terms->is_over(terms->subject) || now_s >= give_up_s)
            return true;
        if (pycoll_simulated) {
            if (!moved)
                pycoll_await_news();
            continue;
        }
        now_s = pycoll_now();
        if (moved)
            moved_s = now_s;
        if (!moved || pycoll_lock_is_wanted(engine))
            rest(engine, now_s - moved_s, now_s);
        if (now_s >= check_s) {
            check_s = now_s + INTERRUPT_CHECK_S;
            if (is_interrupted(engine))
                return false;
        }
    }
}

bool pycoll_wait_until(pycoll_engine *engine, const pycoll_wait_terms *terms) {
    pycoll_group *group = terms->group;
    engine->waiters++;
    if (group)
        group->pins++;
    bool undisturbed = wait(engine, terms);
    if (group) {
        group->pins--;
        if (!undisturbed) {
            pycoll_blame_self(group, "was interrupted");
            pycoll_settle_failure(group);
        }
    }
    if (--engine->waiters == 0 && engine->thread.runs && pycoll_any_active(engine, is_busy))
        pthread_cond_signal(&engine->thread.work_to_do);
    return undisturbed;
}

/* ---- The progress thread ---- */

/* It naps rather than yields: it must cost the computation on its core next to nothing, and yet get
 * the core back promptly. */
static void *progress_in_background(void *argument) {
    pycoll_engine *engine = argument;
    pycoll_ask_for_short_slices();
    pycoll_engine_lock(engine);
    for (double moved_s = 0; !engine->thread.stops;) {
        if (engine->waiters > 0 || !pycoll_any_active(engine, is_busy)) {
            pycoll_lock_sleep(engine, &engine->thread.work_to_do);
            moved_s = pycoll_now();
            continue;
        }
        bool moved = pycoll_advance_all(engine, pycoll_now());
        double now_s = pycoll_now();
        if (moved)
            moved_s = now_s;
        bool spins = moved || (now_s - moved_s < THREAD_SPIN_S &&
                               pycoll_any_active(engine, meets_in_mailboxes));
        double nap_s =
            pycoll_any_active(engine, pycoll_queue_needs_polling) ? 0 : (now_s - moved_s) / 2;
        pycoll_engine_unlock(engine);
        if (!spins)
            nap(nap_s);
        pycoll_lock_after_others(engine);
    }
    pycoll_engine_unlock(engine);
    return NULL;
}

void pycoll_wake_progress_thread(pycoll_engine *engine) {
    if (pycoll_simulated || engine->thread.stops || !engine->thread.is_allowed ||
        !pycoll_any_active(engine, is_busy))
        return;
    if (!engine->thread.runs)
        engine->thread.runs =
            pycoll_thread_start(&engine->thread.id, progress_in_background, engine);
    pthread_cond_signal(&engine->thread.work_to_do);
}

void pycoll_stop_progress_thread(pycoll_engine *engine) {
    engine->thread.stops = true;
    if (!engine->thread.runs)
        return;
    engine->thread.runs = false;
    pthread_cond_signal(&engine->thread.work_to_do);
    pycoll_engine_unlock(engine);
    pycoll_thread_join(engine->thread.id);
    pycoll_engine_lock(engine);
}

void pycoll_engine_advance(pycoll_engine *engine) {
    pycoll_advance_all(engine, pycoll_now());
    pycoll_wake_progress_thread(engine);
}
