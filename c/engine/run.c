/* Running the collective at the head of a group's queue.
 *
 * Every message carries a signature of the call, so the data of different calls never matches. If
 * each rank's result depends on all ranks, finishing therefore proves that all made the same call.
 * Other calls are preceded by an agreement: a tiny allreduce, which proves just that. */
#include "engine/state.h"

#include "support/hash.h"

/* With fewer tags than this to spare, signatures would collide too often to rely on. */
enum { ENOUGH_SIGNATURES = 1 << 20 };

enum { LEAST_STREAMED_BYTES = 8 << 20 };

static uint64_t signature_of(const pycoll_request *request) {
    const pycoll_call *call = &request->call;
    uint64_t kind = (uint64_t)call->collective << 12 | call->dtype << 8 | call->op << 4 |
                    call->algorithm | (uint64_t)(uint32_t)call->root << 32;
    return pycoll_mix(pycoll_mix(request->group->id + (uint64_t)request->sequence, kind),
                      call->count);
}

static uint64_t signature_count(void) {
    return (uint64_t)pycoll_largest_tag();
}

/* A sum, not a hash: two calls that differ in one thing only can never get the same tag, unless
 * that is a count beyond the number of signatures. Such a call starts with an agreement. */
static int tag_of(const pycoll_request *request, bool agreeing) {
    const pycoll_call *call = &request->call;
    uint64_t kind = call->collective << 12 | call->dtype << 8 | call->op << 4 | call->algorithm |
                    (uint64_t)agreeing << 16;
    uint64_t modulus = signature_count() | 1;
    uint64_t sum = request->group->id >> 8;
    sum += (uint64_t)request->sequence * 1000003 + kind * 15485863;
    sum += (uint64_t)(call->root + 1) * 49979687 + call->count % modulus;
    return (int)(sum % modulus << PYCOLL_CHANNEL_BITS);
}

static pycoll_status fill(const pycoll_group *group, const pycoll_setup *setup,
                          const pycoll_call *work, pycoll_cached_schedule *cached) {
    if (pycoll_calls_equal(&cached->call, work))
        return PYCOLL_OK;
    pycoll_status status = pycoll_select(setup, work, &cached->schedule);
    if (status != PYCOLL_OK)
        return status;
    pycoll_plan plan = {setup, &cached->schedule, *work, group->rank, NULL, NULL};
    cached->scratch = cached->schedule.method == PYCOLL_BY_MPI ? (pycoll_scratch){0, 0}
                                                               : pycoll_plan_scratch(&plan);
    cached->call = *work;
    return PYCOLL_OK;
}

static pycoll_status schedule_for(pycoll_group *group, const pycoll_call *work,
                                  const pycoll_cached_schedule **schedule) {
    uint64_t hash = pycoll_mix(work->count, (uint64_t)(work->collective << 4 | work->dtype) << 32);
    pycoll_cached_schedule *cached = &group->schedules[hash % PYCOLL_CACHED_SCHEDULES];
    *schedule = cached;
    return fill(group, &group->setup, work, cached);
}

static pycoll_status start_plan(pycoll_group *group, const pycoll_setup *setup,
                                const pycoll_cached_schedule *cached, const void *in, void *out) {
    pycoll_run_state *run = &group->run;
    const pycoll_call *work = &cached->call;
    const pycoll_request *request = group->head;
    pycoll_method method = cached->schedule.method;

    run->plan = (pycoll_plan){setup, &cached->schedule, *work, group->rank, NULL, NULL};
    if (run->stage == PYCOLL_WORKING) {
        run->plan.in_offsets = request->in_offsets;
        run->plan.out_offsets = request->out_offsets;
    }
    if (method == PYCOLL_BY_MPI) {
        pycoll_handle handle;
        run->strands = run->unfinished = 0;
        return pycoll_flight_adopt(&group->flight,
                                   pycoll_mpi->iallreduce(in, out, work->count, work->dtype,
                                                          work->op, group->comm, &handle),
                                   &handle, &run->pending);
    }
    /* The only fold in a call that does not reduce is the one that merges an allgather's parts. */
    run->reduction = pycoll_call_reduces(work)
                         ? (pycoll_reduction){work->dtype, work->op, setup->embedding->ranks}
                         : (pycoll_reduction){PYCOLL_UINT8, PYCOLL_BOR, 1};
    run->unit_bytes[PYCOLL_IN] = run->unit_bytes[PYCOLL_OUT] = pycoll_unit_bytes(work, PYCOLL_IN);
    run->unit_bytes[PYCOLL_STAGE] = pycoll_unit_bytes(work, PYCOLL_STAGE);
    run->shared[PYCOLL_IN] = pycoll_array_holding(group, in);
    run->shared[PYCOLL_OUT] = in == out ? run->shared[PYCOLL_IN] : pycoll_array_holding(group, out);
    run->may_offer = method == PYCOLL_BY_NODE || method == PYCOLL_BY_NODE_AT_ONCE;
    run->streams =
        work->collective == PYCOLL_ALLGATHER &&
        pycoll_call_bytes(work) >= LEAST_STREAMED_BYTES / (size_t)setup->embedding->ranks;
    return pycoll_start_strands(group, &cached->scratch, in, out);
}

static pycoll_status start_agreement(pycoll_group *group) {
    static const pycoll_call work = {.collective = PYCOLL_ALLREDUCE,
                                     .dtype = PYCOLL_UINT64,
                                     .op = PYCOLL_MAX,
                                     .count = sizeof(pycoll_agreement) / sizeof(uint64_t)};
    pycoll_run_state *run = &group->run;
    uint64_t stamp = pycoll_time_stamp(group);
    run->agreement = (pycoll_agreement){run->signature, ~run->signature, stamp, ~stamp};
    run->stage = PYCOLL_AGREEING;
    run->tag = tag_of(group->head, true);
    pycoll_status status = fill(group, &group->one_hop, &work, &group->agreement_schedule);
    if (status != PYCOLL_OK)
        return status;
    return start_plan(group, &group->one_hop, &group->agreement_schedule, &run->agreement,
                      &run->agreement);
}

/* An uneven alltoall first tells each rank how much it is about to get. */
static pycoll_status start_comparing_splits(pycoll_group *group) {
    static const pycoll_call work = {PYCOLL_ALLTOALL, PYCOLL_UINT64, .count = 1};
    pycoll_run_state *run = &group->run;
    const size_t *offsets = group->head->in_offsets;
    size_t ranks = (size_t)group->embedding->ranks;
    const pycoll_cached_schedule *cached;

    if (!run->splits)
        run->splits = malloc(2 * ranks * sizeof *run->splits);
    if (!run->splits)
        return pycoll_out_of_memory("an alltoall's splits");
    for (size_t rank = 0; rank < ranks; rank++)
        run->splits[rank] = offsets[rank + 1] - offsets[rank];
    run->stage = PYCOLL_COMPARING_SPLITS;
    run->tag = tag_of(group->head, false);
    pycoll_status status = schedule_for(group, &work, &cached);
    return status == PYCOLL_OK
               ? start_plan(group, &group->setup, cached, run->splits, run->splits + ranks)
               : status;
}

static bool splits_match(pycoll_group *group) {
    const pycoll_request *request = group->head;
    size_t unit_bytes = pycoll_dtype_bytes(request->call.dtype);
    int ranks = group->embedding->ranks;
    for (int rank = 0; rank < ranks; rank++) {
        size_t sent = group->run.splits[ranks + rank];
        size_t expected = request->out_offsets[rank + 1] - request->out_offsets[rank];
        if (sent == expected)
            continue;
        pycoll_text text = {0};
        pycoll_append(&text, "ranks disagree on ");
        pycoll_name_collective(group, request->sequence, &text);
        pycoll_append(&text,
                      ", an alltoall:\n  %s sends %zu elements\n  %s expects %zu from it\n"
                      "Make each rank's out_splits match the others' splits.",
                      pycoll_rank_name(group, rank), sent / unit_bytes,
                      pycoll_rank_name(group, group->rank), expected / unit_bytes);
        pycoll_fail_everywhere(group, PYCOLL_ERR_MISMATCH, text.chars);
        return false;
    }
    return true;
}

static bool stays_in_mailboxes(const pycoll_group *group, pycoll_method method) {
    return (method == PYCOLL_BY_NODE || method == PYCOLL_BY_NODE_AT_ONCE) &&
           (group->mailboxes || group->size == 1);
}

static bool proves_itself(const pycoll_group *group, const pycoll_cached_schedule *cached) {
    const pycoll_call *work = &cached->call;
    pycoll_method method = cached->schedule.method;
    if (stays_in_mailboxes(group, method) || pycoll_serves(group))
        return true;
    return method != PYCOLL_BY_MPI && !pycoll_call_has_root(work) && work->root == 0 &&
           signature_count() >= ENOUGH_SIGNATURES && work->count < signature_count();
}

static void announce(const pycoll_group *group) {
    pycoll_note *note = pycoll_draft(group, PYCOLL_ANNOUNCE);
    note->sequence = group->head->sequence;
    note->call = group->head->call;
    for (int rank = group->size - group->setup.aggregators; rank < group->size; rank++)
        pycoll_tell(group, rank, note);
}

static pycoll_status start_next_stage(pycoll_group *group, bool *finished) {
    pycoll_run_state *run = &group->run;
    const pycoll_request *request = group->head;
    const pycoll_cached_schedule *cached = NULL;
    bool fresh = run->stage == PYCOLL_IDLE;

    if (request->work.count > 0) {
        pycoll_status status = schedule_for(group, &request->work, &cached);
        if (status != PYCOLL_OK)
            return status;
    }
    if (fresh) {
        run->signature = signature_of(request);
        if (!cached || !proves_itself(group, cached))
            return start_agreement(group);
    }
    bool aggregates = cached && cached->schedule.method == PYCOLL_BY_AGGREGATORS;
    if (group->rank == 0 && (aggregates || request->call.collective == PYCOLL_CLOSE))
        announce(group);
    if (cached && !stays_in_mailboxes(group, cached->schedule.method))
        run->tag = tag_of(request, false);
    *finished = !cached;
    run->stage = PYCOLL_WORKING;
    return cached ? start_plan(group, &group->setup, cached, request->in, request->out) : PYCOLL_OK;
}

static bool agreed(const pycoll_run_state *run) {
    /* The simulator's buffers may hold no data. */
    return pycoll_simulated || (run->agreement.signature == run->signature &&
                                run->agreement.inverse_signature == ~run->signature);
}

pycoll_status pycoll_advance_run(pycoll_group *group, bool *finished) {
    pycoll_run_state *run = &group->run;
    pycoll_status status = PYCOLL_OK;

    while (status == PYCOLL_OK && !*finished && run->stage != PYCOLL_DISAGREED) {
        if (run->stage != PYCOLL_IDLE) {
            status = pycoll_advance_strands(group);
            if (status != PYCOLL_OK || run->unfinished > 0 || run->pending > 0)
                break;
        }
        if (run->stage == PYCOLL_WORKING) {
            *finished = true;
        } else if (run->stage == PYCOLL_AGREEING && !agreed(run)) {
            run->stage = PYCOLL_DISAGREED;
            group->watch.suspects = true;
        } else if (run->stage == PYCOLL_AGREEING && group->head->in_offsets) {
            status = start_comparing_splits(group);
        } else if (run->stage == PYCOLL_COMPARING_SPLITS && !splits_match(group)) {
            break;
        } else {
            status = start_next_stage(group, finished);
        }
    }
    return status;
}
