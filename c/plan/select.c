/* Which schedules may serve a call, and which of them is cheapest. */
#include "plan/cost.h"
#include "plan/phase.h"

const char *pycoll_method_name(pycoll_method method) {
    static const char *const names[] = {"ring",
                                        "torus",
                                        "tree",
                                        "swing (bandwidth)",
                                        "swing (latency)",
                                        "node",
                                        "node (at once)",
                                        "aggregators",
                                        "pairs",
                                        "mpi"};
    return names[method];
}

/* MPI libraries differ on NaN under min and max, and some saturate short integers. */
bool pycoll_mpi_is_exact(pycoll_dtype dtype, pycoll_op op) {
    if (dtype == PYCOLL_FLOAT32 || dtype == PYCOLL_FLOAT64)
        return op == PYCOLL_SUM || op == PYCOLL_PROD;
    return (dtype == PYCOLL_INT32 || dtype == PYCOLL_INT64) && op != PYCOLL_AVG &&
           op <= PYCOLL_BXOR;
}

typedef struct {
    const pycoll_setup *setup;
    const pycoll_call *call;
    pycoll_schedule *candidates;
    int count;
} shortlist;

static void add_with_lanes(shortlist *list, pycoll_method method, bool flat, int lanes) {
    pycoll_schedule *schedule = &list->candidates[list->count++];
    *schedule = (pycoll_schedule){.method = method, .flat = flat, .lanes = lanes};
    pycoll_cut(list->setup, list->call, schedule);
}

/* With all its lanes; and with one, which sends fewer messages, unless the user named the rings. */
static void add(shortlist *list, pycoll_method method, bool flat) {
    int lanes = pycoll_most_lanes(list->setup, &(pycoll_schedule){.method = method, .flat = flat});
    pycoll_algorithm named = list->call->algorithm;
    add_with_lanes(list, method, flat, lanes);
    if (lanes > 1 && named != PYCOLL_RING && named != PYCOLL_TORUS)
        add_with_lanes(list, method, flat, 1);
}

static bool swing_stays_one_hop(const pycoll_embedding *embedding) {
    const pycoll_grid *grid = &embedding->torus;
    for (int axis = 0; axis < grid->axes; axis++)
        if (grid->axis[axis].length > (grid->axis[axis].closed ? 4 : 2))
            return false;
    return grid->axes > 0;
}

static void add_swing(shortlist *list, bool one_hop_only) {
    const pycoll_embedding *embedding = list->setup->embedding;
    for (pycoll_method form = PYCOLL_BY_SWING_BANDWIDTH; form <= PYCOLL_BY_SWING_LATENCY; form++) {
        if (!embedding->on_switch && embedding->torus.axes > 0 &&
            (!one_hop_only || swing_stays_one_hop(embedding)))
            add(list, form, false);
        if (embedding->on_switch || !one_hop_only)
            add(list, form, true);
    }
}

static bool has_line(const pycoll_grid *grid) {
    for (int axis = 0; grid->axes > 1 && axis < grid->axes; axis++)
        if (!grid->axis[axis].closed)
            return true;
    return false;
}

static void add_across_nodes(shortlist *list, pycoll_algorithm algorithm) {
    const pycoll_embedding *embedding = list->setup->embedding;
    bool allreduce = list->call->collective == PYCOLL_ALLREDUCE;

    if (algorithm == PYCOLL_RING) {
        add(list, embedding->ring.axes > 0 ? PYCOLL_BY_RING : PYCOLL_BY_TREE, false);
    } else if (algorithm == PYCOLL_TORUS) {
        add(list, embedding->torus.axes > 0 ? PYCOLL_BY_TORUS : PYCOLL_BY_TREE, false);
    } else if (algorithm == PYCOLL_SWING && allreduce) {
        add_swing(list, list->setup->strict);
    } else {
        if (embedding->torus.axes > 0)
            add(list, PYCOLL_BY_TORUS, false);
        /* Around holes, the grid may have lines that cost more than their links gain. */
        if (embedding->ring.axes > 0 && has_line(&embedding->torus))
            add(list, PYCOLL_BY_RING, false);
        add(list, PYCOLL_BY_TREE, false);
        if (!pycoll_call_has_root(list->call))
            add_swing(list, list->setup->strict || !allreduce);
    }
}

int pycoll_candidates(const pycoll_setup *setup, const pycoll_call *call,
                      pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES]) {
    const pycoll_embedding *embedding = setup->embedding;
    shortlist list = {setup, call, candidates, 0};
    bool allreduce = call->collective == PYCOLL_ALLREDUCE;

    if (call->collective >= PYCOLL_GATHER) {
        add(&list, PYCOLL_BY_PAIRS, false);
    } else if (allreduce && call->algorithm == PYCOLL_AUTO && setup->aggregators > 0) {
        add(&list, PYCOLL_BY_AGGREGATORS, false);
    } else if (allreduce && call->algorithm == PYCOLL_MPI && setup->aggregators == 0 &&
               pycoll_mpi_is_exact(call->dtype, call->op)) {
        if (!setup->strict || embedding->on_switch || embedding->nodes == 1)
            add(&list, PYCOLL_BY_MPI, false);
    } else if (embedding->nodes == 1) {
        add(&list, PYCOLL_BY_NODE, false);
        if (allreduce && embedding->ranks > 1)
            add(&list, PYCOLL_BY_NODE_AT_ONCE, false);
    } else {
        add_across_nodes(&list, call->algorithm);
    }
    return list.count;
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
