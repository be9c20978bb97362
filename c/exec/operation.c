#include "exec/operation.h"

enum { LEAST_STREAMED_BYTES = 8 << 20 };

pycoll_recipe pycoll_recipe_of(const pycoll_plan *plan) {
    const pycoll_call *call = &plan->call;
    int ranks = plan->setup->embedding->ranks;
    size_t elements = call->total > 0 ? call->total : call->count * (size_t)ranks;
    pycoll_recipe recipe = {
        .schedule = *plan->schedule,
        /* The only combining in a call that does not reduce is that of an allgather's parts. */
        .reduction = {PYCOLL_UINT8, PYCOLL_BOR, .ranks = 1},
        .streams = call->collective == PYCOLL_ALLGATHER &&
                   elements * pycoll_dtype_bytes(call->dtype) >= LEAST_STREAMED_BYTES};
    if (pycoll_call_reduces(call))
        recipe.reduction =
            (pycoll_reduction){call->dtype, call->op, .ranks = ranks, .sums = call->sums};
    if (plan->schedule->method != PYCOLL_BY_MPI)
        recipe.scratch = pycoll_plan_scratch(plan);
    for (pycoll_buffer buffer = 0; buffer <= PYCOLL_SCALES; buffer++)
        recipe.unit_bytes[buffer] = pycoll_unit_bytes(call, buffer);
    return recipe;
}
