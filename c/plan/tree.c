/* A pipeline down a tree, or down a chain. n bytes in chunks of c take height + n/c steps, and put
 * n bytes on each link. It serves any connected set of nodes. */
#include "plan/phase.h"

static void distribute_down(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    size_t chunk = phase->plan->schedule->chunk;
    int children = phase->as.tree.children;

    if (index > 0 && children > 0) {
        pycoll_range piece = pycoll_piece(phase->range, chunk, index - 1);
        pycoll_step_copy(phase, step, piece);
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

static pycoll_phase *build_pipeline(pycoll_builder *builder, const pycoll_row *row, int parent) {
    pycoll_range nothing = {builder->range.begin, 0};
    pycoll_phase *phase =
        pycoll_add_phase(builder, distribute_down, parent < 0 ? builder->range : nothing);
    phase->summarise = summarise_pipeline;
    phase->steps = pycoll_ceil_div(phase->range.count, builder->plan->schedule->chunk) + 1;
    phase->as.tree.parent = parent < 0 ? -1 : pycoll_rank_at(builder->plan, row, parent);
    phase->as.tree.children = 0;
    return phase;
}

static void add_child(pycoll_phase *phase, const pycoll_row *row, int child) {
    phase->as.tree.child[phase->as.tree.children++] = pycoll_rank_at(phase->plan, row, child);
    phase->inbox += pycoll_min(phase->range.count, phase->plan->schedule->chunk);
}

/* Hang the embedding's tree from `root_node`, or from its own root if that is negative. */
void pycoll_build_tree(pycoll_builder *builder, int root_node) {
    const pycoll_tree *tree = &builder->plan->setup->embedding->tree;
    pycoll_row nodes = pycoll_flat_row(builder->plan);
    int here = nodes.position, above = tree->parent[here], parent = above;

    for (int node = root_node, below = -1; node >= 0; below = node, node = tree->parent[node])
        if (node == here)
            parent = below;

    pycoll_phase *phase = build_pipeline(builder, &nodes, parent);
    if (above >= 0 && above != parent)
        add_child(phase, &nodes, above);
    for (int at = tree->first_child[here]; at < tree->first_child[here + 1]; at++)
        if (tree->children[at] != parent)
            add_child(phase, &nodes, tree->children[at]);
}

/* From position `root`: once round a cycle in the lane's direction, or out to both ends. */
void pycoll_build_chain(pycoll_builder *builder, pycoll_row row, bool closed, int root) {
    int here = row.position, length = row.length;

    if (closed) {
        int direction = builder->cursor->lane->direction;
        int next = (here + direction + length) % length;
        int previous = (here - direction + length) % length;
        pycoll_phase *phase = build_pipeline(builder, &row, here == root ? -1 : previous);
        if (next != root)
            add_child(phase, &row, next);
        return;
    }
    int inward = here < root ? here + 1 : here - 1;
    pycoll_phase *phase = build_pipeline(builder, &row, here == root ? -1 : inward);
    if (here <= root && here > 0)
        add_child(phase, &row, here - 1);
    if (here >= root && here + 1 < length)
        add_child(phase, &row, here + 1);
}
