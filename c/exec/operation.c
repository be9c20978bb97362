#include "exec/operation.h"

enum { LEAST_STREAMED_BYTES = 8 << 20 };

/* Of a call that only puts parts in their places. Otherwise 0, as its output may be read again. */
static size_t delivered_bytes(const pycoll_call *call, int ranks) {
    size_t part_bytes = pycoll_call_bytes(call);
    switch (call->collective) {
    case PYCOLL_SCATTER:
        return part_bytes;
    case PYCOLL_ALLGATHER:
        return call->total > 0 ? call->total * pycoll_dtype_bytes(call->dtype)
                               : part_bytes * (size_t)ranks;
    case PYCOLL_GATHER:
    case PYCOLL_ALLTOALL:
        return part_bytes * (size_t)ranks;
    default:
        return 0;
    }
}

pycoll_recipe pycoll_recipe_of(const pycoll_plan *plan) {
    const pycoll_call *call = &plan->call;
    int ranks = plan->setup->embedding->ranks;
    pycoll_recipe recipe = {
        .schedule = *plan->schedule,
        /* The only combining in a call that does not reduce is that of an allgather's parts. */
        .reduction = {PYCOLL_UINT8, PYCOLL_BOR, .ranks = 1},
        .streams = delivered_bytes(call, ranks) >= LEAST_STREAMED_BYTES};
    if (pycoll_call_reduces(call))
        recipe.reduction =
            (pycoll_reduction){call->dtype, call->op, .ranks = ranks, .sums = call->sums};
    if (plan->schedule->method != PYCOLL_BY_MPI)
        recipe.scratch = pycoll_plan_scratch(plan);
    for (pycoll_buffer buffer = 0; buffer <= PYCOLL_RESULTS; buffer++)
        recipe.unit_bytes[buffer] = pycoll_unit_bytes(call, buffer);
    return recipe;
}
