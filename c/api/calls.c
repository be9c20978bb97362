/* The entry points for calls. They take the lock, and check what a C caller can get wrong. */
#include "api/engine.h"
#include "group/group.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

static pycoll_status check_peer(const pycoll_call *call, int ranks) {
    bool takes_any = call->collective == PYCOLL_RECV && call->root < 0;
    if (takes_any || (call->root >= 0 && call->root < ranks))
        return PYCOLL_OK;
    return pycoll_fail(PYCOLL_ERR_ARGUMENT, "%s is %d, but the group has ranks 0 to %d.",
                       call->collective >= PYCOLL_SEND ? "the peer" : "root", call->root,
                       ranks - 1);
}

static pycoll_status check_hops(const pycoll_group_facts *facts, const pycoll_call *call) {
    pycoll_call settled = *call;
    if (settled.algorithm == PYCOLL_AUTO && call->collective <= PYCOLL_REDUCE)
        settled.algorithm = facts->algorithm;
    if (settled.algorithm < PYCOLL_SWING || call->count == 0)
        return PYCOLL_OK;
    pycoll_schedule schedule;
    return pycoll_select(&facts->setup, &settled, &schedule);
}

static pycoll_status check(const pycoll_group_facts *facts, const pycoll_call *call) {
    if ((unsigned)call->dtype >= PYCOLL_DTYPES || (unsigned)call->op >= PYCOLL_OPS)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "dtype %d or op %d is unknown. Use the constants of pycoll.h.",
                           call->dtype, call->op);
    if (pycoll_call_reduces(call) && !pycoll_op_applies(call->dtype, call->op))
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "op %s does not apply to %s. Use another of either.",
                           pycoll_op_name(call->op), pycoll_dtype_name(call->dtype));
    if ((pycoll_call_has_root(call) || call->collective >= PYCOLL_SEND) &&
        check_peer(call, facts->setup.embedding->ranks) != PYCOLL_OK)
        return PYCOLL_ERR_ARGUMENT;
    if (pycoll_check_sums(&facts->setup, call) != PYCOLL_OK)
        return PYCOLL_ERR_ARGUMENT;
    return facts->setup.strict ? check_hops(facts, call) : PYCOLL_OK;
}

static void reject_with_last_error(pycoll_group *group) {
    pycoll_text reason = {0};
    pycoll_append(&reason, "%s", pycoll_last_error());
    pycoll_reject(group, reason.chars);
    pycoll_set_error("%s", reason.chars);
}

/* Take the lock for a call. A wrong collective takes its turn as a rejected one. */
static pycoll_status enter(pycoll_group *group, const pycoll_arguments *arguments) {
    const pycoll_group_facts *facts = pycoll_facts_of(group);
    pycoll_status status = PYCOLL_OK;
    if (!pycoll_engine_try_lock(facts->engine)) {
        pycoll_warn_of_blocking(arguments);
        status = pycoll_engine_lock(facts->engine);
    }
    if (status != PYCOLL_OK)
        return status;
    status = check(facts, &arguments->call);
    if (status != PYCOLL_OK && arguments->call.collective < PYCOLL_SEND) {
        pycoll_warn_of_blocking(arguments);
        reject_with_last_error(group);
    }
    return status;
}

pycoll_status pycoll_run(pycoll_group *group, const pycoll_arguments *arguments) {
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    pycoll_status status = enter(group, arguments);
    if (status == PYCOLL_OK)
        status = pycoll_group_run(group, arguments);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_start(pycoll_group *group, const pycoll_arguments *arguments,
                           pycoll_request **request) {
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    *request = NULL;
    pycoll_status status = enter(group, arguments);
    if (status == PYCOLL_OK)
        status = pycoll_group_start(group, arguments, request);
    pycoll_engine_unlock(engine);
    return status;
}

void pycoll_reject(pycoll_group *group, const char *reason) {
    pycoll_engine *engine = pycoll_facts_of(group)->engine;
    if (pycoll_engine_lock(engine) == PYCOLL_OK)
        pycoll_group_reject(group, reason);
    pycoll_engine_unlock(engine);
}

pycoll_status pycoll_await(pycoll_request *request, bool block) {
    if (pycoll_request_peek(request) == PYCOLL_OK)
        return PYCOLL_OK;
    pycoll_engine *engine = pycoll_request_engine(request);
    pycoll_status status = pycoll_engine_lock(engine);
    if (status == PYCOLL_OK)
        status = pycoll_request_wait(request, block ? INFINITY : 0);
    pycoll_engine_unlock(engine);
    return status;
}

pycoll_status pycoll_request_status(const pycoll_request *request) {
    return pycoll_request_peek(request);
}

void pycoll_request_free(pycoll_request *request) {
    pycoll_request_release(request);
}

static pycoll_status conclude(pycoll_request *request, bool block) {
    pycoll_status status = pycoll_await(request, block);
    if (status != PYCOLL_PENDING)
        pycoll_request_release(request);
    return status;
}

pycoll_status pycoll_wait(pycoll_request *request) {
    return conclude(request, true);
}

pycoll_status pycoll_test(pycoll_request *request) {
    return conclude(request, false);
}

static pycoll_status start(pycoll_group *group, pycoll_call call, const void *in, void *out,
                           pycoll_request **request) {
    return pycoll_start(group, &(pycoll_arguments){.call = call, .in = in, .out = out}, request);
}

pycoll_status pycoll_iallreduce(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_op op, pycoll_request **request) {
    pycoll_call call = {PYCOLL_ALLREDUCE, dtype, op, .count = count};
    return start(group, call, in, out, request);
}

pycoll_status pycoll_ireduce_scatter(pycoll_group *group, const void *in, void *out, size_t count,
                                     pycoll_dtype dtype, pycoll_op op, pycoll_request **request) {
    pycoll_call call = {PYCOLL_REDUCE_SCATTER, dtype, op, .count = count};
    return start(group, call, in, out, request);
}

pycoll_status pycoll_iallgather(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_request **request) {
    pycoll_call call = {PYCOLL_ALLGATHER, dtype, .count = count};
    return start(group, call, in, out, request);
}

/* The caller frees `*offsets`, even after a failure. */
static pycoll_status add_up(const size_t *counts, int ranks, pycoll_dtype dtype, size_t **offsets) {
    if (!counts)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "counts is NULL. Give one for each of the %d ranks.", ranks);
    size_t element_bytes = (unsigned)dtype < PYCOLL_DTYPES ? pycoll_dtype_bytes(dtype) : 1;
    size_t *ends = *offsets = calloc((size_t)ranks + 1, sizeof *ends);
    if (!ends)
        return pycoll_out_of_memory("the offsets of uneven parts");
    for (int rank = 0; rank < ranks; rank++) {
        if (counts[rank] > (PTRDIFF_MAX - ends[rank]) / element_bytes)
            return pycoll_fail(
                PYCOLL_ERR_ARGUMENT,
                "counts[%d] is %zu, which no buffer holds. Check for a negative count.", rank,
                counts[rank]);
        ends[rank + 1] = ends[rank] + counts[rank] * element_bytes;
    }
    return PYCOLL_OK;
}

static void free_offsets(void *offsets, pycoll_status status) {
    (void)status;
    free(offsets);
}

static pycoll_status start_uneven(pycoll_group *group, pycoll_call call, const void *in, void *out,
                                  const size_t *counts, pycoll_request **request) {
    size_t *offsets = NULL;
    pycoll_status status =
        add_up(counts, pycoll_facts_of(group)->setup.embedding->ranks, call.dtype, &offsets);
    pycoll_arguments arguments = {
        .call = call, .in = in, .out = out, .completed = free_offsets, .context = offsets};
    *(pycoll_call_reduces(&call) ? &arguments.in_offsets : &arguments.out_offsets) = offsets;
    *request = NULL;
    if (status == PYCOLL_OK)
        status = pycoll_start(group, &arguments, request);
    else
        reject_with_last_error(group);
    if (status != PYCOLL_OK)
        free(offsets);
    return status;
}

pycoll_status pycoll_ireduce_scatterv(pycoll_group *group, const void *in, void *out,
                                      const size_t *counts, pycoll_dtype dtype, pycoll_op op,
                                      pycoll_request **request) {
    pycoll_call call = {.collective = PYCOLL_REDUCE_SCATTER, .dtype = dtype, .op = op};
    return start_uneven(group, call, in, out, counts, request);
}

pycoll_status pycoll_iallgatherv(pycoll_group *group, const void *in, void *out,
                                 const size_t *counts, pycoll_dtype dtype,
                                 pycoll_request **request) {
    pycoll_call call = {.collective = PYCOLL_ALLGATHER, .dtype = dtype};
    return start_uneven(group, call, in, out, counts, request);
}

pycoll_status pycoll_ibroadcast(pycoll_group *group, void *buf, size_t count, pycoll_dtype dtype,
                                int root, pycoll_request **request) {
    pycoll_call call = {PYCOLL_BROADCAST, dtype, .root = root, .count = count};
    return start(group, call, buf, buf, request);
}

pycoll_status pycoll_ireduce(pycoll_group *group, const void *in, void *out, size_t count,
                             pycoll_dtype dtype, pycoll_op op, int root, pycoll_request **request) {
    pycoll_call call = {PYCOLL_REDUCE, dtype, op, .root = root, .count = count};
    return start(group, call, in, out, request);
}

pycoll_status pycoll_ibarrier(pycoll_group *group, pycoll_request **request) {
    return start(group, (pycoll_call){.collective = PYCOLL_BARRIER}, NULL, NULL, request);
}
