/* Short cuts for an allreduce of two ranks on a node, whose tiles each take two rounds on trays.
 *
 * A tray brings an operand, takes the result back and brings the next tile's operand. Emptying and
 * filling it in one pass lets the wait for the other core's cache overlap the wait for memory. */
#include "engine/state.h"

/* Where the other rank's data lies in this round, or NULL if it is not on a tray. */
static char *arrived(const pycoll_strand *strand) {
    const pycoll_channel *channel = &strand->channel;
    int peer = 1 - channel->rank;
    const pycoll_notice *notice = pycoll_notice_of(channel, peer);
    return notice->delivery == PYCOLL_ON_TRAYS
               ? pycoll_tray(channel, peer, channel->rank) + notice->offset
               : NULL;
}

bool pycoll_take_tray(const pycoll_run_state *run, pycoll_strand *strand) {
    const pycoll_step *step = &strand->step;
    bool returns = strand->returning;
    strand->returning = step->returns_result;
    if (!(returns || step->returns_result) || strand->channel.ranks != 2 || step->receives == 0 ||
        strand->buffer[step->from] != strand->buffer[step->to])
        return false;
    char *tray = arrived(strand);
    if (!tray)
        return false;

    const pycoll_transfer *receive = step->receive + (step->receive->peer == run->plan.rank);
    size_t unit_bytes = run->unit_bytes[step->to];
    char *to = strand->buffer[step->to] + receive->offset * unit_bytes;
    if (returns) {
        strand->untaken = (pycoll_untaken){to, tray, receive->count * unit_bytes};
    } else {
        pycoll_reduce_to_all(&run->reduction, (void *[]){to, tray}, 2, receive->count);
        strand->reply = tray;
    }
    return true;
}

void pycoll_empty_tray(pycoll_strand *strand) {
    pycoll_untaken *result = &strand->untaken;
    if (result->bytes > 0)
        memcpy(result->to, result->tray, result->bytes);
    result->bytes = 0;
}

void pycoll_fill_tray(pycoll_strand *strand, char *tray, const char *data, size_t bytes) {
    pycoll_untaken *result = &strand->untaken;
    size_t done = 0;
    if (result->tray == tray && result->bytes > 0) {
        done = bytes < result->bytes ? bytes : result->bytes;
        pycoll_relay(result->to, tray, data, done);
        *result = (pycoll_untaken){result->to + done, tray + done, result->bytes - done};
    }
    pycoll_empty_tray(strand);
    memcpy(tray + done, data + done, bytes - done);
}
