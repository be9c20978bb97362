/* Where one halving follows another, a rank only adds the quarter that it must send next. The
 * operands of the other quarter wait in the stage, and are added with later ones in one pass:
 *
 *     own data   |a a a a a a a a|b b b b|c c|d d|     Round 0 sends a as it is. Round 1 sends b,
 *     round 0                    |b b b b|c c|d d|     a sum of two, and round 2 sends c, a sum
 *     round 1                            |c c|d d|     of three. The rank keeps d.
 *     round 2                                |d d|
 *
 * The bits are the same. But n bytes take 2n of memory traffic and not 3n, and the links wait for
 * half as long after the first round, which is the longest.
 *
 * A long message that is expected goes in two halves: first the one that the partner sends next,
 * which it adds while the other is under way. */
#include "plan/halving.h"

/* A shorter operand is added where it has landed. That saves a step, and unless it was expected,
 * may spare the transport a copy. */
static size_t least_waiting_bytes(const pycoll_schedule *schedule) {
    return schedule->looks_ahead ? 16 << 10 : 32 << 10;
}

static bool operand_waits(const pycoll_phase *phase) {
    return phase->as.pair.waits && phase->action == PYCOLL_COMBINE;
}

/* The exchange, whole or in halves, and then the additions. */
static size_t count_steps(const pycoll_phase *phase) {
    return operand_waits(phase) ? phase->steps : 1;
}

static void add_own_operand(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                            pycoll_buffer buffer, size_t source) {
    if (range.count > 0)
        step->receive[step->receives++] =
            (pycoll_transfer){.peer = phase->plan->rank,
                              .buffer = buffer,
                              .offset = phase->to_origin + range.begin,
                              .count = range.count,
                              .source = source};
}

static void add_waiting_operands(const pycoll_phase *phase, pycoll_step *step, pycoll_range range) {
    const pycoll_phase *first = phase - phase->as.pair.earlier;
    add_own_operand(phase, step, range, first->from, first->from_origin + range.begin);
    for (const pycoll_phase *each = first; each <= phase && operand_waits(each); each++)
        add_own_operand(phase, step, range, PYCOLL_STAGE,
                        each->as.pair.waits_at + range.begin - each->kept.begin);
}

static void exchange_into_stage(const pycoll_phase *phase, pycoll_step *step, pycoll_range kept,
                                pycoll_range taken) {
    step->action = PYCOLL_COPY;
    step->to = PYCOLL_STAGE;
    step->receive[step->receives++] =
        (pycoll_transfer){.peer = phase->as.pair.peer,
                          .buffer = step->from,
                          .offset = phase->as.pair.waits_at + kept.begin - phase->kept.begin,
                          .count = kept.count};
    pycoll_step_receive(phase, step, phase->as.pair.peer, taken, 0, false);
}

/* Steps count down while reducing. */
static void reduce_later(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    pycoll_range taken = phase->as.pair.taken, sent_next = phase[1].as.pair.taken;
    int urgent = phase->as.pair.urgent_half;
    if (index == 0)
        add_waiting_operands(phase, step, sent_next);
    else if (phase->steps == 2)
        exchange_into_stage(phase, step, phase->kept, taken);
    else if (index == 2)
        exchange_into_stage(phase, step, sent_next, pycoll_part(taken, 2, urgent));
    else
        exchange_into_stage(phase, step, phase[1].kept, pycoll_part(taken, 2, 1 - urgent));
    step->overlaps_next = phase->steps == 3 && index == 1;
}

static void distribute_to_partner(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    if (operand_waits(phase)) {
        reduce_later(phase, index, step);
        return;
    }
    pycoll_range kept = pycoll_segment_of(phase, phase->kept, index);
    if (phase->action == PYCOLL_COMBINE && phase->as.pair.earlier > 0)
        add_waiting_operands(phase, step, kept);
    else
        pycoll_step_copy(phase, step, kept, 0);
    pycoll_step_send(phase, step, phase->as.pair.peer, kept, 0);
    pycoll_step_receive(phase, step, phase->as.pair.peer,
                        pycoll_segment_of(phase, phase->as.pair.taken, index), 0, false);
}

pycoll_phase *pycoll_build_pair(pycoll_builder *builder, int peer, pycoll_range kept,
                                pycoll_range taken) {
    pycoll_phase *phase = pycoll_add_phase(builder, distribute_to_partner, kept);
    phase->as.pair.peer = peer;
    phase->as.pair.taken = taken;
    phase->as.pair.earlier = 0;
    phase->as.pair.waits = false;
    size_t segment = pycoll_go_in_laps(phase, pycoll_max(kept.count, taken.count), 1);
    phase->inbox = pycoll_min(segment, kept.count);
    return phase;
}

/* The stage must be free, and the method must have allowed for it. */
static bool may_wait(const pycoll_setup *setup, const pycoll_call *call,
                     const pycoll_schedule *schedule) {
    return !schedule->entry->has_segments && !pycoll_is_staged(setup, call, schedule);
}

/* Without a grant to wait for, a second message costs far less than a long one's additions. */
static bool goes_in_halves(const pycoll_schedule *schedule, double message_bytes) {
    enum { LEAST_HALVED_BYTES = 256 << 10 };
    return schedule->looks_ahead && message_bytes >= LEAST_HALVED_BYTES;
}

static bool is_halving(const pycoll_phase *phase) {
    return phase->distribute == distribute_to_partner && phase->kept.count < phase->range.count;
}

void pycoll_build_halving(pycoll_builder *builder, int peer, int half, int last_peers_half) {
    const pycoll_plan *plan = builder->plan;
    pycoll_cursor *cursor = builder->cursor;
    pycoll_range range = builder->range;
    size_t unit_bytes = pycoll_unit_bytes(&plan->call, PYCOLL_IN),
           least = least_waiting_bytes(plan->schedule) / unit_bytes;
    pycoll_phase *phase = pycoll_build_pair(builder, peer, pycoll_part(range, 2, half),
                                            pycoll_part(range, 2, 1 - half));
    if (range.count < least || phase == cursor->program || !is_halving(phase - 1) ||
        !may_wait(plan->setup, &plan->call, plan->schedule))
        return;

    pycoll_phase *before = phase - 1;
    before->as.pair.waits = true;
    before->as.pair.urgent_half = 1 - last_peers_half;
    before->steps =
        goes_in_halves(plan->schedule, (double)(before->range.count * unit_bytes) / 2) ? 3 : 2;
    before->count_steps = count_steps;
    before->inbox = least; /* for a fragment that is too short to wait */
    before->as.pair.waits_at = cursor->stage_units;
    cursor->stage_units += range.count;
    phase->as.pair.earlier = before->as.pair.earlier + 1;
}

/* A sum of k operands has the memory traffic of (k + 1)/3 additions. By a fit to the simulator, a
 * message's second half hides three quarters of them. */
int pycoll_cost_halving(pycoll_costing *costing, int earlier) {
    pycoll_cost_term *term = &costing->terms[costing->count - 1];
    if (earlier > 0)
        term[-1].adds /= goes_in_halves(costing->schedule, term[-1].bytes) ? 8 : 2;
    term->adds = (earlier + 3) / 3.0;
    pycoll_cut_term_into_laps(costing, term);
    bool waits = term->bytes >= (double)least_waiting_bytes(costing->schedule) &&
                 may_wait(costing->setup, costing->call, costing->schedule);
    return waits ? earlier + 1 : 0;
}
