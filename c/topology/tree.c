/* A shallow spanning tree of any set of nodes.
 *
 * Each connected part is grown breadth first. Parts are then joined by the shortest edges that
 * there are, and the whole is hung from its centre. */
#include "topology/graph.h"

#include <limits.h>
#include <stdlib.h>

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it cannot know that neighbours are nodes

enum { NONE = -1 };

/* Edges without a direction. A leaf's one neighbour can be read from `others`. */
typedef struct {
    const pycoll_graph *graph;
    int interfaces;
    int parts;
    int *degree;
    int *others; /* by node: the exclusive or of its neighbours in the tree */
    int *part;   /* by node: a union-find link, or NONE before it is reached */
    int *queue;
    pycoll_edge longest;
} forest;

static void add_edge(forest *f, int a, int b, int hops) {
    f->degree[a]++;
    f->degree[b]++;
    f->others[a] ^= b;
    f->others[b] ^= a;
    if (hops > f->longest.hops)
        f->longest = (pycoll_edge){hops, {a < b ? a : b, a < b ? b : a}};
}

/* The node nearest to the middle of the set. On a torus any node would do as well. */
static int middle_node(const pycoll_graph *graph) {
    int64_t sum[PYCOLL_MAX_AXES] = {0};
    int at[PYCOLL_MAX_AXES];
    int first[PYCOLL_MAX_AXES];
    const pycoll_network *network = graph->network;
    pycoll_network_coordinates(network, graph->place[0], first);
    for (int node = 0; node < graph->nodes; node++) {
        pycoll_network_coordinates(network, graph->place[node], at);
        for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++) {
            int extent = network->extent[axis];
            int ahead = at[axis] - first[axis];
            if (network->wrap[axis] && 2 * abs(ahead) > extent) /* across the seam */
                at[axis] += ahead > 0 ? -extent : extent;
            sum[axis] += at[axis] + extent;
        }
    }
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        at[axis] = (int)((sum[axis] + graph->nodes / 2) / graph->nodes % network->extent[axis]);
    int middle = pycoll_network_place(network, at);
    int best = 0;
    for (int node = 0, fewest = INT_MAX; node < graph->nodes && fewest > 0; node++) {
        int hops = pycoll_network_hops(network, graph->place[node], middle);
        if (hops < fewest) {
            fewest = hops;
            best = node;
        }
    }
    return best;
}

static int free_neighbour(const forest *f, int node) {
    for (int link = f->graph->first[node]; link < f->graph->first[node + 1]; link++)
        if (f->part[f->graph->neighbours[link]] == NONE)
            return f->graph->neighbours[link];
    return NONE;
}

/* The nodes of a level take children in turns, which spreads the additions. A node exceeds its
 * interfaces only for a neighbour that nobody else could take. */
static void grow_part(forest *f, int root) {
    int reached = 1;
    f->queue[0] = f->part[root] = root;
    f->parts++;
    bool refused = true;
    for (int most = f->interfaces; refused; most++) {
        refused = false;
        for (int level = 0, end = reached; level < end; level = end, end = reached)
            for (int before = 0; before < reached;) {
                before = reached;
                for (int i = level; i < end; i++) {
                    int node = f->queue[i];
                    int child = free_neighbour(f, node);
                    refused |= child != NONE && f->degree[node] >= most;
                    if (child == NONE || f->degree[node] >= most)
                        continue;
                    f->part[child] = root;
                    f->queue[reached++] = child;
                    add_edge(f, node, child, 1);
                }
            }
    }
}

static int part_of(forest *f, int node) {
    while (f->part[node] != node)
        node = f->part[node] = f->part[f->part[node]];
    return node;
}

static int hops_between(const forest *f, int a, int b) {
    return pycoll_network_hops(f->graph->network, f->graph->place[a], f->graph->place[b]);
}

/* `node`, unless it is full; then the node of its part that has room and is nearest to `other`. */
static int with_room(forest *f, int node, int other) {
    if (f->degree[node] < PYCOLL_MAX_CHILDREN)
        return node;
    int part = part_of(f, node);
    for (int next = 0, fewest = INT_MAX; next < f->graph->nodes; next++)
        if (f->degree[next] < PYCOLL_MAX_CHILDREN && part_of(f, next) == part &&
            hops_between(f, next, other) < fewest) {
            fewest = hops_between(f, next, other);
            node = next;
        }
    return node;
}

/* Waves that spread from all nodes at once through the empty places of the network. Where two meet,
 * their sources are joined. They meet in order of distance, so this is Kruskal's algorithm. */
typedef struct {
    int *source; /* by place: one more than the nearest node, or 0 */
    int *queue;  /* of places */
    int level, end, reached;
} waves;

static void join_where_waves_meet(forest *f, const waves *w, int most_edges) {
    for (int i = w->level; i < w->end && f->parts > 1; i++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(f->graph->network, w->queue[i], around);
        for (int k = 0; k < count; k++) {
            int a = w->source[w->queue[i]] - 1;
            int b = w->source[around[k]] - 1;
            if (b == NONE || f->degree[a] >= most_edges || f->degree[b] >= most_edges ||
                part_of(f, a) == part_of(f, b))
                continue;
            a = with_room(f, a, b);
            b = with_room(f, b, a);
            add_edge(f, a, b, hops_between(f, a, b));
            f->part[part_of(f, b)] = part_of(f, a);
            f->parts--;
        }
    }
}

static void spread(const pycoll_network *network, waves *w) {
    for (int i = w->level; i < w->end; i++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(network, w->queue[i], around);
        for (int k = 0; k < count; k++)
            if (!w->source[around[k]]) {
                w->source[around[k]] = w->source[w->queue[i]];
                w->queue[w->reached++] = around[k];
            }
    }
}

static bool join_parts(forest *f) {
    const pycoll_graph *graph = f->graph;
    waves w = {.end = graph->nodes, .reached = graph->nodes};
    w.source = pycoll_index_places(graph->network, graph->place, graph->nodes);
    w.queue = calloc((size_t)pycoll_network_places(graph->network), sizeof(int));
    bool allocated = w.source && w.queue;
    for (int node = 0; allocated && node < graph->nodes; node++)
        w.queue[node] = graph->place[node];
    for (; allocated && f->parts > 1; w.level = w.end, w.end = w.reached)
        for (int half = 0; half < 2; half++) { /* odd distances, then even ones */
            if (half)
                spread(graph->network, &w);
            join_where_waves_meet(f, &w, f->interfaces);
            join_where_waves_meet(f, &w, INT_MAX);
        }
    free(w.source);
    free(w.queue);
    return allocated;
}

/* Peel off leaves until one node is left, which is the centre. */
static void hang_from_centre(forest *f, pycoll_tree *tree) {
    int nodes = f->graph->nodes;
    int *height = f->part;
    int leaves = 0;
    for (int node = 0; node < nodes; node++) {
        height[node] = 0;
        tree->parent[node] = NONE;
        if (f->degree[node] == 1)
            f->queue[leaves++] = node;
    }
    for (int i = 0; i < nodes - 1; i++) {
        int leaf = f->queue[i];
        int parent = tree->parent[leaf] = f->others[leaf];
        f->others[parent] ^= leaf;
        tree->height = height[parent] = height[leaf] + 1;
        if (--f->degree[parent] == 1)
            f->queue[leaves++] = parent;
    }
}

static bool allocate(pycoll_tree *tree, int nodes) {
    tree->parent = calloc((size_t)nodes, sizeof(int));
    tree->first_child = calloc((size_t)nodes + 1, sizeof(int));
    tree->children = calloc((size_t)nodes, sizeof(int));
    return tree->parent && tree->first_child && tree->children;
}

static void list_children(pycoll_tree *tree, int nodes) {
    int *first = tree->first_child;
    for (int node = 0; node < nodes; node++)
        if (tree->parent[node] != NONE && ++first[tree->parent[node]] > tree->max_children)
            tree->max_children++;
    for (int node = 0; node < nodes; node++)
        first[node + 1] += first[node];
    for (int node = nodes - 1; node >= 0; node--)
        if (tree->parent[node] != NONE)
            tree->children[--first[tree->parent[node]]] = node;
}

bool pycoll_span_tree(const pycoll_graph *graph, pycoll_tree *tree, pycoll_edge *longest) {
    size_t nodes = (size_t)graph->nodes;
    int *work = calloc(4 * nodes, sizeof *work);
    if (!work || !allocate(tree, graph->nodes)) {
        free(work);
        return false;
    }
    forest f = {.graph = graph,
                .interfaces = pycoll_network_interfaces(graph->network),
                .degree = work,
                .others = work + nodes,
                .part = work + 2 * nodes,
                .queue = work + 3 * nodes};
    for (int node = 0; node < graph->nodes; node++)
        f.part[node] = NONE;
    grow_part(&f, middle_node(graph));
    for (int node = 0; node < graph->nodes; node++)
        if (f.part[node] == NONE)
            grow_part(&f, node);
    bool joined = f.parts == 1 || join_parts(&f);
    if (joined) {
        hang_from_centre(&f, tree);
        list_children(tree, graph->nodes);
        *longest = f.longest;
    }
    free(work);
    return joined;
}

bool pycoll_binary_tree(int nodes, pycoll_tree *tree) {
    if (!allocate(tree, nodes))
        return false;
    for (int node = 0; node < nodes; node++)
        tree->parent[node] = node ? (node - 1) / 2 : NONE;
    while (nodes >> (tree->height + 1))
        tree->height++;
    list_children(tree, nodes);
    return true;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)
