#include "group/request.h"

#include "support/hash.h"
#include "support/platform.h"

#include <stdio.h>

static void identify(pycoll_identity *identity, const pycoll_group *group,
                     const pycoll_arguments *arguments) {
    *identity = (pycoll_identity){.call = arguments->call};
    if (arguments->type_name) {
        identity->type_hash = pycoll_mix_text(0, arguments->type_name) | 1;
        (void)snprintf(identity->type_name, sizeof identity->type_name, "%s", arguments->type_name);
    }
    /* An alltoall's parts differ from rank to rank, so the queue compares them pair by pair. */
    const size_t *offsets = arguments->in_offsets ? arguments->in_offsets : arguments->out_offsets;
    if (offsets && arguments->call.collective != PYCOLL_ALLTOALL)
        for (int rank = 0; rank <= group->embedding->ranks; rank++)
            identity->parts_hash = pycoll_mix(identity->parts_hash, offsets[rank]);
}

/* Parts that are all equal make the same call as no offsets do. */
static void measure_parts(pycoll_arguments *arguments, const pycoll_group *group) {
    const size_t *offsets = arguments->in_offsets ? arguments->in_offsets : arguments->out_offsets;
    if (!offsets || arguments->call.collective == PYCOLL_ALLTOALL)
        return;
    pycoll_call_measure_parts(&arguments->call, offsets, group->embedding->ranks);
    if (arguments->call.total == 0)
        arguments->in_offsets = arguments->out_offsets = NULL;
}

void pycoll_request_init(pycoll_request *request, pycoll_group *group,
                         const pycoll_arguments *arguments) {
    request->engine = group->facts.engine;
    request->group = group;
    atomic_init(&request->status, PYCOLL_PENDING);
    atomic_init(&request->owners, 0);
    request->waiters = 0;
    request->held = false;
    request->sequence = 0;
    request->started_s = pycoll_now();
    request->arguments = *arguments;
    measure_parts(&request->arguments, group);
    identify(&request->identity, group, &request->arguments);
    if (request->identity.call.algorithm == PYCOLL_AUTO &&
        arguments->call.collective <= PYCOLL_REDUCE)
        request->identity.call.algorithm = group->facts.algorithm;
}

pycoll_request *pycoll_request_new(pycoll_group *group, const pycoll_arguments *arguments) {
    pycoll_request *request = malloc(sizeof *request);
    if (request) {
        pycoll_request_init(request, group, arguments);
        atomic_init(&request->owners, 2);
    }
    return request;
}

void pycoll_request_release(pycoll_request *request) {
    if (atomic_fetch_sub(&request->owners, 1) == 1)
        free(request);
}

void pycoll_request_complete(pycoll_request *request, pycoll_status status) {
    bool is_owned = atomic_load_explicit(&request->owners, memory_order_relaxed) > 0;
    if (request->arguments.completed)
        request->arguments.completed(request->arguments.context, status);
    atomic_store_explicit(&request->status, status, memory_order_release);
    if (is_owned)
        pycoll_request_release(request);
}

pycoll_status pycoll_request_peek(const pycoll_request *request) {
    return atomic_load_explicit(&request->status, memory_order_acquire);
}

pycoll_engine *pycoll_request_engine(const pycoll_request *request) {
    return request->engine;
}

size_t pycoll_request_bytes(const pycoll_request *request, pycoll_buffer buffer) {
    const pycoll_arguments *arguments = &request->arguments;
    size_t ranks = (size_t)request->group->embedding->ranks;
    size_t bytes = pycoll_call_bytes(&arguments->call);
    bool is_input = buffer == PYCOLL_IN;
    const size_t *offsets = is_input ? arguments->in_offsets : arguments->out_offsets;
    if (offsets)
        return offsets[ranks];
    offsets = is_input ? arguments->out_offsets : arguments->in_offsets;
    if (offsets)
        return offsets[request->group->roster.rank + 1] - offsets[request->group->roster.rank];
    switch (arguments->call.collective) {
    case PYCOLL_REDUCE_SCATTER:
    case PYCOLL_SCATTER:
        return is_input ? ranks * bytes : bytes;
    case PYCOLL_ALLGATHER:
    case PYCOLL_GATHER:
        return is_input ? bytes : ranks * bytes;
    case PYCOLL_ALLTOALL:
        return ranks * bytes;
    default:
        return bytes;
    }
}

static bool writes_over(const pycoll_request *writer, const pycoll_request *other,
                        pycoll_buffer buffer) {
    uintptr_t out = (uintptr_t)writer->arguments.out;
    uintptr_t theirs =
        (uintptr_t)(buffer == PYCOLL_IN ? other->arguments.in : other->arguments.out);
    return out && theirs && out < theirs + pycoll_request_bytes(other, buffer) &&
           theirs < out + pycoll_request_bytes(writer, PYCOLL_OUT);
}

bool pycoll_requests_conflict(const pycoll_request *request, const pycoll_request *other) {
    return writes_over(request, other, PYCOLL_OUT) || writes_over(request, other, PYCOLL_IN) ||
           writes_over(other, request, PYCOLL_IN);
}
