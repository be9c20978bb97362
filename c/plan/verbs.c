/* From a verb to transfers. That depends on the phase's direction, and on its access:
 *
 * AS_WIRED: ranges are offsets in the buffers `from` and `to`.
 *
 * THROUGH_STAGE: the data lives in the user's buffer, in another order or form than messages have.
 * It is touched only once. A reduction reads its own operands where they are, and a pass before
 * each step loads just those sends that nothing has been added to. If a step has no others, they
 * may go as they are. A distribution has a pass after each step, which stores what has been sent on
 * or goes no further.
 *
 * BY_PIECES: a range is cut into the blocks that it has in the user's buffer, and each is a
 * message. A pass takes a few of them. */
#include "plan/verbs.h"

static bool reduces(const pycoll_phase *phase) {
    return phase->action == PYCOLL_COMBINE;
}

static bool is_kept(const pycoll_phase *phase, pycoll_range range) {
    return range.begin - phase->kept.begin < phase->kept.count;
}

static size_t staged_at(const pycoll_phase *phase, pycoll_range range, size_t posted_at) {
    if (phase->stage_units == 0)
        return range.begin;
    return is_kept(phase, range) ? range.begin - phase->kept.begin
                                 : phase->transit_origin + posted_at;
}

static void append(pycoll_transfer *list, int *count, int peer, pycoll_buffer buffer, size_t offset,
                   size_t units, size_t source) {
    if (units > 0)
        list[(*count)++] = (pycoll_transfer){
            .peer = peer, .buffer = buffer, .offset = offset, .count = units, .source = source};
}

static void append_pieces(const pycoll_phase *phase, pycoll_transfer *list, int *count, int peer,
                          pycoll_range range) {
    pycoll_layout *layout = &phase->cursor->layout;
    range = pycoll_piece(range, PYCOLL_PIECES_AT_ONCE * phase->cursor->current.count, phase->pass);
    for (size_t done = 0; done < range.count;) {
        pycoll_range block = layout->locate(layout, range.begin + done);
        append(list, count, peer, phase->to, block.begin, block.count, 0);
        done += block.count;
    }
}

/* The pass without messages: first when reducing, and last when distributing. */
static bool is_local_pass(const pycoll_phase *phase) {
    return phase->access == PYCOLL_THROUGH_STAGE && phase->pass == !reduces(phase);
}

static void store(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                  size_t posted_at) {
    append(step->receive, &step->receives, phase->plan->rank, PYCOLL_STAGE,
           phase->user.origin + range.begin, range.count, staged_at(phase, range, posted_at));
}

static void read_own(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                     size_t posted_at) {
    if (range.count > 0 && !is_kept(phase, range)) /* the result is a later step's message */
        step->to = phase->from;
    append(step->receive, &step->receives, phase->plan->rank, phase->user.buffer,
           staged_at(phase, range, posted_at), range.count, phase->user.origin + range.begin);
}

bool pycoll_starts_with_values(const pycoll_phase *phase) {
    const pycoll_call *call = &phase->plan->call;
    return phase->access == PYCOLL_THROUGH_STAGE && reduces(phase) && phase->lap_steps > 0 &&
           phase->addressing == PYCOLL_CONTIGUOUS &&
           phase->plan->setup->embedding->most_local == 1 &&
           pycoll_unit_bytes(call, PYCOLL_IN) <= pycoll_unit_bytes(call, PYCOLL_STAGE);
}

/* Send an operand that nothing has been added to. One block of the right form needs no loading. */
static void send_own(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                     size_t posted_at) {
    const pycoll_call *call = &phase->plan->call;
    pycoll_layout *layout = &phase->cursor->layout;
    pycoll_range block = {0, 0};
    if (step->from == phase->user.buffer && !is_local_pass(phase))
        block = (pycoll_range){phase->user.origin + range.begin, range.count};
    else if (range.count > 0 && phase->addressing == PYCOLL_GATHERED &&
             !pycoll_call_has_partial_form(call))
        block = layout->locate(layout, range.begin);

    if (block.count >= range.count) {
        if (!is_local_pass(phase))
            append(step->send, &step->sends, peer, phase->user.buffer, block.begin, range.count,
                   posted_at);
    } else if (is_local_pass(phase)) {
        if (!phase->symmetric || step->receives == 0) /* there, all peers get the same range */
            read_own(phase, step, range, posted_at);
    } else {
        append(step->send, &step->sends, peer, phase->from, staged_at(phase, range, posted_at),
               range.count, posted_at);
    }
}

static void send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                 size_t posted_at, bool from_result) {
    pycoll_place place = from_result ? (pycoll_place){phase->to, phase->to_origin}
                                     : (pycoll_place){phase->from, phase->from_origin};
    size_t offset = place.origin + range.begin;
    if (phase->access == PYCOLL_THROUGH_STAGE) {
        place.buffer = phase->from;
        offset = staged_at(phase, range, posted_at);
    }
    if (phase->access == PYCOLL_BY_PIECES)
        append_pieces(phase, step->send, &step->sends, peer, range);
    else if (!is_local_pass(phase))
        append(step->send, &step->sends, peer, place.buffer, offset, range.count, posted_at);
}

static void receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                    size_t posted_at) {
    size_t offset = phase->to_origin + range.begin;
    if (phase->access == PYCOLL_THROUGH_STAGE)
        offset = staged_at(phase, range, posted_at);
    if (phase->access == PYCOLL_BY_PIECES)
        append_pieces(phase, step->receive, &step->receives, peer, range);
    else if (!is_local_pass(phase))
        append(step->receive, &step->receives, peer, phase->from, offset, range.count, posted_at);
}

void pycoll_step_send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                      size_t posted_at) {
    if (reduces(phase))
        receive(phase, step, peer, range, posted_at);
    else
        send(phase, step, peer, range, posted_at, false);
}

void pycoll_step_copy(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                      size_t posted_at) {
    if (phase->access != PYCOLL_THROUGH_STAGE) {
        if (phase->action != PYCOLL_COPY || phase->from != phase->to)
            receive(phase, step, phase->plan->rank, range, phase->from_origin + range.begin);
    } else if (reduces(phase) && !is_local_pass(phase)) {
        read_own(phase, step, range, posted_at);
    } else if (!reduces(phase) && is_local_pass(phase)) {
        store(phase, step, range, posted_at);
    }
}

void pycoll_step_receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                         size_t posted_at, bool relayed) {
    bool is_end = phase->access == PYCOLL_THROUGH_STAGE && !relayed;
    if (reduces(phase) && is_end)
        send_own(phase, step, peer, range, posted_at);
    else if (reduces(phase))
        send(phase, step, peer, range, posted_at, relayed);
    else if (is_end && is_local_pass(phase))
        store(phase, step, range, posted_at);
    else
        receive(phase, step, peer, range, posted_at);
}

void pycoll_take_step(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    bool is_local = is_local_pass(phase);
    bool sends_values = pycoll_starts_with_values(phase) && index % phase->lap_steps == 0;
    /* What a reduction stores from its stage changes form on the way. */
    step->action =
        is_local && pycoll_call_reduces(&phase->plan->call) ? PYCOLL_COMBINE : phase->action;
    step->from = sends_values || (is_local && reduces(phase)) ? phase->user.buffer : phase->from;
    step->to = is_local && !reduces(phase) ? phase->user.buffer : phase->to;
    step->within_node = phase->row.within_node && !is_local;
    step->overwrites_sends = phase->symmetric;
    step->returns_result = phase->returns_result;
    step->zero_copy = phase->zero_copy;
    step->overlaps_next = phase->overlaps_next && index + 1 == pycoll_steps_of(phase);
    bool stays_in_stage = phase->access == PYCOLL_THROUGH_STAGE && !reduces(phase) && !is_local;
    step->addressing = stays_in_stage ? PYCOLL_CONTIGUOUS : phase->addressing;
    step->scales_origin = step->addressing == PYCOLL_GATHERED ? 0 : phase->cursor->current.begin;
    step->sends = step->receives = 0;
    if (sends_values && is_local)
        return;
    phase->distribute(phase, reduces(phase) ? pycoll_steps_of(phase) - 1 - index : index, step);
    if (step->addressing != PYCOLL_CONTIGUOUS)
        step->layout = phase->cursor->layout;
}
