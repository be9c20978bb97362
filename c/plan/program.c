/* The five routed collectives, each as a program of phases for one fragment.
 *
 * An algorithm builds the phases that reduce a range down to one owner for each element. A
 * reduce_scatter and a reduce run those; an allgather and a broadcast run them backwards, which
 * distributes; an allreduce does both. Before the network, a node's ranks reduce to its leaders. */
#include "plan/program.h"

#include "plan/direct.h"

static const pycoll_place stage = {PYCOLL_STAGE, 0};

static void build_to_owners(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    pycoll_row node = pycoll_node_row(plan);
    if (node.length > 1)
        pycoll_build_direct(builder, node, pycoll_leaders(plan->setup, plan->schedule), 0);
    if (builder->range.count > 0)
        plan->schedule->entry->reduce(builder);
}

static void build_to_root(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    int leaders = pycoll_leaders(plan->setup, plan->schedule);
    int root_node = embedding->node_of[plan->call.root];
    bool beside_root = embedding->node_of[plan->rank] == root_node;
    pycoll_row node = pycoll_node_row(plan);
    pycoll_range fragment = builder->range;

    if (node.length > 1 && !beside_root)
        pycoll_build_direct(builder, node, leaders, 0);
    if (node.position < leaders) {
        builder->range = pycoll_part(fragment, leaders, node.position);
        plan->schedule->entry->reduce_to_root(builder, root_node);
    }
    if (node.length > 1 && beside_root) {
        builder->range = fragment;
        pycoll_build_direct(builder, node, 1, embedding->local_of[plan->call.root]);
    }
}

static void move(pycoll_builder *builder, pycoll_range range, pycoll_place from, pycoll_place to) {
    bool reduces = pycoll_call_reduces(&builder->plan->call);
    pycoll_wire(pycoll_build_move(builder, range), reduces ? PYCOLL_COMBINE : PYCOLL_COPY, from,
                to);
}

static void allreduce(pycoll_builder *builder, pycoll_place in, pycoll_place out, bool staged) {
    /* A node's ranks reduce their values straight into the stage. */
    if (staged && pycoll_node_row(builder->plan).length == 1) {
        move(builder, builder->range, in, stage);
        in = stage;
    }
    int first = builder->cursor->phases;
    build_to_owners(builder);
    int end = builder->cursor->phases;
    pycoll_wire_reduction(builder, first, in, staged ? stage : out);
    if (staged)
        move(builder, builder->range, stage, out);
    pycoll_distribute_back(builder, first, end, out);
}

static void reduce(pycoll_builder *builder, pycoll_place in, pycoll_place out, bool staged) {
    pycoll_range fragment = builder->range;
    if (staged)
        move(builder, fragment, in, stage);
    int first = builder->cursor->phases;
    build_to_root(builder);
    pycoll_wire_reduction(builder, first, staged ? stage : in, staged ? stage : out);
    if (staged && builder->plan->rank == builder->plan->call.root)
        move(builder, fragment, stage, out);
}

enum { PARTS_AT_ONCE = 16 };

/* The rank that is left with part `index` of the stage once a lane has reduced it. */
static int owner_of_part(const pycoll_plan *plan, const pycoll_lane *lane, int index) {
    if (!lane)
        return index;
    const pycoll_embedding *embedding = plan->setup->embedding;
    int node = plan->schedule->entry->owner(plan, lane, index % embedding->nodes);
    return embedding->members[embedding->first_member[node] + index / embedding->nodes];
}

static void move_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    size_t piece = phase->as.parts.piece, part_units = pycoll_units(&plan->call);
    int first = (int)index * PARTS_AT_ONCE;
    bool loads = phase->to == PYCOLL_STAGE;

    for (int part = first; part < plan->setup->embedding->ranks && part < first + PARTS_AT_ONCE;
         part++) {
        size_t staged = (size_t)part * piece;
        size_t theirs = (size_t)owner_of_part(plan, phase->as.parts.lane, part) * part_units;
        step->receive[step->receives++] =
            (pycoll_transfer){plan->rank,
                              phase->from,
                              phase->to_origin + (loads ? staged : theirs),
                              piece,
                              phase->from_origin + (loads ? theirs : staged),
                              false};
    }
}

static void no_messages(const pycoll_phase *phase, pycoll_step *step) {
    (void)phase, (void)step;
}

static pycoll_phase *build_parts(pycoll_builder *builder, const pycoll_lane *lane, size_t piece) {
    pycoll_phase *phase = pycoll_add_phase(builder, move_parts, builder->range);
    phase->summarise = no_messages;
    phase->as.parts.lane = lane;
    phase->as.parts.piece = piece;
    phase->steps = pycoll_ceil_div((size_t)builder->plan->setup->embedding->ranks, PARTS_AT_ONCE);
    return phase;
}

/* The stage puts the parts in their owners' order. Where the owners are not the ranks
 * that want them, a whole allreduce stands in: for an allgather, a bitwise or with zeros. */
static void parts_across_nodes(pycoll_builder *builder, pycoll_place in, pycoll_place out) {
    const pycoll_plan *plan = builder->plan;
    bool reduces = pycoll_call_reduces(&plan->call);
    bool half = pycoll_ends_at_owners(plan->setup, plan->schedule);
    const pycoll_lane *order = half ? builder->cursor->lane : NULL;
    size_t piece = builder->range.count;
    pycoll_range own = {(size_t)plan->rank * piece, piece};
    pycoll_phase *load = NULL;

    builder->range.count = (size_t)plan->setup->embedding->ranks * piece;
    if (reduces) {
        pycoll_wire(build_parts(builder, order, piece), PYCOLL_COMBINE, in, stage);
    } else {
        if (!half)
            pycoll_wire(pycoll_build_move(builder, builder->range), PYCOLL_CLEAR, stage, stage);
        load = pycoll_build_move(builder, own);
    }

    int first = builder->cursor->phases;
    build_to_owners(builder);
    if (half)
        own = builder->range;
    if (reduces || !half)
        pycoll_wire_reduction(builder, first, stage, stage);
    if (!half)
        pycoll_distribute_back(builder, first, builder->cursor->phases, stage);

    if (reduces) {
        move(builder, own, stage, (pycoll_place){out.buffer, out.origin - own.begin});
        return;
    }
    if (half)
        pycoll_distribute_instead(builder, first, stage);
    load->range = own;
    pycoll_wire(load, PYCOLL_COPY, (pycoll_place){in.buffer, in.origin - own.begin}, stage);
    pycoll_wire(build_parts(builder, order, piece), PYCOLL_COPY, stage, out);
}

void pycoll_build_routed(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    bool staged = pycoll_is_staged(plan->setup, &plan->call, plan->schedule);

    if (plan->call.collective == PYCOLL_ALLREDUCE) {
        allreduce(builder, builder->in, builder->out, staged);
    } else if (plan->call.collective == PYCOLL_REDUCE) {
        reduce(builder, builder->in, builder->out, staged);
    } else if (plan->call.collective == PYCOLL_BROADCAST) {
        build_to_root(builder);
        pycoll_distribute_instead(builder, 0, builder->out);
    } else {
        parts_across_nodes(builder, builder->in, builder->out);
    }
}
