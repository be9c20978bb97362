/* Each collective as a program of phases for one fragment.
 *
 * An algorithm builds the phases that reduce a range down to one owner for each element. A
 * reduce_scatter and a reduce run those; an allgather and a broadcast run them backwards, which
 * distributes; an allreduce does both. */
#include "plan/phase.h"

/* A buffer, and the offset in it at which the fragment's ranges start. */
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

/* Make the phases from `first` on reduce `from` into `to`. */
static void combine(pycoll_builder *builder, int first, place from, place to) {
    for (int at = first; at < builder->cursor->phases; at++) {
        pycoll_phase *phase = &builder->cursor->program[at];
        wire(phase, PYCOLL_COMBINE, from, to);
        if (phase->combines)
            from = to;
    }
}

/* Append the phases from `first` up to `end` in reverse, to distribute within `where`. */
static void distribute_back(pycoll_builder *builder, int first, int end, place where) {
    pycoll_cursor *cursor = builder->cursor;
    for (int at = end - 1; at >= first; at--) {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): PYCOLL_MAX_PHASES is ample. */
        if (cursor->program[at].symmetric)
            continue;
        cursor->program[cursor->phases] = cursor->program[at];
        wire(&cursor->program[cursor->phases++], PYCOLL_COPY, where, where);
    }
}

/* Turn the phases from `first` on round, so that they only distribute. */
static void distribute_instead(pycoll_builder *builder, int first, place where) {
    pycoll_phase *program = builder->cursor->program;
    for (int low = first, high = builder->cursor->phases - 1; low <= high; low++, high--) {
        pycoll_phase swapped = program[low];
        program[low] = program[high];
        program[high] = swapped;
        wire(&program[low], PYCOLL_COPY, where, where);
        wire(&program[high], PYCOLL_COPY, where, where);
    }
}

static void build_network(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    switch (plan->schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        pycoll_build_rings(builder, grid);
        break;
    case PYCOLL_BY_TREE:
        pycoll_build_tree(builder, -1);
        break;
    case PYCOLL_BY_SWING_BANDWIDTH:
    case PYCOLL_BY_SWING_LATENCY:
        pycoll_build_swing(builder, grid);
        break;
    case PYCOLL_BY_AGGREGATORS:
        pycoll_build_direct(builder, pycoll_flat_row(plan), plan->setup->aggregators,
                            plan->setup->embedding->nodes);
        break;
    default:
        break;
    }
}

/* The ranks of each node that carry a share across the network: as many as every node has. */
static int leaders(const pycoll_plan *plan) {
    return plan->schedule->method == PYCOLL_BY_AGGREGATORS ? 1
                                                           : plan->setup->embedding->fewest_local;
}

static void build_to_owners(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    pycoll_row node = pycoll_node_row(plan);
    if (plan->schedule->method == PYCOLL_BY_NODE_AT_ONCE)
        pycoll_build_all_at_once(builder, node);
    else if (node.length > 1)
        pycoll_build_direct(builder, node, leaders(plan), 0);
    if (builder->range.count > 0)
        build_network(builder);
}

static void build_to_root(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    int root_node = embedding->node_of[plan->call.root];
    bool beside_root = embedding->node_of[plan->rank] == root_node;
    pycoll_row node = pycoll_node_row(plan);
    pycoll_range fragment = builder->range;

    if (node.length > 1 && !beside_root)
        pycoll_build_direct(builder, node, leaders(plan), 0);
    if (embedding->nodes > 1 && node.position < leaders(plan)) {
        builder->range = pycoll_part(fragment, leaders(plan), node.position);
        if (grid)
            pycoll_build_rooted_rings(builder, grid, root_node);
        else
            pycoll_build_tree(builder, root_node);
    }
    if (node.length > 1 && beside_root) {
        builder->range = fragment;
        pycoll_build_direct(builder, node, 1, embedding->local_of[plan->call.root]);
    }
}

static void move(pycoll_builder *builder, pycoll_range range, place from, place to) {
    bool reduces = pycoll_call_reduces(&builder->plan->call);
    wire(pycoll_build_move(builder, range), reduces ? PYCOLL_COMBINE : PYCOLL_COPY, from, to);
}

static void allreduce(pycoll_builder *builder, place in, place out, bool staged) {
    /* A node's ranks reduce their values straight into the stage. */
    if (staged && pycoll_node_row(builder->plan).length == 1) {
        move(builder, builder->range, in, stage);
        in = stage;
    }
    int first = builder->cursor->phases;
    build_to_owners(builder);
    int end = builder->cursor->phases;
    combine(builder, first, in, staged ? stage : out);
    if (staged)
        move(builder, builder->range, stage, out);
    distribute_back(builder, first, end, out);
    if (builder->plan->schedule->method == PYCOLL_BY_NODE)
        builder->cursor->program[first].returns_result = builder->cursor->program[first].steps == 1;
}

static void aggregate(pycoll_builder *builder, bool staged) {
    place out = {PYCOLL_OUT, 0};
    build_network(builder);
    combine(builder, 0, staged ? stage : out, out);
    distribute_back(builder, 0, 1, out);
}

static void reduce(pycoll_builder *builder, place in, place out, bool staged) {
    pycoll_range fragment = builder->range;
    if (staged)
        move(builder, fragment, in, stage);
    int first = builder->cursor->phases;
    build_to_root(builder);
    combine(builder, first, staged ? stage : in, staged ? stage : out);
    if (staged && builder->plan->rank == builder->plan->call.root)
        move(builder, fragment, stage, out);
}

/* A reduce_scatter or an allgather on one node, where the parts already lie in their owners' order
 * and one fragment covers them all. */
static void parts_within_node(pycoll_builder *builder, place in, place out) {
    const pycoll_plan *plan = builder->plan;
    size_t units = builder->range.count;
    bool reduces = pycoll_call_reduces(&plan->call);

    (reduces ? &out : &in)->origin -= (size_t)plan->rank * units;
    builder->range.count = (size_t)plan->setup->embedding->ranks * units;
    build_to_owners(builder);
    wire(&builder->cursor->program[0], reduces ? PYCOLL_COMBINE : PYCOLL_COPY, in, out);
}

/* Across nodes, the stage puts the parts in their owners' order. Where the owners are not the ranks
 * that want them, a whole allreduce stands in: for an allgather, a bitwise or with zeros. */
static void parts_across_nodes(pycoll_builder *builder, place in, place out) {
    const pycoll_plan *plan = builder->plan;
    bool reduces = pycoll_call_reduces(&plan->call);
    bool half = pycoll_ends_at_owners(plan->setup, plan->schedule);
    const pycoll_lane *order = half ? builder->cursor->lane : NULL;
    size_t piece = builder->range.count;
    pycoll_range own = {(size_t)plan->rank * piece, piece};
    pycoll_phase *load = NULL;

    builder->range.count = (size_t)plan->setup->embedding->ranks * piece;
    if (reduces) {
        wire(pycoll_build_parts(builder, order, piece), PYCOLL_COMBINE, in, stage);
    } else {
        if (!half)
            wire(pycoll_build_move(builder, builder->range), PYCOLL_CLEAR, stage, stage);
        load = pycoll_build_move(builder, own);
    }

    int first = builder->cursor->phases;
    build_to_owners(builder);
    if (half)
        own = builder->range;
    if (reduces || !half)
        combine(builder, first, stage, stage);
    if (!half)
        distribute_back(builder, first, builder->cursor->phases, stage);

    if (reduces) {
        move(builder, own, stage, (place){out.buffer, out.origin - own.begin});
        return;
    }
    if (half)
        distribute_instead(builder, first, stage);
    load->range = own;
    wire(load, PYCOLL_COPY, (place){in.buffer, in.origin - own.begin}, stage);
    wire(pycoll_build_parts(builder, order, piece), PYCOLL_COPY, stage, out);
}

static void alone(pycoll_builder *builder, place in, place out) {
    const pycoll_call *call = &builder->plan->call;
    bool makes_truth_values =
        pycoll_call_reduces(call) &&
        (call->dtype == PYCOLL_BOOL || call->op == PYCOLL_LAND || call->op == PYCOLL_LOR);
    wire(pycoll_build_move(builder, builder->range),
         makes_truth_values ? PYCOLL_COMBINE : PYCOLL_COPY, in, out);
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
    /* Partial results only travel if an element is reduced more than once. */
    bool reduces_once = schedule->method == PYCOLL_BY_AGGREGATORS
                            ? embedding->most_local == 1
                            : embedding->nodes == 1 || embedding->ranks == 2;
    return !reduces_once && pycoll_has_partial_form(call->dtype, call->op);
}

void pycoll_build_fragment(pycoll_cursor *cursor, pycoll_range fragment) {
    const pycoll_plan *plan = cursor->plan;
    pycoll_builder builder = {cursor, plan, {0, fragment.count}};
    place in = {PYCOLL_IN, fragment.begin}, out = {PYCOLL_OUT, fragment.begin};
    bool staged = pycoll_is_staged(plan->setup, &plan->call, plan->schedule);
    int ranks = plan->setup->embedding->ranks;

    cursor->phases = 0;
    if (plan->schedule->method == PYCOLL_BY_PAIRS) {
        pycoll_build_pairs(&builder);
        wire(&cursor->program[0], PYCOLL_COPY, in, out);
    } else if (plan->rank >= ranks) {
        aggregate(&builder, staged);
    } else if (ranks == 1 && plan->schedule->method != PYCOLL_BY_AGGREGATORS) {
        alone(&builder, in, out);
    } else if (plan->call.collective == PYCOLL_ALLREDUCE) {
        allreduce(&builder, in, out, staged);
    } else if (plan->call.collective == PYCOLL_REDUCE) {
        reduce(&builder, in, out, staged);
    } else if (plan->call.collective == PYCOLL_BROADCAST) {
        build_to_root(&builder);
        distribute_instead(&builder, 0, out);
    } else if (staged) {
        parts_across_nodes(&builder, in, out);
    } else {
        parts_within_node(&builder, in, out);
    }
}
