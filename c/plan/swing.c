/* Swing (De Sensi et al., "Swing: short-cutting rings for higher bandwidth allreduce", NSDI 2024):
 * pairs at distances 1, 1, 3, 5, 11, ... on each axis in turn. Not neighbour-only.
 *
 *     round 0   0-1  2-3  4-5  6-7      Even nodes swing one way and odd ones the other, so
 *     round 1   1-2  3-4  5-6  7-0      distances grow a third slower than a butterfly's.
 *     round 2   0-3  2-5  4-7  6-1
 *
 * The bandwidth form halves its range at each step and then doubles it again: 2 log2(p) latencies,
 * 2n(p - 1)/p bytes sent and n(p - 1)/p added. The latency form swaps the whole range: log2(p)
 * latencies, and n log2(p) bytes sent and added. A message of h hops shares its links h ways. */
#include "plan/swing.h"

#include "plan/direct.h"

#include <math.h>

enum { LONGEST_DIRECT_AXIS = 8 };

/* On a short axis that is no power of two, swing takes one step to all the others instead. */
static bool is_direct(int length) {
    return (length & (length - 1)) != 0 && length <= LONGEST_DIRECT_AXIS;
}

/* Past four nodes, swinging brackets a sum differently on each rank. */
static bool brackets_alike(const pycoll_call *call, int length) {
    return length <= 4 || !pycoll_call_reduces(call) ||
           pycoll_op_is_associative(call->dtype, call->op);
}

static void distribute_to_partner(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    pycoll_step_copy(phase, step, phase->kept, 0);
    pycoll_step_send(phase, step, phase->as.pair.peer, phase->kept, 0);
    pycoll_step_receive(phase, step, phase->as.pair.peer, phase->as.pair.taken, 0, false);
}

static pycoll_phase *build_pair(pycoll_builder *builder, int peer, pycoll_range kept,
                                pycoll_range taken) {
    pycoll_phase *phase = pycoll_add_phase(builder, distribute_to_partner, kept);
    phase->as.pair.peer = peer;
    phase->as.pair.taken = taken;
    phase->inbox = kept.count;
    return phase;
}

/* An axis cut down to a power of two: each of the first `spare` pairs of nodes acts as one. */
typedef struct {
    pycoll_row row;
    int length, position, spare;
    int rounds;
    bool direct; /* short and no power of two: one step to all the others instead */
} swing_axis;

static int peer_at(const pycoll_builder *builder, const swing_axis *axis, int position) {
    return pycoll_rank_at(builder->plan, &axis->row,
                          position < axis->spare ? 2 * position : position + axis->spare);
}

static swing_axis build_shortening(pycoll_builder *builder, pycoll_row row) {
    swing_axis axis = {.row = row, .length = 1};
    for (; 2 * axis.length <= row.length; axis.length *= 2)
        axis.rounds++;
    axis.spare = row.length - axis.length;
    if (is_direct(row.length))
        return (swing_axis){.row = row, .rounds = 1, .direct = true};

    if (row.position >= 2 * axis.spare) {
        axis.position = row.position - axis.spare;
        return axis;
    }
    pycoll_range all = builder->range, nothing = {all.begin, 0};
    bool stays = row.position % 2 == 0;
    build_pair(builder, pycoll_rank_at(builder->plan, &row, row.position ^ 1),
               stays ? all : nothing, stays ? nothing : all);
    axis.position = row.position / 2;
    return axis;
}

/* 1, -1, 3, -5, 11, ..., modulo 2^32. Even positions step by it, and odd ones against it. */
static unsigned swing_distance(int round) {
    unsigned distance = 1, term = 1;
    while (round-- > 0) {
        term *= (unsigned)-2;
        distance += term;
    }
    return distance;
}

static unsigned swing_partner(unsigned position, int round) {
    return position % 2 ? position - swing_distance(round) : position + swing_distance(round);
}

/* The half that a position keeps. All later partners must keep the same one: they are the
 * positions whose even partner in the next round is the same modulo 2^(round + 2). */
static int kept_half(unsigned position, int round, int rounds) {
    if (round + 1 == rounds)
        return (int)(position % 2);
    unsigned even = position % 2 ? swing_partner(position, round + 1) : position;
    return (int)(even >> (round + 1) & 1);
}

static void build_round(pycoll_builder *builder, const swing_axis *axis, int round) {
    const pycoll_plan *plan = builder->plan;
    bool halves = plan->schedule->method == PYCOLL_BY_SWING_BANDWIDTH;
    pycoll_range range = builder->range;

    if (axis->direct) {
        if (halves)
            pycoll_build_direct(builder, axis->row, axis->row.length, 0);
        else
            pycoll_build_all_at_once(builder, axis->row);
        return;
    }
    /* Lanes of the other direction see the axis in a mirror, and so use the other links. */
    unsigned mirror = (unsigned)builder->cursor->lane->direction, mask = (unsigned)axis->length - 1;
    unsigned here = (unsigned)axis->position * mirror;
    /* Where one owner finishes each element the brackets do no harm; otherwise a butterfly keeps
     * the bits equal. */
    bool swings = halves || brackets_alike(&plan->call, axis->length);
    unsigned partner = swings ? swing_partner(here, round) : here ^ 1U << round;
    int peer = peer_at(builder, axis, (int)(partner * mirror & mask));

    if (halves) {
        int half = kept_half(here, round, axis->rounds);
        build_pair(builder, peer, pycoll_part(range, 2, half), pycoll_part(range, 2, 1 - half));
    } else {
        build_pair(builder, peer, range, range)->symmetric = true;
    }
}

static void build_swing(pycoll_builder *builder) {
    const pycoll_grid *grid = pycoll_grid_of(builder->plan->setup, builder->plan->schedule);
    swing_axis axes[PYCOLL_MAX_AXES];
    int count = grid ? grid->axes : 1, rounds = 0;

    for (int turn = 0; turn < count; turn++) {
        int axis = (builder->cursor->lane->first_axis + turn) % count;
        axes[turn] = build_shortening(builder, grid ? pycoll_axis_row(builder->plan, grid, axis)
                                                    : pycoll_flat_row(builder->plan));
        if (axes[turn].rounds > rounds)
            rounds = axes[turn].rounds;
    }
    /* All axes take their short distances first, while the messages are still large. */
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < count; turn++)
            if (round < axes[turn].rounds && builder->range.count > 0)
                build_round(builder, &axes[turn], round);
}

/* A term whose messages go `hops` along its axis and put `sharing` on a link; or, in rank order,
 * wherever the ranks happen to be. */
static void reach(const pycoll_costing *costing, pycoll_cost_term *term, double hops,
                  double sharing) {
    const pycoll_embedding *embedding = costing->setup->embedding;
    if (costing->grid) {
        term->hops = hops;
        term->sharing = sharing;
    } else {
        term->hops = pycoll_mean_hops(embedding);
        term->sharing = embedding->on_switch ? term->sends : fmax(1, term->sends * term->hops / 2);
    }
}

static void add_round_term(pycoll_costing *costing, int axis, pycoll_axis row, int round) {
    bool halves = costing->schedule->method != PYCOLL_BY_SWING_LATENCY;
    double length = row.length, twins = costing->opposed ? 2 : 1;
    pycoll_cost_term *term = pycoll_add_term(costing, axis, 1, costing->bytes);
    term->distributes = halves;

    if (is_direct(row.length)) {
        term->bytes /= halves ? length : 1;
        term->sends = term->adds = length - 1;
        double crossing = floor(length * length / 4) / (row.closed ? 2 : 1);
        reach(costing, term, row.closed ? floor(length / 2) : length - 1, twins * crossing);
    } else {
        term->bytes /= halves ? 2 : 1;
        bool swings = halves || brackets_alike(costing->call, row.length);
        double apart = swings ? fabs(1 - pow(-2, round + 1)) / 3 : ldexp(1, round);
        apart *= length / ldexp(1, ilogb(length)); /* a shortened axis has gaps */
        if (row.closed)
            reach(costing, term, apart,
                  costing->opposed ? apart
                  : swings         ? ceil(apart / 2)
                                   : apart);
        else
            reach(costing, term, swings ? length - 1 : apart, twins * fmin(length / 2, 2 * apart));
    }
    costing->bytes = term->bytes;
}

void pycoll_swing_cost_terms(pycoll_costing *costing) {
    int axes = costing->grid ? costing->grid->axes : 1, most_rounds = 0;
    int axis[PYCOLL_MAX_AXES], rounds[PYCOLL_MAX_AXES];
    pycoll_axis row[PYCOLL_MAX_AXES];

    for (int turn = 0; turn < axes; turn++) {
        axis[turn] = costing->grid ? (costing->first_axis + turn) % costing->grid->axes : 0;
        row[turn] = costing->grid ? costing->grid->axis[axis[turn]]
                                  : (pycoll_axis){costing->setup->embedding->nodes, true};
        int length = row[turn].length;
        rounds[turn] = is_direct(length) ? 1 : ilogb(length);
        most_rounds = rounds[turn] > most_rounds ? rounds[turn] : most_rounds;
        if (!is_direct(length) && length > 1 << rounds[turn])
            pycoll_add_term(costing, axis[turn], 1, costing->bytes)->sharing =
                costing->opposed ? 2 : 1;
    }
    for (int round = 0; round < most_rounds; round++)
        for (int turn = 0; turn < axes; turn++)
            if (round < rounds[turn])
                add_round_term(costing, axis[turn], row[turn], round);
}

static bool stays_one_hop(const pycoll_embedding *embedding) {
    const pycoll_grid *grid = &embedding->torus;
    for (int axis = 0; axis < grid->axes; axis++)
        if (grid->axis[axis].length > (grid->axis[axis].closed ? 4 : 2))
            return false;
    return grid->axes > 0;
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    const pycoll_embedding *embedding = setup->embedding;
    bool one_hop_only = setup->strict || call->collective != PYCOLL_ALLREDUCE;
    if (!pycoll_is_routed(setup, call) || pycoll_call_has_root(call) ||
        call->algorithm == PYCOLL_RING || call->algorithm == PYCOLL_TORUS)
        return PYCOLL_UNFIT;
    if (flat)
        return pycoll_competes_if(embedding->on_switch || !one_hop_only);
    return pycoll_competes_if(!embedding->on_switch && embedding->torus.axes > 0 &&
                              (!one_hop_only || stays_one_hop(embedding)));
}

/* Partners that round only each other's operands would end with different bits. */
static pycoll_fitness latency_applies(const pycoll_setup *setup, const pycoll_call *call,
                                      bool flat) {
    return call->sums == PYCOLL_NARROW ? PYCOLL_UNFIT : applies(setup, call, flat);
}

static const pycoll_grid *grid(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return schedule->flat ? NULL : &setup->embedding->torus;
}

static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)setup;
    return schedule->method == PYCOLL_BY_SWING_BANDWIDTH
               ? (pycoll_fragment_shape){.messages = 2, .operands = 2}
               : (pycoll_fragment_shape){.messages = 1, .operands = LONGEST_DIRECT_AXIS};
}

const pycoll_method_entry pycoll_by_swing_bandwidth = {
    .name = "swing (bandwidth)",
    .applies = applies,
    .has_flat_form = true,
    .reduce = build_swing,
    .grid = grid,
    .shape = shape,
    .cost_terms = pycoll_swing_cost_terms,
    .changes_links = true,
};

const pycoll_method_entry pycoll_by_swing_latency = {
    .name = "swing (latency)",
    .applies = latency_applies,
    .has_flat_form = true,
    .reduce = build_swing,
    .grid = grid,
    .shape = shape,
    .cost_terms = pycoll_swing_cost_terms,
};
