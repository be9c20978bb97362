#include "support/workers.h"

#include "support/platform.h"
#include "support/thread.h"

/* The task's fields are read only after a claim, and stay until every claimed share is finished. */
static bool take_share_of(pycoll_posted_task *posted) {
    for (int left = atomic_load(&posted->unclaimed); left > 0;) {
        if (atomic_compare_exchange_weak(&posted->unclaimed, &left, left - 1)) {
            posted->task(posted->context, posted->shares - left, posted->shares);
            atomic_fetch_sub(&posted->unfinished, 1);
            return true;
        }
    }
    return false;
}

static bool take_oldest_share(pycoll_worker_pool *pool) {
    unsigned oldest = atomic_load(&pool->tasks);
    for (unsigned at = 0; at < PYCOLL_POSTED_TASKS; at++)
        if (take_share_of(&pool->posted[(oldest + at) % PYCOLL_POSTED_TASKS]))
            return true;
    return false;
}

static void *work(void *argument) {
    pycoll_worker_pool *pool = argument;
    for (;;) {
        int seen = atomic_load(&pool->news);
        if (atomic_load(&pool->stops))
            return NULL;
        if (atomic_load(&pool->to_rouse) > 0)
            pycoll_wake_sleepers(&pool->news, atomic_exchange(&pool->to_rouse, 0));
        if (take_oldest_share(pool) || pycoll_spin_while(&pool->news, seen, PYCOLL_LINGER_S))
            continue;
        atomic_fetch_add(&pool->sleepers, 1);
        pycoll_sleep_while(&pool->news, seen);
        atomic_fetch_sub(&pool->sleepers, 1);
    }
}

/* If a thread cannot be started, the others do its work. */
static void start_workers(pycoll_worker_pool *pool, int helpers) {
    while (pool->started < helpers &&
           pycoll_thread_start(&pool->threads[pool->started], work, pool))
        pool->started++;
}

/* The sleepers that it takes to have `helpers` awake. None, while they are waking each other. */
static int count_missing(pycoll_worker_pool *pool, int helpers) {
    int wanted = helpers < pool->started ? helpers : pool->started;
    return atomic_load(&pool->to_rouse) > 0
               ? 0
               : wanted - (pool->started - atomic_load(&pool->sleepers));
}

static void rouse(pycoll_worker_pool *pool, int helpers) {
    int missing = count_missing(pool, helpers);
    if (missing > 0)
        pycoll_wake_sleepers(&pool->news, missing);
    start_workers(pool, helpers);
}

void pycoll_workers_alert(const pycoll_workers *workers) {
    pycoll_worker_pool *pool = workers->pool;
    int missing = count_missing(pool, workers->threads - 1);
    if (missing > 1)
        atomic_store(&pool->to_rouse, missing - 1);
    atomic_fetch_add(&pool->news, 1); /* those that linger start afresh */
    if (missing > 0)
        pycoll_wake_sleepers(&pool->news, 1);
    start_workers(pool, workers->threads - 1);
    pool->last_task_s = pycoll_now();
}

static void finish(pycoll_posted_task *posted) {
    while (take_share_of(posted))
        continue;
    for (int left; (left = atomic_load(&posted->unfinished)) > 0;)
        pycoll_spin_while(&posted->unfinished, left, PYCOLL_LINGER_S);
}

static pycoll_posted_task *post(pycoll_worker_pool *pool, pycoll_task *task, const void *context,
                                int shares) {
    pycoll_posted_task *posted = pycoll_next_posted(pool);
    posted->task = task;
    posted->context = context;
    posted->shares = shares;
    posted->number = atomic_fetch_add(&pool->tasks, 1);
    atomic_store(&posted->unfinished, shares);
    atomic_store(&posted->unclaimed, shares);
    atomic_fetch_add(&pool->news, 1);
    return posted;
}

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    int shares = pycoll_shares_for(workers->threads, bytes);
    pycoll_posted_task *posted = post(pool, task, context, shares);
    if (pycoll_pays_to_wake(bytes, pycoll_now() - pool->last_task_s))
        rouse(pool, shares - 1);
    finish(posted);
    pool->last_task_s = pycoll_now();
}

unsigned pycoll_workers_hand_over(const pycoll_workers *workers, pycoll_task *task,
                                  const void *context, size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    int shares = pycoll_shares_for(workers->threads - 1, bytes);
    pycoll_posted_task *posted = post(pool, task, context, shares);
    if (pycoll_pays_to_wake(bytes, pycoll_now() - pool->last_task_s))
        rouse(pool, shares);
    else
        finish(posted);
    pool->last_task_s = pycoll_now();
    return posted->number;
}

bool pycoll_workers_assist(const pycoll_workers *workers) {
    return take_oldest_share(workers->pool);
}

void pycoll_workers_finish(const pycoll_workers *workers) {
    for (int at = 0; at < PYCOLL_POSTED_TASKS; at++)
        finish(&workers->pool->posted[at]);
}

void pycoll_worker_pool_stop(pycoll_worker_pool *pool) {
    atomic_store(&pool->stops, true);
    atomic_fetch_add(&pool->news, 1);
    if (pool->started > 0)
        pycoll_wake_sleepers(&pool->news, pool->started);
    while (pool->started > 0)
        pycoll_thread_join(pool->threads[--pool->started]);
}
