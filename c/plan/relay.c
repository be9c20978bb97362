/* An alltoall of long parts, relayed from neighbour to neighbour along the torus.
 *
 *                        o  A part takes a shortest path, and rests in the stage of each node on
 *                        ^  the way, so no core copies it. All ranks move the part of one shift at
 *    o <- o <- r -> o -> o  the same time, along with that of the opposite shift. So a step loads
 *    v                      every link of one axis with exactly one message each way, whatever
 *    o                      routes the network would have chosen.
 *
 * Slots work on different shifts, and so keep all axes busy. With n bytes a rank, a ring of k nodes
 * carries nk/8 bytes on each link, which is the bisection bound. A line is taken as a ring whose
 * closing edge runs all the way back: that doubles the load, as it does the bound. The price is a
 * message for every hop of every part. */
#include "plan/cost.h"
#include "plan/phase.h"
#include "plan/shifts.h"
#include "plan/terms.h"

#include <stdlib.h>

enum { WAYS = 2 };
enum { MOST_SLOTS = 24 }; /* about eight in the queue of each axis, so that none runs dry */

/* ---- Pairs of opposite shifts ----
 *
 * A pair is named by the shift that goes forward on the last axis on which the two differ. They are
 * alike on an axis if they stay put there, or go halfway round. */

static size_t pairs_within(const pycoll_rank_torus *torus, int axes) {
    size_t shifts = 1, own_opposites = 1;
    for (int axis = 0; axis < axes; axis++) {
        shifts *= (size_t)torus->length[axis];
        own_opposites *= torus->length[axis] % 2 ? 1 : 2;
    }
    return (shifts + own_opposites) / 2;
}

/* Write one shift of a pair, by the shortest way. Returns whether it is its own opposite. */
static bool find_pair(const pycoll_rank_torus *torus, size_t number, pycoll_shift *shift) {
    size_t below = (size_t)torus->embedding->ranks;
    bool alike = true;
    for (int axis = torus->axes - 1; axis >= 0; axis--) {
        int length = torus->length[axis];
        below /= (size_t)length;
        size_t forward = (size_t)((length - 1) / 2) * below;
        if (alike && number >= forward) {
            size_t rest = pairs_within(torus, axis);
            shift->by[axis] = number - forward < rest ? 0 : length / 2;
            number = (number - forward) % rest;
        } else {
            int by = (int)(number / below) + alike;
            shift->by[axis] = 2 * by > length ? by - length : by;
            number %= below;
            alike = false;
        }
    }
    return alike;
}

/* ---- The steps ---- */

/* Within a node, any rank is one hop away. */
static int hops_along(const pycoll_rank_torus *torus, int axis, int by) {
    return axis == torus->grid->axes ? by != 0 : abs(by);
}

static size_t longest_path(const pycoll_rank_torus *torus) {
    int hops = 0;
    for (int axis = 0; axis < torus->axes; axis++)
        hops += hops_along(torus, axis, torus->length[axis] / 2);
    return (size_t)hops;
}

/* Write hop `index` of the path that starts along `first_axis`, and return the path's length. */
static int find_hop(const pycoll_rank_torus *torus, const pycoll_shift *shift, int first_axis,
                    int index, pycoll_shift *hop) {
    int hops = 0;
    for (int turn = 0; turn < torus->axes; turn++) {
        int axis = (first_axis + turn) % torus->axes, by = shift->by[axis];
        int along = hops_along(torus, axis, by);
        hop->by[axis] = index >= hops && index < hops + along ? by / along : 0;
        hops += along;
    }
    return hops;
}

static size_t chunks_in_part(const pycoll_call *call, const pycoll_schedule *schedule) {
    return pycoll_ceil_div(pycoll_call_bytes(call), schedule->chunk);
}

static pycoll_range in_part(const pycoll_plan *plan, int rank, pycoll_range bytes) {
    return (pycoll_range){(size_t)rank * pycoll_call_bytes(&plan->call) + bytes.begin, bytes.count};
}

/* Each way has two places in the stage: one to send from, while the other receives. */
static pycoll_range in_stage(const pycoll_plan *plan, int way, int hop, pycoll_range bytes) {
    return (pycoll_range){(size_t)(2 * way + hop % 2) * plan->schedule->chunk, bytes.count};
}

/* A *trip* takes one chunk of a pair's two parts all the way. Slots take the trips in turn. */
static void take_hop(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);
    size_t span = longest_path(&torus), chunks = chunks_in_part(&plan->call, plan->schedule);
    size_t trip = phase->as.shifts.slot + index / span * (size_t)plan->schedule->window;
    size_t pair = trip / chunks * phase->as.shifts.stride % pairs_within(&torus, torus.axes);
    pycoll_range chunk = pycoll_piece((pycoll_range){0, pycoll_call_bytes(&plan->call)},
                                      plan->schedule->chunk, trip % chunks);
    pycoll_shift shift, hop;
    bool halves = find_pair(&torus, pair, &shift);
    int at = (int)(index % span);
    int hops = find_hop(&torus, &shift, (int)(trip % (size_t)torus.grid->axes), at, &hop);

    step->to = at + 1 < hops ? PYCOLL_STAGE : PYCOLL_OUT;
    if (hops == 0 && at == 0) {
        pycoll_range own = in_part(plan, plan->rank, chunk);
        pycoll_add_copy(step, plan->rank, (pycoll_place){PYCOLL_IN, own.begin}, own);
    }
    for (int way = 0; way < WAYS && at < hops; way++) {
        int sign = way ? -1 : 1;
        pycoll_range bytes = halves ? pycoll_part(chunk, WAYS, way) : chunk;
        pycoll_add_send(step, pycoll_shifted(&torus, &hop, sign), at ? PYCOLL_STAGE : PYCOLL_IN,
                        at ? in_stage(plan, way, at - 1, bytes)
                           : in_part(plan, pycoll_shifted(&torus, &shift, sign), bytes));
        pycoll_add_receive(step, pycoll_shifted(&torus, &hop, -sign),
                           at + 1 < hops
                               ? in_stage(plan, way, at, bytes)
                               : in_part(plan, pycoll_shifted(&torus, &shift, -sign), bytes));
    }
}

/* The hops that all parts of a rank take along an axis. Round a ring of k, the distances add up to
 * k^2/4, rounded down. */
static size_t all_hops_along(const pycoll_rank_torus *torus, int axis) {
    size_t length = (size_t)torus->length[axis];
    return (size_t)torus->embedding->ranks / length * (length * length / 4);
}

/* The first slot speaks for all. */
static void summarise(const pycoll_phase *phase, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);
    size_t part = phase->as.shifts.slot == 0 ? pycoll_call_bytes(&plan->call) : 0;
    int within = torus.grid->axes;
    for (int axis = 0; axis < within; axis++) {
        pycoll_shift hop = {{0}};
        hop.by[axis] = 1;
        pycoll_range both = {0, all_hops_along(&torus, axis) * part};
        for (int way = 0; way < WAYS; way++)
            pycoll_add_send(step, pycoll_shifted(&torus, &hop, way ? -1 : 1), PYCOLL_IN,
                            pycoll_part(both, WAYS, way));
    }
    for (pycoll_shift hop = {{0}}; ++hop.by[within] < torus.length[within];)
        pycoll_add_send(step, pycoll_shifted(&torus, &hop, 1), PYCOLL_IN,
                        (pycoll_range){0, (size_t)torus.embedding->nodes * part});
}

static void program(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);
    size_t pairs = pairs_within(&torus, torus.axes), slot = builder->in.origin;
    size_t trips = pairs * chunks_in_part(&plan->call, plan->schedule);

    pycoll_phase *phase = pycoll_add_phase(builder, take_hop, builder->range);
    phase->summarise = summarise;
    phase->as.shifts.slot = slot;
    phase->as.shifts.stride = pycoll_spreading_stride(pairs);
    phase->steps =
        pycoll_ceil_div(trips - slot, (size_t)plan->schedule->window) * longest_path(&torus);
    pycoll_wire(phase, PYCOLL_COPY, builder->in, builder->out);
    builder->cursor->stage_units = plan->schedule->chunk * 2 * WAYS;
}

/* ---- The cost ---- */

static void cost_terms(pycoll_costing *costing) {
    const pycoll_schedule *schedule = costing->schedule;
    pycoll_rank_torus torus = pycoll_rank_torus_at(costing->setup->embedding, 0);
    double chunks = (double)chunks_in_part(costing->call, schedule);
    for (int axis = 0; axis < torus.grid->axes; axis++) {
        double steps = (double)all_hops_along(&torus, axis) * chunks / WAYS / schedule->window;
        pycoll_cost_term *term = pycoll_add_term(costing, axis, steps,
                                                 (double)pycoll_call_bytes(costing->call) / chunks);
        term->sends = WAYS;
        term->adds = 0;
        term->sharing = torus.grid->axis[axis].closed ? 1 : 2;
    }
}

/* A chunk is three times the size at which the core could only just keep all links busy. */
static size_t best_chunk_bytes(const pycoll_setup *setup) {
    const pycoll_machine *machine = &setup->machine;
    if (setup->chunk_bytes || machine->chunk_bytes)
        return setup->chunk_bytes ? setup->chunk_bytes : machine->chunk_bytes;
    double core_s = machine->message_s + machine->rendezvous_core_s;
    return pycoll_max(PYCOLL_LINE_BYTES,
                      (size_t)(3 * core_s * machine->links_at_once * machine->link_bytes_per_s));
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_rank_torus torus = pycoll_rank_torus_at(setup->embedding, 0);
    size_t slots = pycoll_min(MOST_SLOTS, (size_t)pycoll_most_slots(setup));
    size_t longest =
        pycoll_min(best_chunk_bytes(setup), pycoll_scratch_budget_bytes(setup) / slots / 2 / WAYS);
    size_t chunks = pycoll_ceil_div(pycoll_call_bytes(call), longest);
    pycoll_cut_numbered_slots((int)pycoll_min(slots, chunks * pairs_within(&torus, torus.axes)),
                              schedule);
    schedule->chunk = pycoll_ceil_div(pycoll_call_bytes(call), chunks);
    schedule->seconds = pycoll_cost(setup, call, schedule);
}

/* Each rank hears from its two neighbours on every axis. */
static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_embedding *embedding = setup->embedding;
    return pycoll_competes_if(call->collective == PYCOLL_ALLTOALL && call->root >= 0 &&
                              !embedding->on_switch && pycoll_rank_torus_at(embedding, 0).grid &&
                              WAYS * embedding->torus.axes <= pycoll_senders_for_rank(embedding));
}

const pycoll_method_entry pycoll_by_relay = {
    .name = "relay",
    .applies = applies,
    .program = program,
    .cut = cut,
    .cost_terms = cost_terms,
};
