#include "group/launch.h"

#include "group/failure.h"
#include "group/log.h"
#include "group/outbox.h"
#include "group/recipes.h"
#include "support/platform.h"

/* What an operation is to its collective. Each has a signature of its own. */
enum { DATA, AGREEMENT, SPLITS, ROLES };

static uint64_t signature_of(const pycoll_request *request, int role) {
    return pycoll_signature(request->group->id + (uint64_t)request->sequence * ROLES +
                                (uint64_t)role,
                            &request->identity);
}

static pycoll_status start_agreement(pycoll_group *group, pycoll_running *running) {
    pycoll_operation *operation = &running->agreement;
    pycoll_prepare_agreement(group, operation);
    operation->in = operation->out = &running->token;
    operation->signature = signature_of(running->request, AGREEMENT);
    return pycoll_executor_start(group->agreements, operation);
}

static pycoll_status prepare(pycoll_group *group, pycoll_running *running,
                             const pycoll_setup *setup, const pycoll_call *work, const void *in,
                             void *out) {
    pycoll_operation *operation = &running->data;
    operation->in = in;
    operation->out = out;
    pycoll_status status = pycoll_prepare_operation(group, setup, work, operation);
    if (status != PYCOLL_OK)
        return status;
    running->method = operation->recipe.schedule.method;
    return pycoll_executor_has_room(group->executor, &operation->recipe) ? PYCOLL_OK
                                                                         : PYCOLL_PENDING;
}

static pycoll_status start(pycoll_group *group, pycoll_running *running, int role) {
    running->data.signature = signature_of(running->request, role);
    running->data.bank = (int)(running->request->sequence % running->data.recipe.schedule.banks);
    return pycoll_executor_start(group->executor, &running->data);
}

pycoll_status pycoll_announce(pycoll_group *group, const pycoll_request *request) {
    const pycoll_roster *roster = &group->roster;
    pycoll_announcement announcement = {request->sequence, request->identity};
    pycoll_status status = PYCOLL_OK;
    for (int rank = roster->size - roster->aggregators;
         roster->rank == 0 && rank < roster->size && status == PYCOLL_OK; rank++)
        status = pycoll_outbox_send(group, &rank, 1, PYCOLL_ANNOUNCEMENT, &announcement,
                                    sizeof announcement);
    return status;
}

/* ---- Collectives with a prelude ---- */

/* An uneven alltoall first tells each rank how much it is about to get. All ranks thereby also
 * learn the extremes among all parts, which decide the plan. */
typedef struct {
    uint64_t bytes;
    uint64_t least_bytes, most_bytes; /* among the sender's parts */
} split;

static split *splits_received(const pycoll_group *group, const pycoll_running *running) {
    return (split *)running->memory + group->embedding->ranks;
}

static void widen(split *extremes, uint64_t least_bytes, uint64_t most_bytes) {
    if (least_bytes < extremes->least_bytes)
        extremes->least_bytes = least_bytes;
    if (most_bytes > extremes->most_bytes)
        extremes->most_bytes = most_bytes;
}

static pycoll_status start_comparing_splits(pycoll_group *group, pycoll_running *running) {
    static const pycoll_call work = {PYCOLL_ALLTOALL, PYCOLL_UINT8, .count = sizeof(split)};
    const size_t *offsets = running->request->arguments.in_offsets;
    size_t ranks = (size_t)group->embedding->ranks;
    if (!running->memory)
        running->memory = malloc(2 * ranks * sizeof(split));
    split *sent = running->memory, own = {.least_bytes = UINT64_MAX};
    if (!sent)
        return pycoll_out_of_memory("an alltoall's splits");
    pycoll_status status =
        prepare(group, running, &group->facts.setup, &work, sent, splits_received(group, running));
    if (status != PYCOLL_OK)
        return status;
    for (size_t rank = 0; rank < ranks; rank++)
        widen(&own, offsets[rank + 1] - offsets[rank], offsets[rank + 1] - offsets[rank]);
    for (size_t rank = 0; rank < ranks; rank++)
        sent[rank] = (split){offsets[rank + 1] - offsets[rank], own.least_bytes, own.most_bytes};
    running->in_prelude = true;
    return start(group, running, SPLITS);
}

static void bound_parts(const pycoll_group *group, const pycoll_running *running,
                        pycoll_call *call) {
    const split *received = splits_received(group, running);
    split all = *received;
    for (int rank = 1; rank < group->embedding->ranks; rank++)
        widen(&all, received[rank].least_bytes, received[rank].most_bytes);
    pycoll_call_bound_parts(call, all.least_bytes, all.most_bytes);
}

static bool splits_match(pycoll_group *group, const pycoll_running *running) {
    const pycoll_request *request = running->request;
    const pycoll_roster *roster = &group->roster;
    const size_t *offsets = request->arguments.out_offsets;
    size_t unit_bytes = pycoll_dtype_bytes(request->identity.call.dtype);
    int ranks = group->embedding->ranks;
    for (int rank = 0; rank < ranks; rank++) {
        size_t sent = splits_received(group, running)[rank].bytes;
        size_t expected = offsets[rank + 1] - offsets[rank];
        if (sent == expected)
            continue;
        pycoll_text text = {0};
        pycoll_append(&text, "ranks disagree on ");
        pycoll_name_collective(roster, request->sequence, &text);
        pycoll_append(&text,
                      ", an alltoall:\n  %s sends %zu elements\n  %s expects %zu from it\n"
                      "Make each rank's out_splits match the others' splits.",
                      pycoll_name_rank(roster, rank).chars, sent / unit_bytes,
                      pycoll_name_rank(roster, roster->rank).chars, expected / unit_bytes);
        pycoll_fail_group(group, PYCOLL_ERR_MISMATCH, pycoll_blame(rank, roster->rank), text.chars);
        return false;
    }
    return true;
}

/* MPI wants all ranks in place or none, and Open MPI's non-blocking call in place is a plain tree.
 * So none is. */
static pycoll_status hand_over(pycoll_group *group, pycoll_running *running) {
    const pycoll_arguments *arguments = &running->request->arguments;
    const pycoll_call *call = &arguments->call;
    const void *in = arguments->in;
    if (in == arguments->out) {
        running->memory = malloc(pycoll_call_bytes(call));
        if (!running->memory)
            return pycoll_out_of_memory("a copy of the input");
        pycoll_copy(running->memory, in, pycoll_call_bytes(call));
        in = running->memory;
    }
    return group->wire->ops->allreduce(group->wire, in, arguments->out, call->count, call->dtype,
                                       call->op, &running->handed_over);
}

/* ---- The data ---- */

static pycoll_status prepare_data(pycoll_group *group, pycoll_running *running) {
    const pycoll_arguments *arguments = &running->request->arguments;
    pycoll_call work = running->request->identity.call;
    if (work.collective == PYCOLL_ALLTOALL && arguments->in_offsets)
        bound_parts(group, running, &work);
    if (work.algorithm == PYCOLL_MPI && !group->wire->ops->allreduce)
        work.algorithm = PYCOLL_AUTO;
    const void *in = work.collective == PYCOLL_BROADCAST ? arguments->out : arguments->in;
    pycoll_status status = prepare(group, running, &group->facts.setup, &work, in, arguments->out);
    running->data.plan.in_offsets = arguments->in_offsets;
    running->data.plan.out_offsets = arguments->out_offsets;
    return status;
}

/* A round through the mailboxes hears from every rank of the node, whatever data it moves. */
static bool proves_itself(const pycoll_group *group, const pycoll_running *running) {
    const pycoll_identity *identity = &running->request->identity;
    if (group->roster.size == 1 || (running->method == PYCOLL_BY_NODE && group->node))
        return true;
    return !pycoll_call_has_root(&identity->call) && !identity->parts_hash;
}

static pycoll_status start_closing(pycoll_group *group, pycoll_running *running) {
    static const pycoll_call work = {PYCOLL_ALLREDUCE, PYCOLL_UINT64, PYCOLL_MAX,
                                     .count = sizeof(pycoll_time_stamps) / sizeof(uint64_t)};
    pycoll_time_stamps *stamps = &group->records.stamps;
    pycoll_status status = prepare(group, running, &group->one_hop, &work, stamps, stamps);
    if (status != PYCOLL_OK)
        return status;
    *stamps = pycoll_stamp_time(group);
    return start(group, running, DATA);
}

pycoll_status pycoll_launch(pycoll_group *group, pycoll_running *running) {
    const pycoll_request *request = running->request;
    const pycoll_call *call = &request->identity.call;
    running->data.steps = running->agreement.steps = 0;
    running->in_prelude = false;
    running->method = 0;

    if (call->collective == PYCOLL_CREATE)
        return PYCOLL_OK;
    if (call->collective == PYCOLL_CLOSE)
        return start_closing(group, running);
    if (call->collective == PYCOLL_ALLTOALL && request->arguments.in_offsets)
        return start_comparing_splits(group, running);
    if (call->count == 0 || call->collective == PYCOLL_EMPTY)
        return start_agreement(group, running);

    pycoll_status status = prepare_data(group, running);
    if (status != PYCOLL_OK)
        return status;
    running->in_prelude = running->method == PYCOLL_BY_MPI; /* whose messages have no signature */
    if (running->in_prelude || !proves_itself(group, running))
        status = start_agreement(group, running);
    if (status == PYCOLL_OK && running->method == PYCOLL_BY_AGGREGATORS)
        status = pycoll_announce(group, request);
    return status == PYCOLL_OK && !running->in_prelude ? start(group, running, DATA) : status;
}

pycoll_status pycoll_launch_after_prelude(pycoll_group *group, pycoll_running *running) {
    if (running->method == PYCOLL_BY_MPI) {
        running->in_prelude = false;
        return hand_over(group, running);
    }
    if (!splits_match(group, running))
        return PYCOLL_PENDING;
    pycoll_status status = prepare_data(group, running);
    if (status != PYCOLL_OK)
        return status;
    running->in_prelude = false;
    return start(group, running, DATA);
}
