/* Several spanning trees at once, each with an equal share of the vector. It serves any connected
 * set of nodes, such as a box with holes. topology/packing.c finds trees that keep out of each
 * other's way, after Edmonds, "Edge-disjoint branchings", 1973.
 *
 *     o===o---o      Each lane runs the pipeline of tree.c on a tree of its own. With k trees, two
 *     |   ‖   ‖      to a link, an allreduce of n bytes puts 2n/k bytes on a link each way, and
 *     o===o===o      takes 2(height + n/kc) steps with chunks of c.
 *
 * An element passes through no more nodes than a tree is high, which is little more than the radius
 * of the job. */
#include "plan/forest.h"

#include "plan/tree.h"

#include <math.h>

static const pycoll_forest *forest_of(const pycoll_setup *setup) {
    return &setup->embedding->forest[0];
}

static const pycoll_ordered_tree *tree_of(const pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    return &forest_of(plan->setup)->tree[builder->cursor->lane - plan->schedule->lane];
}

pycoll_row pycoll_preorder_row(const pycoll_plan *plan, const pycoll_ordered_tree *tree) {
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

pycoll_ancestry pycoll_ancestry_of(const pycoll_ordered_tree *tree, int position) {
    pycoll_ancestry found = {.parent = -1};
    for (int above = 0; above != position; above = child_towards(tree, above, position))
        found = (pycoll_ancestry){above, found.depth + 1};
    return found;
}

/* A pipeline down the lane's tree, hung from position `root`. */
static void build_pipeline(pycoll_builder *builder, int root) {
    const pycoll_ordered_tree *tree = tree_of(builder);
    pycoll_row row = pycoll_preorder_row(builder->plan, tree);
    int here = row.position, above = pycoll_ancestry_of(tree, here).parent, parent = above;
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

static void build_to_own_root(pycoll_builder *builder) {
    build_pipeline(builder, 0);
}

static void build_to_root(pycoll_builder *builder, int root_node) {
    build_pipeline(builder, tree_of(builder)->position_of[root_node]);
}

static int lanes(const pycoll_setup *setup, const pycoll_call *call) {
    (void)call;
    return forest_of(setup)->trees;
}

/* A node sends or receives once for each child and once for its parent. It adds all children's
 * chunks to its own in one pass, where the model counts three chunks' traffic for an addition. */
pycoll_cost_term *pycoll_add_forest_term(pycoll_costing *costing, const pycoll_forest *forest,
                                         int depth) {
    bool alone = costing->schedule->lanes == 1;
    double trees = forest->trees;
    pycoll_cost_term *term =
        pycoll_add_pipeline_term(costing, costing->lane, costing->bytes, depth);
    term->sends = alone ? forest->max_children : forest->children_on_node / trees;
    term->served = (term->sends + 1) / 2;
    term->adds = (alone ? forest->max_children + 2 : forest->added_on_node / trees) / 3;
    return term;
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_forest *forest = forest_of(costing->setup);
    bool rooted = pycoll_call_has_root(costing->call);
    int depth = (int)fmin(forest->height * (rooted ? 2 : 1), costing->setup->embedding->nodes - 1);
    pycoll_cost_term *term = pycoll_add_forest_term(costing, forest, depth);
    if (!rooted) /* what goes to the children one way comes from them the other */
        term->sends = term->served;
    if (costing->schedule->lanes == 1)
        return;
    term->sharing = rooted ? forest->trees_on_link : 1;
    term->both_ways = forest->trees_on_link;
}

static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    const pycoll_forest *forest = forest_of(setup);
    return (pycoll_fragment_shape){4 * (size_t)forest->height, (size_t)forest->max_children + 1,
                                   forest->height, 0};
}

/* Those who ask for the torus want all links busy, and where there is a forest, the torus has too
 * few axes for that. */
bool pycoll_may_use_forest(const pycoll_setup *setup, const pycoll_call *call) {
    return pycoll_is_routed(setup, call) && setup->embedding->forests > 0 &&
           (call->algorithm == PYCOLL_TORUS || pycoll_is_free_choice(call));
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    return pycoll_competes_if(pycoll_may_use_forest(setup, call));
}

const pycoll_method_entry pycoll_by_forest = {
    .name = "forest",
    .applies = applies,
    .reduce = build_to_own_root,
    .reduce_to_root = build_to_root,
    .lanes = lanes,
    .shape = shape,
    .changes_links = true,
    .cost_terms = cost_terms,
};
