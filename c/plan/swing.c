/* Swing (De Sensi et al., "Swing: short-cutting rings for higher bandwidth allreduce", NSDI 2024):
 * pairs at distances 1, 1, 3, 5, 11, ... on each axis in turn. Not neighbour-only.
 *
 *     round 0   0-1  2-3  4-5  6-7      Even nodes swing one way and odd ones the other, so
 *     round 1   1-2  3-4  5-6  7-0      distances grow a third slower than a butterfly's.
 *     round 2   0-3  2-5  4-7  6-1
 *
 * The bandwidth form halves its range at each step and then doubles it again: 2 log2(p) latencies,
 * 2n(p - 1)/p bytes sent and n(p - 1)/p added. The latency form swaps the whole range: log2(p)
 * latencies, and n log2(p) bytes sent and added. The first may end like the second, once its range
 * is short. A message of h hops shares its links h ways. */
#include "plan/swing.h"

#include "plan/cursor.h"
#include "plan/cut.h"
#include "plan/direct.h"
#include "plan/halving.h"

#include <math.h>

enum {
    ALL_AXES = (1 << PYCOLL_MAX_AXES) - 1,
    LONGEST_DIRECT_AXIS = 8,
    MOST_SWAPS = 2 /* after halving; more would bracket a sum differently on each rank */
};

/* On a short axis that is no power of two, swing takes one step to all the others instead. */
static bool is_direct(int length) {
    return !pycoll_is_power_of_two(length) && length <= LONGEST_DIRECT_AXIS;
}

static int rounds_on(int length) {
    return is_direct(length) ? 1 : ilogb(length);
}

/* Past four nodes, swinging brackets a sum differently on each rank. */
static bool brackets_alike(const pycoll_call *call, int length) {
    return length <= 4 || !pycoll_call_reduces(call) ||
           pycoll_op_is_associative(call->dtype, call->op);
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
    pycoll_build_pair(builder, pycoll_rank_at(builder->plan, &row, row.position ^ 1),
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

/* Whether a round halves its range, if it is the first of `left`. */
static bool round_halves(const pycoll_schedule *schedule, int left) {
    return schedule->method != PYCOLL_BY_SWING_LATENCY && left > schedule->swaps;
}

static void build_round(pycoll_builder *builder, const swing_axis *axis, int round, bool halves,
                        bool stays_on_axis) {
    const pycoll_plan *plan = builder->plan;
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
    bool swings = plan->schedule->method != PYCOLL_BY_SWING_LATENCY ||
                  brackets_alike(&plan->call, axis->length);
    unsigned partner = swings ? swing_partner(here, round) : here ^ 1U << round;
    int peer = peer_at(builder, axis, (int)(partner * mirror & mask));

    /* A partner on another axis has this rank's position on this one. */
    unsigned last_partner = stays_on_axis ? swing_partner(here, round - 1) : here;
    if (halves)
        pycoll_build_halving(builder, peer, kept_half(here, round, axis->rounds),
                             kept_half(last_partner, round, axis->rounds));
    else
        pycoll_build_pair(builder, peer, range, range)->symmetric = true;
}

/* List the chosen axes in the order in which a lane takes them. Returns their number. */
static int list_axes(const pycoll_grid *grid, int first, unsigned chosen, int *order) {
    int axes = grid ? grid->axes : 1, count = 0;
    for (int turn = 0; turn < axes; turn++)
        if (chosen >> (first + turn) % axes & 1)
            order[count++] = (first + turn) % axes;
    return count;
}

void pycoll_build_swing(pycoll_builder *builder, unsigned chosen) {
    const pycoll_grid *grid = pycoll_grid_of(builder->plan->setup, builder->plan->schedule);
    swing_axis axes[PYCOLL_MAX_AXES];
    int order[PYCOLL_MAX_AXES], rounds = 0, left = 0, spare = 0;
    int count = list_axes(grid, builder->cursor->lane->first_axis, chosen, order);

    for (int turn = 0; turn < count; turn++) {
        axes[turn] =
            build_shortening(builder, grid ? pycoll_axis_row(builder->plan, grid, order[turn])
                                           : pycoll_flat_row(builder->plan));
        if (axes[turn].rounds > rounds)
            rounds = axes[turn].rounds;
        left += axes[turn].rounds;
        spare += axes[turn].spare;
    }
    /* All axes take their short distances first, while the messages are still large. */
    for (int round = 0, last_turn = -1; round < rounds; round++) {
        for (int turn = 0; turn < count; turn++) {
            if (round >= axes[turn].rounds || builder->range.count == 0)
                continue;
            build_round(builder, &axes[turn], round, round_halves(builder->plan->schedule, left--),
                        turn == last_turn);
            last_turn = turn;
        }
    }
    if (spare > 0) /* this rank's first partner may have added something already */
        builder->cursor->program->lap_steps = 0;
}

static void build_swing(pycoll_builder *builder) {
    pycoll_build_swing(builder, ALL_AXES);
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

static void add_round_term(pycoll_costing *costing, int axis, pycoll_axis row, int round,
                           bool halves) {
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
        bool swings = costing->schedule->method != PYCOLL_BY_SWING_LATENCY ||
                      brackets_alike(costing->call, row.length);
        double apart = swings ? fabs((double)(int)swing_distance(round)) : ldexp(1, round);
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
    pycoll_narrow_first_term(costing, term, false);
}

void pycoll_add_swing_terms(pycoll_costing *costing, unsigned chosen) {
    int axis[PYCOLL_MAX_AXES], rounds[PYCOLL_MAX_AXES], most_rounds = 0, left = 0;
    int axes = list_axes(costing->grid, costing->first_axis, chosen, axis);
    pycoll_axis row[PYCOLL_MAX_AXES];

    for (int turn = 0; turn < axes; turn++) {
        row[turn] = costing->grid ? costing->grid->axis[axis[turn]]
                                  : (pycoll_axis){costing->setup->embedding->nodes, true};
        int length = row[turn].length;
        rounds[turn] = rounds_on(length);
        most_rounds = rounds[turn] > most_rounds ? rounds[turn] : most_rounds;
        left += rounds[turn];
        if (!is_direct(length) && length > 1 << rounds[turn])
            pycoll_add_term(costing, axis[turn], 1, costing->bytes)->sharing =
                costing->opposed ? 2 : 1;
    }
    for (int round = 0, earlier = 0; round < most_rounds; round++) {
        for (int turn = 0; turn < axes; turn++) {
            if (round >= rounds[turn])
                continue;
            bool halves = round_halves(costing->schedule, left--);
            add_round_term(costing, axis[turn], row[turn], round, halves);
            earlier =
                halves && !is_direct(row[turn].length) ? pycoll_cost_halving(costing, earlier) : 0;
        }
    }
}

void pycoll_swing_cost_terms(pycoll_costing *costing) {
    pycoll_add_swing_terms(costing, ALL_AXES);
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
static bool may_swap(const pycoll_call *call) {
    return call->sums != PYCOLL_NARROW;
}

static pycoll_fitness latency_applies(const pycoll_setup *setup, const pycoll_call *call,
                                      bool flat) {
    return may_swap(call) ? applies(setup, call, flat) : PYCOLL_UNFIT;
}

static const pycoll_grid *grid(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return schedule->flat ? NULL : &setup->embedding->torus;
}

static pycoll_fragment_shape latency_shape(const pycoll_setup *setup,
                                           const pycoll_schedule *schedule) {
    (void)setup, (void)schedule;
    return (pycoll_fragment_shape){.messages = 1, .operands = LONGEST_DIRECT_AXIS};
}

/* The operands that wait come to a whole fragment. Where a length is no power of two, so may the
 * inbox; and more, if a direct round swaps. */
static pycoll_fragment_shape bandwidth_shape(const pycoll_setup *setup,
                                             const pycoll_schedule *schedule) {
    size_t operands = schedule->swaps > 0 ? 2 + LONGEST_DIRECT_AXIS : 4;
    return (pycoll_fragment_shape){
        .messages = 2, .operands = pycoll_is_power_of_two(setup->embedding->nodes) ? 2 : operands};
}

/* The lanes' additions take turns, so the lanes come out of them one after another. The first would
 * then take the links with long messages, while the last still has short ones to send. */
static pycoll_pacing pacing(const pycoll_setup *setup, const pycoll_call *call) {
    const pycoll_embedding *embedding = setup->embedding;
    bool is_regular = embedding->most_local == 1 && call->collective == PYCOLL_ALLREDUCE;
    for (int axis = 0; axis < embedding->torus.axes; axis++) {
        int length = embedding->torus.axis[axis].length;
        is_regular &= pycoll_is_power_of_two(length) || is_direct(length);
    }
    return is_regular ? PYCOLL_END_TOGETHER : PYCOLL_UNPACED;
}

static int count_rounds(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    if (schedule->flat)
        return rounds_on(embedding->nodes);
    int rounds = 0;
    for (int axis = 0; axis < embedding->torus.axes; axis++)
        rounds += rounds_on(embedding->torus.axis[axis].length);
    return rounds;
}

/* Each round that swaps saves a step, which only shows in a call of one fragment a slot. */
static void cut_with_swaps(const pycoll_setup *setup, const pycoll_call *call,
                           pycoll_schedule *best) {
    int most = (int)fmin(MOST_SWAPS, count_rounds(setup, best) - 1);
    pycoll_cut_pipeline(setup, call, best);
    if (!may_swap(call) || pycoll_most_fragments_in_slot(best) > 1 ||
        best->seconds > 2 * best->rival_s)
        return;
    for (pycoll_schedule trial = *best; trial.swaps++ < most; *best = trial) {
        trial.rival_s = best->seconds;
        pycoll_cut_pipeline(setup, call, &trial);
        if (trial.seconds >= best->seconds)
            break;
    }
}

const pycoll_method_entry pycoll_by_swing_bandwidth = {
    .name = "swing (bandwidth)",
    .applies = applies,
    .has_flat_form = true,
    .reduce = build_swing,
    .grid = grid,
    .pacing = pacing,
    .shape = bandwidth_shape,
    .cut = cut_with_swaps,
    .cost_terms = pycoll_swing_cost_terms,
    .changes_links = true,
};

const pycoll_method_entry pycoll_by_swing_latency = {
    .name = "swing (latency)",
    .applies = latency_applies,
    .has_flat_form = true,
    .reduce = build_swing,
    .grid = grid,
    .shape = latency_shape,
    .cost_terms = pycoll_swing_cost_terms,
};
