/* The entry points for collectives. They take the lock, and check what a C caller can get wrong. */
#include "engine/state.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

/* How long a rank with a rejected call stays to tell the others. */
static const double REJECTION_PATIENCE_S = 2.5;

static void reject(pycoll_group *group, const char *reason) {
    pycoll_request *request = malloc(sizeof *request);
    if (!request)
        return;
    (void)snprintf(group->excuse, sizeof group->excuse, "%s", reason);
    *request = pycoll_request_for(group, (pycoll_call){.collective = PYCOLL_REJECTED});
    if (pycoll_enqueue(request) == PYCOLL_OK &&
        pycoll_await(request, request->started_s, REJECTION_PATIENCE_S) == PYCOLL_PENDING)
        request->detached = true;
    else
        free(request);
} /* NOLINT(clang-analyzer-unix.Malloc): the queue holds a detached request. */

void pycoll_reject(pycoll_group *group, const char *reason) {
    pycoll_lock();
    reject(group, reason);
    pycoll_unlock();
}

static pycoll_status check(const pycoll_group *group, const pycoll_call *call) {
    int ranks = group->embedding->ranks;
    if ((unsigned)call->dtype >= PYCOLL_DTYPES || (unsigned)call->op >= PYCOLL_OPS)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "dtype %d or op %d is unknown. Use the constants of pycoll.h.",
                           call->dtype, call->op);
    if (pycoll_call_reduces(call) && !pycoll_op_applies(call->dtype, call->op))
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "op %s does not apply to %s. Use another of either.",
                           pycoll_op_name(call->op), pycoll_dtype_name(call->dtype));
    if (pycoll_call_has_root(call) && (call->root < 0 || call->root >= ranks))
        return pycoll_fail(PYCOLL_ERR_ARGUMENT, "root is %d, but the group has ranks 0 to %d.",
                           call->root, ranks - 1);
    if (group->setup.strict && call->algorithm >= PYCOLL_SWING && call->count > 0) {
        pycoll_schedule schedule;
        return pycoll_select(&group->setup, call, &schedule);
    }
    return PYCOLL_OK;
}

/* Settle the call that a request stands for. A wrong one takes its turn as a rejected call. */
static pycoll_status prepare(pycoll_group *group, pycoll_call *call, pycoll_call *work) {
    if (call->algorithm == PYCOLL_AUTO && call->collective <= PYCOLL_REDUCE)
        call->algorithm = group->algorithm;
    *work = *call;
    if (call->collective == PYCOLL_ALLTOALL && call->root < 0)
        work->count = 1; /* the offsets give the sizes */
    if (call->algorithm == PYCOLL_MPI && call->count > INT_MAX)
        work->algorithm = PYCOLL_AUTO;

    pycoll_status status = check(group, work);
    if (status != PYCOLL_OK) {
        pycoll_text reason = {0};
        pycoll_append(&reason, "%s", pycoll_last_error());
        reject(group, reason.chars);
        pycoll_set_error("%s", reason.chars);
    }
    return status;
}

pycoll_status pycoll_run(pycoll_group *group, const pycoll_call *call, const void *in, void *out) {
    pycoll_call settled = *call, work;
    pycoll_lock();
    pycoll_status status = prepare(group, &settled, &work);
    if (status == PYCOLL_OK)
        status = pycoll_run_as(group, settled, work, in, out);
    pycoll_unlock();
    return status;
}

pycoll_status pycoll_start(pycoll_group *group, const pycoll_call *call, const void *in, void *out,
                           const size_t *in_offsets, const size_t *out_offsets,
                           pycoll_request **request) {
    pycoll_request *own = malloc(sizeof *own);
    *request = NULL;
    if (!own)
        return pycoll_out_of_memory("a request");
    *own = pycoll_request_for(group, *call);
    own->in = in;
    own->out = out;
    own->in_offsets = in_offsets;
    own->out_offsets = out_offsets;

    pycoll_lock();
    pycoll_status status = prepare(group, &own->call, &own->work);
    if (status == PYCOLL_OK)
        status = pycoll_enqueue(own);
    if (status == PYCOLL_OK) {
        *request = own;
        pycoll_set_going();
    } else {
        free(own);
    }
    pycoll_unlock();
    return status;
}

static pycoll_status conclude(pycoll_request *request, double patience_s) {
    pycoll_lock();
    pycoll_status status = pycoll_await(request, pycoll_now(), patience_s);
    pycoll_unlock();
    if (status != PYCOLL_PENDING)
        free(request);
    return status;
}

pycoll_status pycoll_wait(pycoll_request *request) {
    return conclude(request, INFINITY);
}

pycoll_status pycoll_test(pycoll_request *request) {
    return conclude(request, 0);
}

pycoll_status pycoll_discard(pycoll_request *request) {
    pycoll_lock();
    pycoll_status status = request->status;
    pycoll_unlock();
    if (status != PYCOLL_PENDING)
        free(request);
    return status;
}

pycoll_status pycoll_iallreduce(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_op op, pycoll_request **request) {
    pycoll_call call = {PYCOLL_ALLREDUCE, dtype, op, .count = count};
    return pycoll_start(group, &call, in, out, NULL, NULL, request);
}

pycoll_status pycoll_ireduce_scatter(pycoll_group *group, const void *in, void *out, size_t count,
                                     pycoll_dtype dtype, pycoll_op op, pycoll_request **request) {
    pycoll_call call = {PYCOLL_REDUCE_SCATTER, dtype, op, .count = count};
    return pycoll_start(group, &call, in, out, NULL, NULL, request);
}

pycoll_status pycoll_iallgather(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_request **request) {
    pycoll_call call = {PYCOLL_ALLGATHER, dtype, .count = count};
    return pycoll_start(group, &call, in, out, NULL, NULL, request);
}

pycoll_status pycoll_ibroadcast(pycoll_group *group, void *buf, size_t count, pycoll_dtype dtype,
                                int root, pycoll_request **request) {
    pycoll_call call = {PYCOLL_BROADCAST, dtype, .root = root, .count = count};
    return pycoll_start(group, &call, buf, buf, NULL, NULL, request);
}

pycoll_status pycoll_ireduce(pycoll_group *group, const void *in, void *out, size_t count,
                             pycoll_dtype dtype, pycoll_op op, int root, pycoll_request **request) {
    pycoll_call call = {PYCOLL_REDUCE, dtype, op, .root = root, .count = count};
    return pycoll_start(group, &call, in, out, NULL, NULL, request);
}

pycoll_status pycoll_ibarrier(pycoll_group *group, pycoll_request **request) {
    pycoll_call call = {.collective = PYCOLL_BARRIER};
    return pycoll_start(group, &call, NULL, NULL, NULL, NULL, request);
}
