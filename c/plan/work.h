/* The cost model's view of a rank's cores and their memory.
 *
 * Kernels are limited by memory, so work is counted in the bytes that it reads plus writes. Ranks
 * in one memory domain share its bandwidth with each other and with the network. */
#ifndef PYCOLL_PLAN_WORK_H
#define PYCOLL_PLAN_WORK_H

#include "plan/method.h"

/* What plans are chosen for. A rank's real number of threads is its own affair. */
enum { PYCOLL_ASSUMED_THREADS = 4 };

typedef struct {
    const pycoll_machine *machine;
    double threads;
    double neighbours; /* the ranks in this one's memory domain, itself included */
    bool hands_over;   /* the workers do long tasks alone, as in exec/executor.c */
} pycoll_cores;

pycoll_cores pycoll_cores_of(const pycoll_setup *setup, const pycoll_schedule *schedule,
                             int threads);

typedef struct {
    double fixed_s;       /* of the calling thread, whatever the memory does */
    double threads_s;     /* of adding and copying, with no network in the way */
    double traffic_bytes; /* by those threads */
    double handed_over_s; /* of the tasks that the workers do without the calling thread */
    double other_bytes;   /* that those, and the network, read and write meanwhile */
    double workers;       /* the most that help the calling thread with one task */
} pycoll_work;

/* One task for the threads, which share it if the `read_bytes` are enough. */
pycoll_work pycoll_task_work(const pycoll_cores *cores, double read_bytes, double traffic_bytes);

void pycoll_add_work(pycoll_work *sum, pycoll_work work, double times);

/* Workers sleep between calls, and the calling thread wakes each that the work needs; or only the
 * first, which wakes the others, if it hands the work over. */
double pycoll_waking_s(const pycoll_cores *cores, pycoll_work work);

/* The time of some work if the memory were no limit; if the threads were none; and with both. */
double pycoll_busy_s(pycoll_work work);
double pycoll_memory_s(const pycoll_cores *cores, pycoll_work work);
double pycoll_work_s(const pycoll_cores *cores, pycoll_work work);

/* All that a leader does in a call besides its steps between nodes: the rounds within its node, and
 * the copies to and from its stage. */
pycoll_work pycoll_local_work(const pycoll_cores *cores, const pycoll_setup *setup,
                              const pycoll_call *call, const pycoll_schedule *schedule,
                              bool reduces, bool distributes);

#endif
