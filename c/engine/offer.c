/* Calls within one node that skip their plan, because every rank has offered its whole buffer: an
 * allreduce of shared arrays, and a broadcast or an allgather that the kernel copies. */
#include "engine/state.h"

#include "transport/remote.h"

#include <errno.h>

/* Below this, two copies through a slot cost less than a system call. */
enum { LEAST_BROADCAST_BYTES = 16 << 10 };

/* Below this, the root's help costs the readers more in cache misses than it saves them. */
enum { LEAST_HELPED_BYTES = 128 << 10 };

/* For a rank's part outside this range, the mailboxes are quicker. */
enum { LEAST_GATHERED_BYTES = 128 << 10, MOST_GATHERED_BYTES = 1 << 20 };

/* With more readers, one copy into a slot serves them all, and they would queue in the kernel. */
enum { MOST_REMOTE_RANKS = 4 };

bool pycoll_offer(const pycoll_group *group, const pycoll_strand *strand, pycoll_notice *notice) {
    const pycoll_run_state *run = &group->run;
    const pycoll_array *array = run->shared[PYCOLL_OUT];
    char *in = strand->buffer[PYCOLL_IN], *out = strand->buffer[PYCOLL_OUT];
    size_t bytes = pycoll_call_bytes(&run->plan.call);
    bool kernel_copies = group->reaches_node && strand->channel.ranks <= MOST_REMOTE_RANKS;

    switch (run->plan.call.collective) {
    case PYCOLL_ALLREDUCE:
        if (!array || in != out || bytes < PYCOLL_LEAST_LENT_BYTES)
            return false;
        notice->array = array->id;
        notice->offset = pycoll_offset_in(array, out);
        break;
    case PYCOLL_BROADCAST:
        if (array || !kernel_copies || bytes < LEAST_BROADCAST_BYTES)
            return false;
        notice->offset = (uintptr_t)out;
        break;
    case PYCOLL_ALLGATHER:
        if (run->shared[PYCOLL_IN] || !kernel_copies || bytes < LEAST_GATHERED_BYTES ||
            bytes > MOST_GATHERED_BYTES)
            return false;
        notice->offset = (uintptr_t)in;
        break;
    default:
        return false;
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

static pycoll_status out_of_reach(const pycoll_group *group, int rank) {
    return pycoll_fail(PYCOLL_ERR_PEER, "the memory of %s is out of reach: %s.",
                       pycoll_rank_name(group, rank), strerror(errno));
}

/* The root writes the start of each buffer while its owner reads the rest, so all work alike. */
static pycoll_status broadcast(const pycoll_group *group, const pycoll_strand *strand) {
    const pycoll_call *call = &group->run.plan.call;
    const pycoll_channel *channel = &strand->channel;
    size_t bytes = pycoll_call_bytes(call);
    size_t written = bytes < LEAST_HELPED_BYTES ? 0 : bytes / (size_t)channel->ranks;
    bool is_root = channel->rank == call->root;
    size_t begin = is_root ? 0 : written;

    for (int rank = 0; rank < channel->ranks; rank++)
        if (is_root != (rank == call->root) &&
            !pycoll_remote_copy(group->mailboxes->processes[rank],
                                strand->buffer[PYCOLL_OUT] + begin,
                                pycoll_notice_of(channel, rank)->offset + begin,
                                is_root ? written : bytes - written, is_root))
            return out_of_reach(group, rank);
    return PYCOLL_OK;
}

/* Each rank starts with its own part, so that no two read from one process at once. */
static pycoll_status allgather(const pycoll_group *group, const pycoll_strand *strand) {
    const pycoll_channel *channel = &strand->channel;
    size_t bytes = pycoll_call_bytes(&group->run.plan.call);
    char *in = strand->buffer[PYCOLL_IN], *out = strand->buffer[PYCOLL_OUT];

    char *own = out + (size_t)channel->rank * bytes;
    if (own != in)
        memcpy(own, in, bytes);
    for (int turn = 1; turn < channel->ranks; turn++) {
        int rank = (channel->rank + turn) % channel->ranks;
        if (!pycoll_remote_copy(group->mailboxes->processes[rank], out + (size_t)rank * bytes,
                                pycoll_notice_of(channel, rank)->offset, bytes, false))
            return out_of_reach(group, rank);
    }
    return PYCOLL_OK;
}

pycoll_status pycoll_take_offers(const pycoll_group *group, const pycoll_strand *strand) {
    switch (group->run.plan.call.collective) {
    case PYCOLL_BROADCAST:
        return broadcast(group, strand);
    case PYCOLL_ALLGATHER:
        return allgather(group, strand);
    default:
        allreduce(group, strand);
        return PYCOLL_OK;
    }
}
