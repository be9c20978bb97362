#include "support/workers.h"

#include "support/platform.h"
#include "support/thread.h"

/* The task's fields are read only after a claim, and stay until every claimed share is finished. */
static void take_shares(pycoll_worker_pool *pool) {
    for (int left = atomic_load(&pool->unclaimed); left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->task(pool->context, pool->shares - left, pool->shares);
        atomic_fetch_sub(&pool->unfinished, 1);
        left = atomic_load(&pool->unclaimed);
    }
}

static void *work(void *argument) {
    pycoll_worker_pool *pool = argument;
    for (;;) {
        int seen = atomic_load(&pool->news);
        if (atomic_load(&pool->stops))
            return NULL;
        take_shares(pool);
        if (pycoll_spin_while(&pool->news, seen, PYCOLL_LINGER_S))
            continue;
        atomic_fetch_add(&pool->sleepers, 1);
        pycoll_sleep_while(&pool->news, seen);
        atomic_fetch_sub(&pool->sleepers, 1);
    }
}

/* If a thread cannot be started, the others do its work. */
static void rouse(pycoll_worker_pool *pool, int helpers) {
    int sleepers = atomic_load(&pool->sleepers), awake = pool->started - sleepers;
    if (sleepers > 0 && awake < helpers)
        pycoll_wake_sleepers(&pool->news, helpers - awake);
    while (pool->started < helpers &&
           pycoll_thread_start(&pool->threads[pool->started], work, pool))
        pool->started++;
}

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    int shares = pycoll_shares_for(workers, bytes);
    pool->task = task;
    pool->context = context;
    pool->shares = shares;
    atomic_store(&pool->unfinished, shares);
    atomic_store(&pool->unclaimed, shares);
    atomic_fetch_add(&pool->news, 1);
    if (pycoll_pays_to_wake(bytes, pycoll_now() - pool->last_task_s))
        rouse(pool, shares - 1);

    take_shares(pool);
    for (int left; (left = atomic_load(&pool->unfinished)) > 0;)
        pycoll_spin_while(&pool->unfinished, left, PYCOLL_LINGER_S);
    pool->last_task_s = pycoll_now();
}

void pycoll_worker_pool_stop(pycoll_worker_pool *pool) {
    atomic_store(&pool->stops, true);
    atomic_fetch_add(&pool->news, 1);
    if (pool->started > 0)
        pycoll_wake_sleepers(&pool->news, pool->started);
    while (pool->started > 0)
        pycoll_thread_join(pool->threads[--pool->started]);
}
