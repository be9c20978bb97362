/* Each collective as a program of phases for one tile.
 *
 * An algorithm lays the phases that fold a range down to one owner for each element. A
 * reduce_scatter and a reduce run those; an allgather and a broadcast run them backwards, which
 * spreads; an allreduce does both. */
#include "plan/phase.h"

/* A buffer, and the offset in it at which the tile's ranges start. */
typedef struct {
    pycoll_buffer buffer;
    size_t origin; /* may have wrapped round: it is only ever added */
} place;

static const place stage = {PYCOLL_STAGE, 0};

static void wire(pycoll_phase *phase, pycoll_action action, place from, place to) {
    phase->action = action;
    phase->from = from.buffer;
    phase->from_origin = from.origin;
    phase->to = to.buffer;
    phase->to_origin = to.origin;
}

/* Make the phases from `first` on fold `from` into `to`. */
static void fold(pycoll_route *route, int first, place from, place to) {
    for (int at = first; at < route->cursor->phases; at++) {
        pycoll_phase *phase = &route->cursor->program[at];
        wire(phase, PYCOLL_FOLD, from, to);
        if (phase->combines)
            from = to;
    }
}

/* Append the phases from `first` up to `end` in reverse, to spread within `where`. */
static void spread_back(pycoll_route *route, int first, int end, place where) {
    pycoll_cursor *cursor = route->cursor;
    for (int at = end - 1; at >= first; at--) {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): PYCOLL_MAX_PHASES is ample. */
        if (cursor->program[at].symmetric)
            continue;
        cursor->program[cursor->phases] = cursor->program[at];
        wire(&cursor->program[cursor->phases++], PYCOLL_COPY, where, where);
    }
}

/* Turn the phases from `first` on round, so that they only spread. */
static void spread_instead(pycoll_route *route, int first, place where) {
    pycoll_phase *program = route->cursor->program;
    for (int low = first, high = route->cursor->phases - 1; low <= high; low++, high--) {
        pycoll_phase swapped = program[low];
        program[low] = program[high];
        program[high] = swapped;
        wire(&program[low], PYCOLL_COPY, where, where);
        wire(&program[high], PYCOLL_COPY, where, where);
    }
}

static void lay_network(pycoll_route *route) {
    const pycoll_plan *plan = route->plan;
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    switch (plan->schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        pycoll_lay_rings(route, grid);
        break;
    case PYCOLL_BY_TREE:
        pycoll_lay_tree(route, -1);
        break;
    case PYCOLL_BY_SWING_BANDWIDTH:
    case PYCOLL_BY_SWING_LATENCY:
        pycoll_lay_swing(route, grid);
        break;
    case PYCOLL_BY_AGGREGATORS:
        pycoll_lay_direct(route, pycoll_flat_row(plan), plan->setup->aggregators,
                          plan->setup->embedding->nodes);
        break;
    default:
        break;
    }
}

/* The ranks of each node that carry a share across the network: as many as every node has. */
static int carriers(const pycoll_plan *plan) {
    return plan->schedule->method == PYCOLL_BY_AGGREGATORS ? 1
                                                           : plan->setup->embedding->fewest_local;
}

static void lay_to_owners(pycoll_route *route) {
    const pycoll_plan *plan = route->plan;
    pycoll_row node = pycoll_node_row(plan);
    if (plan->schedule->method == PYCOLL_BY_NODE_AT_ONCE)
        pycoll_lay_all_at_once(route, node);
    else if (node.length > 1)
        pycoll_lay_direct(route, node, carriers(plan), 0);
    if (route->range.count > 0)
        lay_network(route);
}

static void lay_to_root(pycoll_route *route) {
    const pycoll_plan *plan = route->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    int root_node = embedding->node_of[plan->call.root];
    bool beside_root = embedding->node_of[plan->rank] == root_node;
    pycoll_row node = pycoll_node_row(plan);
    pycoll_range tile = route->range;

    if (node.length > 1 && !beside_root)
        pycoll_lay_direct(route, node, carriers(plan), 0);
    if (embedding->nodes > 1 && node.position < carriers(plan)) {
        route->range = pycoll_part(tile, carriers(plan), node.position);
        if (grid)
            pycoll_lay_rooted_rings(route, grid, root_node);
        else
            pycoll_lay_tree(route, root_node);
    }
    if (node.length > 1 && beside_root) {
        route->range = tile;
        pycoll_lay_direct(route, node, 1, embedding->local_of[plan->call.root]);
    }
}

static void move(pycoll_route *route, pycoll_range range, place from, place to) {
    bool reduces = pycoll_call_reduces(&route->plan->call);
    wire(pycoll_lay_move(route, range), reduces ? PYCOLL_FOLD : PYCOLL_COPY, from, to);
}

static void allreduce(pycoll_route *route, place in, place out, bool staged) {
    /* A node's ranks fold their values straight into the stage. */
    if (staged && pycoll_node_row(route->plan).length == 1) {
        move(route, route->range, in, stage);
        in = stage;
    }
    int first = route->cursor->phases;
    lay_to_owners(route);
    int end = route->cursor->phases;
    fold(route, first, in, staged ? stage : out);
    if (staged)
        move(route, route->range, stage, out);
    spread_back(route, first, end, out);
    if (route->plan->schedule->method == PYCOLL_BY_NODE)
        route->cursor->program[first].returns_result = route->cursor->program[first].steps == 1;
}

static void aggregate(pycoll_route *route, bool staged) {
    place out = {PYCOLL_OUT, 0};
    lay_network(route);
    fold(route, 0, staged ? stage : out, out);
    spread_back(route, 0, 1, out);
}

static void reduce(pycoll_route *route, place in, place out, bool staged) {
    pycoll_range tile = route->range;
    if (staged)
        move(route, tile, in, stage);
    int first = route->cursor->phases;
    lay_to_root(route);
    fold(route, first, staged ? stage : in, staged ? stage : out);
    if (staged && route->plan->rank == route->plan->call.root)
        move(route, tile, stage, out);
}

/* A reduce_scatter or an allgather on one node, where the parts already lie in their owners' order
 * and one tile covers them all. */
static void parts_within_node(pycoll_route *route, place in, place out) {
    const pycoll_plan *plan = route->plan;
    size_t units = route->range.count;
    bool reduces = pycoll_call_reduces(&plan->call);

    (reduces ? &out : &in)->origin -= (size_t)plan->rank * units;
    route->range.count = (size_t)plan->setup->embedding->ranks * units;
    lay_to_owners(route);
    wire(&route->cursor->program[0], reduces ? PYCOLL_FOLD : PYCOLL_COPY, in, out);
}

/* Across nodes, the stage puts the parts in their owners' order. Where the owners are not the ranks
 * that want them, a whole allreduce stands in: for an allgather, a bitwise or with zeros. */
static void parts_across_nodes(pycoll_route *route, place in, place out) {
    const pycoll_plan *plan = route->plan;
    bool reduces = pycoll_call_reduces(&plan->call);
    bool half = pycoll_ends_at_owners(plan->setup, plan->schedule);
    const pycoll_lane *order = half ? route->cursor->lane : NULL;
    size_t piece = route->range.count;
    pycoll_range own = {(size_t)plan->rank * piece, piece};
    pycoll_phase *load = NULL;

    route->range.count = (size_t)plan->setup->embedding->ranks * piece;
    if (reduces) {
        wire(pycoll_lay_parts(route, order, piece), PYCOLL_FOLD, in, stage);
    } else {
        if (!half)
            wire(pycoll_lay_move(route, route->range), PYCOLL_CLEAR, stage, stage);
        load = pycoll_lay_move(route, own);
    }

    int first = route->cursor->phases;
    lay_to_owners(route);
    if (half)
        own = route->range;
    if (reduces || !half)
        fold(route, first, stage, stage);
    if (!half)
        spread_back(route, first, route->cursor->phases, stage);

    if (reduces) {
        move(route, own, stage, (place){out.buffer, out.origin - own.begin});
        return;
    }
    if (half)
        spread_instead(route, first, stage);
    load->range = own;
    wire(load, PYCOLL_COPY, (place){in.buffer, in.origin - own.begin}, stage);
    wire(pycoll_lay_parts(route, order, piece), PYCOLL_COPY, stage, out);
}

static void alone(pycoll_route *route, place in, place out) {
    const pycoll_call *call = &route->plan->call;
    bool makes_truth_values =
        pycoll_call_reduces(call) &&
        (call->dtype == PYCOLL_BOOL || call->op == PYCOLL_LAND || call->op == PYCOLL_LOR);
    wire(pycoll_lay_move(route, route->range), makes_truth_values ? PYCOLL_FOLD : PYCOLL_COPY, in,
         out);
}

bool pycoll_ends_at_owners(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return (schedule->method == PYCOLL_BY_RING || schedule->method == PYCOLL_BY_TORUS) &&
           setup->embedding->fewest_local == setup->embedding->most_local;
}

bool pycoll_is_staged(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    if (call->collective != PYCOLL_ALLREDUCE)
        return embedding->nodes > 1 && (pycoll_has_parts(call) || pycoll_call_reduces(call));
    /* Partial results only travel if an element is folded more than once. */
    bool folds_once = schedule->method == PYCOLL_BY_AGGREGATORS
                          ? embedding->most_local == 1
                          : embedding->nodes == 1 || embedding->ranks == 2;
    return !folds_once && pycoll_has_partial_form(call->dtype, call->op);
}

void pycoll_lay_tile(pycoll_cursor *cursor, pycoll_range tile) {
    const pycoll_plan *plan = cursor->plan;
    pycoll_route route = {cursor, plan, {0, tile.count}};
    place in = {PYCOLL_IN, tile.begin}, out = {PYCOLL_OUT, tile.begin};
    bool staged = pycoll_is_staged(plan->setup, &plan->call, plan->schedule);
    int ranks = plan->setup->embedding->ranks;

    cursor->phases = 0;
    if (plan->schedule->method == PYCOLL_BY_PAIRS) {
        pycoll_lay_pairs(&route);
        wire(&cursor->program[0], PYCOLL_COPY, in, out);
    } else if (plan->rank >= ranks) {
        aggregate(&route, staged);
    } else if (ranks == 1 && plan->schedule->method != PYCOLL_BY_AGGREGATORS) {
        alone(&route, in, out);
    } else if (plan->call.collective == PYCOLL_ALLREDUCE) {
        allreduce(&route, in, out, staged);
    } else if (plan->call.collective == PYCOLL_REDUCE) {
        reduce(&route, in, out, staged);
    } else if (plan->call.collective == PYCOLL_BROADCAST) {
        lay_to_root(&route);
        spread_instead(&route, 0, out);
    } else if (staged) {
        parts_across_nodes(&route, in, out);
    } else {
        parts_within_node(&route, in, out);
    }
}
