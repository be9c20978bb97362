/* Gather, scatter and alltoall by pairwise exchange: each part goes straight to its receiver, by
 * whatever route the network takes.
 *
 *     shift s:  rank r - s  ->  rank r  ->  rank r + s
 *
 * A step takes a few shifts, so that no rank is swamped: (p - 1)/8 latencies, and each part once.
 */
#include "plan/cost.h"
#include "plan/cut.h"
#include "plan/parts.h"
#include "plan/phase.h"

#include <math.h>

enum { PARTNERS_AT_ONCE = 8 };

static void swap_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    int ranks = plan->setup->embedding->ranks;
    size_t pieces = phase->as.pieces, piece = index % pieces;
    int first = (int)(index / pieces) * PARTNERS_AT_ONCE;

    for (int shift = first; shift < ranks && shift < first + PARTNERS_AT_ONCE; shift++) {
        int to = (plan->rank + shift) % ranks, from = (plan->rank + ranks - shift) % ranks;
        pycoll_range given =
            pycoll_piece(pycoll_part_for(plan, PYCOLL_IN, to), PYCOLL_MAX_MESSAGE_BYTES, piece);
        pycoll_range taken =
            pycoll_piece(pycoll_part_for(plan, PYCOLL_OUT, from), PYCOLL_MAX_MESSAGE_BYTES, piece);
        if (shift > 0)
            pycoll_step_send(phase, step, to, given, 0);
        pycoll_step_receive(phase, step, from, taken, given.begin, false);
    }
}

static void program(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    int ranks = plan->setup->embedding->ranks;
    size_t largest = 0;
    for (int peer = 0; peer < ranks; peer++)
        largest = pycoll_max(largest, pycoll_max(pycoll_part_for(plan, PYCOLL_IN, peer).count,
                                                 pycoll_part_for(plan, PYCOLL_OUT, peer).count));

    pycoll_phase *phase = pycoll_add_phase(builder, swap_parts, builder->range);
    phase->as.pieces = pycoll_ceil_div(largest, PYCOLL_MAX_MESSAGE_BYTES);
    phase->steps = phase->as.pieces * pycoll_ceil_div((size_t)ranks, PARTNERS_AT_ONCE);
    pycoll_wire(phase, PYCOLL_COPY, builder->in, builder->out);
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_embedding *embedding = costing->setup->embedding;
    double others = embedding->ranks - 1, steps = ceil(others / PARTNERS_AT_ONCE);
    if (embedding->nodes == 1)
        return;
    pycoll_cost_term *term = pycoll_add_term(costing, 0, steps, costing->bytes / embedding->ranks);
    term->sends = others / steps;
    term->hops = pycoll_mean_hops(embedding);
    term->sharing = term->sends / embedding->interfaces *
                    (costing->call->collective == PYCOLL_ALLTOALL ? term->hops : 1);
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_cut_whole(pycoll_units(call), schedule);
    schedule->seconds = pycoll_cost(setup, call, schedule);
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    return pycoll_competes_if(call->collective >= PYCOLL_GATHER &&
                              (setup->embedding->nodes > 1 || call->root < 0));
}

const pycoll_method_entry pycoll_by_pairs = {
    .name = "pairs",
    .applies = applies,
    .one_leader = true,
    .program = program,
    .cut = cut,
    .cost_terms = cost_terms,
};
