/* Several spanning trees at once, each with an equal share of the vector. It serves any connected
 * set of nodes, such as a box with holes. topology/packing.c finds trees that keep out of each
 * other's way.
 *
 *     o===o---o      Each lane runs the pipeline of tree.c on a tree of its own. With k trees, two
 *     |   ‖   ‖      to a link, an allreduce of n bytes puts 2n/k bytes on a link each way, and
 *     o===o===o      takes 2(height + n/kc) steps with chunks of c.
 *
 * An element passes through no more additions in a row than a tree is high, which is little more
 * than the radius of the job. An allgather collects the parts at each root and broadcasts them. The
 * parts lie in the tree's preorder, so a subtree's are one range, and nearly all subtrees are
 * small: the call costs little more than the broadcast, which is n/k bytes on a link. */
#include "plan/cost.h"
#include "plan/tree.h"

#include <math.h>

static int lanes(const pycoll_setup *setup, const pycoll_call *call) {
    const pycoll_embedding *embedding = setup->embedding;
    bool one_way = pycoll_has_parts(call) && embedding->fewest_local == embedding->most_local;
    return embedding->forest[one_way ? embedding->forests - 1 : 0].trees;
}

/* The forests differ in their numbers of trees. A single lane takes the first tree of the first. */
static const pycoll_forest *forest_of(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_forest *forests = setup->embedding->forest;
    return &forests[forests[1].trees == schedule->lanes];
}

static const pycoll_ordered_tree *tree_of(const pycoll_plan *plan, const pycoll_lane *lane) {
    return &forest_of(plan->setup, plan->schedule)->tree[lane - plan->schedule->lane];
}

/* All nodes, in the tree's preorder. */
static pycoll_row row_of(const pycoll_plan *plan, const pycoll_ordered_tree *tree) {
    pycoll_row row = pycoll_flat_row(plan);
    row.node_at = tree->node_at;
    row.position = tree->position_of[row.position];
    return row;
}

/* The child of `position` whose subtree holds `below`. */
static int child_towards(const pycoll_ordered_tree *tree, int position, int below) {
    int child = position + 1;
    while (tree->end[child] <= below)
        child = tree->end[child];
    return child;
}

static int parent_of(const pycoll_ordered_tree *tree, int position) {
    int parent = -1;
    for (int above = 0; above != position; above = child_towards(tree, above, position))
        parent = above;
    return parent;
}

/* A pipeline down the lane's tree, hung from position `root`. */
static void build_pipeline(pycoll_builder *builder, const pycoll_ordered_tree *tree, int root) {
    pycoll_row row = row_of(builder->plan, tree);
    int here = row.position, above = parent_of(tree, here), parent = above;
    if (root == here)
        parent = -1;
    else if (root > here && root < tree->end[here])
        parent = child_towards(tree, here, root);

    pycoll_phase *phase = pycoll_build_pipeline(builder, &row, parent);
    if (above >= 0 && above != parent)
        pycoll_add_child(phase, &row, above);
    for (int child = here + 1; child < tree->end[here]; child = tree->end[child])
        if (child != parent)
            pycoll_add_child(phase, &row, child);
}

/* The parts of the nodes in the subtree at `position`. */
static pycoll_range parts_below(const pycoll_phase *phase, int position) {
    int nodes = phase->row.length, last = phase->as.gather.tree->end[position] - 1;
    size_t begin = pycoll_block(phase, nodes, position).begin;
    pycoll_range last_part = pycoll_block(phase, nodes, last);
    return (pycoll_range){begin, last_part.begin + last_part.count - begin};
}

static size_t first_chunk(const pycoll_phase *phase, pycoll_range parts) {
    return (parts.begin - phase->range.begin) / phase->plan->schedule->chunk;
}

static size_t chunks_in(const pycoll_phase *phase, pycoll_range parts) {
    size_t end = parts.begin + parts.count - phase->range.begin;
    return pycoll_ceil_div(end, phase->plan->schedule->chunk) - first_chunk(phase, parts);
}

/* What `parts` have in chunk `index` of the whole range. All nodes cut at the same places. */
static pycoll_range within_chunk(const pycoll_phase *phase, pycoll_range parts, size_t index) {
    pycoll_range chunk = pycoll_piece(phase->range, phase->plan->schedule->chunk, index);
    size_t begin = pycoll_max(chunk.begin, parts.begin);
    size_t end = pycoll_min(chunk.begin + chunk.count, parts.begin + parts.count);
    return (pycoll_range){begin, end > begin ? end - begin : 0};
}

/* A node passes its subtree's parts up in order, a chunk a step. The root passes nothing on, so it
 * hears all its children at once. Run backwards, this scatters the sums: no step keeps an operand
 * of its own. */
static void gather_up(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_ordered_tree *tree = phase->as.gather.tree;
    int here = phase->row.position;
    pycoll_range all = parts_below(phase, here);
    if (here > 0 && index > 0)
        pycoll_step_send(phase, step, phase->as.gather.parent,
                         within_chunk(phase, all, first_chunk(phase, all) + index - 1), 0);
    for (int child = here + 1; child < tree->end[here]; child = tree->end[child]) {
        pycoll_range theirs = parts_below(phase, child);
        size_t chunk = first_chunk(phase, here > 0 ? all : theirs) + index;
        pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, &phase->row, child),
                            within_chunk(phase, theirs, chunk), 0, true);
    }
}

static void build_gather(pycoll_builder *builder, const pycoll_ordered_tree *tree) {
    pycoll_row row = row_of(builder->plan, tree);
    pycoll_phase *phase = pycoll_add_splitting_phase(builder, gather_up, row.length, row.position);
    phase->row = row;
    phase->as.gather.tree = tree;
    pycoll_range all = parts_below(phase, row.position);
    phase->steps = chunks_in(phase, all) + 1;
    if (row.position > 0) {
        phase->as.gather.parent =
            pycoll_rank_at(builder->plan, &row, parent_of(tree, row.position));
        phase->inbox = pycoll_min(phase->range.count, builder->plan->schedule->chunk);
    }
}

static void build_to_owners(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_ordered_tree *tree = tree_of(plan, builder->cursor->lane);
    pycoll_range share = builder->range;
    build_pipeline(builder, tree, 0);
    if (pycoll_has_parts(&plan->call) && pycoll_ends_at_owners(plan->setup, plan->schedule)) {
        builder->range = share;
        build_gather(builder, tree);
    }
}

static void build_to_root(pycoll_builder *builder, int root_node) {
    const pycoll_ordered_tree *tree = tree_of(builder->plan, builder->cursor->lane);
    build_pipeline(builder, tree, tree->position_of[root_node]);
}

static int owner(const pycoll_plan *plan, const pycoll_lane *lane, int part) {
    return tree_of(plan, lane)->node_at[part];
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_forest *forest = forest_of(costing->setup, costing->schedule);
    bool rooted = pycoll_call_has_root(costing->call), alone = costing->schedule->lanes == 1;
    bool gathers =
        pycoll_has_parts(costing->call) && pycoll_ends_at_owners(costing->setup, costing->schedule);
    int depth = (int)fmin(forest->height * (rooted ? 2 : 1), costing->setup->embedding->nodes - 1);
    pycoll_cost_term *term =
        pycoll_add_pipeline_term(costing, costing->lane, costing->bytes, depth);
    double children =
        alone ? forest->max_children : forest->children_on_node / (double)forest->trees;
    term->adds = children;
    term->sends = children;
    if (gathers)
        term->steps += term->rounds / 2 + depth;
    if (alone)
        return;
    term->sharing = gathers ? forest->gather_load : rooted ? forest->trees_on_link : 1;
    term->both_ways = forest->trees_on_link;
}

static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_forest *forest = forest_of(setup, schedule);
    return (pycoll_fragment_shape){4 * (size_t)forest->height, (size_t)forest->max_children + 1,
                                   forest->height, 0};
}

/* Those who ask for the torus want all links busy. Where there is a forest, it has few axes or
 * none.
 */
static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    return pycoll_competes_if(pycoll_is_routed(setup, call) && setup->embedding->forests > 0 &&
                              (call->algorithm == PYCOLL_TORUS || pycoll_is_free_choice(call)));
}

const pycoll_method_entry pycoll_by_forest = {
    .name = "forest",
    .applies = applies,
    .reduce = build_to_owners,
    .reduce_to_root = build_to_root,
    .owner = owner,
    .lanes = lanes,
    .shape = shape,
    .cost_terms = cost_terms,
};
