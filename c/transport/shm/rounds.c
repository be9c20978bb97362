/* Each rank picks the cheapest delivery for its own data, and says which in its notice. Readers get
 * pointers to wherever that is, so data is copied once at most before it is used. */
#include "transport/shm/rounds.h"

#include "kernels/stream.h"
#include "support/platform.h"
#include "support/report.h"
#include "transport/shm/mailbox.h"

#include <errno.h>

enum { LEAST_LENT_BYTES = 2048 }; /* a shorter copy costs less than waiting for its readers */

/* A reply, or a part of a long output, that stays in its pair buffer until the channel's next
 * round. Emptying and refilling the buffer in one pass lets the wait for the other core's cache
 * overlap the wait for memory. */
typedef struct {
    char *to;
    const char *from;
    size_t bytes;
    bool streams;
} deferred_copy;

typedef struct {
    pycoll_channel mailbox;
    pycoll_delivery delivery; /* this rank's, since its notice is soon in another core's cache */
    uint32_t array, skew;     /* likewise; `skew` is that of the reply */
    bool has_loans;           /* some rank has lent its memory for this round */
    bool finished;
    bool is_reply;         /* this round mirrors the last, */
    bool replied_in_place; /* which has already put this rank's replies where they belong */
    deferred_copy deferred;
    char *exposed; /* what the others may write to, until the reply has arrived */
    size_t exposed_bytes;
} channel_state;

typedef struct {
    pycoll_transport base;
    pycoll_node node;
    pycoll_shared_array *segments;
    bool reaches_node;
    char **mailboxes;
    int32_t *processes;
    channel_state channels[];
} round_transport;

static int local_rank(const round_transport *self, const pycoll_message *message) {
    return self->node.local_of[message->peer];
}

/* ---- Posting ---- */

static void land_share(const void *context, int share, int shares) {
    const deferred_copy *copy = context;
    size_t end, begin = pycoll_share_of(copy->bytes, share, shares, &end);
    if (copy->streams)
        pycoll_stream(copy->to + begin, copy->from + begin, end - begin);
    else
        pycoll_copy(copy->to + begin, copy->from + begin, end - begin);
}

static void land_deferred(const round_transport *self, deferred_copy *copy) {
    if (copy->bytes > 0)
        pycoll_workers_run(self->node.workers, land_share, copy, copy->bytes);
    copy->bytes = 0;
}

/* The copying of an exchange's sends into the mailbox. */
typedef struct {
    const round_transport *self;
    const channel_state *state;
    const pycoll_exchange *exchange;
    char *buffer; /* NULL for the pair buffers */
    uint32_t skew;
    size_t relayed; /* bytes of the deferred copy that the only send lands on its way */
} filling;

/* Sends from one place in a buffer are one copy for all their readers. */
static size_t bytes_to_fill(const filling *fill, const pycoll_message *send) {
    bool repeats = fill->buffer && send > fill->exchange->send &&
                   send->mailbox_offset == send[-1].mailbox_offset;
    return repeats ? 0 : send->bytes;
}

static void fill_share(const void *context, int share, int shares) {
    const filling *fill = context;
    const pycoll_channel *channel = &fill->state->mailbox;
    for (int at = 0; at < fill->exchange->sends; at++) {
        const pycoll_message *send = &fill->exchange->send[at];
        char *to = fill->buffer
                       ? fill->buffer + send->mailbox_offset
                       : pycoll_pair_buffer(channel, channel->rank, local_rank(fill->self, send)) +
                             fill->skew;
        size_t end, begin = pycoll_share_of(bytes_to_fill(fill, send), share, shares, &end);
        size_t relayed = end < fill->relayed ? end : fill->relayed;
        if (begin < relayed) {
            const deferred_copy *copy = &fill->state->deferred;
            if (copy->streams)
                pycoll_stream_relay(copy->to + begin, to + begin, send->data + begin,
                                    relayed - begin);
            else
                pycoll_relay(copy->to + begin, to + begin, send->data + begin, relayed - begin);
            begin = relayed;
        }
        pycoll_copy(to + begin, send->data + begin, end - begin);
    }
}

/* Leave to the filling what it can land of the deferred copy, and land the rest now. The pair
 * buffer that holds it has just been swapped, and is the one to fill. */
static size_t relay_deferred(const round_transport *self, channel_state *state,
                             const pycoll_message *send) {
    deferred_copy *copy = &state->deferred;
    size_t relayed = send->bytes < copy->bytes ? send->bytes : copy->bytes;
    land_deferred(self, &(deferred_copy){copy->to + relayed, copy->from + relayed,
                                         copy->bytes - relayed, copy->streams});
    copy->bytes = 0;
    return relayed;
}

static pycoll_delivery copy_in(const round_transport *self, channel_state *state,
                               const pycoll_exchange *exchange, bool may_pair,
                               pycoll_notice *notice) {
    const pycoll_channel *channel = &state->mailbox;
    const pycoll_message *end = exchange->send + exchange->sends;
    filling fill = {.self = self, .state = state, .exchange = exchange};
    bool fits_notice = true, pairs = may_pair;
    for (const pycoll_message *send = exchange->send; send < end; send++) {
        fits_notice &= send->mailbox_offset + send->bytes <= PYCOLL_INLINE_BYTES;
        pairs &= send->bytes <= channel->pair_bytes - PYCOLL_PAIR_SKEW;
    }
    if (fits_notice || !pairs) {
        fill.buffer = fits_notice ? notice->data : pycoll_buffer_of(channel, channel->rank);
    } else {
        /* Copies are quickest between addresses that are aligned alike. A relay has no choice. */
        bool relays = state->deferred.bytes > 0;
        const char *like = relays ? state->deferred.from : exchange->send->data;
        fill.skew = notice->skew = (uintptr_t)like % PYCOLL_PAIR_SKEW;
        if (relays)
            fill.relayed = relay_deferred(self, state, exchange->send);
    }
    size_t bytes = 0;
    for (const pycoll_message *send = exchange->send; send < end; send++)
        bytes += bytes_to_fill(&fill, send);
    pycoll_workers_run(self->node.workers, fill_share, &fill, bytes);
    return fits_notice ? PYCOLL_INLINE : pairs ? PYCOLL_PAIRED : PYCOLL_BUFFERED;
}

/* The shared array that an exchange's data is in, if that is worth lending from. */
static const pycoll_shared_array *lender(const round_transport *self,
                                         const pycoll_exchange *exchange) {
    if (exchange->zero_copy)
        return pycoll_array_holding(self->node.arrays,
                                    (exchange->sends ? exchange->send : exchange->receive)->data);
    if (exchange->send->bytes < LEAST_LENT_BYTES || exchange->overwrites_sends)
        return NULL;
    const pycoll_shared_array *array =
        pycoll_array_holding(self->node.arrays, exchange->send->data);
    for (int at = 1; array && at < exchange->sends; at++) /* some may have been staged */
        if (pycoll_array_holding(self->node.arrays, exchange->send[at].data) != array)
            return NULL;
    return array;
}

static void lend(const round_transport *self, channel_state *state, const pycoll_exchange *exchange,
                 const pycoll_shared_array *array) {
    pycoll_loan *loans = pycoll_loans_of(&state->mailbox, state->mailbox.rank);
    uintptr_t origin = array ? (uintptr_t)pycoll_own_data(array) : 0;
    for (int at = 0; at < exchange->sends; at++)
        if (!exchange->send[at].pushed)
            loans[local_rank(self, &exchange->send[at])].source =
                (uintptr_t)exchange->send[at].data - origin;
    for (int at = 0; at < exchange->receives; at++)
        if (exchange->receive[at].pushed)
            loans[local_rank(self, &exchange->receive[at])].target =
                (uintptr_t)exchange->receive[at].data - origin;
    state->array = array ? array->id : 0;
}

static void note_exposure(channel_state *state, const pycoll_exchange *exchange) {
    char *first = exchange->send->data, *end = first;
    for (const pycoll_message *send = exchange->send; send < exchange->send + exchange->sends;
         send++) {
        first = send->data < first ? send->data : first;
        end = send->data + send->bytes > end ? send->data + send->bytes : end;
    }
    state->exposed = first;
    state->exposed_bytes = (size_t)(end - first);
}

static pycoll_status post(pycoll_transport *transport, pycoll_exchange *exchange) {
    round_transport *self = (round_transport *)transport;
    channel_state *state = &self->channels[exchange->channel];
    pycoll_channel *channel = &state->mailbox;
    bool may_pair = channel->ranks == 2 || exchange->single_readers;
    pycoll_channel_begin(channel, may_pair);
    pycoll_notice *notice = pycoll_notice_of(channel, channel->rank);

    if (state->replied_in_place) {
        /* The pair buffer that brought the operand has just been swapped, and takes the reply. */
        state->delivery = exchange->zero_copy ? PYCOLL_INLINE : PYCOLL_PAIRED;
        notice->skew = state->skew;
    } else if (exchange->sends == 0 && !exchange->zero_copy) {
        state->delivery = PYCOLL_INLINE;
    } else {
        const pycoll_shared_array *array = lender(self, exchange);
        if (array || exchange->zero_copy) {
            lend(self, state, exchange, array);
            notice->array = state->array;
            state->delivery = exchange->zero_copy ? PYCOLL_ZERO_COPY : PYCOLL_LENT;
        } else {
            state->delivery = copy_in(self, state, exchange, may_pair, notice);
        }
        if (exchange->zero_copy && exchange->will_reply && exchange->sends > 0)
            note_exposure(state, exchange);
    }
    land_deferred(self, &state->deferred);
    notice->delivery = state->delivery;
    notice->signature = exchange->signature;
    pycoll_channel_post(channel);
    state->finished = false;
    return PYCOLL_OK;
}

/* ---- Reading ---- */

static char *find_data(const round_transport *self, const pycoll_channel *channel,
                       const pycoll_message *receive) {
    int rank = local_rank(self, receive);
    pycoll_notice *notice = pycoll_notice_of(channel, rank);
    switch (notice->delivery) {
    case PYCOLL_INLINE:
        return notice->data + receive->mailbox_offset;
    case PYCOLL_BUFFERED:
        return pycoll_buffer_of(channel, rank) + receive->mailbox_offset;
    case PYCOLL_PAIRED:
        return pycoll_pair_buffer(channel, rank, channel->rank) + notice->skew;
    default:
        return pycoll_array_data_of(self->node.arrays, notice->array, rank) +
               pycoll_loans_of(channel, rank)[channel->rank].source;
    }
}

static pycoll_status out_of_reach(const pycoll_message *message) {
    return pycoll_fail(PYCOLL_ERR_PEER, "the memory of rank %d is out of reach: %s.", message->peer,
                       strerror(errno));
}

static pycoll_status copy_through_kernel(const round_transport *self, const pycoll_channel *channel,
                                         const pycoll_exchange *exchange) {
    for (const pycoll_message *send = exchange->send; send < exchange->send + exchange->sends;
         send++) {
        int rank = local_rank(self, send);
        if (send->pushed &&
            !pycoll_remote_write(self->processes[rank],
                                 pycoll_permit_of(self->mailboxes[rank], channel->rank), send->data,
                                 pycoll_loans_of(channel, rank)[channel->rank].target, send->bytes))
            return out_of_reach(send);
    }
    for (int at = 0; at < exchange->receives; at++) {
        const pycoll_message *receive = &exchange->receive[at];
        int rank = local_rank(self, receive);
        if (!receive->pushed &&
            !pycoll_remote_read(self->processes[rank], receive->data,
                                pycoll_loans_of(channel, rank)[channel->rank].source,
                                receive->bytes))
            return out_of_reach(receive);
    }
    return PYCOLL_OK;
}

/* Between two ranks, the pair buffer that brings an operand takes the result back, and one that is
 * about to be refilled is emptied in the same pass. */
static void reuse_pair_buffer(channel_state *state, pycoll_exchange *exchange, char *landing) {
    const pycoll_channel *channel = &state->mailbox;
    const pycoll_notice *notice = pycoll_notice_of(channel, 1 - channel->rank);
    pycoll_message *receive = exchange->receive;
    if (notice->delivery != PYCOLL_PAIRED)
        return;
    if (state->is_reply || (exchange->streams && exchange->sends > 0)) {
        state->deferred =
            (deferred_copy){landing, receive->data, receive->bytes, exchange->streams};
        receive->data = landing;
    } else if (exchange->will_reply) {
        exchange->reply_in_place = true;
        state->skew = notice->skew;
    }
}

/* A rank whose call has failed has its memory back, and may be changing it. An exchange, unlike a
 * load, comes after the reading of that memory. */
static bool a_lender_has_failed(const pycoll_channel *channel) {
    for (int rank = 0; rank < channel->ranks; rank++)
        if (rank != channel->rank && pycoll_notice_of(channel, rank)->delivery >= PYCOLL_LENT &&
            atomic_fetch_or(&pycoll_permit_of(channel->mailboxes[rank], channel->rank)->revoked, 0))
            return true;
    return false;
}

static pycoll_status test(pycoll_transport *transport, pycoll_exchange *exchange) {
    round_transport *self = (round_transport *)transport;
    channel_state *state = &self->channels[exchange->channel];
    pycoll_channel *channel = &state->mailbox;
    if (!pycoll_channel_all_posted(channel))
        return PYCOLL_PENDING;

    int zero_copies = state->delivery == PYCOLL_ZERO_COPY, other_memory = 0;
    state->has_loans = state->delivery >= PYCOLL_LENT;
    for (int rank = 0; rank < channel->ranks; rank++) {
        const pycoll_notice *notice = pycoll_notice_of(channel, rank);
        if (rank == channel->rank)
            continue;
        if (notice->signature != exchange->signature) {
            channel->waiting_for = rank;
            exchange->disagrees = true;
            return PYCOLL_PENDING;
        }
        state->has_loans |= notice->delivery >= PYCOLL_LENT;
        if (notice->delivery == PYCOLL_ZERO_COPY) {
            zero_copies++;
            other_memory += !notice->array != !state->array;
        }
    }
    if (zero_copies > 0 && (zero_copies < channel->ranks || other_memory > 0)) {
        exchange->declined = true;
        channel->swapped = false; /* the ranks were in different plans, and may have parted on it */
        return PYCOLL_OK;
    }
    if (state->has_loans && a_lender_has_failed(channel))
        return PYCOLL_PENDING;
    if (exchange->zero_copy && state->replied_in_place)
        return PYCOLL_OK;
    if (exchange->zero_copy && !state->array)
        return copy_through_kernel(self, channel, exchange);

    char *landing = exchange->receive->data;
    for (int at = 0; at < exchange->receives; at++)
        exchange->receive[at].data = find_data(self, channel, &exchange->receive[at]);
    if (exchange->zero_copy)
        exchange->reply_in_place = exchange->will_reply;
    else if (channel->ranks == 2 && exchange->receives == 1)
        reuse_pair_buffer(state, exchange, landing);
    return PYCOLL_OK;
}

static pycoll_status release(pycoll_transport *transport, pycoll_exchange *exchange) {
    channel_state *state = &((round_transport *)transport)->channels[exchange->channel];
    pycoll_channel *channel = &state->mailbox;
    /* The reply to a zero-copy step comes after all its reading, so it says as much as this. */
    bool settles = state->has_loans && !(exchange->zero_copy && exchange->reply_in_place);
    if (!state->finished) {
        if (state->has_loans && !exchange->declined && a_lender_has_failed(channel))
            return PYCOLL_PENDING;
        if (settles)
            pycoll_channel_finish(channel);
        state->finished = true;
    }
    if (settles && state->delivery >= PYCOLL_LENT && !pycoll_channel_all_finished(channel))
        return PYCOLL_PENDING;

    state->is_reply = exchange->will_reply && !exchange->declined;
    state->replied_in_place = exchange->reply_in_place;
    if (!state->is_reply)
        state->exposed_bytes = 0;
    return PYCOLL_OK;
}

static void finish(pycoll_transport *transport, int channel) {
    round_transport *self = (round_transport *)transport;
    land_deferred(self, &self->channels[channel].deferred);
}

/* News arrives by itself. */
static pycoll_status progress(pycoll_transport *transport) {
    (void)transport;
    pycoll_pause();
    return PYCOLL_OK;
}

static int awaited(const pycoll_transport *transport, const pycoll_exchange *exchange, int *peers,
                   int most) {
    const round_transport *self = (const round_transport *)transport;
    int rank = self->channels[exchange->channel].mailbox.waiting_for;
    if (most == 0 || rank == self->node.ranks)
        return 0;
    *peers = self->node.members[rank];
    return 1;
}

/* A peer that was stopped in the middle of its part would go on writing whenever it resumes. */
static void abort_exchange(pycoll_transport *transport, pycoll_exchange *exchange) {
    round_transport *self = (round_transport *)transport;
    channel_state *state = &self->channels[exchange->channel];
    for (int rank = 0; rank < self->node.ranks; rank++)
        pycoll_permit_revoke(pycoll_permit_of(self->mailboxes[state->mailbox.rank], rank));
    if (state->exposed_bytes > 0)
        pycoll_segment_unshare(state->exposed, state->exposed_bytes);
}

/* ---- Opening and closing ---- */

static void close_transport(pycoll_transport *transport) {
    round_transport *self = (round_transport *)transport;
    pycoll_shared_array_destroy(self->segments);
    free((void *)self->mailboxes);
    free(self->processes);
    free(self);
}

static size_t buffer_bytes(const pycoll_node *node, int channel) {
    return channel == 0 ? (size_t)node->ranks * PYCOLL_CACHE_LINE : node->buffer_bytes;
}

static size_t channel_offset(const pycoll_node *node, int channel) {
    size_t offset = (size_t)node->ranks * PYCOLL_CACHE_LINE;
    for (int before = 0; before < channel; before++)
        offset += pycoll_channel_bytes(node->ranks, buffer_bytes(node, before));
    return offset;
}

size_t pycoll_mailbox_bytes(const pycoll_node *node) {
    return channel_offset(node, node->channels);
}

pycoll_transport *pycoll_rounds_open(const pycoll_node *node, pycoll_shared_array *mailboxes,
                                     const pycoll_segment_handle *handles) {
    static const pycoll_transport_ops ops = {
        post, test, release, finish, progress, awaited, abort_exchange, .close = close_transport};
    round_transport *self =
        calloc(1, sizeof *self + (size_t)node->channels * sizeof(channel_state));
    if (!self) {
        pycoll_shared_array_destroy(mailboxes);
        return NULL;
    }
    *self = (round_transport){{&ops}, *node, mailboxes, true, NULL, NULL};
    self->mailboxes = (char **)malloc((size_t)node->ranks * sizeof *self->mailboxes);
    self->processes = malloc((size_t)node->ranks * sizeof *self->processes);
    if (!self->mailboxes || !self->processes) {
        close_transport(&self->base);
        return NULL;
    }
    for (int rank = 0; rank < node->ranks; rank++) {
        self->mailboxes[rank] = mailboxes->segments[rank]->data;
        self->processes[rank] = handles[rank].process;
        self->reaches_node &= pycoll_remote_is_reachable(handles[rank].process);
    }
    for (int channel = 0; channel < node->channels; channel++)
        self->channels[channel].mailbox =
            pycoll_channel_open(self->mailboxes, node->ranks, mailboxes->rank,
                                channel_offset(node, channel), buffer_bytes(node, channel));
    return &self->base;
}

bool pycoll_rounds_reach_node(const pycoll_transport *transport) {
    return ((const round_transport *)transport)->reaches_node;
}
