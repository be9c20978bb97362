/* A step among the ranks of one node, as a round through their mailboxes. */
#include "engine/state.h"

/* Below this, a copy costs less than waiting for the readers to finish. */
enum { LEAST_LENT_BYTES = 2048 };

static size_t offset_in(const pycoll_array *array, const char *address) {
    return (size_t)(address - (const char *)pycoll_array_data(array));
}

/* Offer the whole array if this is an allreduce in place, within one node, of shared memory. */
static bool offer(const pycoll_run_state *run, const pycoll_strand *strand, pycoll_notice *notice) {
    const pycoll_array *array = run->shared[PYCOLL_OUT];
    if (!array || !run->may_offer || strand->buffer[PYCOLL_IN] != strand->buffer[PYCOLL_OUT] ||
        run->plan.call.count * run->unit_bytes[PYCOLL_OUT] < LEAST_LENT_BYTES)
        return false;
    notice->delivery = PYCOLL_OFFERED;
    notice->array = array->id;
    notice->offset = offset_in(array, strand->buffer[PYCOLL_OUT]);
    return true;
}

/* Let the readers take what is in shared memory anyway from where it is. */
static bool lend(const pycoll_group *group, const pycoll_strand *strand, pycoll_notice *notice) {
    const pycoll_step *step = &strand->step;
    const pycoll_array *array = group->run.shared[step->from];
    size_t unit_bytes = group->run.unit_bytes[step->from];
    if (!array || step->sends == 0 || step->send[0].count * unit_bytes < LEAST_LENT_BYTES ||
        (step->overwrites_sends && strand->buffer[step->from] == strand->buffer[step->to]))
        return false;

    size_t *offsets = (size_t *)pycoll_slot_of(&strand->channel, strand->channel.rank);
    for (const pycoll_transfer *send = step->send; send < step->send + step->sends; send++)
        offsets[group->embedding->local_of[send->peer]] =
            offset_in(array, strand->buffer[step->from] + send->offset * unit_bytes);
    notice->delivery = PYCOLL_LENT;
    notice->array = array->id;
    return true;
}

static void copy_in(const pycoll_run_state *run, const pycoll_strand *strand,
                    pycoll_notice *notice) {
    const pycoll_step *step = &strand->step;
    size_t unit_bytes = run->unit_bytes[step->from];
    bool fits_notice = true;
    for (const pycoll_transfer *send = step->send; send < step->send + step->sends; send++)
        fits_notice &= (send->source + send->count) * unit_bytes <= PYCOLL_INLINE_BYTES;

    char *slot =
        fits_notice ? notice->data : pycoll_slot_of(&strand->channel, strand->channel.rank);
    for (const pycoll_transfer *send = step->send; send < step->send + step->sends; send++)
        if (send == step->send || send->source != send[-1].source) /* one copy serves all readers */
            memcpy(slot + send->source * unit_bytes,
                   strand->buffer[send->buffer] + send->offset * unit_bytes,
                   send->count * unit_bytes);
    notice->delivery = fits_notice ? PYCOLL_INLINE : PYCOLL_SLOTTED;
}

void pycoll_post_round(pycoll_group *group, pycoll_strand *strand) {
    pycoll_channel_begin(&strand->channel);
    pycoll_notice *notice = pycoll_notice_of(&strand->channel, strand->channel.rank);
    if (!offer(&group->run, strand, notice) && !lend(group, strand, notice))
        copy_in(&group->run, strand, notice);
    notice->signature = group->run.signature;
    pycoll_channel_post(&strand->channel);
    group->run.may_offer = false;
    strand->state = PYCOLL_IN_ROUND;
}

/* Each rank folds one part of all the arrays, and writes the result into all of them. */
static void reduce_offered(const pycoll_group *group, const pycoll_strand *strand) {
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

static void find_sources(const pycoll_group *group, pycoll_strand *strand) {
    const pycoll_step *step = &strand->step;
    const pycoll_channel *channel = &strand->channel;
    for (int at = 0; at < step->receives; at++) {
        int rank = group->embedding->local_of[step->receive[at].peer];
        if (rank == channel->rank)
            continue;
        const pycoll_notice *notice = pycoll_notice_of(channel, rank);
        const char *slot = pycoll_slot_of(channel, rank);
        if (notice->delivery == PYCOLL_LENT)
            strand->sources[at] =
                pycoll_array_of(group, notice->array, rank) + ((const size_t *)slot)[channel->rank];
        else
            strand->sources[at] = (notice->delivery == PYCOLL_INLINE ? notice->data : slot) +
                                  step->receive[at].source * group->run.unit_bytes[step->from];
    }
}

/* A rank whose call has failed has its array back, and may be changing it. */
static bool lender_withdrew(const pycoll_channel *channel) {
    for (int rank = 0; rank < channel->ranks; rank++)
        if (rank != channel->rank && pycoll_notice_of(channel, rank)->delivery >= PYCOLL_LENT &&
            pycoll_mailbox_withdrawn(channel->mailboxes[rank]))
            return true;
    return false;
}

/* PYCOLL_PENDING means that the round can never finish; the watch then finds out why. */
pycoll_status pycoll_finish_round(pycoll_group *group, pycoll_strand *strand) {
    pycoll_channel *channel = &strand->channel;
    int offers = 0, loans = 0;
    for (int rank = 0; rank < channel->ranks; rank++) {
        const pycoll_notice *notice = pycoll_notice_of(channel, rank);
        if (notice->signature != group->run.signature) {
            group->watch.suspects = true;
            return PYCOLL_PENDING;
        }
        offers += notice->delivery == PYCOLL_OFFERED;
        loans += notice->delivery >= PYCOLL_LENT;
    }
    if (loans > 0 && lender_withdrew(channel))
        return PYCOLL_PENDING;

    if (offers == channel->ranks) {
        reduce_offered(group, strand);
        pycoll_cursor_stop(&strand->cursor);
    } else if (offers > 0) {
        /* Only some arrays are shared. Nothing has changed yet, so start again without offers. */
        pycoll_cursor_start(&strand->cursor, &group->run.plan, strand->index);
    } else {
        find_sources(group, strand);
        pycoll_apply_step(&group->run, strand);
    }
    if (loans > 0 && lender_withdrew(channel))
        return PYCOLL_PENDING;

    bool lent = loans > 0 && pycoll_notice_of(channel, channel->rank)->delivery >= PYCOLL_LENT;
    if (loans > 0)
        pycoll_channel_finish(channel);
    strand->state = lent ? PYCOLL_LENDING : PYCOLL_READY;
    return PYCOLL_OK;
}
