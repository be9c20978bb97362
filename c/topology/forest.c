/* Choosing how many trees to pack, measuring what the search found, and keeping the best. */
#include "topology/forest.h"

#include "topology/packing.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it cannot know that neighbours are nodes

enum {
    MOST_ATTEMPTS = 8,
    EFFORT = 1 << 14, /* in nodes: attempts at one number of trees stop when they add up to this */
    MOST_NODES_FOR_TWO = 1 << 16 /* on a larger job a second forest would take too much memory */
};

/* An allgather that loads no link more than this is not worth another attempt. */
static const double EVEN_GATHER_LOAD = 1.125;

static int smaller(int a, int b) {
    return a < b ? a : b;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static int least_degree(const pycoll_graph *graph) {
    int least = PYCOLL_MAX_LINKS;
    for (int node = 0; node < graph->nodes; node++)
        least = smaller(least, pycoll_degree(graph, node));
    return least;
}

/* Each tree has nodes - 1 edges and needs a link at every node. Each link is counted from both
 * ends, which is once for each of its two trees. */
int pycoll_most_trees(const pycoll_graph *graph) {
    int fit = smaller(graph->first[graph->nodes] / (graph->nodes - 1), 2 * least_degree(graph));
    return smaller(fit, smaller(pycoll_network_interfaces(graph->network), PYCOLL_MAX_TREES));
}

static void measure_loads(const pycoll_graph *graph, const pycoll_packing *packing,
                          pycoll_forest *forest) {
    int trees = packing->trees;
    for (int node = 0; node < graph->nodes; node++) {
        int children = 0;
        unsigned adds_in = 0; /* a bit for each tree */
        for (int link = graph->first[node]; link < graph->first[node + 1]; link++) {
            int next = graph->neighbours[link], down = 0, up = 0, gathered = 0;
            for (int tree = 0; tree < trees; tree++) {
                int here = node * trees + tree, there = next * trees + tree;
                if (packing->parent[there] == node) {
                    down++;
                    adds_in |= 1U << tree;
                    gathered += graph->nodes;
                } else if (packing->parent[here] == next) {
                    up++;
                    gathered += packing->size[here];
                }
            }
            children += down;
            forest->trees_on_link = larger(forest->trees_on_link, down + up);
            forest->gather_load = fmax(forest->gather_load, (double)gathered / graph->nodes);
        }
        forest->children_on_node = larger(forest->children_on_node, children);
        forest->added_on_node =
            larger(forest->added_on_node, children + 2 * __builtin_popcount(adds_in));
    }
}

/* Put one tree in preorder. A node's position is known before its own turn comes, since its parent
 * leaves room for whole subtrees. */
static bool order_tree(const pycoll_graph *graph, const pycoll_packing *packing, int tree,
                       pycoll_forest *forest) {
    int nodes = graph->nodes, trees = packing->trees;
    int *node_at = calloc(3 * (size_t)nodes, sizeof *node_at);
    if (!node_at)
        return false;
    int *position_of = node_at + nodes, *end = position_of + nodes;
    int *depth = end; /* until a position's turn comes */
    forest->tree[forest->trees++] = (pycoll_ordered_tree){node_at, position_of, end};

    while (packing->parent[node_at[0] * trees + tree] >= 0)
        node_at[0] = packing->parent[node_at[0] * trees + tree];
    for (int position = 0; position < nodes; position++) {
        int node = node_at[position], next = position + 1, children = 0;
        for (int link = graph->first[node]; link < graph->first[node + 1]; link++) {
            int child = graph->neighbours[link];
            if (packing->parent[child * trees + tree] != node)
                continue;
            node_at[next] = child;
            depth[next] = depth[position] + 1;
            next += packing->size[child * trees + tree];
            children++;
        }
        forest->height = larger(forest->height, depth[position]);
        forest->max_children = larger(forest->max_children, children);
        position_of[node] = position;
        end[position] = next;
    }
    return true;
}

static bool plant_forest(const pycoll_graph *graph, int trees, int attempt, pycoll_forest *forest) {
    size_t entries = (size_t)graph->nodes * (size_t)trees;
    pycoll_packing packing = {trees, trees <= least_degree(graph), calloc(entries, sizeof(int)),
                              calloc(entries, sizeof(int))};
    bool ok = packing.parent && packing.size && pycoll_pack_trees(graph, attempt, &packing);
    if (ok)
        measure_loads(graph, &packing, forest);
    for (int tree = 0; ok && tree < trees; tree++)
        ok = order_tree(graph, &packing, tree, forest);
    free(packing.parent);
    free(packing.size);
    return ok;
}

void pycoll_forest_free(pycoll_forest *forest) {
    for (int tree = 0; tree < forest->trees; tree++)
        free(forest->tree[tree].node_at);
    *forest = (pycoll_forest){0};
}

typedef enum { ALLREDUCE, ALLGATHER } purpose;

/* The time of a call, in vectors over one link. In an allreduce each tree sends its share once
 * through each direction of each of its edges. */
static double time_for(purpose goal, const pycoll_graph *graph, const pycoll_forest *forest) {
    double interfaces = pycoll_network_interfaces(graph->network);
    double shares =
        goal == ALLGATHER
            ? fmax(forest->gather_load, forest->children_on_node / interfaces)
            : fmax(forest->trees_on_link, (forest->children_on_node + forest->trees) / interfaces);
    return shares / forest->trees;
}

/* The other purpose breaks ties, and then the height and the work of the busiest node. */
static double badness(purpose goal, const pycoll_graph *graph, const pycoll_forest *forest) {
    purpose other = goal == ALLGATHER ? ALLREDUCE : ALLGATHER;
    return time_for(goal, graph, forest) + time_for(other, graph, forest) / 16 +
           (forest->height + forest->added_on_node + forest->max_children) * 1e-4;
}

static bool is_flawless(const pycoll_graph *graph, const pycoll_forest *forest) {
    return forest->trees_on_link <= 2 &&
           forest->children_on_node <= pycoll_children_allowed(graph, forest->trees) &&
           (forest->gather_load <= EVEN_GATHER_LOAD || forest->trees > least_degree(graph));
}

/* Try `most` trees, and then ever fewer while that could beat `best`, which may be empty. */
static bool search_from(int most, purpose goal, const pycoll_graph *graph, pycoll_forest *best) {
    int attempts = smaller(MOST_ATTEMPTS, 1 + EFFORT / graph->nodes);
    double least_shares = goal == ALLGATHER ? EVEN_GATHER_LOAD : 2;
    for (int trees = most; trees >= 2; trees--) {
        if (best->trees && time_for(goal, graph, best) <= least_shares / trees)
            break;
        bool flawless = false;
        for (int attempt = 0; attempt < attempts && !flawless; attempt++) {
            pycoll_forest found = {0};
            bool ok = plant_forest(graph, trees, attempt, &found);
            flawless = ok && is_flawless(graph, &found);
            if (ok && (!best->trees || badness(goal, graph, &found) < badness(goal, graph, best))) {
                pycoll_forest worse = *best;
                *best = found;
                found = worse;
            }
            pycoll_forest_free(&found);
            if (!ok)
                return false;
        }
    }
    return true;
}

bool pycoll_find_forests(const pycoll_graph *graph, pycoll_forest forests[PYCOLL_MAX_FORESTS],
                         int *found) {
    bool ok = search_from(pycoll_most_trees(graph), ALLREDUCE, graph, &forests[0]);
    *found = forests[0].trees > 0;
    if (!ok || !*found || graph->nodes > MOST_NODES_FOR_TWO)
        return ok;
    int fewer = smaller(forests[0].trees - 1, least_degree(graph));
    double first = time_for(ALLGATHER, graph, &forests[0]);
    if (first * fewer <= EVEN_GATHER_LOAD)
        return true;
    ok = search_from(fewer, ALLGATHER, graph, &forests[1]);
    if (forests[1].trees && time_for(ALLGATHER, graph, &forests[1]) < first)
        ++*found;
    else
        pycoll_forest_free(&forests[1]);
    return ok;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)
