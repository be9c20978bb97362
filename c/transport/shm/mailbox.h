/* Rounds through shared memory.
 *
 * Every rank of a node owns a mailbox, with one channel for each pipeline slot. In a round, each
 * rank fills its buffer and posts a notice, then waits for all the others' notices and reads their
 * buffers. Two buffers take turns: a rank that has seen everyone post round r knows that all have
 * finished reading round r - 1, so it may reuse that buffer with no acknowledgement.
 *
 * Data for one reader goes in a pair buffer instead. Each pair of ranks has two, and swaps them
 * every time, so that a rank writes to the cache lines that it has just read. A line then crosses
 * between cores once per use, not twice, which makes such rounds several times as fast. Two ranks
 * need no other buffers. */
#ifndef PYCOLL_MAILBOX_H
#define PYCOLL_MAILBOX_H

#include "transport/shm/remote.h"
#include "transport/shm/segment.h"

enum {
    PYCOLL_INLINE_BYTES = 32,
    PYCOLL_PAIR_SKEW = 64 /* a pair buffer has room for its data to start up to this far in */
};

typedef enum {
    PYCOLL_INLINE,   /* the data is in the notice, and crosses with it in one cache line */
    PYCOLL_BUFFERED, /* the data is in the buffer */
    PYCOLL_PAIRED,   /* each reader's data is in its pair buffer, from `skew` on */
    /* The data stays where it is, and the poster has a pycoll_loan for each other rank. */
    PYCOLL_LENT,
    PYCOLL_ZERO_COPY /* as a loan, for a step that only works if all ranks post this */
} pycoll_delivery;

typedef struct {
    _Atomic uint64_t round;
    uint64_t signature;
    uint32_t array; /* the shared array that loans are offsets in, or 0 if they are addresses */
    uint32_t skew;
    uint32_t delivery;
    _Alignas(8) char data[PYCOLL_INLINE_BYTES];
} pycoll_notice;

/* Where one rank's data for another is, and where that other may write to. */
typedef struct {
    uint64_t source, target;
} pycoll_loan;

/* A mailbox begins with a cache line for each rank's permit. A rank whose call has failed revokes
 * them all, and thereby also stops vouching for what it has lent. */
static inline pycoll_permit *pycoll_permit_of(char *mailbox, int writer) {
    return (pycoll_permit *)(mailbox + (size_t)writer * PYCOLL_CACHE_LINE);
}

/* One rank's end of one channel. */
typedef struct {
    char *const *mailboxes; /* by local rank */
    int ranks, rank;
    size_t offset, buffer_bytes, pair_bytes;
    bool swapped;
    uint64_t round;
    int waiting_for; /* the first local rank not yet seen in this wait */
} pycoll_channel;

/* The mailbox's channels follow the permits, and have this size each. */
size_t pycoll_channel_bytes(int ranks, size_t buffer_bytes);
pycoll_channel pycoll_channel_open(char *const *mailboxes, int ranks, int rank, size_t offset,
                                   size_t buffer_bytes);

static inline char *pycoll_notice_in(const pycoll_channel *channel, int rank, uint64_t round) {
    size_t turn = round % 2 * (PYCOLL_CACHE_LINE + channel->buffer_bytes);
    return channel->mailboxes[rank] + channel->offset + PYCOLL_CACHE_LINE + turn;
}

/* A rank's notice and buffer in the current round. */
static inline pycoll_notice *pycoll_notice_of(const pycoll_channel *channel, int rank) {
    return (pycoll_notice *)pycoll_notice_in(channel, rank, channel->round);
}

static inline char *pycoll_buffer_of(const pycoll_channel *channel, int rank) {
    return (char *)pycoll_notice_of(channel, rank) + PYCOLL_CACHE_LINE;
}

/* A rank's loans, by local rank. They cross with the notice if they fit. */
static inline pycoll_loan *pycoll_loans_of(const pycoll_channel *channel, int rank) {
    bool fit = (size_t)channel->ranks * sizeof(pycoll_loan) <= PYCOLL_INLINE_BYTES;
    return (pycoll_loan *)(fit ? pycoll_notice_of(channel, rank)->data
                               : pycoll_buffer_of(channel, rank));
}

/* The pair buffer from one rank to another, in a round that may use them. */
static inline char *pycoll_pair_buffer(const pycoll_channel *channel, int from, int to) {
    int holder = channel->swapped ? to : from, other = channel->swapped ? from : to;
    return channel->mailboxes[holder] + channel->offset + 3 * (size_t)PYCOLL_CACHE_LINE +
           2 * channel->buffer_bytes + (size_t)(other - (other > holder)) * channel->pair_bytes;
}

/* Begin a round; fill the notice and the buffers; post. All ranks say alike whether the round may
 * use pair buffers. */
void pycoll_channel_begin(pycoll_channel *channel, bool may_pair);
void pycoll_channel_post(pycoll_channel *channel);
bool pycoll_channel_all_posted(pycoll_channel *channel);

/* What was lent is in use until every rank has said that it has finished the round. */
void pycoll_channel_finish(pycoll_channel *channel);
bool pycoll_channel_all_finished(pycoll_channel *channel);

#endif
