/* A pipeline down a tree, or down a chain. n bytes in chunks of c take height + n/c steps, and put
 * n bytes on each link. It serves any connected set of nodes. */
#include "plan/phase.h"

static void spread_down(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    size_t chunk = phase->plan->schedule->chunk;
    int children = phase->as.tree.children;

    if (index > 0 && children > 0) {
        pycoll_range piece = pycoll_piece(phase->range, chunk, index - 1);
        pycoll_keep(phase, step, piece);
        for (int child = 0; child < children; child++)
            pycoll_give(phase, step, phase->as.tree.child[child], piece, 0);
    }
    if (phase->as.tree.parent >= 0)
        pycoll_take(phase, step, phase->as.tree.parent, pycoll_piece(phase->range, chunk, index), 0,
                    children > 0);
}

static void summarise_pipeline(const pycoll_phase *phase, pycoll_step *step) {
    for (int child = 0; child < phase->as.tree.children; child++)
        pycoll_give(phase, step, phase->as.tree.child[child], phase->range, 0);
    if (phase->as.tree.parent >= 0)
        pycoll_take(phase, step, phase->as.tree.parent, phase->range, 0, false);
}

static pycoll_phase *lay_pipeline(pycoll_route *route, const pycoll_row *row, int parent) {
    pycoll_range nothing = {route->range.begin, 0};
    pycoll_phase *phase = pycoll_lay(route, spread_down, parent < 0 ? route->range : nothing);
    phase->summarise = summarise_pipeline;
    phase->steps = pycoll_ceil_div(phase->range.count, route->plan->schedule->chunk) + 1;
    phase->as.tree.parent = parent < 0 ? -1 : pycoll_rank_at(route->plan, row, parent);
    phase->as.tree.children = 0;
    return phase;
}

static void add_child(pycoll_phase *phase, const pycoll_row *row, int child) {
    phase->as.tree.child[phase->as.tree.children++] = pycoll_rank_at(phase->plan, row, child);
    phase->inbox += pycoll_min(phase->range.count, phase->plan->schedule->chunk);
}

/* Hang the embedding's tree from `root_node`, or from its own root if that is negative. */
void pycoll_lay_tree(pycoll_route *route, int root_node) {
    const pycoll_tree *tree = &route->plan->setup->embedding->tree;
    pycoll_row nodes = pycoll_flat_row(route->plan);
    int here = nodes.position, above = tree->parent[here], parent = above;

    for (int node = root_node, below = -1; node >= 0; below = node, node = tree->parent[node])
        if (node == here)
            parent = below;

    pycoll_phase *phase = lay_pipeline(route, &nodes, parent);
    if (above >= 0 && above != parent)
        add_child(phase, &nodes, above);
    for (int at = tree->first_child[here]; at < tree->first_child[here + 1]; at++)
        if (tree->children[at] != parent)
            add_child(phase, &nodes, tree->children[at]);
}

/* From position `root`: once round a cycle in the lane's direction, or out to both ends. */
void pycoll_lay_chain(pycoll_route *route, pycoll_row row, bool closed, int root) {
    int here = row.position, length = row.length;

    if (closed) {
        int direction = route->cursor->lane->direction;
        int next = (here + direction + length) % length;
        int previous = (here - direction + length) % length;
        pycoll_phase *phase = lay_pipeline(route, &row, here == root ? -1 : previous);
        if (next != root)
            add_child(phase, &row, next);
        return;
    }
    int inward = here < root ? here + 1 : here - 1;
    pycoll_phase *phase = lay_pipeline(route, &row, here == root ? -1 : inward);
    if (here <= root && here > 0)
        add_child(phase, &row, here - 1);
    if (here >= root && here + 1 < length)
        add_child(phase, &row, here + 1);
}
