/* Stands in for pool.c and cores.c of c/support. A task's shares run one after another while
 * their work is added up, and are then charged to as many cores at once as the real pool would have
 * awake. An actor for each worker would take several times as many events. */
#include "support/workers.h"

#include "sim/cores.h"
#include "sim/job.h"
#include "support/cores.h"

#include <math.h>

enum { CORES_PER_NODE = 48 };

int pycoll_allowed_cores(void) {
    int ranks = sim_own_rank()->node->ranks;
    return ranks < CORES_PER_NODE ? CORES_PER_NODE / ranks : 1;
}

int pycoll_own_cores(int world_size) {
    (void)world_size;
    return pycoll_allowed_cores();
}

/* Returns the workers that take a share. `started` counts those that are awake. */
static int rouse(pycoll_worker_pool *pool, int helpers, size_t bytes) {
    double idle_s = pool->shares ? sim_now() - pool->last_task_s : INFINITY;
    if (idle_s >= PYCOLL_LINGER_S)
        pool->started = 0;
    if (pool->started < helpers && pycoll_pays_to_wake(bytes, idle_s)) {
        sim_spend((helpers - pool->started) * sim_job.costs.wake_s);
        pool->started = helpers;
    }
    return pool->started < helpers ? pool->started : helpers;
}

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    int shares = pycoll_shares_for(workers, bytes), cores = 1 + rouse(pool, shares - 1, bytes);
    sim_tally of_core[PYCOLL_MOST_THREADS], all = {0};
    for (int core = 0; core < cores; core++)
        of_core[core] = (sim_tally){0};
    for (int share = 0; share < shares; share++) {
        sim_keep_tally(&of_core[share % cores]);
        task(context, share, shares);
    }
    sim_keep_tally(NULL);
    for (int core = 0; core < cores; core++) {
        all.traffic_bytes += of_core[core].traffic_bytes;
        all.alone_s = fmax(all.alone_s, of_core[core].alone_s);
    }
    sim_work_together(cores, all);
    if (cores > 1) /* the task goes out, and word of its end comes back */
        sim_spend(2 * sim_job.costs.node_latency_s);
    pool->shares = shares;
    pool->last_task_s = sim_now();
}

void pycoll_worker_pool_stop(pycoll_worker_pool *pool) {
    pool->started = 0;
}
