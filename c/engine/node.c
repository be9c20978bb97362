/* A step among the ranks of one node, as a round through their mailboxes. */
#include "engine/state.h"

/* Let the readers take what is in shared memory anyway from where it is. */
static bool lend(const pycoll_group *group, const pycoll_strand *strand, pycoll_notice *notice) {
    const pycoll_step *step = &strand->step;
    const pycoll_array *array = group->run.shared[step->from];
    size_t unit_bytes = group->run.unit_bytes[step->from];
    if (!array || step->sends == 0 || step->send[0].count * unit_bytes < PYCOLL_LEAST_LENT_BYTES ||
        (step->overwrites_sends && strand->buffer[step->from] == strand->buffer[step->to]))
        return false;

    size_t *offsets = (size_t *)pycoll_slot_of(&strand->channel, strand->channel.rank);
    for (const pycoll_transfer *send = step->send; send < step->send + step->sends; send++)
        offsets[group->embedding->local_of[send->peer]] =
            pycoll_offset_in(array, strand->buffer[step->from] + send->offset * unit_bytes);
    notice->delivery = PYCOLL_LENT;
    notice->array = array->id;
    return true;
}

/* Whether each piece of a step has one reader. All ranks of the node answer alike. */
static bool has_single_readers(const pycoll_strand *strand) {
    return strand->channel.ranks == 2 ||
           (strand->step.action == PYCOLL_COMBINE && !strand->step.overwrites_sends);
}

static pycoll_delivery copy_in(const pycoll_group *group, pycoll_strand *strand,
                               pycoll_notice *notice) {
    const pycoll_step *step = &strand->step;
    const pycoll_channel *channel = &strand->channel;
    const pycoll_transfer *end = step->send + step->sends;
    size_t unit_bytes = group->run.unit_bytes[step->from];
    bool fits_notice = true, fits_tray = has_single_readers(strand);
    for (const pycoll_transfer *send = step->send; send < end; send++) {
        fits_notice &= (send->source + send->count) * unit_bytes <= PYCOLL_INLINE_BYTES;
        fits_tray &= send->count * unit_bytes <= channel->tray_bytes - PYCOLL_TRAY_SKEW;
    }
    fits_tray &= !fits_notice;

    /* Copies are quickest between addresses that are aligned alike. */
    size_t skew = 0;
    if (fits_tray)
        notice->offset = skew =
            (uintptr_t)(strand->buffer[step->from] + step->send->offset * unit_bytes) %
            PYCOLL_TRAY_SKEW;

    char *slot = fits_notice ? notice->data : pycoll_slot_of(channel, channel->rank);
    for (const pycoll_transfer *send = step->send; send < end; send++) {
        const char *data = strand->buffer[send->buffer] + send->offset * unit_bytes;
        int reader = group->embedding->local_of[send->peer];
        if (fits_tray)
            pycoll_fill_tray(strand, pycoll_tray(channel, channel->rank, reader) + skew, data,
                             send->count * unit_bytes);
        else if (send == step->send || send->source != send[-1].source) /* once for all readers */
            memcpy(slot + send->source * unit_bytes, data, send->count * unit_bytes);
    }
    return fits_notice ? PYCOLL_INLINE : fits_tray ? PYCOLL_ON_TRAYS : PYCOLL_SLOTTED;
}

void pycoll_post_round(pycoll_group *group, pycoll_strand *strand) {
    pycoll_channel_begin(&strand->channel, has_single_readers(strand));
    pycoll_notice *notice = pycoll_notice_of(&strand->channel, strand->channel.rank);
    if (strand->reply) {
        notice->delivery = PYCOLL_ON_TRAYS;
        notice->offset = (uintptr_t)strand->reply % PYCOLL_TRAY_SKEW;
        strand->reply = NULL;
    } else if (!(group->run.may_offer && pycoll_offer(group, strand, notice)) &&
               !lend(group, strand, notice)) {
        notice->delivery = copy_in(group, strand, notice);
    }
    pycoll_empty_tray(strand);
    strand->delivery = notice->delivery;
    notice->signature = group->run.signature;
    pycoll_channel_post(&strand->channel);
    group->run.may_offer = false;
    strand->state = PYCOLL_IN_ROUND;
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
        else if (notice->delivery == PYCOLL_ON_TRAYS)
            strand->sources[at] = pycoll_tray(channel, rank, channel->rank) + notice->offset;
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
        if (rank != channel->rank && notice->signature != group->run.signature) {
            group->watch.suspects = true;
            return PYCOLL_PENDING;
        }
        pycoll_delivery delivery = rank == channel->rank ? strand->delivery : notice->delivery;
        offers += delivery == PYCOLL_OFFERED;
        loans += delivery >= PYCOLL_LENT;
    }
    if (loans > 0 && lender_withdrew(channel))
        return PYCOLL_PENDING;

    if (offers == channel->ranks) {
        pycoll_status status = pycoll_take_offers(group, strand);
        if (status != PYCOLL_OK)
            return status;
        pycoll_cursor_stop(&strand->cursor);
    } else if (offers > 0) {
        /* Only some ranks could offer. Nothing has changed yet, so start again without offers. */
        pycoll_cursor_start(&strand->cursor, &group->run.plan, strand->index);
    } else if (!pycoll_take_tray(&group->run, strand)) {
        find_sources(group, strand);
        pycoll_apply_step(&group->run, strand);
    }
    if (loans > 0 && lender_withdrew(channel))
        return PYCOLL_PENDING;

    if (loans > 0)
        pycoll_channel_finish(channel);
    strand->state = strand->delivery >= PYCOLL_LENT ? PYCOLL_LENDING : PYCOLL_READY;
    return PYCOLL_OK;
}
