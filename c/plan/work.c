#include "plan/work.h"

#include "plan/phase.h"
#include "plan/sums.h"
#include "support/workers.h"

#include <math.h>

enum { CORES_IN_DOMAIN = 12 }; /* as on an A64FX */

pycoll_cores pycoll_cores_of(const pycoll_setup *setup, const pycoll_schedule *schedule,
                             int threads) {
    double neighbours = ceil(setup->embedding->most_local / setup->machine.domains);
    double own_cores = fmax(1, floor(CORES_IN_DOMAIN / neighbours));
    bool hands_over = schedule->lanes * schedule->window > 1 && setup->embedding->most_local == 1 &&
                      threads >= PYCOLL_LEAST_THREADS_TO_HAND_OVER;
    return (pycoll_cores){&setup->machine, fmin(threads, own_cores), neighbours, hands_over};
}

/* One core moves three bytes for each that it adds. Each further core gets the same part of what
 * the others leave as the first does of the whole, which fits an A64FX's measured curve within 5%.
 */
static double traffic_bytes_per_s(const pycoll_cores *cores, double threads) {
    double whole = cores->machine->domain_bytes_per_s;
    double part = fmin(3 * cores->machine->add_bytes_per_s / whole, 1);
    double busy = threads * cores->neighbours;
    return whole * (busy == 1 ? part : 1 - pow(1 - part, busy)) / cores->neighbours;
}

pycoll_work pycoll_task_work(const pycoll_cores *cores, double read_bytes, double traffic_bytes) {
    if (cores->hands_over && read_bytes >= PYCOLL_LEAST_SHARED_BYTES)
        return (pycoll_work){.fixed_s = cores->machine->node_latency_s,
                             .handed_over_s =
                                 traffic_bytes / traffic_bytes_per_s(cores, cores->threads - 1),
                             .other_bytes = traffic_bytes,
                             .workers = cores->threads - 1};
    double threads = fmax(1, fmin(cores->threads, floor(read_bytes / PYCOLL_LEAST_SHARE_BYTES)));
    /* A shared task goes out through memory, and word of its end comes back. */
    return (pycoll_work){.fixed_s = threads > 1 ? 2 * cores->machine->node_latency_s : 0,
                         .threads_s = traffic_bytes / traffic_bytes_per_s(cores, threads),
                         .traffic_bytes = traffic_bytes,
                         .workers = threads - 1};
}

void pycoll_add_work(pycoll_work *sum, pycoll_work work, double times) {
    sum->fixed_s += times * work.fixed_s;
    sum->threads_s += times * work.threads_s;
    sum->traffic_bytes += times * work.traffic_bytes;
    sum->handed_over_s += times * work.handed_over_s;
    sum->other_bytes += times * work.other_bytes;
    sum->workers = fmax(sum->workers, work.workers);
}

double pycoll_waking_s(const pycoll_cores *cores, pycoll_work work) {
    return (cores->hands_over ? fmin(work.workers, 1) : work.workers) * cores->machine->wake_s;
}

double pycoll_busy_s(pycoll_work work) {
    return fmax(work.fixed_s + work.threads_s, work.handed_over_s);
}

double pycoll_memory_s(const pycoll_cores *cores, pycoll_work work) {
    return (work.traffic_bytes + work.other_bytes) * cores->neighbours /
           cores->machine->domain_bytes_per_s;
}

/* The threads get what the others leave of the memory. If their traffic would take all of it for
 * a time x, and the others' for y, then T = fixed + x/(1 - y/T). This is the larger root. */
double pycoll_work_s(const pycoll_cores *cores, pycoll_work work) {
    double s_per_byte = cores->neighbours / cores->machine->domain_bytes_per_s;
    double others_s = work.other_bytes * s_per_byte;
    double sum_s = work.fixed_s + pycoll_memory_s(cores, work);
    double memory_s = (sum_s + sqrt(fmax(0, sum_s * sum_s - 4 * work.fixed_s * others_s))) / 2;
    return fmax(pycoll_busy_s(work), memory_s);
}

/* The whole vector, and the fragments of all slots that it comes in. */
typedef struct {
    double value_bytes, staged_bytes, fragments;
} vector;

/* `bytes` in all, in equal tasks. A copy reads them and writes them, and is no faster than one
 * core's copy through shared memory on each thread. */
static void add_copies(pycoll_work *sum, const pycoll_cores *cores, double bytes, double tasks) {
    pycoll_work each = pycoll_task_work(cores, bytes / tasks, 2 * bytes / tasks);
    double threads = fmax(1, fmin(cores->threads, floor(bytes / tasks / PYCOLL_LEAST_SHARE_BYTES)));
    double *busy_s = each.handed_over_s > 0 ? &each.handed_over_s : &each.threads_s;
    *busy_s = fmax(*busy_s, bytes / tasks / threads / cores->machine->node_bytes_per_s);
    pycoll_add_work(sum, each, tasks);
}

/* Of l ranks, o are owners. To reduce, an owner posts the others' shares, a mailbox buffer at a
 * time, and adds l operands for its own. To distribute, it posts its share and copies the others'.
 */
static void add_node_rounds(pycoll_work *sum, const pycoll_cores *cores, const pycoll_setup *setup,
                            vector all, double ranks, double owners, bool reduces, double merged) {
    double share = all.value_bytes / owners;
    double buffers = all.value_bytes / all.fragments / (double)pycoll_mailbox_buffer_bytes(setup);
    double rounds = all.fragments * ceil(buffers / merged);
    sum->fixed_s += rounds * setup->machine.node_latency_s;
    add_copies(sum, cores, all.value_bytes - share, rounds);
    if (reduces)
        pycoll_add_work(sum,
                        pycoll_task_work(cores, ranks * share / rounds,
                                         (ranks * share + all.staged_bytes / owners) / rounds),
                        rounds);
    else
        add_copies(sum, cores, share, rounds);
}

/* The passes over the vector that loading and storing the stage amount to. */
static double staging_passes(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule) {
    double local = setup->embedding->most_local;
    if (!pycoll_is_staged(setup, call, schedule))
        return 0;
    if (!pycoll_stage_is_compact(setup, call, schedule))
        return call->collective == PYCOLL_REDUCE_SCATTER ? 1
                                                         : 1.5; /* an allgather clears it first */
    if (call->collective == PYCOLL_ALLGATHER) /* within a node, reading a mailbox is the storing */
        return local > 1 ? 1 / local : 1;
    if (local > 1)
        return call->collective == PYCOLL_REDUCE_SCATTER ? 1 - 1 / local : 0;
    /* Only the first send is loaded. Where values are narrower than partial results, adding them
     * saves as much. Where they are wider, it takes a third of a pass, and all results are stored.
     * Finding scales reads the values once more, and writes little. */
    double first_send = 1 / (double)schedule->entry->shape(setup, schedule).messages;
    if (call->collective == PYCOLL_REDUCE_SCATTER)
        return first_send;
    if (pycoll_distributes_partials(call))
        return first_send + 4.0 / 3;
    return pycoll_needs_scales(setup, call, schedule) ? 0.5 : 0;
}

/* The share of the results whose copy takes time. One block is copied beside a slot's last
 * messages, which costs nothing unless other slots need the memory meanwhile. */
static double exposed_results(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    double blocks = (double)schedule->entry->shape(setup, schedule).messages;
    return schedule->window == 1 && blocks > 1 ? 1 - 1 / blocks : 1;
}

pycoll_work pycoll_local_work(const pycoll_cores *cores, const pycoll_setup *setup,
                              const pycoll_call *call, const pycoll_schedule *schedule,
                              bool reduces, bool distributes) {
    double units = (double)pycoll_units(call), slots = schedule->lanes * schedule->window;
    double elements = units * pycoll_parts_in_unit(setup, call);
    double owners = pycoll_leaders(setup, schedule);
    vector all = {.value_bytes = elements * (double)pycoll_unit_bytes(call, PYCOLL_IN),
                  .staged_bytes = elements * (double)pycoll_wire_unit_bytes(setup, call, schedule),
                  .fragments =
                      fmin(units, slots * ceil(units / slots / (double)schedule->fragment))};
    pycoll_work sum = {0};
    if (call->collective > PYCOLL_REDUCE) /* these go straight to their receivers */
        return sum;

    double passes = staging_passes(setup, call, schedule);
    if (passes > 0)
        add_copies(&sum, cores, passes * (all.value_bytes + all.staged_bytes) / 2, all.fragments);
    if (schedule->results_in_scratch)
        add_copies(&sum, cores, exposed_results(setup, schedule) * all.value_bytes, all.fragments);
    double domains = pycoll_planned_domains(setup, call, schedule);
    double ranks = setup->embedding->most_local / domains;
    owners /= domains;
    while (ranks > 1) { /* within each domain, and then across them */
        if (reduces)
            add_node_rounds(&sum, cores, setup, all, ranks, owners, true, 1);
        if (distributes)
            add_node_rounds(&sum, cores, setup, all, ranks, owners, false,
                            pycoll_has_parts(call) ? 1 : owners);
        all.value_bytes /= owners; /* what is left to go across the domains */
        all.staged_bytes /= owners;
        ranks = owners = domains;
        domains = 1;
    }
    return sum;
}
