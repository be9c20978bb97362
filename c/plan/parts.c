#include "plan/parts.h"

pycoll_range pycoll_part_for(const pycoll_plan *plan, pycoll_buffer buffer, int peer) {
    const size_t *offsets = buffer == PYCOLL_IN ? plan->in_offsets : plan->out_offsets;
    if (offsets)
        return (pycoll_range){offsets[peer], offsets[peer + 1] - offsets[peer]};

    size_t bytes = pycoll_call_bytes(&plan->call);
    pycoll_range indexed = {(size_t)peer * bytes, bytes};
    if (plan->call.collective == PYCOLL_ALLTOALL)
        return indexed;
    if (plan->call.collective == PYCOLL_ALLGATHER)
        return buffer == PYCOLL_OUT ? indexed : (pycoll_range){0, bytes};
    if ((plan->call.collective == PYCOLL_SCATTER) == (buffer == PYCOLL_IN))
        return plan->rank == plan->call.root ? indexed : (pycoll_range){0, 0};
    return (pycoll_range){0, peer == plan->call.root ? bytes : 0};
}
