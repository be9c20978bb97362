/* Worker threads, which share a rank's additions, conversions and copies. They never use a wire.
 *
 * A task is cut into shares, and each thread, the caller too, claims one after another. So a worker
 * that is asleep or has no core delays nothing: the others take its share. */
#ifndef PYCOLL_WORKERS_H
#define PYCOLL_WORKERS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    PYCOLL_MOST_THREADS = 64,
    PYCOLL_LEAST_SHARE_BYTES = 16 << 10 /* handing over less takes as long as doing it */
};

typedef void pycoll_task(const void *context, int share, int shares);

/* All zero at first. It serves one caller at a time, and starts its threads when they are needed.
 */
typedef struct {
    pycoll_task *task;
    const void *context;
    int shares;
    atomic_int unclaimed, unfinished;
    atomic_int news; /* changes with each task, and at the end */
    atomic_int sleepers;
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

static inline int pycoll_shares_for(const pycoll_workers *workers, size_t bytes) {
    size_t worthwhile = bytes / PYCOLL_LEAST_SHARE_BYTES;
    return worthwhile < (size_t)workers->threads ? (int)worthwhile : workers->threads;
}

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes);

/* Do a task that reads `bytes`, on as many threads as that is worth. */
static inline void pycoll_workers_run(const pycoll_workers *workers, pycoll_task *task,
                                      const void *context, size_t bytes) {
    if (workers->threads > 1 && bytes >= 2 * (size_t)PYCOLL_LEAST_SHARE_BYTES)
        pycoll_workers_share(workers, task, context, bytes);
    else
        task(context, 0, 1);
}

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
