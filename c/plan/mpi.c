/* The MPI library's own allreduce. It has no steps: the engine hands the whole call over.
 *
 * Its cost is taken to be that of halving and doubling in rank order (Rabenseifner, ICCS 2004),
 * which most libraries use for long vectors. */
#include "plan/cost.h"
#include "plan/cut.h"
#include "plan/phase.h"
#include "plan/swing.h"

#include <limits.h>

/* MPI libraries differ on NaN under min and max, and some saturate short integers. */
bool pycoll_mpi_is_exact(pycoll_dtype dtype, pycoll_op op) {
    if (dtype == PYCOLL_FLOAT32 || dtype == PYCOLL_FLOAT64)
        return op == PYCOLL_SUM || op == PYCOLL_PROD;
    return (dtype == PYCOLL_INT32 || dtype == PYCOLL_INT64) && op != PYCOLL_AVG &&
           op <= PYCOLL_BXOR;
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_embedding *embedding = setup->embedding;
    if (call->collective != PYCOLL_ALLREDUCE || call->algorithm != PYCOLL_MPI ||
        setup->aggregators > 0 || call->count > INT_MAX || call->sums != PYCOLL_ACCURATE ||
        !pycoll_mpi_is_exact(call->dtype, call->op))
        return PYCOLL_UNFIT;
    bool one_hop = embedding->on_switch || embedding->nodes == 1;
    return setup->strict && !one_hop ? PYCOLL_FORBIDDEN : PYCOLL_REQUIRED;
}

static void program(pycoll_builder *builder) {
    (void)builder;
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_cut_whole(call->count, schedule);
    schedule->seconds = pycoll_cost(setup, call, schedule);
}

const pycoll_method_entry pycoll_by_mpi = {
    .name = "mpi",
    .applies = applies,
    .program = program,
    .cut = cut,
    .cost_terms = pycoll_swing_cost_terms,
};
