/* The shared-memory protocol, with threads for ranks. Under ThreadSanitizer this shows that its
 * acquires and releases order every access to slots, trays and lent memory. */
#include "transport/mailbox.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANKS = 4, CHANNELS = 2, ROUNDS = 3000, WORDS = 64 };

static char *mailboxes[RANKS];
static uint64_t lent[CHANNELS][RANKS][WORDS], offered[CHANNELS][RANKS][RANKS];
static atomic_int failures;

typedef struct {
    int rank, index;
    pycoll_channel channel;
} strand;

static uint64_t word_of(uint64_t round, int rank, int at) {
    return round << 16 | (uint64_t)rank << 8 | (uint64_t)at;
}

static void expect(uint64_t found, uint64_t wanted) {
    if (found != wanted)
        failures++;
}

static bool may_use_trays(uint64_t round) {
    return round % 5 != 0;
}

/* All ranks offer at once; otherwise each delivers in its own way. */
static pycoll_delivery delivery_of(uint64_t round, int rank) {
    pycoll_delivery own = (pycoll_delivery)((round / 3 + (uint64_t)rank) % PYCOLL_OFFERED);
    if (own == PYCOLL_ON_TRAYS && !may_use_trays(round))
        own = PYCOLL_SLOTTED;
    return round % 7 == 0 ? PYCOLL_OFFERED : own;
}

static uint64_t *data_of(const strand *own, int rank, int reader, int *words) {
    pycoll_notice *notice = pycoll_notice_of(&own->channel, rank);
    *words = notice->delivery == PYCOLL_INLINE ? PYCOLL_INLINE_BYTES / 8 : WORDS;
    if (notice->delivery == PYCOLL_ON_TRAYS) {
        *words = rank == reader ? 0 : (int)own->channel.tray_bytes / 8;
        return (uint64_t *)pycoll_tray(&own->channel, rank, reader);
    }
    if (notice->delivery == PYCOLL_INLINE)
        return (uint64_t *)notice->data;
    return notice->delivery == PYCOLL_SLOTTED ? (uint64_t *)pycoll_slot_of(&own->channel, rank)
                                              : lent[own->index][rank];
}

static void post(strand *own) {
    pycoll_channel_begin(&own->channel, may_use_trays(own->channel.round + 1));
    uint64_t round = own->channel.round;
    pycoll_notice_of(&own->channel, own->rank)->delivery = delivery_of(round, own->rank);
    for (int reader = 0; reader < RANKS; reader++) {
        int words;
        uint64_t *data = data_of(own, own->rank, reader, &words);
        for (int at = 0; at < words; at++)
            data[at] = word_of(round, own->rank, at);
    }
    pycoll_channel_post(&own->channel);
}

static void collect(strand *own) {
    uint64_t round = own->channel.round;
    pycoll_delivery delivery = delivery_of(round, own->rank);
    while (!pycoll_channel_all_posted(&own->channel))
        sched_yield();
    for (int rank = 0; rank < RANKS; rank++) {
        int words;
        const uint64_t *data = data_of(own, rank, own->rank, &words);
        for (int at = 0; at < words; at++)
            expect(data[at], word_of(round, rank, at));
        if (delivery == PYCOLL_OFFERED)
            offered[own->index][rank][own->rank] = round;
    }
    pycoll_channel_finish(&own->channel);
    while (delivery >= PYCOLL_LENT && !pycoll_channel_all_finished(&own->channel))
        sched_yield();
    for (int rank = 0; delivery == PYCOLL_OFFERED && rank < RANKS; rank++)
        expect(offered[own->index][own->rank][rank], round);
}

static void *run_rank(void *argument) {
    int rank = *(const int *)argument;
    strand strands[CHANNELS];
    for (int index = 0; index < CHANNELS; index++)
        strands[index] = (strand){
            rank, index, pycoll_channel_open(mailboxes, RANKS, rank, index, sizeof lent[0][0])};

    for (int round = 0; round < ROUNDS; round++) {
        for (int index = 0; index < CHANNELS; index++)
            post(&strands[index]);
        if ((round + rank) % 5 == 0)
            sched_yield();
        for (int index = 0; index < CHANNELS; index++)
            collect(&strands[index]);
    }
    return NULL;
}

int main(void) {
    size_t bytes = pycoll_mailbox_bytes(CHANNELS, RANKS, sizeof lent[0][0]);
    pthread_t threads[RANKS];
    int ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        mailboxes[rank] = memset(aligned_alloc(PYCOLL_CACHE_LINE, bytes), 0, bytes);
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        if (pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) != 0)
            return EXIT_FAILURE;
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);

    pycoll_mailbox_withdraw(mailboxes[1]);
    for (int rank = 0; rank < RANKS; rank++) {
        expect(pycoll_mailbox_withdrawn(mailboxes[rank]), rank == 1);
        free(mailboxes[rank]);
    }
    printf("%d wrong words\n", failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
