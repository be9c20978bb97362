/* A shallow spanning tree of any set of nodes.
 *
 * Each connected part is grown breadth first. Parts are then joined by the shortest edges that
 * there are, and the whole is hung from its centre. */
#include "topology/tree.h"

#include <limits.h>
#include <stdint.h>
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
    int *taken;  /* by node: how many of its first neighbours are known to have been reached */
    int *queue;
    pycoll_edge longest;
} growth;

static void add_edge(growth *g, int a, int b, int hops) {
    g->degree[a]++;
    g->degree[b]++;
    g->others[a] ^= b;
    g->others[b] ^= a;
    if (hops > g->longest.hops)
        g->longest = (pycoll_edge){hops, {a < b ? a : b, a < b ? b : a}};
}

static int free_neighbour(growth *g, int node) {
    const int *neighbours = &g->graph->neighbours[g->graph->first[node]];
    int degree = pycoll_degree(g->graph, node), link = g->taken[node];
    while (link < degree && g->part[neighbours[link]] != NONE)
        link++;
    g->taken[node] = link;
    return link < degree ? neighbours[link] : NONE;
}

/* The nodes of a level take children in turns, which spreads the additions. A node exceeds its
 * interfaces only for a neighbour that nobody else could take. */
static void grow_part(growth *g, int root) {
    int reached = 1;
    g->queue[0] = g->part[root] = root;
    g->parts++;
    bool refused = true;
    for (int most = g->interfaces; refused; most++) {
        refused = false;
        for (int level = 0, end = reached; level < end; level = end, end = reached)
            for (int before = 0; before < reached;) {
                before = reached;
                for (int i = level; i < end; i++) {
                    int node = g->queue[i];
                    int child = free_neighbour(g, node);
                    refused |= child != NONE && g->degree[node] >= most;
                    if (child == NONE || g->degree[node] >= most)
                        continue;
                    g->part[child] = root;
                    g->queue[reached++] = child;
                    add_edge(g, node, child, 1);
                }
            }
    }
}

static int part_of(growth *g, int node) {
    while (g->part[node] != node)
        node = g->part[node] = g->part[g->part[node]];
    return node;
}

static int hops_between(const growth *g, int a, int b) {
    return pycoll_network_hops(g->graph->network, g->graph->place[a], g->graph->place[b]);
}

/* `node`, unless it is full; then the node of its part that has room and is nearest to `other`. */
static int with_room(growth *g, int node, int other) {
    if (g->degree[node] < PYCOLL_MAX_CHILDREN)
        return node;
    int part = part_of(g, node);
    for (int next = 0, fewest = INT_MAX; next < g->graph->nodes; next++)
        if (g->degree[next] < PYCOLL_MAX_CHILDREN && part_of(g, next) == part &&
            hops_between(g, next, other) < fewest) {
            fewest = hops_between(g, next, other);
            node = next;
        }
    return node;
}

static void join(growth *g, int a, int b) {
    a = with_room(g, a, b);
    b = with_room(g, b, a);
    add_edge(g, a, b, hops_between(g, a, b));
    g->part[part_of(g, b)] = part_of(g, a);
    g->parts--;
}

/* Waves that spread from all nodes at once through the empty places of the network. Where two meet,
 * their sources are joined. They meet in order of distance, so this is Kruskal's algorithm. */
typedef struct {
    pycoll_places reached;
    int *source;    /* by the number of a place that was reached: the nearest node */
    int level, end; /* the numbers of the wave fronts */
} waves;

static void join_where_waves_meet(growth *g, const waves *w, int most_edges) {
    for (int i = w->level; i < w->end && g->parts > 1; i++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(g->graph->network, w->reached.place[i], around);
        for (int k = 0; k < count; k++) {
            int met = pycoll_places_find(&w->reached, around[k]);
            if (met < 0)
                continue;
            int a = w->source[i], b = w->source[met];
            if (g->degree[a] < most_edges && g->degree[b] < most_edges &&
                part_of(g, a) != part_of(g, b))
                join(g, a, b);
        }
    }
}

static bool spread(const pycoll_network *network, waves *w) {
    size_t room = (size_t)w->end + (size_t)(w->end - w->level) * PYCOLL_MAX_LINKS;
    int *source = realloc(w->source, room * sizeof *source);
    if (!source)
        return false;
    w->source = source;
    for (int i = w->level; i < w->end; i++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(network, w->reached.place[i], around);
        for (int k = 0; k < count; k++) {
            int known = w->reached.count, number = pycoll_places_add(&w->reached, around[k]);
            if (number < 0)
                return false;
            if (number == known)
                source[number] = source[i];
        }
    }
    return true;
}

/* Stops once comparing all pairs of nodes would be cheaper, as it is for a few that are far apart.
 * A place costs about as much as 32 pairs. */
static bool join_near_parts(growth *g) {
    const pycoll_graph *graph = g->graph;
    int64_t most_places = (int64_t)graph->nodes * graph->nodes / 32;
    waves w = {.source = calloc((size_t)graph->nodes, sizeof(int)), .end = graph->nodes};
    bool ok = w.source;
    for (int node = 0; ok && node < graph->nodes; node++) {
        w.source[node] = node;
        ok = pycoll_places_add(&w.reached, graph->place[node]) >= 0;
    }
    for (; ok && g->parts > 1 && w.end <= most_places; w.level = w.end, w.end = w.reached.count)
        for (int half = 0; ok && half < 2; half++) { /* odd distances, then even ones */
            join_where_waves_meet(g, &w, g->interfaces);
            join_where_waves_meet(g, &w, INT_MAX);
            ok = half == 1 || g->parts == 1 || spread(graph->network, &w);
        }
    free(w.source);
    pycoll_places_free(&w.reached);
    return ok;
}

/* Prim's algorithm, in which the nodes of a part are no distance apart. Among equal edges the
 * earliest node's wins, which keeps the tree shallow. */
static bool join_far_parts(growth *g) {
    int nodes = g->graph->nodes, *nearest = g->queue; /* by node: the nearest that is inside */
    int *hops =
        malloc((size_t)nodes * sizeof *hops); /* by node: to that one, or NONE once inside */
    if (!hops)
        return false;
    for (int node = 0; node < nodes; node++)
        hops[node] = INT_MAX;
    for (int added = pycoll_middle_node(g->graph); g->parts > 1;) {
        int next = NONE;
        hops[added] = NONE;
        for (int node = 0; node < nodes; node++) {
            if (hops[node] == NONE)
                continue;
            int apart = part_of(g, node) == part_of(g, added) ? 0 : hops_between(g, node, added);
            if (apart < hops[node] ||
                (apart == hops[node] && g->degree[nearest[node]] >= g->interfaces)) {
                hops[node] = apart;
                nearest[node] = added;
            }
            next = next == NONE || hops[node] < hops[next] ? node : next;
        }
        if (hops[next] > 0)
            join(g, nearest[next], next);
        added = next;
    }
    free(hops);
    return true;
}

/* Peel off leaves until one node is left, which is the centre. */
static void hang_from_centre(growth *g, pycoll_tree *tree) {
    int nodes = g->graph->nodes;
    int *height = g->part;
    int leaves = 0;
    for (int node = 0; node < nodes; node++) {
        height[node] = 0;
        tree->parent[node] = NONE;
        if (g->degree[node] == 1)
            g->queue[leaves++] = node;
    }
    for (int i = 0; i < nodes - 1; i++) {
        int leaf = g->queue[i];
        int parent = tree->parent[leaf] = g->others[leaf];
        g->others[parent] ^= leaf;
        tree->height = height[parent] = height[leaf] + 1;
        if (--g->degree[parent] == 1)
            g->queue[leaves++] = parent;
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
    int *work = calloc(5 * nodes, sizeof *work);
    if (!work || !allocate(tree, graph->nodes)) {
        free(work);
        return false;
    }
    growth g = {.graph = graph,
                .interfaces = pycoll_network_interfaces(graph->network),
                .degree = work,
                .others = work + nodes,
                .part = work + 2 * nodes,
                .queue = work + 3 * nodes,
                .taken = work + 4 * nodes};
    for (int node = 0; node < graph->nodes; node++)
        g.part[node] = NONE;
    grow_part(&g, pycoll_middle_node(graph));
    for (int node = 0; node < graph->nodes; node++)
        if (g.part[node] == NONE)
            grow_part(&g, node);
    bool joined = g.parts == 1 || (join_near_parts(&g) && join_far_parts(&g));
    if (joined) {
        hang_from_centre(&g, tree);
        list_children(tree, graph->nodes);
        *longest = g.longest;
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
