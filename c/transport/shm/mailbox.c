/* A channel is a line for the last finished round, then twice a line for a notice and a buffer,
 * then a pair buffer for each other rank. */
#include "transport/shm/mailbox.h"

#include "kernels/claim.h"
#include "support/platform.h"

/* Enough for each rank's part of a buffer; between two ranks, for all of it. */
static size_t pair_bytes(int ranks, size_t buffer_bytes) {
    size_t bytes = PYCOLL_PAIR_SKEW + (ranks <= 2 ? buffer_bytes : buffer_bytes / (size_t)ranks);
    return (bytes + PYCOLL_CACHE_LINE - 1) / PYCOLL_CACHE_LINE * PYCOLL_CACHE_LINE;
}

/* Between two ranks, all data has one reader, and so goes in a pair buffer. */
static size_t common_bytes(int ranks, size_t buffer_bytes) {
    return ranks <= 2 ? 0 : buffer_bytes;
}

size_t pycoll_channel_bytes(int ranks, size_t buffer_bytes) {
    return PYCOLL_CACHE_LINE + 2 * (PYCOLL_CACHE_LINE + common_bytes(ranks, buffer_bytes)) +
           (size_t)(ranks - 1) * pair_bytes(ranks, buffer_bytes);
}

pycoll_channel pycoll_channel_open(char *const *mailboxes, int ranks, int rank, size_t offset,
                                   size_t buffer_bytes) {
    return (pycoll_channel){.mailboxes = mailboxes,
                            .ranks = ranks,
                            .rank = rank,
                            .offset = offset,
                            .pair_bytes = pair_bytes(ranks, buffer_bytes),
                            .buffer_bytes = common_bytes(ranks, buffer_bytes)};
}

static _Atomic uint64_t *posted(const pycoll_channel *channel, int rank) {
    return &pycoll_notice_of(channel, rank)->round;
}

static _Atomic uint64_t *finished(const pycoll_channel *channel, int rank) {
    return (_Atomic uint64_t *)(channel->mailboxes[rank] + channel->offset);
}

static bool all_reached(pycoll_channel *channel,
                        _Atomic uint64_t *(*counter)(const pycoll_channel *, int)) {
    for (; channel->waiting_for < channel->ranks; channel->waiting_for++)
        if (channel->waiting_for != channel->rank &&
            atomic_load_explicit(counter(channel, channel->waiting_for), memory_order_acquire) <
                channel->round)
            return false;
    return true;
}

void pycoll_channel_begin(pycoll_channel *channel, bool may_pair) {
    channel->swapped ^= may_pair;
    channel->round++;
    channel->waiting_for = 0;
}

void pycoll_channel_post(pycoll_channel *channel) {
    atomic_store_explicit(posted(channel, channel->rank), channel->round, memory_order_release);
    pycoll_tell_node();
}

bool pycoll_channel_all_posted(pycoll_channel *channel) {
    if (!all_reached(channel, posted))
        return false;
    /* All are done with this rank's other notice, so the next post need not wait for their caches.
     */
    pycoll_claim(pycoll_notice_in(channel, channel->rank, channel->round + 1));
    return true;
}

void pycoll_channel_finish(pycoll_channel *channel) {
    atomic_store_explicit(finished(channel, channel->rank), channel->round, memory_order_release);
    pycoll_tell_node();
    channel->waiting_for = 0;
}

bool pycoll_channel_all_finished(pycoll_channel *channel) {
    return all_reached(channel, finished);
}
