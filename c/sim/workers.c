/* Stands in for pool.c and cores.c of c/support. A task's shares run one after another while
 * their work is added up, and are then charged to as many cores at once as the real pool would have
 * awake. An actor for each worker would take several times as many events. */
#include "support/workers.h"

#include "sim/cores.h"
#include "sim/job.h"
#include "support/cores.h"

#include <math.h>
#include <stdlib.h>

enum { CORES_PER_NODE = 48 };

int pycoll_allowed_cores(void) {
    int ranks = sim_own_rank()->node->ranks;
    return ranks < CORES_PER_NODE ? CORES_PER_NODE / ranks : 1;
}

int pycoll_own_cores(int world_size) {
    (void)world_size;
    return pycoll_allowed_cores();
}

/* `started` counts the workers that are awake, or will be by `last_task_s`. Returns the time since.
 */
static double let_idle_workers_sleep(pycoll_worker_pool *pool) {
    double idle_s = pool->last_task_s > 0 ? sim_now() - pool->last_task_s : INFINITY;
    if (idle_s >= PYCOLL_LINGER_S)
        pool->started = 0;
    return idle_s;
}

static void note_use(pycoll_worker_pool *pool) {
    pool->last_task_s = fmax(pool->last_task_s, sim_now());
}

/* None is counted on until the first has woken all the others. */
void pycoll_workers_alert(const pycoll_workers *workers) {
    pycoll_worker_pool *pool = workers->pool;
    let_idle_workers_sleep(pool);
    note_use(pool);
    int missing = workers->threads - 1 - pool->started;
    if (missing > 0) {
        pool->started += missing;
        pool->last_task_s += missing * sim_job.costs.wake_s;
        sim_spend(sim_job.costs.wake_s);
    }
}

/* Returns the workers that take a share. */
static int rouse(pycoll_worker_pool *pool, int helpers, size_t bytes) {
    double idle_s = let_idle_workers_sleep(pool);
    if (idle_s < 0)
        return 0;
    if (pool->started < helpers && pycoll_pays_to_wake(bytes, idle_s)) {
        sim_spend((helpers - pool->started) * sim_job.costs.wake_s);
        pool->started = helpers;
    }
    return pool->started < helpers ? pool->started : helpers;
}

static sim_tally run_shares(pycoll_task *task, const void *context, int shares, int cores) {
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
    return all;
}

static pycoll_posted_task *post(pycoll_worker_pool *pool) {
    pycoll_posted_task *posted = pycoll_next_posted(pool);
    posted->number = pool->tasks++;
    return posted;
}

void pycoll_workers_share(const pycoll_workers *workers, pycoll_task *task, const void *context,
                          size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    int shares = pycoll_shares_for(workers->threads, bytes);
    int cores = 1 + rouse(pool, shares - 1, bytes);
    post(pool);
    sim_work_together(cores, run_shares(task, context, shares, cores));
    if (cores > 1) /* the task goes out, and word of its end comes back */
        sim_spend(2 * sim_job.costs.node_latency_s);
    note_use(pool);
}

/* ---- Tasks that are handed over ---- */

/* It is its posted task's `context` for as long as the workers have it to do. */
typedef struct errand {
    pycoll_worker_pool *pool;
    pycoll_posted_task *posted;
    sim_actor *caller;
    int cores;
    sim_tally work;
    sim_labour labour;
    sim_event news;
    struct errand *next;
} errand;

static void tell_caller(void *context) {
    errand *own = context;
    own->posted->unfinished = 0;
    sim_notify(own->caller, 0);
    free(own);
}

static void end_errand(void *context) {
    errand *own = context;
    own->posted->context = NULL;
    note_use(own->pool);
    sim_after(&own->news, sim_job.costs.node_latency_s);
    if (own->next)
        sim_labour_start(&own->next->labour, own->next->cores, own->next->work);
}

unsigned pycoll_workers_hand_over(const pycoll_workers *workers, pycoll_task *task,
                                  const void *context, size_t bytes) {
    pycoll_worker_pool *pool = workers->pool;
    const pycoll_posted_task *before = &pool->posted[(pool->tasks - 1) % PYCOLL_POSTED_TASKS];
    if (before->context)
        note_use(pool);
    int shares = pycoll_shares_for(workers->threads - 1, bytes), cores = rouse(pool, shares, bytes);
    pycoll_posted_task *posted = post(pool);
    sim_tally work = run_shares(task, context, shares, cores > 0 ? cores : 1);
    if (cores == 0 || work.traffic_bytes == 0) {
        sim_work_together(1, work);
        note_use(pool);
        return posted->number;
    }
    sim_spend(sim_job.costs.node_latency_s);

    errand *own = sim_new(1, sizeof *own);
    *own = (errand){.pool = pool,
                    .posted = posted,
                    .caller = sim_self(),
                    .cores = cores,
                    .work = work,
                    .labour = {sim_own_rank()->domain, end_errand, own},
                    .news = {.fire = tell_caller, .context = own}};
    posted->unfinished = shares;
    posted->context = own;
    if (before->context)
        ((errand *)before->context)->next = own;
    else
        sim_labour_start(&own->labour, cores, work);
    return posted->number;
}

/* Simulated workers always have a core. */
bool pycoll_workers_assist(const pycoll_workers *workers) {
    (void)workers;
    return false;
}

void pycoll_workers_finish(const pycoll_workers *workers) {
    for (int at = 0; at < PYCOLL_POSTED_TASKS; at++) {
        while (workers->pool->posted[at].unfinished > 0)
            sim_idle(INFINITY);
    }
}

void pycoll_worker_pool_stop(pycoll_worker_pool *pool) {
    pool->started = 0;
}
