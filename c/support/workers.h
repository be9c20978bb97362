/* Worker threads, which share a rank's additions, conversions and copies. They never use a wire.
 *
 * A task is cut into shares, and each thread, the caller too, claims one after another. So a worker
 * that is asleep or has no core delays nothing: the others take its share. The caller can also hand
 * a task over, and post messages meanwhile. */
#ifndef PYCOLL_WORKERS_H
#define PYCOLL_WORKERS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    PYCOLL_MOST_THREADS = 64,
    PYCOLL_POSTED_TASKS = 2,             /* one that the workers are doing, and their next */
    PYCOLL_LEAST_SHARE_BYTES = 16 << 10, /* sharing out less takes as long as doing it */
    PYCOLL_LEAST_SHARED_BYTES = 2 * PYCOLL_LEAST_SHARE_BYTES,
    PYCOLL_LEAST_THREADS_TO_HAND_OVER = 3 /* a single worker would be too slow */
};

typedef void pycoll_task(const void *context, int share, int shares);

typedef struct {
    pycoll_task *task;
    const void *context;
    int shares;
    unsigned number;
    atomic_int unclaimed, unfinished;
} pycoll_posted_task;

/* All zero at first. It serves one caller at a time, and starts its threads when they are needed.
 */
typedef struct {
    pycoll_posted_task posted[PYCOLL_POSTED_TASKS]; /* which the tasks take in turn */
    atomic_uint tasks;                              /* ever posted, and so the next one's number */
    atomic_int news;                                /* changes with each task, and at the end */
    atomic_int sleepers;
    atomic_int to_rouse; /* sleepers, by the next worker that looks */
    atomic_bool stops;

    double last_task_s;
    int started;
    pthread_t threads[PYCOLL_MOST_THREADS - 1];
} pycoll_worker_pool;

/* One group's use of its engine's pool. */
typedef struct {
    pycoll_worker_pool *pool;
    int threads; /* the caller included */
} pycoll_workers;

/* A worker stays awake this long after a task, which bridges the gaps between steps. */
#define PYCOLL_LINGER_S 200e-6

/* A lone task that is short is over before a sleeper could help. */
static inline bool pycoll_pays_to_wake(size_t bytes, double idle_s) {
    return bytes >= 256 << 10 || idle_s < PYCOLL_LINGER_S;
}

static inline int pycoll_shares_for(int threads, size_t bytes) {
    size_t worthwhile = bytes / PYCOLL_LEAST_SHARE_BYTES;
    return worthwhile < (size_t)threads ? (int)worthwhile : threads;
}

/* Tasks are about to come, so wake the workers meanwhile. The caller only wakes the first. */
void pycoll_workers_alert(const pycoll_workers *workers);

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes);

static inline bool pycoll_workers_are_busy(const pycoll_workers *workers) {
    for (int at = 0; at < PYCOLL_POSTED_TASKS; at++)
        if (atomic_load(&workers->pool->posted[at].unfinished) > 0)
            return true;
    return false;
}

/* Do a task that reads `bytes`, on as many threads as that is worth and as are free. */
static inline void pycoll_workers_run(const pycoll_workers *workers, pycoll_task *task,
                                      const void *context, size_t bytes) {
    if (workers->threads > 1 && bytes >= PYCOLL_LEAST_SHARED_BYTES &&
        !pycoll_workers_are_busy(workers))
        pycoll_workers_share(workers, task, context, bytes);
    else
        task(context, 0, 1);
}

static inline pycoll_posted_task *pycoll_next_posted(pycoll_worker_pool *pool) {
    return &pool->posted[atomic_load(&pool->tasks) % PYCOLL_POSTED_TASKS];
}

static inline bool pycoll_workers_have_room(const pycoll_workers *workers) {
    return atomic_load(&pycoll_next_posted(workers->pool)->unfinished) == 0;
}

/* Start a task for which they have room, and return its number. */
unsigned pycoll_workers_hand_over(const pycoll_workers *workers, pycoll_task *task,
                                  const void *context, size_t bytes);

static inline bool pycoll_workers_have_done(const pycoll_workers *workers, unsigned number) {
    const pycoll_posted_task *posted = &workers->pool->posted[number % PYCOLL_POSTED_TASKS];
    return posted->number != number || atomic_load(&posted->unfinished) == 0;
}

/* Do one share that no worker has claimed, if there is any. A caller that only waits must call
 * this, since the workers may have no core. */
bool pycoll_workers_assist(const pycoll_workers *workers);

/* Assist until all that was handed over is done. */
void pycoll_workers_finish(const pycoll_workers *workers);

/* One share of `count` units, cut at multiples of 256 so that no two threads write to one cache
 * line. Returns its first unit, and sets `*end`. */
static inline size_t pycoll_share_of(size_t count, int share, int shares, size_t *end) {
    size_t each = (count / (size_t)shares | 255) + 1, begin = each * (size_t)share;
    *end = begin + each < count ? begin + each : count;
    return begin < count ? begin : count;
}

/* Copy `bytes`, with the workers' help. */
void pycoll_workers_copy(const pycoll_workers *workers, void *to, const void *from, size_t bytes);

void pycoll_worker_pool_stop(pycoll_worker_pool *pool);

#endif
