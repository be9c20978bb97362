/* What a core pays for touching memory. There are no caches: every byte that is read or written is
 * traffic in the rank's domain. */
#ifndef SIM_CORES_H
#define SIM_CORES_H

#include "sim/job.h"

#include <stddef.h>

/* The traffic of one core on an idle node. An addition reads two operands and writes one. */
double sim_core_bytes_per_s(void);

/* Keep this core busy with `traffic_bytes`, which would take it `alone_s` on an idle node. */
void sim_work(double traffic_bytes, double alone_s);

typedef struct {
    double traffic_bytes, alone_s;
} sim_tally;

/* Until this is called with NULL, sim_work() takes no time and adds to `tally`. */
void sim_keep_tally(sim_tally *tally);

/* Keep `cores` busy with the traffic of them all. `alone_s` is the slowest one's. */
void sim_work_together(int cores, sim_tally work);

/* The same, while the caller goes on. It fills in the first three fields, and keeps this until
 * `done`. */
typedef struct {
    sim_domain *domain;
    void (*done)(void *context);
    void *context;
    sim_resource *path[2];
    sim_flow flow;
} sim_labour;

void sim_labour_start(sim_labour *labour, int cores, sim_tally work);

/* Charge a copy, and make it. */
void sim_copy(void *to, const void *from, size_t bytes, double bytes_per_s);

/* The rate of one core's copy between these two places. */
double sim_copy_bytes_per_s(const void *to, const void *from);

#endif
