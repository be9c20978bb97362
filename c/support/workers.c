#include "support/workers.h"

#include "support/platform.h"
#include "support/thread.h"

/* A worker stays awake this long after a task, which bridges the gaps between a pipeline's steps.
 */
static const double LINGER_S = 200e-6;

/* A lone task that is shorter is over before a sleeper could help. */
enum { LEAST_WAKING_BYTES = 256 << 10 };

/* The task's fields are read only after a claim, and stay until every claimed share is finished. */
static void take_shares(pycoll_worker_pool *pool) {
    for (int left = atomic_load(&pool->unclaimed); left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->task(pool->context, pool->shares - left, pool->shares);
        atomic_fetch_sub(&pool->unfinished, 1);
        pycoll_tell_node();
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
        if (pycoll_spin_while(&pool->news, seen, LINGER_S))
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
    size_t worthwhile = bytes / PYCOLL_LEAST_SHARE_BYTES;
    int shares = worthwhile < (size_t)workers->threads ? (int)worthwhile : workers->threads;
    pool->task = task;
    pool->context = context;
    pool->shares = shares;
    atomic_store(&pool->unfinished, shares);
    atomic_store(&pool->unclaimed, shares);
    atomic_fetch_add(&pool->news, 1);
    pycoll_tell_node();
    if (bytes >= LEAST_WAKING_BYTES || pycoll_now() - pool->last_task_s < LINGER_S)
        rouse(pool, shares - 1);

    take_shares(pool);
    for (int left; (left = atomic_load(&pool->unfinished)) > 0;)
        pycoll_spin_while(&pool->unfinished, left, LINGER_S);
    pool->last_task_s = pycoll_now();
}

typedef struct {
    char *to;
    const char *from;
    size_t bytes;
} copy_task;

static void copy_share(const void *context, int share, int shares) {
    const copy_task *copy = context;
    size_t end, begin = pycoll_share_of(copy->bytes, share, shares, &end);
    pycoll_copy(copy->to + begin, copy->from + begin, end - begin);
}

void pycoll_workers_copy(const pycoll_workers *workers, void *to, const void *from, size_t bytes) {
    pycoll_workers_run(workers, copy_share, &(copy_task){to, from, bytes}, bytes);
}

void pycoll_worker_pool_stop(pycoll_worker_pool *pool) {
    atomic_store(&pool->stops, true);
    atomic_fetch_add(&pool->news, 1);
    pycoll_tell_node();
    if (pool->started > 0)
        pycoll_wake_sleepers(&pool->news, pool->started);
    while (pool->started > 0)
        pycoll_thread_join(pool->threads[--pool->started]);
}
