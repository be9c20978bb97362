/* Calls within one node that skip their plan, because every rank has offered its whole buffer: an
 * allreduce of shared arrays, and a broadcast where the kernel copies between processes. */
#include "engine/state.h"

#include "transport/remote.h"

#include <errno.h>

/* Below this, two copies through a slot cost less than a system call. */
enum { LEAST_REMOTE_BYTES = 128 << 10 };

/* With more readers, one copy into a slot serves them all, and they would queue in the kernel. */
enum { MOST_REMOTE_RANKS = 4 };

bool pycoll_offer(const pycoll_group *group, const pycoll_strand *strand, pycoll_notice *notice) {
    const pycoll_run_state *run = &group->run;
    const pycoll_array *array = run->shared[PYCOLL_OUT];
    char *buffer = strand->buffer[PYCOLL_OUT];
    size_t count = run->plan.call.count;

    if (run->plan.call.collective == PYCOLL_ALLREDUCE) {
        if (!array || strand->buffer[PYCOLL_IN] != buffer ||
            count * run->unit_bytes[PYCOLL_OUT] < PYCOLL_LEAST_LENT_BYTES)
            return false;
        notice->array = array->id;
        notice->offset = pycoll_offset_in(array, buffer);
    } else {
        if (run->plan.call.collective != PYCOLL_BROADCAST || array || !group->reaches_node ||
            strand->channel.ranks > MOST_REMOTE_RANKS ||
            count * pycoll_dtype_bytes(run->plan.call.dtype) < LEAST_REMOTE_BYTES)
            return false;
        notice->offset = (uintptr_t)buffer;
    }
    notice->delivery = PYCOLL_OFFERED;
    return true;
}

/* Each rank folds one part of all the arrays, and writes the result into all of them. */
static void allreduce(const pycoll_group *group, const pycoll_strand *strand) {
    const pycoll_run_state *run = &group->run;
    const pycoll_channel *channel = &strand->channel;
    size_t unit_bytes = run->unit_bytes[PYCOLL_OUT], count = run->plan.call.count;
    /* Parts of whole cache lines keep two ranks from writing to one. */
    size_t line = PYCOLL_CACHE_LINE / unit_bytes;
    pycoll_range lines =
        pycoll_part((pycoll_range){0, (count + line - 1) / line}, channel->ranks, channel->rank);
    if (lines.count == 0)
        return;
    size_t begin = lines.begin * line, end = begin + lines.count * line;

    void **arrays = (void **)strand->sources;
    for (int rank = 0; rank < channel->ranks; rank++) {
        const pycoll_notice *notice = pycoll_notice_of(channel, rank);
        arrays[rank] =
            pycoll_array_of(group, notice->array, rank) + notice->offset + begin * unit_bytes;
    }
    pycoll_reduce_to_all(&run->reduction, arrays, (size_t)channel->ranks,
                         (end < count ? end : count) - begin);
}

/* The root writes the start of each buffer while its owner reads the rest, so all work alike. */
static pycoll_status broadcast(const pycoll_group *group, const pycoll_strand *strand) {
    const pycoll_call *call = &group->run.plan.call;
    const pycoll_channel *channel = &strand->channel;
    size_t bytes = call->count * pycoll_dtype_bytes(call->dtype);
    size_t written = bytes / (size_t)channel->ranks;
    bool is_root = channel->rank == call->root;
    size_t begin = is_root ? 0 : written;

    for (int rank = 0; rank < channel->ranks; rank++)
        if (is_root != (rank == call->root) &&
            !pycoll_remote_copy(group->mailboxes->processes[rank],
                                strand->buffer[PYCOLL_OUT] + begin,
                                pycoll_notice_of(channel, rank)->offset + begin,
                                is_root ? written : bytes - written, is_root))
            return pycoll_fail(PYCOLL_ERR_PEER, "the memory of %s is out of reach: %s.",
                               pycoll_rank_name(group, rank), strerror(errno));
    return PYCOLL_OK;
}

pycoll_status pycoll_take_offers(const pycoll_group *group, const pycoll_strand *strand) {
    if (group->run.plan.call.collective == PYCOLL_BROADCAST)
        return broadcast(group, strand);
    allreduce(group, strand);
    return PYCOLL_OK;
}
