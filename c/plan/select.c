/* Which schedules may serve a call, and which of them is cheapest. */
#include "plan/cut.h"
#include "plan/phase.h"
#include "plan/sums.h"

#include <math.h>

static const pycoll_method_entry *const table[PYCOLL_METHODS] = {
    [PYCOLL_BY_RING] = &pycoll_by_ring,
    [PYCOLL_BY_TORUS] = &pycoll_by_torus,
    [PYCOLL_BY_TREE] = &pycoll_by_tree,
    [PYCOLL_BY_FOREST] = &pycoll_by_forest,
    [PYCOLL_BY_FOREST_PARTS] = &pycoll_by_forest_parts,
    [PYCOLL_BY_SWING_BANDWIDTH] = &pycoll_by_swing_bandwidth,
    [PYCOLL_BY_SWING_LATENCY] = &pycoll_by_swing_latency,
    [PYCOLL_BY_RING_THEN_SWING] = &pycoll_by_ring_then_swing,
    [PYCOLL_BY_STRIPS] = &pycoll_by_strips,
    [PYCOLL_BY_NODE] = &pycoll_by_node,
    [PYCOLL_BY_NODE_AT_ONCE] = &pycoll_by_node_at_once,
    [PYCOLL_BY_ZERO_COPY] = &pycoll_by_zero_copy,
    [PYCOLL_BY_AGGREGATORS] = &pycoll_by_aggregators,
    [PYCOLL_BY_PAIRS] = &pycoll_by_pairs,
    [PYCOLL_BY_RELAY] = &pycoll_by_relay,
    [PYCOLL_BY_BRUCK] = &pycoll_by_bruck,
    [PYCOLL_BY_MPI] = &pycoll_by_mpi,
};

const char *pycoll_method_name(pycoll_method method) {
    return table[method]->name;
}

static pycoll_schedule cut(const pycoll_setup *setup, const pycoll_call *call,
                           pycoll_schedule schedule, int lanes) {
    schedule.lanes = lanes;
    schedule.banks = 1;
    schedule.short_sums = pycoll_allows_short_sums(setup, call);
    (schedule.entry->cut ? schedule.entry->cut : pycoll_cut_pipeline)(setup, call, &schedule);
    return schedule;
}

/* With all its lanes; and with one, which sends fewer messages, unless the user named the rings. */
static int list_cuts(const pycoll_setup *setup, const pycoll_call *call, pycoll_method method,
                     bool flat, double rival_s, pycoll_schedule *schedules) {
    pycoll_schedule blank = {
        .method = method, .entry = table[method], .flat = flat, .rival_s = rival_s};
    int lanes = pycoll_most_lanes(setup, call, &blank);
    schedules[0] = cut(setup, call, blank, lanes);
    if (lanes == 1 || call->algorithm == PYCOLL_RING || call->algorithm == PYCOLL_TORUS)
        return 1;
    blank.rival_s = fmin(rival_s, schedules->seconds);
    schedules[1] = cut(setup, call, blank, 1);
    return 2;
}

static pycoll_fitness fitness_of(const pycoll_setup *setup, const pycoll_call *call, int method,
                                 bool flat) {
    return table[method]->applies ? table[method]->applies(setup, call, flat) : PYCOLL_UNFIT;
}

int pycoll_candidates(const pycoll_setup *setup, const pycoll_call *call,
                      pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES]) {
    int count = 0;
    double best_s = INFINITY;
    for (int method = 0; method < PYCOLL_METHODS; method++) {
        for (int flat = 0; flat <= table[method]->has_flat_form; flat++) {
            pycoll_fitness fitness = fitness_of(setup, call, method, flat);
            if (fitness == PYCOLL_FORBIDDEN)
                return 0;
            if (fitness == PYCOLL_REQUIRED)
                return list_cuts(setup, call, (pycoll_method)method, flat, INFINITY, candidates);
            if (fitness != PYCOLL_COMPETES)
                continue;
            pycoll_schedule cuts[2];
            int listed = list_cuts(setup, call, (pycoll_method)method, flat, best_s, cuts);
            for (int at = 0; at < listed; at++) {
                if (call->sums == PYCOLL_NARROW && pycoll_has_long_chain(setup, &cuts[at]))
                    continue;
                best_s = fmin(best_s, cuts[at].seconds);
                candidates[count++] = cuts[at];
            }
        }
    }
    return count;
}

/* The algorithm that a profile found to beat the model at about this size, if it may run. */
static pycoll_algorithm measured_best(const pycoll_setup *setup, const pycoll_call *call) {
    const pycoll_machine *machine = &setup->machine;
    if (call->collective != PYCOLL_ALLREDUCE || call->algorithm != PYCOLL_AUTO ||
        setup->aggregators > 0 || machine->tuned_ranks != (size_t)setup->embedding->ranks ||
        machine->tuned_nodes != (size_t)setup->embedding->nodes)
        return PYCOLL_AUTO;
    uint64_t size = 1;
    while (size <= pycoll_call_bytes(call) / 2)
        size *= 2;
    if (machine->mpi_sizes & size && pycoll_mpi_is_exact(call->dtype, call->op))
        return PYCOLL_MPI;
    if (machine->swing_sizes & size)
        return PYCOLL_SWING;
    if (machine->torus_sizes & size)
        return PYCOLL_TORUS;
    return machine->ring_sizes & size ? PYCOLL_RING : PYCOLL_AUTO;
}

pycoll_status pycoll_select(const pycoll_setup *setup, const pycoll_call *call,
                            pycoll_schedule *schedule) {
    pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES];
    pycoll_call tuned = *call;
    tuned.algorithm = measured_best(setup, call);
    int count = tuned.algorithm ? pycoll_candidates(setup, &tuned, candidates) : 0, best = 0;
    if (count == 0)
        count = pycoll_candidates(setup, call, candidates);
    if (count == 0)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "algorithm '%s' would send further than one hop on this topology, and "
                           "the group is strict. Use 'ring', 'torus' or 'auto', or drop strict.",
                           pycoll_algorithm_name(call->algorithm));
    for (int at = 1; at < count; at++)
        if (candidates[at].seconds < candidates[best].seconds)
            best = at;
    *schedule = candidates[best];
    return PYCOLL_OK;
}

static bool requires_a_method(const pycoll_setup *setup, const pycoll_call *call) {
    pycoll_call tuned = *call;
    tuned.algorithm = measured_best(setup, call);
    for (int method = 0; method < PYCOLL_METHODS; method++)
        if (fitness_of(setup, tuned.algorithm ? &tuned : call, method, false) >= PYCOLL_REQUIRED)
            return true;
    return false;
}

bool pycoll_select_zero_copy(const pycoll_setup *setup, const pycoll_call *call, pycoll_reach reach,
                             pycoll_schedule *schedule) {
    for (int method = 0; method < PYCOLL_METHODS; method++) {
        const pycoll_method_entry *entry = table[method];
        if (entry->applies_with_reach && entry->applies_with_reach(setup, call, reach) &&
            !requires_a_method(setup, call)) {
            *schedule = cut(setup, call,
                            (pycoll_schedule){.method = (pycoll_method)method, .entry = entry}, 1);
            return true;
        }
    }
    return false;
}

/* The time of the cheapest schedule, and whether that has a long chain. */
static double least_seconds(const pycoll_setup *setup, pycoll_call call, pycoll_sums sums,
                            bool *is_long) {
    pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES];
    double seconds = INFINITY;
    call.sums = sums;
    for (int at = pycoll_candidates(setup, &call, candidates) - 1; at >= 0; at--) {
        if (candidates[at].seconds <= seconds) {
            seconds = candidates[at].seconds;
            *is_long = pycoll_has_long_chain(setup, &candidates[at]);
        }
    }
    return seconds;
}

enum { LEAST_NARROW_BYTES = 256 << 10 };

/* Where the best way through the network is too long a chain, the next best may gain nothing. */
static bool can_be_narrow(const pycoll_setup *setup, const pycoll_call *call) {
    size_t ranks = pycoll_has_parts(call) ? (size_t)setup->embedding->ranks : 1;
    size_t elements = call->total > 0 ? call->total : call->count * ranks;
    if (call->dtype > PYCOLL_FLOAT32 || setup->embedding->nodes == 1 ||
        elements * pycoll_dtype_bytes(call->dtype) < LEAST_NARROW_BYTES)
        return false;
    bool is_long = false;
    double narrow_s = least_seconds(setup, *call, PYCOLL_NARROW, &is_long);
    double accurate_s = least_seconds(setup, *call, PYCOLL_ACCURATE, &is_long);
    return isfinite(narrow_s) && (!is_long || narrow_s < accurate_s);
}

pycoll_sums pycoll_sums_for(const pycoll_setup *setup, const pycoll_call *call) {
    bool adds_floats = pycoll_call_reduces(call) && call->dtype >= PYCOLL_FLOAT16 &&
                       (call->op == PYCOLL_SUM || call->op == PYCOLL_AVG);
    if (!adds_floats || (setup->sums == PYCOLL_NARROW && !can_be_narrow(setup, call)))
        return PYCOLL_ACCURATE;
    return setup->sums;
}
