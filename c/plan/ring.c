/* Rings, axis by axis: the bucket algorithm, with a lane for each starting axis and direction
 * (Jain and Sabharwal, "Optimal bucket algorithms for large MPI collectives on torus
 * interconnects", ICS 2010). `ring` is the same on one axis that passes through all nodes.
 *
 *     node 0 -> 1 -> 2 -> 3 -> 0    At each step every node passes one block on. After d - 1 steps
 *     block 3    0    1    2        it owns 1/d of the range, which it takes to the next axis.
 *
 * On an axis of d nodes, a range of n bytes takes d - 1 steps each way. A cycle puts n(d - 1)/d
 * bytes on each link of one direction; a line puts n on all links. An allreduce on k closed axes
 * so costs 2 sum(d - 1) latencies + n(p - 1)/(k p) bytes on a link + n(p - 1)/p additions.
 *
 * Each axis has messages d times shorter than the one before, so a fragment should be long. Scratch
 * space only has to hold a message: a block that is longer goes round in segments, one each lap. */
#include "plan/ring.h"

#include "plan/tree.h"

#include <math.h>

enum { PLACES_ON_CYCLE = 2, PLACES_ON_LINE = 5 }; /* for segments, in a compact stage */

/* The segment of the block at `position` that step `index` moves. */
static pycoll_range segment_of(const pycoll_phase *phase, int position, size_t index) {
    return pycoll_segment_of(phase, pycoll_block(phase, phase->row.length, position), index);
}

/* Short sums are half as wide as partial results, and so take half as many laps. */
static size_t longest_short_segment(const pycoll_phase *phase) {
    return phase->as.ring.segment * (phase->laps > 1 ? 2 : 1);
}

/* Where one of the places for segments starts. */
static size_t place_at(const pycoll_phase *phase, size_t place) {
    return place * (phase->from == PYCOLL_SHORT_SUMS ? longest_short_segment(phase)
                                                     : phase->as.ring.segment);
}

static void distribute_round_cycle(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int length = row->length, forward = phase->as.ring.direction > 0 ? 1 : length - 1;
    int backward = length - forward;
    size_t distance = index % ((size_t)length - 1);
    int given = (int)(((size_t)row->position + distance * (size_t)backward) % (size_t)length);
    int next = pycoll_rank_at(phase->plan, row, (row->position + forward) % length);
    int previous = pycoll_rank_at(phase->plan, row, (row->position + backward) % length);
    pycoll_range segment = segment_of(phase, given, index);

    /* In a compact stage, two places take turns to be sent from and received in. */
    size_t sent_at = place_at(phase, distance % 2), received_at = place_at(phase, 1 - distance % 2);

    pycoll_step_copy(phase, step, segment, sent_at);
    pycoll_step_send(phase, step, next, segment, sent_at);
    pycoll_step_receive(phase, step, previous,
                        segment_of(phase, (given + backward) % length, index), received_at,
                        distance + 2 < (size_t)length);
}

/* In a compact stage, the node's own block comes first, and then two places for each direction. */
static size_t place_on_line(const pycoll_phase *phase, int direction, int distance) {
    return place_at(phase, 1 + 2 * (size_t)(direction > 0) + (size_t)distance % 2);
}

/* Every block moves away from its owner in both directions, one node a step. */
static void distribute_along_line(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int length = row->length, here = row->position, distance = (int)(index % ((size_t)length - 1));

    if (distance == 0)
        pycoll_step_copy(phase, step, segment_of(phase, here, index), 0);
    for (int side = -1; side <= 1; side += 2) {
        if (here + side < 0 || here + side >= length)
            continue;
        int peer = pycoll_rank_at(phase->plan, row, here + side);
        int given = here - side * distance, taken = here + side * (distance + 1);
        if (given >= 0 && given < length) {
            pycoll_range segment = segment_of(phase, given, index);
            if (distance > 0)
                pycoll_step_copy(phase, step, segment, place_on_line(phase, side, distance));
            pycoll_step_send(phase, step, peer, segment, place_on_line(phase, side, distance));
        }
        if (taken >= 0 && taken < length)
            pycoll_step_receive(phase, step, peer, segment_of(phase, taken, index),
                                place_on_line(phase, -side, distance + 1),
                                here - side >= 0 && here - side < length);
    }
}

/* A node gives on every block but the next node's, and takes every block but its own. */
static void summarise_cycle(const pycoll_phase *phase, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int next = (row->position + phase->as.ring.direction + row->length) % row->length;
    int previous = (row->position - phase->as.ring.direction + row->length) % row->length;
    size_t all = phase->range.count, theirs = pycoll_part(phase->range, row->length, next).count;
    pycoll_step_send(phase, step, pycoll_rank_at(phase->plan, row, next),
                     (pycoll_range){0, all - theirs}, 0);
    pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, row, previous),
                        (pycoll_range){0, all - phase->kept.count}, 0, false);
}

/* Each block crosses each link once, away from its owner. */
static void summarise_line(const pycoll_phase *phase, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    size_t below = phase->kept.begin - phase->range.begin;
    for (int side = -1; side <= 1; side += 2) {
        if (row->position + side < 0 || row->position + side >= row->length)
            continue;
        int peer = pycoll_rank_at(phase->plan, row, row->position + side);
        size_t beyond = side < 0 ? below : phase->range.count - below - phase->kept.count;
        pycoll_step_send(phase, step, peer, (pycoll_range){0, phase->range.count - beyond}, 0);
        pycoll_step_receive(phase, step, peer, (pycoll_range){0, beyond}, 0, false);
    }
}

static void build_ring(pycoll_builder *builder, pycoll_row row, bool closed) {
    pycoll_phase *phase = pycoll_add_splitting_phase(
        builder, closed ? distribute_round_cycle : distribute_along_line, row.length, row.position);
    size_t sides = closed || row.length == 2 ? 1 : 2;
    phase->summarise = closed ? summarise_cycle : summarise_line;
    phase->row = row;
    phase->as.ring.direction = builder->cursor->lane->direction;

    size_t block = pycoll_largest_block(phase, row.length);
    size_t segment = pycoll_go_in_laps(phase, block, (size_t)row.length - 1);
    phase->as.ring.segment = segment;
    phase->inbox = sides * segment;
    /* The first place is the node's own block. A cycle of one lap is done with it after one step.
     */
    phase->transit_origin = phase->laps == 1 ? 0 : block - (closed ? 0 : segment);
    size_t places = closed ? PLACES_ON_CYCLE : PLACES_ON_LINE;
    phase->stage_units = phase->transit_origin + places * segment;
    if (builder->plan->schedule->short_sums && row.length <= PYCOLL_MOST_SHORT_TERMS)
        phase->short_units = places * longest_short_segment(phase);
}

static int axis_in_turn(const pycoll_builder *builder, const pycoll_grid *grid, int turn) {
    return (builder->cursor->lane->first_axis + turn) % grid->axes;
}

void pycoll_build_ring(pycoll_builder *builder, int axis) {
    const pycoll_grid *grid = pycoll_grid_of(builder->plan->setup, builder->plan->schedule);
    build_ring(builder, pycoll_axis_row(builder->plan, grid, axis), grid->axis[axis].closed);
}

static void build_rings(pycoll_builder *builder) {
    const pycoll_grid *grid = pycoll_grid_of(builder->plan->setup, builder->plan->schedule);
    for (int turn = 0; turn < grid->axes; turn++)
        pycoll_build_ring(builder, axis_in_turn(builder, grid, turn));
}

/* Read as a broadcast: chains carry everything along the root's row, a block from each of those
 * nodes across the root's plane, and so on. Rings then fill in the rows that no chain served. The
 * root's busiest link carries 1 + 1/d + 1/d^2 + ... times its lane's share. */
static void build_rooted_rings(pycoll_builder *builder, int root_node) {
    const pycoll_grid *grid = pycoll_grid_of(builder->plan->setup, builder->plan->schedule);
    pycoll_row rows[PYCOLL_MAX_AXES];
    pycoll_range ranges[PYCOLL_MAX_AXES];
    int root_at[PYCOLL_MAX_AXES];
    int first_chain = 0;

    for (int turn = 0; turn < grid->axes; turn++) {
        rows[turn] = pycoll_axis_row(builder->plan, grid, axis_in_turn(builder, grid, turn));
        root_at[turn] = grid->cell_of[root_node] / rows[turn].stride % rows[turn].length;
        ranges[turn] = turn == 0 ? builder->range
                                 : pycoll_part(ranges[turn - 1], rows[turn - 1].length,
                                               rows[turn - 1].position);
        if (rows[turn].position != root_at[turn])
            first_chain = turn;
    }
    for (int turn = 0; turn < first_chain; turn++)
        build_ring(builder, rows[turn], grid->axis[axis_in_turn(builder, grid, turn)].closed);
    for (int turn = grid->axes; turn-- > first_chain;) {
        builder->range = ranges[turn];
        pycoll_build_chain(builder, rows[turn],
                           grid->axis[axis_in_turn(builder, grid, turn)].closed, root_at[turn]);
    }
}

pycoll_cost_term *pycoll_add_ring_term(pycoll_costing *costing, int axis, double bytes) {
    double length = costing->grid->axis[axis].length;
    pycoll_cost_term *term = pycoll_add_term(costing, axis, length - 1, bytes / length);
    pycoll_narrow_first_term(costing, term, true);
    pycoll_cut_term_into_laps(costing, term);
    if (!costing->grid->axis[axis].closed) {
        /* A link that is the busiest while reducing is the idlest while distributing. */
        term->both_ways = length / (length - 1);
        term->sharing = costing->opposed ? 2 : 1;
        term->sends = length > 2 ? length / (length - 1) : 1;
        term->adds = length > 2 ? (length + 1) / (length - 1) : 1;
    }
    return term;
}

/* The rings run on the rows that no chain serves: they take time, but not the root's. */
static void add_rooted_terms(pycoll_costing *costing) {
    double bytes = costing->bytes;
    for (int turn = 0; turn < costing->grid->axes; turn++) {
        int axis = (costing->first_axis + turn) % costing->grid->axes;
        pycoll_axis row = costing->grid->axis[axis];
        pycoll_add_pipeline_term(costing, axis, bytes, row.length - 1)->sharing =
            costing->opposed && !row.closed ? 2 : 1;
        if (turn + 1 < costing->grid->axes)
            pycoll_add_ring_term(costing, axis, bytes)->elsewhere = true;
        bytes /= row.length;
    }
}

/* Each piece of a block is a message, and a step takes a few of them. */
static void send_by_pieces(pycoll_cost_term *term, double piece_bytes) {
    double pieces = round(term->bytes / piece_bytes), passes = ceil(pieces / PYCOLL_PIECES_AT_ONCE);
    term->bytes = piece_bytes;
    term->steps = term->rounds *= passes;
    term->sends *= pieces / passes;
    term->sharing *= pieces / passes;
}

static void cost_terms(pycoll_costing *costing) {
    if (pycoll_call_has_root(costing->call)) {
        add_rooted_terms(costing);
        return;
    }
    double piece = costing->bytes / costing->setup->embedding->nodes;
    for (int turn = 0; turn < costing->grid->axes; turn++) {
        int axis = (costing->first_axis + turn) % costing->grid->axes;
        pycoll_cost_term *term = pycoll_add_ring_term(costing, axis, costing->bytes);
        costing->bytes /= costing->grid->axis[axis].length;
        if (costing->schedule->unstaged)
            send_by_pieces(term, piece);
    }
}

/* The bytes that must reach an axis to put one byte on each of its links. */
static double capacity(pycoll_axis axis) {
    return axis.closed ? axis.length / (axis.length - 1.0) : 1.0;
}

/* Lanes take the axes in cyclic order, so what reaches an axis is its own lanes' share plus 1/d of
 * what reached the axis before. Equal loads on all links then fix the shares. A root's chains carry
 * whole shares, so those stay equal. */
double pycoll_ring_lane_weight(const pycoll_setup *setup, const pycoll_call *call,
                               const pycoll_schedule *schedule, int lane) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    pycoll_axis before = grid->axis[(lane + grid->axes - 1) % grid->axes];
    if (pycoll_call_has_root(call))
        return 1;
    return capacity(grid->axis[lane % grid->axes]) - capacity(before) / before.length;
}

/* On like axes, lanes that are in step load all links alike at every moment. On others they cannot.
 */
pycoll_pacing pycoll_ring_pacing(const pycoll_setup *setup, const pycoll_call *call) {
    const pycoll_grid *grid = &setup->embedding->torus;
    if (grid->axes == 1 || pycoll_call_has_root(call))
        return PYCOLL_UNPACED;
    for (const pycoll_axis *axis = grid->axis + 1; axis < grid->axis + grid->axes; axis++)
        if (axis->length != grid->axis->length || axis->closed != grid->axis->closed)
            return PYCOLL_IN_FILE;
    return PYCOLL_IN_STEP;
}

pycoll_fragment_shape pycoll_ring_shape(const pycoll_setup *setup,
                                        const pycoll_schedule *schedule) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    pycoll_fragment_shape shape = {.messages = (size_t)setup->embedding->nodes, .operands = 1};
    for (const pycoll_axis *axis = grid->axis; axis < grid->axis + grid->axes; axis++) {
        shape.messages = pycoll_min(shape.messages, (size_t)axis->length);
        shape.operands = axis->closed ? shape.operands : 2;
        shape.depth = axis->length > shape.depth ? axis->length - 1 : shape.depth;
    }
    shape.staged = shape.operands == 1 ? PLACES_ON_CYCLE : PLACES_ON_LINE;
    return shape;
}

static bool has_line(const pycoll_grid *grid) {
    for (int axis = 0; grid->axes > 1 && axis < grid->axes; axis++)
        if (!grid->axis[axis].closed)
            return true;
    return false;
}

static pycoll_fitness ring_applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    /* Around holes, the torus may have lines that cost more than their links gain. */
    bool may_win = pycoll_is_free_choice(call) && has_line(&setup->embedding->torus);
    return pycoll_competes_if(pycoll_is_routed(setup, call) && setup->embedding->ring.axes > 0 &&
                              (call->algorithm == PYCOLL_RING || may_win));
}

static pycoll_fitness torus_applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    return pycoll_competes_if(pycoll_is_routed(setup, call) && setup->embedding->torus.axes > 0 &&
                              (call->algorithm == PYCOLL_TORUS || pycoll_is_free_choice(call)));
}

/* The parts are narrowed down axis by axis, so the lane's last axis varies fastest. */
static int owner(const pycoll_plan *plan, const pycoll_lane *lane, int part) {
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    int position[PYCOLL_MAX_AXES] = {0}, cell = 0;

    for (int turn = grid->axes - 1; turn >= 0; turn--) {
        int axis = (lane->first_axis + turn) % grid->axes;
        position[axis] = part % grid->axis[axis].length;
        part /= grid->axis[axis].length;
    }
    for (int axis = grid->axes - 1; axis >= 0; axis--)
        cell = cell * grid->axis[axis].length + position[axis];
    return grid->node_at[cell];
}

static const pycoll_grid *ring_grid(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    return &setup->embedding->ring;
}

const pycoll_grid *pycoll_torus_grid(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    return &setup->embedding->torus;
}

const pycoll_method_entry pycoll_by_ring = {
    .name = "ring",
    .applies = ring_applies,
    .reduce = build_rings,
    .reduce_to_root = build_rooted_rings,
    .owner = owner,
    .sends_whole_pieces = true,
    .has_segments = true,
    .grid = ring_grid,
    .shape = pycoll_ring_shape,
    .cost_terms = cost_terms,
};

const pycoll_method_entry pycoll_by_torus = {
    .name = "torus",
    .applies = torus_applies,
    .reduce = build_rings,
    .reduce_to_root = build_rooted_rings,
    .owner = owner,
    .sends_whole_pieces = true,
    .has_segments = true,
    .grid = pycoll_torus_grid,
    .lane_weight = pycoll_ring_lane_weight,
    .pacing = pycoll_ring_pacing,
    .shape = pycoll_ring_shape,
    .cost_terms = cost_terms,
};
