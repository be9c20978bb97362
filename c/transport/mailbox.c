/* A mailbox is a line for the withdrawal flag, then its channels. A channel is a line for the last
 * finished round, then twice a line for a notice and a slot, then a tray for each other rank. */
#include "transport/mailbox.h"

/* Enough for each rank's part of a slot; between two ranks, for all of it. */
static size_t tray_bytes(int ranks, size_t slot_bytes) {
    size_t bytes = PYCOLL_TRAY_SKEW + (ranks <= 2 ? slot_bytes : slot_bytes / (size_t)ranks);
    return (bytes + PYCOLL_CACHE_LINE - 1) / PYCOLL_CACHE_LINE * PYCOLL_CACHE_LINE;
}

size_t pycoll_mailbox_bytes(int channels, int ranks, size_t slot_bytes) {
    size_t channel_bytes = PYCOLL_CACHE_LINE + 2 * (PYCOLL_CACHE_LINE + slot_bytes) +
                           (size_t)(ranks - 1) * tray_bytes(ranks, slot_bytes);
    return PYCOLL_CACHE_LINE + (size_t)channels * channel_bytes;
}

pycoll_channel pycoll_channel_open(char *const *mailboxes, int ranks, int rank, int index,
                                   size_t slot_bytes) {
    return (pycoll_channel){.mailboxes = mailboxes,
                            .ranks = ranks,
                            .rank = rank,
                            .offset = pycoll_mailbox_bytes(index, ranks, slot_bytes),
                            .tray_bytes = tray_bytes(ranks, slot_bytes),
                            .slot_bytes = slot_bytes};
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

void pycoll_channel_begin(pycoll_channel *channel, bool may_use_trays) {
    channel->swapped ^= may_use_trays;
    channel->round++;
    channel->waiting_for = 0;
}

void pycoll_channel_post(pycoll_channel *channel) {
    atomic_store_explicit(posted(channel, channel->rank), channel->round, memory_order_release);
}

bool pycoll_channel_all_posted(pycoll_channel *channel) {
    return all_reached(channel, posted);
}

void pycoll_channel_finish(pycoll_channel *channel) {
    atomic_store_explicit(finished(channel, channel->rank), channel->round, memory_order_release);
    channel->waiting_for = 0;
}

bool pycoll_channel_all_finished(pycoll_channel *channel) {
    return all_reached(channel, finished);
}

/* Both exchange, so that they order the plain accesses to lent memory on either side of them. */
void pycoll_mailbox_withdraw(char *mailbox) {
    atomic_fetch_or((atomic_int *)mailbox, 1);
}

bool pycoll_mailbox_withdrawn(char *mailbox) {
    return atomic_fetch_or((atomic_int *)mailbox, 0) != 0;
}
