/* A reduce_scatter that spares the memory, for long parts on a torus. It is neighbour-only.
 *
 * Round a ring, every node adds: it reads two operands and writes one, beside the network's read
 * and write. That, and not the links, then sets the pace. Here each part is summed along a spanning
 * tree in which most nodes are leaves, which only send. Rows form strips of three:
 *
 *     o   o   o   o
 *     |   |   |   |       A strip's middle row takes in the two others, and carries the sum to the
 *     o - o - o - o       owner's column. That carries it to the owner's place in the plane, and so
 *     |   |   |   |       on along any further axes.
 *     @   o   o   o
 *
 * All owners have the same tree, shifted. So a step is one place in the tree: each rank takes it
 * for one part, and the places of its children for others. With a third of the places adding, n
 * bytes take (2 + 5/3)n of memory traffic in place of 5n. The links carry what they do in `torus`,
 * but in p - 1 messages of one piece each. */
#include "plan/ring.h"

#include <math.h>

enum { STRIP_ROWS = 3 };

/* Hops to the owner, along each axis in the order of the lane. */
typedef struct {
    int hops[PYCOLL_MAX_AXES];
} spot;

typedef struct {
    const pycoll_phase *phase;
    const pycoll_grid *grid;
    pycoll_row rows[PYCOLL_MAX_AXES]; /* through this rank, in the same order */
} walk;

static walk start_walk(const pycoll_phase *phase) {
    walk tree = {.phase = phase, .grid = &phase->plan->setup->embedding->torus};
    for (int turn = 0; turn < tree.grid->axes; turn++)
        tree.rows[turn] = pycoll_axis_row(
            phase->plan, tree.grid, (phase->cursor->lane->first_axis + turn) % tree.grid->axes);
    return tree;
}

static int position_ahead(const walk *tree, int turn, int hops) {
    const pycoll_row *row = &tree->rows[turn];
    return (row->position + hops * tree->phase->cursor->lane->direction + row->length) %
           row->length;
}

static int rank_ahead(const walk *tree, int turn, int hops) {
    return pycoll_rank_at(tree->phase->plan, &tree->rows[turn], position_ahead(tree, turn, hops));
}

/* The part for which this rank is at `here`. */
static pycoll_range part_at(const walk *tree, spot here) {
    int cell = 0;
    for (int turn = 0; turn < tree->grid->axes; turn++)
        cell += position_ahead(tree, turn, here.hops[turn]) * tree->rows[turn].stride;
    return pycoll_block(tree->phase, tree->phase->row.length, cell);
}

static bool is_middle(int row, int rows) {
    return row % STRIP_ROWS == 1 || (row % STRIP_ROWS == 0 && row + 1 == rows);
}

typedef struct {
    int turn, hops;
} edge;

static int list_children(const walk *tree, spot here, edge *children) {
    int row = here.hops[1], rows = tree->rows[1].length, count = 0;
    bool in_middle = is_middle(row, rows);
    for (int turn = 0; turn < tree->grid->axes; turn++) {
        if (here.hops[turn] + 1 < tree->rows[turn].length && (turn > 0 || in_middle))
            children[count++] = (edge){turn, 1};
        if (here.hops[turn] > 0)
            break;
    }
    if (here.hops[0] > 0 && row % STRIP_ROWS == 1) {
        children[count++] = (edge){1, -1};
        if (row + 1 < rows)
            children[count++] = (edge){1, 1};
    }
    return count;
}

/* A sum waits for its parent's step in one of two places that take turns on each axis. */
static size_t place_of(const walk *tree, spot here) {
    int turn = 0;
    while (turn + 1 < tree->grid->axes && here.hops[turn] == 0)
        turn++;
    return (size_t)(2 * turn + here.hops[turn] % 2) * tree->phase->transit_origin;
}

static void distribute(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    walk tree = start_walk(phase);
    spot here = {0};
    for (int turn = 0; turn < tree.grid->axes; index /= (size_t)tree.rows[turn++].length)
        here.hops[turn] = (int)(index % (size_t)tree.rows[turn].length);

    edge children[PYCOLL_MAX_AXES], theirs[PYCOLL_MAX_AXES];
    int count = list_children(&tree, here, children);
    pycoll_range part = part_at(&tree, here);
    if (count > 0)
        pycoll_step_copy(phase, step, part, place_of(&tree, here));
    for (const edge *down = children; down < children + count; down++) {
        spot child = here;
        child.hops[down->turn] += down->hops;
        pycoll_step_send(phase, step, rank_ahead(&tree, down->turn, -down->hops), part,
                         place_of(&tree, here));
        pycoll_step_receive(phase, step, rank_ahead(&tree, down->turn, down->hops),
                            part_at(&tree, child), place_of(&tree, child),
                            list_children(&tree, child, theirs) > 0);
    }
}

static size_t most_children(const pycoll_grid *grid) {
    return pycoll_max(STRIP_ROWS, (size_t)grid->axes);
}

static void build(pycoll_builder *builder) {
    const pycoll_embedding *embedding = builder->plan->setup->embedding;
    int cell = embedding->torus.cell_of[embedding->node_of[builder->plan->rank]];
    pycoll_phase *phase = pycoll_add_splitting_phase(builder, distribute, embedding->nodes, cell);
    size_t piece = phase->kept.count;
    phase->row = pycoll_flat_row(builder->plan);
    phase->steps = (size_t)embedding->nodes;
    phase->inbox = most_children(&embedding->torus) * piece;
    phase->transit_origin = piece;
    phase->stage_units = (1 + 2 * (size_t)embedding->torus.axes) * piece;
}

static int owner(const pycoll_plan *plan, const pycoll_lane *lane, int part) {
    (void)lane;
    return plan->setup->embedding->torus.node_at[part];
}

static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    const pycoll_grid *grid = &setup->embedding->torus;
    return (pycoll_fragment_shape){.messages = (size_t)setup->embedding->nodes,
                                   .operands = most_children(grid),
                                   .staged = 1 + 2 * (size_t)grid->axes};
}

/* The part of a tree's places that lie in a middle row, off the owner's column. */
static double middle_share(const pycoll_grid *grid, int first_axis) {
    double length = grid->axis[first_axis].length;
    double rows = grid->axis[(first_axis + 1) % grid->axes].length;
    return (1 - 1 / length) * ceil(rows / STRIP_ROWS) / rows;
}

/* Middle rows send along the lane's first axis, and nearly all other places along its second. A sum
 * of k messages and the rank's own piece has the memory traffic of (k + 2)/3 additions. */
static void cost_terms(pycoll_costing *costing) {
    const pycoll_grid *grid = costing->grid;
    int axis = costing->first_axis, before = (axis + grid->axes - 1) % grid->axes;
    double nodes = costing->setup->embedding->nodes;
    double adding = middle_share(grid, axis) + 1.0 / grid->axis[axis].length;
    pycoll_cost_term *term = pycoll_add_term(costing, axis, adding * nodes, costing->bytes / nodes);
    term->sends = (nodes - 1) / term->steps;
    /* A lone slot's step waits for the fullest of its links, however few messages it has itself. */
    term->links = term->sends / (costing->schedule->window > 1 ? 1 : STRIP_ROWS);
    term->adds = (term->sends + 2) / 3;
    term->sharing = term->sends * (middle_share(grid, axis) + 1 - middle_share(grid, before));
}

/* A leaf must be able to send its piece from where it lies. */
static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_grid *grid = &setup->embedding->torus;
    bool fits = call->collective == PYCOLL_REDUCE_SCATTER && call->total == 0 &&
                call->sums == PYCOLL_ACCURATE && !pycoll_call_has_partial_form(call) &&
                pycoll_is_free_choice(call) && setup->embedding->most_local == 1 && grid->axes > 1;
    for (int axis = 0; axis < grid->axes; axis++)
        fits &= grid->axis[axis].closed && grid->axis[axis].length >= STRIP_ROWS;
    return pycoll_competes_if(fits);
}

const pycoll_method_entry pycoll_by_strips = {
    .name = "strips",
    .applies = applies,
    .reduce = build,
    .owner = owner,
    .grid = pycoll_torus_grid,
    .shape = shape,
    .cost_terms = cost_terms,
};
