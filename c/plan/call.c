#include "plan/call.h"

#include "kernels/kernels.h"

void pycoll_call_measure_parts(pycoll_call *call, const size_t *offsets, int ranks) {
    size_t largest = 0, element_bytes = pycoll_dtype_bytes(call->dtype);
    for (int rank = 0; rank < ranks; rank++)
        if (offsets[rank + 1] - offsets[rank] > largest)
            largest = offsets[rank + 1] - offsets[rank];
    bool even = offsets[ranks] / (size_t)ranks == largest;
    call->count = largest / element_bytes;
    call->total = even ? 0 : offsets[ranks] / element_bytes;
}

/* Splits change from call to call. A bound is one of four steps between two powers of two, so that
 * its plan is usually in the cache. */
void pycoll_call_bound_parts(pycoll_call *call, size_t least_bytes, size_t most_bytes) {
    size_t count = most_bytes / pycoll_dtype_bytes(call->dtype), step = 1;
    if (least_bytes == most_bytes && count > 0) {
        call->root = 0;
        call->count = count;
        return;
    }
    while (count / step >= 8)
        step *= 2;
    call->count = count > 0 ? (count + step - 1) / step * step : 1;
}

const char *pycoll_collective_name(pycoll_collective collective) {
    static const char *const names[PYCOLL_COLLECTIVES] = {
        "allreduce", "reduce_scatter", "allgather", "broadcast", "reduce",
        "gather",    "scatter",        "alltoall",  "barrier",   "Group",
        "empty",     "rejected call",  "close",     "send",      "recv"};
    return names[collective];
}

const char *pycoll_algorithm_name(pycoll_algorithm algorithm) {
    static const char *const names[PYCOLL_ALGORITHMS] = {"auto", "ring", "torus", "swing", "mpi"};
    return names[algorithm];
}

bool pycoll_call_reduces(const pycoll_call *call) {
    return call->collective == PYCOLL_ALLREDUCE || call->collective == PYCOLL_REDUCE_SCATTER ||
           call->collective == PYCOLL_REDUCE;
}

bool pycoll_call_has_root(const pycoll_call *call) {
    return call->collective == PYCOLL_BROADCAST || call->collective == PYCOLL_REDUCE ||
           call->collective == PYCOLL_GATHER || call->collective == PYCOLL_SCATTER;
}

bool pycoll_call_has_partial_form(const pycoll_call *call) {
    if (call->sums == PYCOLL_ACCURATE)
        return pycoll_call_reduces(call) && pycoll_has_partial_form(call->dtype, call->op);
    return call->sums != PYCOLL_NARROW || call->dtype != PYCOLL_BFLOAT16 || call->op != PYCOLL_SUM;
}

bool pycoll_distributes_partials(const pycoll_call *call) {
    return call->sums == PYCOLL_NARROW && call->dtype == PYCOLL_FLOAT32;
}

void pycoll_call_describe(const pycoll_call *call, pycoll_text *text) {
    pycoll_collective collective = call->collective;
    pycoll_append(text, "%s", pycoll_collective_name(collective));
    if (collective == PYCOLL_REJECTED)
        return;
    if (collective == PYCOLL_BARRIER || collective == PYCOLL_CREATE || collective == PYCOLL_CLOSE) {
        pycoll_append(text, "()");
        return;
    }
    bool uneven = collective == PYCOLL_ALLTOALL && call->root < 0;
    if (call->total > 0)
        pycoll_append(text, "(splits of up to %zu and in all %zu elements", call->count,
                      call->total);
    else
        pycoll_append(text, uneven ? "(splits" : "(count=%zu", call->count);
    pycoll_append(text, ", dtype=%s", pycoll_dtype_name(call->dtype));
    if (pycoll_call_reduces(call))
        pycoll_append(text, ", op=%s", pycoll_op_name(call->op));
    if (pycoll_call_has_root(call))
        pycoll_append(text, ", root=%d", call->root);
    if (collective >= PYCOLL_SEND && call->root >= 0)
        pycoll_append(text, ", %s=%d", collective == PYCOLL_SEND ? "dest" : "source", call->root);
    if (call->algorithm != PYCOLL_AUTO)
        pycoll_append(text, ", algorithm=%s", pycoll_algorithm_name(call->algorithm));
    pycoll_append(text, ")");
}

bool pycoll_calls_equal(const pycoll_call *call, const pycoll_call *other) {
    return call->count == other->count && call->total == other->total &&
           call->collective == other->collective && call->dtype == other->dtype &&
           call->op == other->op && call->algorithm == other->algorithm &&
           call->root == other->root;
}
