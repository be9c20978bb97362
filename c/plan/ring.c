/* Rings, axis by axis. On an axis of d nodes, a range of n bytes takes d - 1 steps each way.
 * A cycle puts n(d - 1)/d bytes on each link of one direction; a line puts n on all links. */
#include "plan/phase.h"

static void distribute_round_cycle(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int length = row->length, forward = phase->as.direction > 0 ? 1 : length - 1;
    int backward = length - forward;
    int given = (int)(((size_t)row->position + index * (size_t)backward) % (size_t)length);
    int next = pycoll_rank_at(phase->plan, row, (row->position + forward) % length);
    int previous = pycoll_rank_at(phase->plan, row, (row->position + backward) % length);
    pycoll_range block = pycoll_part(phase->range, length, given);

    pycoll_step_copy(phase, step, block);
    pycoll_step_send(phase, step, next, block, 0);
    pycoll_step_receive(phase, step, previous,
                        pycoll_part(phase->range, length, (given + backward) % length), 0,
                        index + 1 < phase->steps);
}

/* Every block moves away from its owner in both directions, one node a step. */
static void distribute_along_line(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int length = row->length, here = row->position, distance = (int)index;

    if (distance == 0)
        pycoll_step_copy(phase, step, phase->kept);
    for (int side = -1; side <= 1; side += 2) {
        if (here + side < 0 || here + side >= length)
            continue;
        int peer = pycoll_rank_at(phase->plan, row, here + side);
        int given = here - side * distance, taken = here + side * (distance + 1);
        if (given >= 0 && given < length) {
            pycoll_range block = pycoll_part(phase->range, length, given);
            if (distance > 0)
                pycoll_step_copy(phase, step, block);
            pycoll_step_send(phase, step, peer, block, 0);
        }
        if (taken >= 0 && taken < length)
            pycoll_step_receive(phase, step, peer, pycoll_part(phase->range, length, taken), 0,
                                here - side >= 0 && here - side < length);
    }
}

/* A node gives on every block but the next node's, and takes every block but its own. */
static void summarise_cycle(const pycoll_phase *phase, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int next = (row->position + phase->as.direction + row->length) % row->length;
    int previous = (row->position - phase->as.direction + row->length) % row->length;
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
    pycoll_phase *phase =
        pycoll_add_phase(builder, closed ? distribute_round_cycle : distribute_along_line,
                         pycoll_part(builder->range, row.length, row.position));
    size_t sides = closed || row.length == 2 ? 1 : 2;
    phase->summarise = closed ? summarise_cycle : summarise_line;
    phase->row = row;
    phase->as.direction = builder->cursor->lane->direction;
    phase->steps = phase->range.count ? (size_t)row.length - 1 : 0;
    phase->inbox = sides * pycoll_part(phase->range, row.length, 0).count;
}

static int axis_in_turn(const pycoll_builder *builder, const pycoll_grid *grid, int turn) {
    return (builder->cursor->lane->first_axis + turn) % grid->axes;
}

void pycoll_build_rings(pycoll_builder *builder, const pycoll_grid *grid) {
    for (int turn = 0; turn < grid->axes; turn++) {
        int axis = axis_in_turn(builder, grid, turn);
        build_ring(builder, pycoll_axis_row(builder->plan, grid, axis), grid->axis[axis].closed);
    }
}

/* Read as a broadcast: chains carry everything along the root's row, a block from each of those
 * nodes across the root's plane, and so on. Rings then fill in the rows that no chain served. The
 * root's busiest link carries 1 + 1/d + 1/d^2 + ... times its lane's share. */
void pycoll_build_rooted_rings(pycoll_builder *builder, const pycoll_grid *grid, int root_node) {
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
    for (int turn = grid->axes - 1; turn >= first_chain; turn--) {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a grid has at most that many axes. */
        builder->range = ranges[turn];
        pycoll_build_chain(builder, rows[turn],
                           grid->axis[axis_in_turn(builder, grid, turn)].closed, root_at[turn]);
    }
}
