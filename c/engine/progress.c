/* Making progress: whoever waits advances all groups, and a thread does so while nobody waits. */
#include "engine/state.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static const double TICK_S = 1e-3; /* between looks at control notes and stalls */
static const double INTERRUPT_CHECK_S = 0.1;
static const double SPIN_S = 5e-6;   /* before a waiter yields its core */
static const double YIELD_S = 50e-3; /* before it sleeps */
static const double SHORTEST_NAP_S = 50e-6;
static const double LONGEST_NAP_S = 1e-3;
/* Longer than a nap, so that the threads of one node's ranks meet and then stay in step. */
static const double THREAD_SPIN_S = 150e-6;
static const uint64_t SHORTEST_SLICE_NS = 100000;

pycoll_engine_state pycoll_engine;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_to_do = PTHREAD_COND_INITIALIZER;
static pthread_t thread;
static bool thread_runs, thread_stops, owns_mpi;
static int waiters;
static bool (*interrupt_check)(void);

/* In the simulator a rank is one thread, and several share a real one. */
void pycoll_lock(void) {
    if (pycoll_simulated || pthread_mutex_trylock(&lock) == 0)
        return;
    atomic_fetch_add(&pycoll_engine.contenders, 1);
    pthread_mutex_lock(&lock);
    atomic_fetch_sub(&pycoll_engine.contenders, 1);
}

void pycoll_unlock(void) {
    if (!pycoll_simulated)
        pthread_mutex_unlock(&lock);
}

/* A mutex is not fair, so a thread that polls stands back for one that has waited. */
static void lock_after_others(void) {
    while (atomic_load_explicit(&pycoll_engine.contenders, memory_order_relaxed) > 0)
        sched_yield();
    pthread_mutex_lock(&lock);
}

void pycoll_own_mpi(void) {
    pycoll_lock();
    owns_mpi = true;
    pycoll_unlock();
}

void pycoll_set_interrupt_check(bool (*interrupted)(void)) {
    interrupt_check = interrupted;
}

static bool advance_group(pycoll_group *group, bool block) {
    uint64_t steps = group->steps;
    bool landed = false;
    pycoll_status status = pycoll_flight_poll(&group->flight, block, &landed);
    group->steps += landed;
    if (group->status != PYCOLL_OK)
        return false;
    if (status == PYCOLL_OK && group->messages)
        status = pycoll_advance_messages(group);
    if (status == PYCOLL_OK)
        status = pycoll_advance_queue(group);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    return group->steps != steps;
}

static void tick(double now_s) {
    pycoll_engine.next_tick_s = now_s + TICK_S;
    pycoll_poll_control();
    for (pycoll_group *group = pycoll_engine.groups; group; group = group->next) {
        if (group->head)
            pycoll_watch_collective(group, now_s);
        if (group->messages)
            pycoll_watch_messages(group, now_s);
    }
}

/* Between calls, an aggregator has nothing to do but listen for the next. */
static bool awaits_announcement(void) {
    if (!pycoll_engine.serving)
        return false;
    for (const pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (group->head && pycoll_serves(group))
            return false;
    return true;
}

/* Returns whether anything moved. */
static bool advance(double now_s) {
    bool moved = false;
    if (atomic_load_explicit(&pycoll_engine.groups_given_up, memory_order_relaxed))
        pycoll_close_given_up();
    /* Before the data: a rank that comes late to a failed call must not finish it. */
    if (!pycoll_simulated && (now_s >= pycoll_engine.next_tick_s || awaits_announcement()))
        tick(now_s);
    for (pycoll_group *group = pycoll_engine.groups, *next; group; group = next) {
        next = group->next;
        if (group->head || group->flight.count > 0 || group->messages)
            moved |= advance_group(group, false);
        if (group->closed && !group->messages && group->status == PYCOLL_OK &&
            atomic_load(&group->given_up))
            pycoll_destroy_group(group);
    }
    return moved;
}

/* Whether a call that the user started is under way, or aggregators wait to be let go. */
static bool busy(void) {
    for (const pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (group->status == PYCOLL_OK &&
            (group->messages || (group->head && (group->head->call.collective != PYCOLL_CLOSE ||
                                                 group->setup.aggregators > 0))))
            return true;
    return false;
}

static bool any_group(bool (*is)(const pycoll_group *)) {
    for (const pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (group->head && group->run.stage != PYCOLL_IDLE && is(group))
            return true;
    return false;
}

/* One long message moves only while MPI is polled, and shows no progress until it ends. */
static bool moves_long_messages(const pycoll_group *group) {
    return group->run.stage == PYCOLL_WORKING && group->run.plan.schedule &&
           group->run.plan.schedule->method >= PYCOLL_BY_PAIRS;
}

static bool meets_in_mailboxes(const pycoll_group *group) {
    return group->mailboxes != NULL;
}

static void nap(double seconds) {
    struct timespec span = {0, (long)(1e9 * fmin(fmax(seconds, SHORTEST_NAP_S), LONGEST_NAP_S))};
    nanosleep(&span, NULL);
}

/* Let time pass without the lock, after `idle_s` in which nothing moved. */
static void rest(double idle_s, double now_s) {
    bool core_is_shared = pycoll_engine.core_is_shared;
    bool sleeps = idle_s > YIELD_S && !any_group(moves_long_messages);
    pycoll_unlock();
    if (sleeps) {
        nap(idle_s / 256);
    } else if (idle_s > SPIN_S || core_is_shared) {
        sched_yield();
        core_is_shared = pycoll_now() - now_s > SPIN_S;
    } else {
        pycoll_pause();
    }
    lock_after_others();
    pycoll_engine.core_is_shared = core_is_shared;
}

static bool interrupted(void) {
    if (!interrupt_check)
        return false;
    pycoll_unlock();
    bool answer = interrupt_check();
    pycoll_lock();
    return answer;
}

/* SimGrid charges time for every poll, so there a waiter blocks on its group's messages. */
static void block(pycoll_group *group) {
    for (pycoll_group *other = pycoll_engine.groups; other && !group; other = other->next)
        if (other->flight.count > 0)
            group = other;
    if (group)
        advance_group(group, true);
}

/* Advance everything until `over(subject)`, or until `patience_s` has passed since `now_s`. An
 * interrupt fails `group`, or ends the wait if there is none. */
static void wait_until(bool (*over)(const void *), const void *subject, pycoll_group *group,
                       double now_s, double patience_s) {
    double moved_s = now_s, give_up_s = now_s + patience_s, check_s = now_s + INTERRUPT_CHECK_S;
    waiters++;
    for (;;) {
        bool moved = advance(now_s);
        if (over(subject) || now_s >= give_up_s)
            break;
        if (pycoll_simulated) {
            if (!moved)
                block(group);
            continue;
        }
        now_s = pycoll_now();
        if (moved)
            moved_s = now_s;
        if (!moved || atomic_load_explicit(&pycoll_engine.contenders, memory_order_relaxed) > 0)
            rest(now_s - moved_s, now_s);
        if (now_s < check_s)
            continue;
        check_s = now_s + INTERRUPT_CHECK_S;
        if (interrupted()) {
            if (!group)
                break;
            pycoll_blame_self(group, "was interrupted");
        }
        if (over(subject))
            break;
    }
    if (--waiters == 0 && thread_runs && busy())
        pthread_cond_signal(&work_to_do);
}

static bool request_is_over(const void *request) {
    return ((const pycoll_request *)request)->status != PYCOLL_PENDING;
}

pycoll_status pycoll_await(pycoll_request *request, double now_s, double patience_s) {
    if (!request_is_over(request))
        wait_until(request_is_over, request, request->group, now_s, patience_s);
    return request->status > PYCOLL_PENDING ? pycoll_recall_failure(request->group)
                                            : request->status;
}

void pycoll_wait_until(bool (*over)(const void *), pycoll_group *group, double patience_s) {
    wait_until(over, group, group, pycoll_now(), patience_s);
}

/* An MPI library may yield inside a poll, which costs the thread a whole time slice. From Linux
 * 6.12 it can ask for short ones; older kernels ignore the request. */
static void ask_for_short_slices(void) {
    struct { /* sched_setattr(2), which few C libraries declare */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wishes = {0};
    if (syscall(SYS_sched_getattr, 0, &wishes, sizeof wishes, 0) == 0 &&
        wishes.policy == SCHED_OTHER) {
        wishes.runtime_ns = SHORTEST_SLICE_NS;
        syscall(SYS_sched_setattr, 0, &wishes, 0);
    }
}

/* The thread naps rather than yields: it must cost the computation on its core next to nothing,
 * and yet get the core back promptly. */
static void *progress_in_background(void *unused) {
    ask_for_short_slices();
    pycoll_lock();
    for (double moved_s = 0; !thread_stops;) {
        if (waiters > 0 || !busy()) {
            pthread_cond_wait(&work_to_do, &lock);
            moved_s = pycoll_now();
            continue;
        }
        bool moved = advance(pycoll_now());
        double now_s = pycoll_now();
        if (moved)
            moved_s = now_s;
        bool spins = moved || (now_s - moved_s < THREAD_SPIN_S && any_group(meets_in_mailboxes));
        double nap_s = any_group(moves_long_messages) ? 0 : (now_s - moved_s) / 2;
        pycoll_unlock();
        if (!spins)
            nap(nap_s);
        lock_after_others();
    }
    pycoll_unlock();
    return unused;
}

static void start_thread(void) {
    /* Signals belong to the user's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_runs = pthread_create(&thread, NULL, progress_in_background, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void pycoll_wake_progress_thread(void) {
    if (pycoll_simulated || thread_stops || !(pycoll_abi.thread_multiple || owns_mpi) || !busy())
        return;
    if (!thread_runs)
        start_thread();
    pthread_cond_signal(&work_to_do);
}

void pycoll_set_going(void) {
    advance(pycoll_now());
    pycoll_wake_progress_thread();
}

void pycoll_stop_progress_thread(void) {
    thread_stops = true;
    if (!thread_runs)
        return;
    thread_runs = false;
    pthread_cond_signal(&work_to_do);
    pycoll_unlock();
    pthread_join(thread, NULL);
    pycoll_lock();
}
