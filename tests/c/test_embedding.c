/* Check what embedding.h promises, on seeded random sets of nodes and against brute force. */
#include "topology/embedding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 2048, MOST_FOR_BRUTE_FORCE = 12 };

static int failures;
static int case_number;
static const char *case_text;

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition) && failures++ < 20)                                                       \
            printf("line %d, case %d on %s: %s\n", __LINE__, case_number, case_text, #condition);  \
    } while (0)

static int random_below(int bound) {
    static uint64_t state = 2024;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (int)((state >> 33) * (uint64_t)bound >> 31);
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

typedef struct {
    pycoll_topology *placed;
    pycoll_embedding *e;
} group;

static group embed(const char *text, int size, const int *members, int count) {
    group g = {0};
    pycoll_topology *topology = NULL;
    case_number++;
    case_text = text;
    if (pycoll_topology_parse(text, &topology) ||
        pycoll_topology_select(topology, size, members, count, &g.placed) ||
        pycoll_embed(g.placed, &g.e)) {
        printf("%s\n", pycoll_last_error());
        exit(1);
    }
    pycoll_topology_free(topology);
    return g;
}

static void release(group g) {
    pycoll_embedding_free(g.e);
    pycoll_topology_free(g.placed);
}

static int hops(group g, int node, int other) {
    return pycoll_topology_hops(g.placed, g.e->members[g.e->first_member[node]],
                                g.e->members[g.e->first_member[other]]);
}

static void check_members(group g) {
    const pycoll_embedding *e = g.e;
    EXPECT(e->first_member[e->nodes] == e->ranks);
    EXPECT(e->nodes == pycoll_topology_nodes(g.placed));
    for (int rank = 0, seen = 0; rank < e->ranks; rank++) {
        const int *members = &e->members[e->first_member[e->node_of[rank]]];
        int local = e->first_member[e->node_of[rank] + 1] - e->first_member[e->node_of[rank]];
        EXPECT(members[e->local_of[rank]] == rank);
        EXPECT(pycoll_topology_hops(g.placed, rank, members[0]) == 0);
        EXPECT(e->fewest_local <= local && local <= e->most_local);
        if (e->local_of[rank] == 0)
            EXPECT(e->node_of[rank] == seen++);
    }
}

/* Distinct cells hold distinct nodes, so one-hop edges between them are distinct links. */
static void check_grid(group g, const pycoll_grid *grid) {
    int stride = 1;
    int links = 0;
    for (int axis = 0; axis < grid->axes; axis++) {
        int length = grid->axis[axis].length;
        EXPECT(length >= (grid->axis[axis].closed ? 3 : 2));
        for (int cell = 0; cell < g.e->nodes; cell++) {
            int at = cell / stride % length;
            int next = cell + ((at + 1) % length - at) * stride;
            EXPECT(grid->cell_of[grid->node_at[cell]] == cell);
            if (at + 1 < length || grid->axis[axis].closed)
                EXPECT(hops(g, grid->node_at[cell], grid->node_at[next]) <= g.e->gap.hops);
        }
        links += length > 2 ? 2 : 1;
        stride *= length;
    }
    EXPECT(!grid->axes || stride == g.e->nodes);
    EXPECT(g.e->on_switch || links <= g.e->interfaces);
}

/* Prim's algorithm. Returns the sum of the hops, which all minimum spanning trees share. */
static int shortest_tree(group g, int *longest) {
    static int distance[MOST_RANKS];
    int sum = *longest = 0;
    for (int node = 0; node < g.e->nodes; node++)
        distance[node] = hops(g, 0, node);
    for (int edges = 1; edges < g.e->nodes; edges++) {
        int next = 0;
        for (int node = 0; node < g.e->nodes; node++)
            if (distance[node] && (!next || distance[node] < distance[next]))
                next = node;
        sum += distance[next];
        *longest = distance[next] > *longest ? distance[next] : *longest;
        for (int node = 0; node < g.e->nodes; node++)
            if (hops(g, next, node) < distance[node])
                distance[node] = hops(g, next, node);
    }
    return sum;
}

static void check_tree(group g) {
    const pycoll_tree *tree = &g.e->tree;
    int roots = 0;
    int height = 0;
    int most_children = 0;
    int sum = 0;
    for (int node = 0; node < g.e->nodes; node++) {
        int depth = 0;
        for (int at = node; tree->parent[at] >= 0 && depth <= g.e->nodes; at = tree->parent[at])
            depth++;
        roots += depth == 0;
        height = depth > height ? depth : height;
        int children = tree->first_child[node + 1] - tree->first_child[node];
        most_children = children > most_children ? children : most_children;
        for (int i = tree->first_child[node]; i < tree->first_child[node + 1]; i++) {
            EXPECT(tree->parent[tree->children[i]] == node);
            sum += hops(g, node, tree->children[i]);
        }
    }
    EXPECT(roots == 1 && tree->first_child[g.e->nodes] == g.e->nodes - 1);
    EXPECT(height == tree->height && height < g.e->nodes);
    EXPECT(most_children == tree->max_children && most_children <= PYCOLL_MAX_CHILDREN);
    int longest;
    EXPECT(sum == shortest_tree(g, &longest));
    EXPECT(g.e->gap.hops == longest);
    EXPECT(pycoll_topology_hops(g.placed, g.e->gap.ranks[0], g.e->gap.ranks[1]) == longest);
}

/* Write each node's parent and the size of its subtree, and return the tree's height. */
static int read_tree(group g, const pycoll_ordered_tree *tree, int *parent, int *size) {
    static int path[MOST_RANKS];
    int height = 0;
    EXPECT(tree->end[0] == g.e->nodes);
    for (int position = 0, depth = 0; position < g.e->nodes; position++) {
        int node = tree->node_at[position];
        while (depth > 0 && tree->end[path[depth - 1]] <= position)
            depth--;
        EXPECT(tree->position_of[node] == position && tree->end[position] > position);
        EXPECT(depth == 0 || tree->end[position] <= tree->end[path[depth - 1]]);
        parent[node] = depth > 0 ? tree->node_at[path[depth - 1]] : -1;
        size[node] = tree->end[position] - position;
        EXPECT(position == 0 || hops(g, node, parent[node]) == 1);
        height = depth > height ? depth : height;
        path[depth++] = position;
    }
    return height;
}

/* The cost model believes what a forest says of its loads, so count them again. */
static void check_forest(group g, const pycoll_forest *forest) {
    static int parent[PYCOLL_MAX_TREES][MOST_RANKS], size[PYCOLL_MAX_TREES][MOST_RANKS];
    int children[MOST_RANKS] = {0}, added[MOST_RANKS] = {0};
    int height = 0, most_children = 0, most_added = 0, on_link = 0, gathered = 0;
    for (int tree = 0; tree < forest->trees; tree++)
        height = larger(height, read_tree(g, &forest->tree[tree], parent[tree], size[tree]));
    for (int tree = 0; tree < forest->trees; tree++)
        for (int node = 0; node < g.e->nodes; node++) {
            int above = parent[tree][node], trees = 0, down = 0, up = 0;
            most_added = larger(most_added, added[node] += size[tree][node] > 1 ? 2 : 0);
            if (above < 0)
                continue;
            most_added = larger(most_added, ++added[above]);
            for (int other = 0; other < forest->trees; other++) {
                bool along = parent[other][node] == above, against = parent[other][above] == node;
                trees += along + against;
                down += along * g.e->nodes + against * size[other][above];
                up += against * g.e->nodes + along * size[other][node];
            }
            most_children = larger(most_children, ++children[above]);
            on_link = larger(on_link, trees);
            gathered = larger(gathered, larger(down, up));
        }
    EXPECT(forest->trees >= 2 && forest->height == height);
    EXPECT(forest->children_on_node == most_children && forest->trees_on_link == on_link);
    EXPECT(forest->added_on_node == most_added);
    EXPECT(forest->gather_load == (double)gathered / g.e->nodes);
}

/* Held and Karp: whether a one-hop path, or cycle, visits all nodes. */
static bool has_tour(group g, bool closed) {
    static unsigned ends[1 << MOST_FOR_BRUTE_FORCE];
    unsigned around[MOST_FOR_BRUTE_FORCE] = {0};
    int nodes = g.e->nodes;
    for (int node = 0; node < nodes; node++)
        for (int other = 0; other < nodes; other++)
            around[node] |= (unsigned)(hops(g, node, other) == 1) << other;
    for (unsigned set = 1; set < 1U << nodes; set++) {
        ends[set] = 0;
        for (int node = 0; node < nodes; node++) {
            unsigned bit = 1U << node;
            if (set == bit ? !closed || node == 0 : (set & bit) && (ends[set ^ bit] & around[node]))
                ends[set] |= bit;
        }
    }
    unsigned last = ends[(1U << nodes) - 1];
    return closed ? nodes > 2 && (last & around[0]) : last != 0;
}

static void check(group g) {
    check_members(g);
    check_grid(g, &g.e->ring);
    check_grid(g, &g.e->torus);
    check_tree(g);
    for (int at = 0; at < g.e->forests; at++)
        check_forest(g, &g.e->forest[at]);
    EXPECT(g.e->ring.axes <= 1 && g.e->torus.axes >= g.e->ring.axes);
    if (g.e->gap.hops == 1 && g.e->nodes <= MOST_FOR_BRUTE_FORCE) {
        EXPECT(g.e->ring.axes == has_tour(g, false));
        EXPECT(g.e->ring.axis[0].closed == has_tour(g, true));
    }
}

static void shuffle(int *members, int count) {
    for (int i = count - 1; i > 0; i--) {
        int other = random_below(i + 1);
        int kept = members[i];
        members[i] = members[other];
        members[other] = kept;
    }
}

/* Write a random shape of at most `most` nodes, and return its node count. */
static int random_shape(char text[static 100], int most) {
    static const int tofu_extent[] = {4, 3, 3, 2, 3, 2};
    bool tofu = random_below(3) == 0;
    int axes = tofu ? 6 : 1 + random_below(6);
    int nodes = 1;
    text += sprintf(text, "%s", tofu ? "tofu:" : "");
    for (int axis = 0; axis < axes; axis++) {
        int length = 1 + random_below(tofu ? tofu_extent[axis] : 2 + 10 / axes);
        length = nodes * length > most ? 1 : length;
        nodes *= length;
        text += sprintf(text, "%s%d", axis ? "x" : "", length);
    }
    for (int axis = 0; axis < axes && !tofu; axis++)
        text += sprintf(text, "%c%s", axis ? ',' : ':', random_below(2) ? "mesh" : "torus");
    return nodes;
}

static void test_random_groups(void) {
    static const int percent_kept[] = {100, 97, 85, 60, 20};
    static int members[MOST_RANKS];
    for (int i = 0; i < 2500; i++) {
        char shape[100];
        int nodes = random_shape(shape, i % 8 ? 24 : 200);
        int size = nodes * (random_below(4) ? 1 : 2 + random_below(2));
        int percent = percent_kept[random_below(5)];
        int step = random_below(6) ? 1 : 2 + random_below(3);
        int count = 0;
        for (int rank = 0; rank < size; rank += step)
            if (rank == 0 || random_below(100) < percent)
                members[count++] = rank;
        if (random_below(2))
            shuffle(members, count);
        bool on_switch = random_below(20) == 0;
        group g = embed(on_switch ? "switch" : shape, size, members, count);
        check(g);
        if (count == size && nodes > 1) /* a whole box always has both */
            EXPECT(g.e->ring.axes && g.e->torus.axes && g.e->gap.hops == 1);
        release(g);
    }
}

static void test_a_shuffled_box_with_broken_nodes_gets_a_cycle_and_six_trees(void) {
    static int members[MOST_RANKS];
    for (int broken = 1; broken <= 20; broken++) {
        int size = 5 * 4 * 4 * 12;
        for (int rank = 0; rank < size; rank++)
            members[rank] = rank;
        shuffle(members, size);
        group g = embed("tofu:5x4x4x2x3x2", size, members, size - broken);
        check_grid(g, &g.e->ring);
        EXPECT(g.e->gap.hops == 1 && g.e->ring.axes == 1 && g.e->ring.axis[0].closed);
        EXPECT(g.e->tree.max_children <= 6 && g.e->tree.height <= 12);
        const pycoll_forest *forest = &g.e->forest[0];
        check_forest(g, forest);
        EXPECT(forest->trees == 6 && forest->trees_on_link == 2 && forest->children_on_node <= 7);
        EXPECT(forest->height <= 2 * g.e->tree.height);
        release(g);
    }
}

/* The job spans 22 of the 24 places of X, from anywhere, and narrows to 16 links in its middle. */
static void test_a_long_job_on_a_closed_axis_gets_six_shallow_trees(void) {
    enum { SIZE = 24 * 2 * 12 };
    static int members[SIZE];
    for (int origin = 0; origin < 24; origin += 7) {
        int count = 0;
        for (int rank = 0; rank < SIZE; rank++) {
            int x = (rank + 24 - origin) % 24, b = rank / (24 * 2 * 2) % 3;
            if (x < 22 && (x != 11 || b != 0))
                members[count++] = rank;
        }
        group g = embed("tofu:24x2x1x2x3x2", SIZE, members, count);
        check_forest(g, &g.e->forest[0]);
        EXPECT(g.e->tree.height <= 11 + 5);
        EXPECT(g.e->forest[0].trees == 6 && g.e->forest[0].trees_on_link == 2);
        release(g);
    }
}

static void test_hosts_are_numbered_by_their_lowest_ranks(void) {
    const uint64_t hosts[] = {UINT64_MAX, 7, UINT64_MAX, 0, 7, 7};
    const uint64_t renamed[] = {1, 2, 1, 3, 2, 2};
    const int node_of[] = {0, 1, 0, 2, 1, 1};
    group g = {0};
    pycoll_topology *other = NULL;
    case_text = "hosts";
    if (pycoll_topology_from_hosts(hosts, 6, &g.placed) || pycoll_embed(g.placed, &g.e) ||
        pycoll_topology_from_hosts(renamed, 6, &other))
        exit(1);
    check(g);
    EXPECT(!memcmp(g.e->node_of, node_of, sizeof node_of));
    EXPECT(g.e->fewest_local == 1 && g.e->most_local == 3 && g.e->interfaces == 1);
    EXPECT(pycoll_topology_hash(g.placed) == pycoll_topology_hash(other));
    pycoll_topology_free(other);
    release(g);
}

int main(void) {
    test_random_groups();
    test_a_shuffled_box_with_broken_nodes_gets_a_cycle_and_six_trees();
    test_a_long_job_on_a_closed_axis_gets_six_shallow_trees();
    test_hosts_are_numbered_by_their_lowest_ranks();
    return failures > 0;
}
