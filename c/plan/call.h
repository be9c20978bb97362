/* What all ranks of a group must agree on in one collective. */
#ifndef PYCOLL_CALL_H
#define PYCOLL_CALL_H

#include "kernels/kernels.h"
#include "support/report.h"

typedef enum {
    PYCOLL_ALLREDUCE,
    PYCOLL_REDUCE_SCATTER,
    PYCOLL_ALLGATHER,
    PYCOLL_BROADCAST,
    PYCOLL_REDUCE,
    PYCOLL_GATHER,
    PYCOLL_SCATTER,
    PYCOLL_ALLTOALL,
    PYCOLL_BARRIER,
    /* These move no data, but take their turn so that a rank out of step is noticed. */
    PYCOLL_CREATE,
    PYCOLL_EMPTY,
    PYCOLL_REJECTED,
    PYCOLL_CLOSE,
    /* Between two ranks: `root` is the other one. */
    PYCOLL_SEND,
    PYCOLL_RECV
} pycoll_collective;

enum { PYCOLL_COLLECTIVES = PYCOLL_RECV + 1, PYCOLL_ALGORITHMS = PYCOLL_MPI + 1 };

typedef struct {
    pycoll_collective collective;
    pycoll_dtype dtype;
    pycoll_op op;
    pycoll_algorithm algorithm;
    int root;
    /* Where a buffer has a part for each rank, the elements in one part. An alltoall with uneven
     * parts has a `root` of -1, and a count of 0 until pycoll_call_bound_parts has set it. */
    size_t count;
    /* A reduce_scatter or an allgather with uneven parts: the elements in all of them, and `count`
     * is the largest. Otherwise 0. */
    size_t total;
    pycoll_sums sums; /* only once it is planned, from pycoll_sums_for */
} pycoll_call;

/* The size of `count` elements. */
static inline size_t pycoll_call_bytes(const pycoll_call *call) {
    return call->count * pycoll_dtype_bytes(call->dtype);
}

/* Set `count` and `total` from the byte offsets of the ranks' parts, and then of the end. */
void pycoll_call_measure_parts(pycoll_call *call, const size_t *offsets, int ranks);

/* Make an uneven alltoall ready to plan, from the least and most bytes in any part of any rank. Its
 * `count` becomes a bound on the parts. If they are all equal, it becomes an even one. */
void pycoll_call_bound_parts(pycoll_call *call, size_t least_bytes, size_t most_bytes);

const char *pycoll_collective_name(pycoll_collective collective);
const char *pycoll_algorithm_name(pycoll_algorithm algorithm);
bool pycoll_call_reduces(const pycoll_call *call);
bool pycoll_call_has_root(const pycoll_call *call);

/* Whether a call's partial results differ from its values. */
bool pycoll_call_has_partial_form(const pycoll_call *call);

/* Whether an allreduce distributes its results as partial ones, because those are smaller. */
bool pycoll_distributes_partials(const pycoll_call *call);

/* Append, for example, "allreduce(count=8, dtype=float32, op=sum)". */
void pycoll_call_describe(const pycoll_call *call, pycoll_text *text);

bool pycoll_calls_equal(const pycoll_call *call, const pycoll_call *other);

#endif
