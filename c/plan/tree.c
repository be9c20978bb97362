/* A pipeline down a spanning tree, or down a chain. It serves any connected set of nodes.
 *
 *         root    chunk 3        While a node passes one chunk to its children, it receives the
 *         /  \                   next from its parent. Run backwards, it adds its children's chunks
 *        o    o   chunk 2        to its own and sends the sum up.
 *       / \    \
 *      o   o    o chunk 1
 *
 * n bytes in chunks of c take height + n/c steps each way, and put n bytes on each link. */
#include "plan/tree.h"

#include "plan/terms.h"

#include <math.h>

static void distribute_down(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    size_t chunk = phase->plan->schedule->chunk;
    int children = phase->as.tree.children;

    if (index > 0 && children > 0) {
        pycoll_range piece = pycoll_piece(phase->range, chunk, index - 1);
        pycoll_step_copy(phase, step, piece, 0);
        for (int child = 0; child < children; child++)
            pycoll_step_send(phase, step, phase->as.tree.child[child], piece, 0);
    }
    if (phase->as.tree.parent >= 0)
        pycoll_step_receive(phase, step, phase->as.tree.parent,
                            pycoll_piece(phase->range, chunk, index), 0, children > 0);
}

static void summarise_pipeline(const pycoll_phase *phase, pycoll_step *step) {
    for (int child = 0; child < phase->as.tree.children; child++)
        pycoll_step_send(phase, step, phase->as.tree.child[child], phase->range, 0);
    if (phase->as.tree.parent >= 0)
        pycoll_step_receive(phase, step, phase->as.tree.parent, phase->range, 0, false);
}

pycoll_phase *pycoll_build_pipeline(pycoll_builder *builder, const pycoll_row *row, int parent) {
    pycoll_range nothing = {builder->range.begin, 0};
    pycoll_phase *phase =
        pycoll_add_phase(builder, distribute_down, parent < 0 ? builder->range : nothing);
    phase->summarise = summarise_pipeline;
    phase->steps = pycoll_ceil_div(phase->range.count, builder->plan->schedule->chunk) + 1;
    phase->as.tree.parent = parent < 0 ? -1 : pycoll_rank_at(builder->plan, row, parent);
    phase->as.tree.children = 0;
    return phase;
}

void pycoll_add_child(pycoll_phase *phase, const pycoll_row *row, int child) {
    phase->as.tree.child[phase->as.tree.children++] = pycoll_rank_at(phase->plan, row, child);
    phase->inbox += pycoll_min(phase->range.count, phase->plan->schedule->chunk);
}

/* Hang the embedding's tree from `root_node`, or from its own root if that is negative. */
static void build_tree(pycoll_builder *builder, int root_node) {
    const pycoll_tree *tree = &builder->plan->setup->embedding->tree;
    pycoll_row nodes = pycoll_flat_row(builder->plan);
    int here = nodes.position, above = tree->parent[here], parent = above;

    for (int node = root_node, below = -1; node >= 0; below = node, node = tree->parent[node])
        if (node == here)
            parent = below;

    pycoll_phase *phase = pycoll_build_pipeline(builder, &nodes, parent);
    if (above >= 0 && above != parent)
        pycoll_add_child(phase, &nodes, above);
    for (int at = tree->first_child[here]; at < tree->first_child[here + 1]; at++)
        if (tree->children[at] != parent)
            pycoll_add_child(phase, &nodes, tree->children[at]);
}

void pycoll_build_chain(pycoll_builder *builder, pycoll_row row, bool closed, int root) {
    int here = row.position, length = row.length;

    if (closed) {
        int direction = builder->cursor->lane->direction;
        int next = (here + direction + length) % length;
        int previous = (here - direction + length) % length;
        pycoll_phase *phase = pycoll_build_pipeline(builder, &row, here == root ? -1 : previous);
        if (next != root)
            pycoll_add_child(phase, &row, next);
        return;
    }
    int inward = here < root ? here + 1 : here - 1;
    pycoll_phase *phase = pycoll_build_pipeline(builder, &row, here == root ? -1 : inward);
    if (here <= root && here > 0)
        pycoll_add_child(phase, &row, here - 1);
    if (here >= root && here + 1 < length)
        pycoll_add_child(phase, &row, here + 1);
}

static void build_from_own_root(pycoll_builder *builder) {
    build_tree(builder, -1);
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_embedding *embedding = costing->setup->embedding;
    /* Hung from another root, the tree is up to twice as high. */
    int height = embedding->tree.height * (pycoll_call_has_root(costing->call) ? 2 : 1);
    pycoll_cost_term *term = pycoll_add_pipeline_term(costing, 0, costing->bytes,
                                                      (int)fmin(height, embedding->nodes - 1));
    term->adds = embedding->tree.max_children;
    term->sends = (term->adds + 1) / 2;
    term->sharing = embedding->on_switch ? term->adds : 1;
    term->both_ways = embedding->on_switch ? (term->adds + 1) / term->adds : 1;
}

/* Four chunks for each level keep the filling and draining of a fragment to a quarter of its time.
 */
static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    const pycoll_tree *tree = &setup->embedding->tree;
    return (pycoll_fragment_shape){4 * (size_t)tree->height, (size_t)tree->max_children + 1,
                                   tree->height, 0};
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_embedding *embedding = setup->embedding;
    bool stands_in = (call->algorithm == PYCOLL_RING && embedding->ring.axes == 0) ||
                     (call->algorithm == PYCOLL_TORUS && embedding->torus.axes == 0);
    return pycoll_competes_if(pycoll_is_routed(setup, call) &&
                              (stands_in || pycoll_is_free_choice(call)));
}

const pycoll_method_entry pycoll_by_tree = {
    .name = "tree",
    .applies = applies,
    .reduce = build_from_own_root,
    .reduce_to_root = build_tree,
    .shape = shape,
    .cost_terms = cost_terms,
};
