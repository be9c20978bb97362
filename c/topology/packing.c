/* Packing spanning trees into a graph.
 *
 * If k links must be cut to split a graph, it holds k spanning trees of which no two leave their
 * roots through the same link in the same direction (Edmonds, 1973). The exact methods take
 * quadratic time, and neither keep the trees shallow nor spare a node's interfaces. So the trees
 * are grown together, breadth first, and a local search then moves subtrees to other parents until
 * no conflict is left. In order of weight, the conflicts are:
 *
 *   - a third tree on a link, which slows an allreduce;
 *   - a second tree in one direction of a link, or a node with too many children or sums;
 *   - opposite trees on a link with a large subtree beyond it, which slows an allgather.
 *
 * The random choices are seeded, so all ranks find the same trees. */
#include "topology/packing.h"

#include "topology/random.h"
#include "topology/structures.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it cannot know that neighbours are nodes

enum { ROOT = -1, UNREACHED = -2 };

enum {
    MOST_IN_TREE = 5, /* a node's children in one tree, for each of which all slots keep a chunk */
    MOST_TREES_ADDED =
        4 /* by one node: each costs a read of its own share and a write of the sum */
};

enum {
    MOST_VISITS = 64, /* of the local search to one node */
    SMALL_JOB = 2048, /* nodes: such a job has narrow places, and time for four times the visits */
    SETBACK_ODDS = 8, /* against trying a move that makes things a little worse */
    PARTS = 16,       /* imbalance is counted in 16ths of a tree's share */
    CROWDING_COST = 100,
    IMBALANCE_COST = 50 /* both against one level of depth for a leaf */
};

/* A node's children. */
typedef struct {
    uint8_t in_tree[PYCOLL_MAX_TREES];
    uint8_t in_all;
    uint8_t trees; /* in which it has any */
} family;

typedef struct {
    const pycoll_graph *graph;
    int trees, children_allowed;
    bool balances; /* whether the third kind of conflict counts */
    int *parent, *size;
    family *families; /* by node */
    int *visits;      /* by node */
    bool *waits;      /* by node: whether it is in the queue, or is to be */
    int *queue;       /* while growing, entries of `parent`; then a ring of nodes */
    int head, waiting;
    uint64_t random;
} search;

/* A node with its parent in one tree. */
typedef struct {
    int tree, node, parent;
} edge;

int pycoll_children_allowed(const pycoll_graph *graph, int trees) {
    int interfaces = pycoll_network_interfaces(graph->network);
    return interfaces > trees ? interfaces : trees + 1;
}

static int entry(const search *s, int tree, int node) {
    return node * s->trees + tree;
}

static void attach(search *s, edge e) {
    s->parent[entry(s, e.tree, e.node)] = e.parent;
    family *of = &s->families[e.parent];
    of->in_all++;
    of->trees += of->in_tree[e.tree]++ == 0;
}

static void detach(search *s, edge e) {
    s->parent[entry(s, e.tree, e.node)] = UNREACHED;
    family *of = &s->families[e.parent];
    of->in_all--;
    of->trees -= --of->in_tree[e.tree] == 0;
}

/* Whether one more child would be too many. */
static bool is_full(const search *s, edge e) {
    const family *of = &s->families[e.parent];
    return of->in_all >= s->children_allowed || of->in_tree[e.tree] >= MOST_IN_TREE ||
           (of->in_tree[e.tree] == 0 && of->trees >= MOST_TREES_ADDED);
}

/* The conflicts of the first two kinds that attaching `e` would add. A node with fewer links than
 * there are trees has to take several trees through one. */
static int crowding(const search *s, edge e) {
    int along = 0, against = 0;
    for (int tree = 0; tree < s->trees; tree++) {
        along += s->parent[entry(s, tree, e.node)] == e.parent;
        against += s->parent[entry(s, tree, e.parent)] == e.node;
    }
    return 4 * (along + against >= 2) + (along * pycoll_degree(s->graph, e.node) >= s->trees) +
           is_full(s, e);
}

/* In an allgather, a subtree with a fraction f of the nodes sends f of its tree's share up. That
 * comes on top of a whole share if another tree leaves its root through the link the other way. */
static int imbalance(const search *s, edge e) {
    for (int tree = 0; s->balances && tree < s->trees; tree++)
        if (tree != e.tree && s->parent[entry(s, tree, e.parent)] == e.node) {
            int ours = s->size[entry(s, e.tree, e.node)],
                theirs = s->size[entry(s, tree, e.parent)];
            int larger = ours > theirs ? ours : theirs;
            return larger > 4 ? (int)((int64_t)larger * PARTS / s->graph->nodes) : 0;
        }
    return 0;
}

/* Roots near the middle keep the trees shallow, and roots `spacing` apart in order of distance keep
 * their trunks from competing for the same few links. */
static void plant(search *s, int spacing) {
    const pycoll_graph *graph = s->graph;
    int *nearest = s->size, found = 1;
    int wanted = s->trees * spacing < graph->nodes ? s->trees * spacing : graph->nodes;
    nearest[0] = pycoll_middle_node(graph);
    s->waits[nearest[0]] = true;
    for (int i = 0; found < wanted; i++)
        for (int link = graph->first[nearest[i]]; link < graph->first[nearest[i] + 1]; link++)
            if (!s->waits[graph->neighbours[link]]) {
                s->waits[graph->neighbours[link]] = true;
                nearest[found++] = graph->neighbours[link];
            }
    for (int i = 0; i < found; i++)
        s->waits[nearest[i]] = false;
    for (int tree = 0; tree < s->trees; tree++) {
        s->queue[tree] = entry(s, tree, nearest[tree * wanted / s->trees]);
        s->parent[s->queue[tree]] = ROOT;
    }
}

/* Give an entry the neighbours that its tree lacks. Returns the new length of the queue. */
static int branch(search *s, int from, bool regardless, int reached) {
    const pycoll_graph *graph = s->graph;
    edge e = {.tree = from % s->trees, .parent = from / s->trees};
    for (int link = graph->first[e.parent]; link < graph->first[e.parent + 1]; link++) {
        if (!regardless && is_full(s, e))
            break;
        e.node = graph->neighbours[link];
        if (s->parent[entry(s, e.tree, e.node)] == UNREACHED && (regardless || !crowding(s, e))) {
            s->waits[e.parent] |= regardless;
            attach(s, e);
            s->queue[reached++] = entry(s, e.tree, e.node);
        }
    }
    return reached;
}

/* A tree that the others have walled in pushes through, once it has fallen LAG levels behind. */
static void grow(search *s) {
    enum { LAG = 8 };
    int entries = s->graph->nodes * s->trees, reached = s->trees;
    int level_end[LAG] = {0};
    for (int level = 0, polite = 0, pushy = 0; reached < entries; level++) {
        int overdue = level_end[level % LAG];
        level_end[level % LAG] = reached;
        while (polite < level_end[level % LAG])
            reached = branch(s, s->queue[polite++], false, reached);
        while (pushy < overdue)
            reached = branch(s, s->queue[pushy++], true, reached);
    }
    for (int at = 0; at < entries; at++)
        s->size[at] = 1;
    for (int at = entries - 1; at >= s->trees; at--) {
        int child = s->queue[at];
        s->size[entry(s, child % s->trees, s->parent[child])] += s->size[child];
    }
}

static void visit_later(search *s, int node) {
    if (s->waits[node] || s->visits[node] == MOST_VISITS * (s->graph->nodes <= SMALL_JOB ? 4 : 1))
        return;
    s->waits[node] = true;
    s->visits[node]++;
    s->queue[(s->head + s->waiting++) % s->graph->nodes] = node;
}

/* The depth of `node`, or -1 if it is in a subtree that has been detached. */
static int depth(const search *s, int tree, int node) {
    int edges = 0;
    for (; (node = s->parent[entry(s, tree, node)]) >= 0; edges++)
        continue;
    return node == ROOT ? edges : -1;
}

typedef struct {
    int cost;
    edge from, to;
} move;

/* If `now` is in a conflict, return true, and make a new parent for its node the `best` move if it
 * is better. A move may pass crowding on to other trees, but seldom adds to it. The noise grows
 * with the visits, so that a conflict that keeps coming back tries other ways out. */
static bool consider(search *s, edge now, move *best) {
    const pycoll_graph *graph = s->graph;
    detach(s, now);
    int crowded = crowding(s, now), unbalanced = imbalance(s, now);
    int size = s->size[entry(s, now.tree, now.node)];
    int level_cost = size == 1 ? 1 : 5 + (int)(64 * (int64_t)size / graph->nodes);
    int noise = 4 * (s->visits[now.parent] < MOST_VISITS ? s->visits[now.parent] : MOST_VISITS);
    bool conflicts = crowded || unbalanced;
    int old_depth = conflicts ? depth(s, now.tree, now.parent) : 0;

    for (int link = graph->first[now.node]; conflicts && link < graph->first[now.node + 1];
         link++) {
        edge other = {now.tree, now.node, graph->neighbours[link]};
        int more_crowded = crowding(s, other) - crowded;
        int more_unbalanced = imbalance(s, other) - unbalanced;
        if (other.parent == now.parent ||
            more_crowded > (crowded && pycoll_random_below(&s->random, SETBACK_ODDS) == 1) ||
            (!crowded && more_unbalanced >= 0))
            continue;
        int new_depth = depth(s, other.tree, other.parent);
        int cost = CROWDING_COST * more_crowded + IMBALANCE_COST * more_unbalanced +
                   level_cost * (new_depth - old_depth) + pycoll_random_below(&s->random, noise);
        if (new_depth >= 0 && cost < best->cost)
            *best = (move){cost, now, other};
    }
    attach(s, now);
    return conflicts;
}

/* Add `change` to the sizes of the subtrees above `e`, which may unbalance their links. */
static void resize_above(search *s, edge e, int change) {
    for (int node = e.parent; node >= 0; node = s->parent[entry(s, e.tree, node)]) {
        s->size[entry(s, e.tree, node)] += change;
        if (abs(change) > s->graph->nodes / (4 * PARTS))
            visit_later(s, node);
    }
}

/* Move one child of `node` that is in a conflict, if there is one. */
static void relieve(search *s, int node) {
    const pycoll_graph *graph = s->graph;
    move best = {.cost = INT_MAX};
    for (int link = graph->first[node]; link < graph->first[node + 1]; link++)
        for (edge e = {0, graph->neighbours[link], node}; e.tree < s->trees; e.tree++)
            if (s->parent[entry(s, e.tree, e.node)] == node && consider(s, e, &best)) {
                visit_later(s, node);
                visit_later(s, e.node); /* it may be the parent in an opposite tree */
            }
    if (best.cost == INT_MAX)
        return;
    int size = s->size[entry(s, best.to.tree, best.to.node)];
    detach(s, best.from);
    resize_above(s, best.from, -size);
    attach(s, best.to);
    resize_above(s, best.to, size);
    visit_later(s, best.to.parent);
    visit_later(s, best.to.node);
}

/* Conflicts start at the nodes that pushed through, and at the trunks. */
static void repair(search *s) {
    for (int node = 0; node < s->graph->nodes; node++) {
        bool suspect = s->waits[node];
        for (int tree = 0; tree < s->trees; tree++)
            suspect |= s->size[entry(s, tree, node)] >= s->graph->nodes / PARTS;
        s->waits[node] = false;
        if (suspect)
            visit_later(s, node);
    }
    while (s->waiting > 0) {
        int node = s->queue[s->head];
        s->head = (s->head + 1) % s->graph->nodes;
        s->waiting--;
        s->waits[node] = false;
        relieve(s, node);
    }
}

bool pycoll_pack_trees(const pycoll_graph *graph, int attempt, const pycoll_packing *packing) {
    size_t nodes = (size_t)graph->nodes, entries = nodes * (size_t)packing->trees;
    search s = {.graph = graph,
                .trees = packing->trees,
                .children_allowed = pycoll_children_allowed(graph, packing->trees),
                .balances = packing->for_allgather,
                .parent = packing->parent,
                .size = packing->size,
                .families = calloc(nodes, sizeof(family)),
                .visits = calloc(nodes, sizeof(int)),
                .waits = calloc(nodes, sizeof(bool)),
                .queue = calloc(entries, sizeof(int)),
                .random = (uint64_t)attempt};
    bool allocated = s.families && s.visits && s.waits && s.queue;
    if (allocated) {
        for (size_t at = 0; at < entries; at++)
            s.parent[at] = UNREACHED;
        plant(&s, 12 + 3 * attempt);
        grow(&s);
        repair(&s);
    }
    free(s.families);
    free(s.visits);
    free(s.waits);
    free(s.queue);
    return allocated;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)
