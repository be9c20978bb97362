/* Rounds through shared memory.
 *
 * Every rank of a node owns a mailbox, with one channel for each strand. In a round, each rank
 * fills its slot and posts a notice, then waits for all the others' notices and reads their slots.
 * Two slots take turns: a rank that has seen everyone post round r knows that all have finished
 * reading round r - 1, so it may reuse that slot with no acknowledgement.
 *
 * Data for one reader goes on a tray instead. Each pair of ranks has two, and swaps them every
 * time, so that a rank writes to the cache lines that it has just read. A line then crosses between
 * cores once per use, not twice, which makes such rounds several times as fast. */
#ifndef PYCOLL_MAILBOX_H
#define PYCOLL_MAILBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PYCOLL_CACHE_LINE = 256, /* A64FX's cache line, and a multiple of everyone else's */
    PYCOLL_INLINE_BYTES = 32,
    PYCOLL_TRAY_SKEW = 64 /* a tray has room for its data to start up to this far in */
};

typedef enum {
    PYCOLL_INLINE,   /* the data is in the notice, and crosses with it in one cache line */
    PYCOLL_SLOTTED,  /* the data is in the slot */
    PYCOLL_ON_TRAYS, /* each reader's data is on its tray, from `offset` on */
    PYCOLL_LENT,     /* the slot holds, for each reader, an offset in shared array `array` */
    PYCOLL_OFFERED /* others may work on the whole buffer, at `offset` in `array` or the process */
} pycoll_delivery;

typedef struct {
    _Atomic uint64_t round;
    uint64_t signature;
    uint64_t offset;
    uint32_t array;
    uint32_t delivery;
    char data[PYCOLL_INLINE_BYTES];
} pycoll_notice;

/* One rank's end of one channel. */
typedef struct {
    char *const *mailboxes; /* by local rank */
    int ranks, rank;
    size_t offset, slot_bytes, tray_bytes;
    bool swapped;
    uint64_t round;
    int waiting_for; /* the first local rank not yet seen in this wait */
} pycoll_channel;

size_t pycoll_mailbox_bytes(int channels, int ranks, size_t slot_bytes);
pycoll_channel pycoll_channel_open(char *const *mailboxes, int ranks, int rank, int index,
                                   size_t slot_bytes);

/* A rank's notice and slot in the current round. */
static inline pycoll_notice *pycoll_notice_of(const pycoll_channel *channel, int rank) {
    size_t turn = channel->round % 2 * (PYCOLL_CACHE_LINE + channel->slot_bytes);
    return (pycoll_notice *)(channel->mailboxes[rank] + channel->offset + PYCOLL_CACHE_LINE + turn);
}

static inline char *pycoll_slot_of(const pycoll_channel *channel, int rank) {
    return (char *)pycoll_notice_of(channel, rank) + PYCOLL_CACHE_LINE;
}

/* The tray from one rank to another, in a round that may use trays. */
static inline char *pycoll_tray(const pycoll_channel *channel, int from, int to) {
    int holder = channel->swapped ? to : from, other = channel->swapped ? from : to;
    return channel->mailboxes[holder] + channel->offset + 3 * (size_t)PYCOLL_CACHE_LINE +
           2 * channel->slot_bytes + (size_t)(other - (other > holder)) * channel->tray_bytes;
}

/* Begin a round; fill the notice, and the slot or the trays; post. All ranks say alike whether the
 * round may use trays. */
void pycoll_channel_begin(pycoll_channel *channel, bool may_use_trays);
void pycoll_channel_post(pycoll_channel *channel);
bool pycoll_channel_all_posted(pycoll_channel *channel);

/* Memory outside the slots is in use until every rank has said that it has finished the round. */
void pycoll_channel_finish(pycoll_channel *channel);
bool pycoll_channel_all_finished(pycoll_channel *channel);

/* A rank that withdraws no longer vouches for what it lent. */
void pycoll_mailbox_withdraw(char *mailbox);
bool pycoll_mailbox_withdrawn(char *mailbox);

#endif
