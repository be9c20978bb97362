#include "sim/cores.h"

#include "sim/job.h"
#include "sim/memory.h"

#include <math.h>

/* Work this short is over before its share of the memory could matter. */
static const double LEAST_SHARED_BYTES = 4096;

double sim_core_bytes_per_s(void) {
    return 3 * sim_job.costs.add_bytes_per_s;
}

/* Each further core gets the same part of what the others leave as the first does of the whole. On
 * an A64FX that is within 5% of the measured 57, 91, 117, 132, 140 and 144 GB/s. */
static void count_cores(sim_domain *domain, int busy) {
    double whole = domain->memory.bytes_per_s, part = fmin(sim_core_bytes_per_s() / whole, 1),
           sum = 0;
    for (int core = 0; core < busy; core++)
        sum += part * (whole - sum);
    domain->cores.bytes_per_s = busy > 1 ? sum : whole;
}

static void finish(void *context) {
    sim_labour *labour = context;
    count_cores(labour->domain, labour->domain->cores.streams);
    labour->done(labour->context);
}

void sim_labour_start(sim_labour *labour, int cores, sim_tally work) {
    sim_domain *domain = labour->domain;
    labour->path[0] = &domain->cores;
    labour->path[1] = &domain->memory;
    labour->flow = (sim_flow){.most_per_s = work.traffic_bytes / cores / work.alone_s,
                              .twins = cores - 1,
                              .path = labour->path,
                              .length = 2,
                              .done = finish,
                              .context = labour};
    count_cores(domain, domain->cores.streams + cores);
    sim_flow_start(&labour->flow, work.traffic_bytes / cores);
}

void sim_work_together(int cores, sim_tally work) {
    if (work.traffic_bytes < LEAST_SHARED_BYTES) {
        sim_spend(work.alone_s);
        return;
    }
    sim_labour labour = {
        .domain = sim_own_rank()->domain, .done = sim_resume, .context = sim_self()};
    sim_labour_start(&labour, cores, work);
    sim_suspend();
}

static sim_tally *open_tally;

void sim_keep_tally(sim_tally *tally) {
    open_tally = tally;
}

void sim_work(double traffic_bytes, double alone_s) {
    if (open_tally) {
        open_tally->traffic_bytes += traffic_bytes;
        open_tally->alone_s += alone_s;
    } else {
        sim_work_together(1, (sim_tally){traffic_bytes, alone_s});
    }
}

double sim_copy_bytes_per_s(const void *to, const void *from) {
    return sim_is_shared(to) || sim_is_shared(from) ? sim_job.costs.node_bytes_per_s
                                                    : sim_job.costs.copy_bytes_per_s;
}

void sim_copy(void *to, const void *from, size_t bytes, double bytes_per_s) {
    sim_work(2 * (double)bytes, (double)bytes / bytes_per_s);
    sim_move(to, from, bytes);
}
