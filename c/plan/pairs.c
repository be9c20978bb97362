/* Gather, scatter and alltoall by pairwise exchange: each part goes straight to its receiver, by
 * whatever route the network takes. It suits any nodes, and any sizes of parts.
 *
 *     shift s:  rank r - s  ->  rank r  ->  rank r + s
 *
 * A step takes a *batch* of shifts that point in different directions, and a few slots take the
 * batches in turn. Each part is sent once, in p - 1 messages a rank.
 *
 * A node awaits at most PYCOLL_MOST_SENDERS at once. A short message does not wait to be awaited,
 * though, so a rank with little to receive could run far ahead. Where that can happen, one-byte
 * *tokens* hold it back. */
#include "plan/cost.h"
#include "plan/parts.h"
#include "plan/phase.h"
#include "plan/shifts.h"
#include "plan/terms.h"

#include <math.h>

enum { LARGEST_BATCH = 8, ROOT_BATCH = 16, MOST_SLOTS = 4 };

static const pycoll_range token_sent = {0, 1}, token_received = {1, 1}; /* in the stage */

static bool uses_tokens(const pycoll_setup *setup, const pycoll_call *call) {
    const pycoll_embedding *embedding = setup->embedding;
    return (call->collective == PYCOLL_GATHER || call->root < 0) &&
           embedding->ranks - embedding->fewest_local > PYCOLL_MOST_SENDERS;
}

static size_t batch_size(const pycoll_setup *setup, const pycoll_call *call) {
    if (call->collective != PYCOLL_ALLTOALL)
        return ROOT_BATCH;
    return pycoll_min(LARGEST_BATCH, (size_t)pycoll_senders_for_rank(setup->embedding));
}

static size_t batches_in(const pycoll_setup *setup, const pycoll_call *call) {
    return pycoll_ceil_div((size_t)setup->embedding->ranks, batch_size(setup, call));
}

static pycoll_range piece_for(const pycoll_plan *plan, pycoll_buffer buffer, int peer,
                              size_t piece) {
    return pycoll_piece(pycoll_part_for(plan, buffer, peer), PYCOLL_MAX_MESSAGE_BYTES, piece);
}

/* One piece of each part of a batch. A gather's root invites its senders with a token. */
static void swap_batch(const pycoll_phase *phase, size_t batch, int turn, size_t piece,
                       pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    pycoll_rank_torus torus = pycoll_rank_torus_at(embedding, plan->rank);
    pycoll_range all = {0, (size_t)embedding->ranks};
    pycoll_range taken = pycoll_piece(all, batch_size(plan->setup, &plan->call), batch);
    bool is_root = plan->call.collective != PYCOLL_ALLTOALL;

    for (size_t at = taken.begin; at < taken.begin + taken.count; at++) {
        pycoll_shift shift =
            pycoll_shift_numbered(&torus, (int)(at * phase->as.shifts.stride % all.count));
        int to = pycoll_shifted(&torus, &shift, 1), from = pycoll_shifted(&torus, &shift, -1);
        pycoll_range given = piece_for(plan, PYCOLL_IN, to, piece);
        pycoll_range wanted = piece_for(plan, PYCOLL_OUT, from, piece);
        if (at > 0 && (is_root || pycoll_has_turn(embedding, to, turn)))
            pycoll_add_send(step, to, PYCOLL_IN, given);
        if (at > 0 && is_root && piece == 0 && uses_tokens(plan->setup, &plan->call))
            pycoll_add_send(step, from, PYCOLL_STAGE, token_sent);
        if (!is_root && !pycoll_has_turn(embedding, plan->rank, turn))
            continue;
        if (at > 0)
            pycoll_add_receive(step, from, wanted);
        else
            pycoll_add_copy(step, plan->rank, (pycoll_place){PYCOLL_IN, given.begin}, wanted);
    }
}

static void serve_as_root(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    size_t pieces = phase->as.shifts.pieces;
    swap_batch(phase, index / pieces, 0, index % pieces, step);
}

static void serve_root(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    int root = plan->call.root;
    if (index > 0) {
        pycoll_add_send(step, root, PYCOLL_IN, piece_for(plan, PYCOLL_IN, root, index - 1));
        pycoll_add_receive(step, root, piece_for(plan, PYCOLL_OUT, root, index - 1));
    } else if (uses_tokens(plan->setup, &plan->call)) {
        step->to = PYCOLL_STAGE;
        pycoll_add_receive(step, root, token_received);
    }
}

/* Tokens go 1, 2, 4 and so on ranks ahead, as in a dissemination barrier. So however many parts are
 * empty, no slot gets more than log2(p) batches ahead of any rank's. */
static void keep_pace(const pycoll_plan *plan, size_t batches_done, int turn, pycoll_step *step) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    int ranks = embedding->ranks, doublings = 1;
    while (1 << doublings < ranks)
        doublings++;
    int distance = 1 << batches_done % (size_t)doublings, to = (plan->rank + distance) % ranks;
    step->to = PYCOLL_STAGE;
    if (pycoll_has_turn(embedding, to, turn))
        pycoll_add_send(step, to, PYCOLL_STAGE, token_sent);
    if (pycoll_has_turn(embedding, plan->rank, turn))
        pycoll_add_receive(step, (plan->rank + ranks - distance) % ranks, token_received);
}

enum { AWAIT_TURN, KEEP_PACE, FIRST_PIECE }; /* the steps of one turn of a batch */

static void swap_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    size_t in_turn = FIRST_PIECE + phase->as.shifts.pieces, what = index % in_turn;
    size_t turns = (size_t)pycoll_turns(plan->setup->embedding), done = index / in_turn / turns;
    int turn = (int)(index / in_turn % turns);
    if (what >= FIRST_PIECE)
        swap_batch(phase, phase->as.shifts.slot + done * (size_t)plan->schedule->window, turn,
                   what - FIRST_PIECE, step);
    else if (what == AWAIT_TURN)
        pycoll_await_turn(plan, step);
    else if (done > 0 && uses_tokens(plan->setup, &plan->call))
        keep_pace(plan, done, turn, step);
}

static void program(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    size_t slot = builder->in.origin, batches = batches_in(plan->setup, &plan->call);
    size_t pieces = pycoll_ceil_div(pycoll_call_bytes(&plan->call), PYCOLL_MAX_MESSAGE_BYTES);
    if (uses_tokens(plan->setup, &plan->call)) {
        const pycoll_place stage = {PYCOLL_STAGE, 0};
        pycoll_wire(pycoll_build_move(builder, token_sent), PYCOLL_CLEAR, stage, stage);
        builder->cursor->stage_units = token_received.begin + token_received.count;
    }

    pycoll_phase *phase = pycoll_add_phase(builder, swap_parts, builder->range);
    phase->as.shifts.slot = slot;
    phase->as.shifts.stride = pycoll_spreading_stride((size_t)embedding->ranks);
    phase->as.shifts.pieces = pieces;
    if (plan->call.collective == PYCOLL_ALLTOALL) {
        phase->steps = pycoll_ceil_div(batches - slot, (size_t)plan->schedule->window) *
                       (size_t)pycoll_turns(embedding) * (FIRST_PIECE + pieces);
    } else if (plan->rank == plan->call.root) {
        phase->distribute = serve_as_root;
        phase->steps = batches * pieces;
    } else {
        phase->distribute = serve_root;
        phase->steps = 1 + pieces;
    }
    pycoll_wire(phase, PYCOLL_COPY, builder->in, builder->out);
}

/* How far the busiest links hold an alltoall back, over links that share its hops evenly. Routes
 * all start along the same axis, and a link sends one message at a time. Fitted to the simulator.
 */
static const double CONGESTION = 1.6;

/* The bytes on the busiest link for each byte that a node sends, if the links shared them evenly:
 * k/8 round a ring of k, and twice that along a line. Where rings wind through the job, routes are
 * shorter than they are, and no longer than the job's radius on average. */
static double even_load(const pycoll_embedding *embedding) {
    double by_radius = embedding->tree.height / fmax(1, embedding->links / embedding->nodes);
    double by_axes = embedding->torus.axes > 0 ? 0 : INFINITY;
    for (int axis = 0; axis < embedding->torus.axes; axis++) {
        pycoll_axis row = embedding->torus.axis[axis];
        by_axes = fmax(by_axes, row.length / (row.closed ? 8.0 : 4.0));
    }
    return fmin(by_axes, by_radius);
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_setup *setup = costing->setup;
    const pycoll_embedding *embedding = setup->embedding;
    if (embedding->nodes == 1)
        return;
    double batches = (double)batches_in(setup, costing->call);
    pycoll_cost_term *term = pycoll_add_term(costing, 0, batches / costing->schedule->window,
                                             (double)pycoll_call_bytes(costing->call));
    term->sends = (embedding->ranks - 1) / batches;
    term->adds = 0;
    term->hops = fmin(pycoll_mean_hops(embedding), embedding->tree.height);
    term->sharing = term->sends / embedding->interfaces;
    if (costing->call->collective == PYCOLL_ALLTOALL)
        term->sharing = term->sends * embedding->most_local *
                        (embedding->on_switch ? 1 : CONGESTION * even_load(embedding));
    if (uses_tokens(setup, costing->call))
        pycoll_add_term(costing, 0, batches / costing->schedule->window, 1)->adds = 0;
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    size_t slots = 1;
    if (call->collective == PYCOLL_ALLTOALL && setup->embedding->nodes > 1)
        slots = (size_t)pycoll_senders_for_rank(setup->embedding) / batch_size(setup, call);
    pycoll_cut_numbered_slots(
        (int)pycoll_min(pycoll_min(slots, MOST_SLOTS), batches_in(setup, call)), schedule);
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
