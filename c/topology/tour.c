/* A Hamiltonian cycle or path through an irregular set of nodes.
 *
 * A path grows towards the neighbour with the fewest ways out (Warnsdorff's rule). When it is
 * stuck, its end is linked to an earlier node and the part between is reversed, which gives a new
 * end (Posa's rotation). Rotations steer the end towards a node not yet visited, and at last
 * towards the start. The random choices are seeded, so all ranks find the same tour. */
#include "topology/tour.h"

#include "topology/random.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it cannot know that neighbours are nodes

enum { OFF_PATH = -1, ATTEMPTS = 8 };

typedef struct {
    const pycoll_graph *graph;
    int length;
    int *path;
    int *position; /* by node: its index in `path`, or OFF_PATH */
    int *exits;    /* by node: its neighbours that are off the path */
    int *distance; /* by node: links to `target` within the set, which may have to go round holes */
    int *queue;
    int target;
    int missing; /* all nodes below this one are on the path */
    int64_t effort;
    uint64_t random;
} search;

typedef struct {
    bool cycle, path; /* not ruled out */
    int start;        /* where a path has its best chance */
} prospects;

/* A tour needs a connected graph with few dead ends. If every link joins two colours, a tour
 * alternates between them. */
static prospects assess(const pycoll_graph *graph, int *queue, int *colour) {
    memset(colour, 0, (size_t)graph->nodes * sizeof *colour);
    int reached = 1;
    int surplus = 0;
    int dead_ends = 0;
    bool two_colours = true;
    queue[0] = 0;
    colour[0] = 1;
    for (int i = 0; i < reached; i++) {
        int node = queue[i];
        surplus += colour[node];
        dead_ends += pycoll_degree(graph, node) == 1;
        for (int link = graph->first[node]; link < graph->first[node + 1]; link++) {
            int next = graph->neighbours[link];
            if (!colour[next]) {
                colour[next] = -colour[node];
                queue[reached++] = next;
            }
            two_colours &= colour[next] != colour[node];
        }
    }
    if (!two_colours)
        surplus = 0;
    prospects found = {.path = reached == graph->nodes && dead_ends <= 2 && abs(surplus) <= 1};
    found.cycle = found.path && !dead_ends && !surplus;
    for (int node = 0, fewest = INT_MAX; node < graph->nodes; node++)
        if (colour[node] * surplus >= 0 && pycoll_degree(graph, node) < fewest) {
            fewest = pycoll_degree(graph, node);
            found.start = node;
        }
    return found;
}

static void visit(search *s, int node) {
    s->position[node] = s->length;
    s->path[s->length++] = node;
    for (int link = s->graph->first[node]; link < s->graph->first[node + 1]; link++)
        s->exits[s->graph->neighbours[link]]--;
}

static void extend(search *s, bool vary) {
    const pycoll_graph *graph = s->graph;
    int end = s->path[s->length - 1];
    int best = OFF_PATH;
    for (int link = graph->first[end]; link < graph->first[end + 1]; link++) {
        int next = graph->neighbours[link];
        if (s->position[next] == OFF_PATH &&
            (best == OFF_PATH ||
             s->exits[next] < s->exits[best] + (vary && pycoll_random_below(&s->random, 2))))
            best = next;
    }
    visit(s, best);
}

static void reverse_from(search *s, int first) {
    s->effort -= 64 + s->length - first;
    for (int last = s->length - 1; first < last; first++, last--) {
        int a = s->path[first];
        int b = s->path[last];
        s->path[first] = b;
        s->position[b] = first;
        s->path[last] = a;
        s->position[a] = last;
    }
}

static void aim_at(search *s, int target) {
    const pycoll_graph *graph = s->graph;
    if (s->target == target)
        return;
    s->target = s->queue[0] = target;
    s->effort -= 8 * (int64_t)graph->nodes;
    memset(s->distance, -1, (size_t)graph->nodes * sizeof *s->distance);
    s->distance[target] = 0;
    for (int i = 0, reached = 1; i < reached; i++)
        for (int link = graph->first[s->queue[i]]; link < graph->first[s->queue[i] + 1]; link++) {
            int next = graph->neighbours[link];
            if (s->distance[next] < 0) {
                s->distance[next] = s->distance[s->queue[i]] + 1;
                s->queue[reached++] = next;
            }
        }
}

/* Choose a new end, mostly one that can go on or is near `target`. */
static void rotate(search *s, int target) {
    const pycoll_graph *graph = s->graph;
    int end = s->path[s->length - 1];
    int best_cut = 0; /* reversing the whole path works on its other end */
    int best_score = INT_MAX;
    aim_at(s, target);
    bool wander = pycoll_random_below(&s->random, 4) == 0;
    for (int link = graph->first[end]; link < graph->first[end + 1]; link++) {
        int cut = s->position[graph->neighbours[link]] + 1;
        if (cut == s->length - 1)
            continue;
        int score = pycoll_random_below(&s->random, 8);
        if (s->exits[s->path[cut]])
            score -= 8;
        else if (!wander)
            score += 4 * s->distance[s->path[cut]];
        if (score < best_score) {
            best_score = score;
            best_cut = cut;
        }
    }
    reverse_from(s, best_score >= 0 && pycoll_random_below(&s->random, 32) == 0 ? 0 : best_cut);
}

static bool cover(search *s, int start, bool vary) {
    const pycoll_graph *graph = s->graph;
    s->length = s->missing = 0;
    for (int node = 0; node < graph->nodes; node++) {
        s->position[node] = OFF_PATH;
        s->exits[node] = pycoll_degree(graph, node);
    }
    visit(s, start);
    while (s->length < graph->nodes && s->effort > 0) {
        while (s->position[s->missing] != OFF_PATH)
            s->missing++;
        if (s->exits[s->path[s->length - 1]])
            extend(s, vary);
        else
            rotate(s, s->missing);
    }
    return s->length == graph->nodes;
}

static bool close_up(search *s) {
    const int *place = s->graph->place;
    while (pycoll_network_hops(s->graph->network, place[s->path[0]],
                               place[s->path[s->length - 1]]) != 1) {
        if (s->effort <= 0)
            return false;
        rotate(s, s->path[0]);
    }
    return true;
}

/* In nodes moved. Each attempt may rotate a few times for each node, up to a fixed total. */
static int64_t effort_for(int nodes) {
    const int64_t most = 40000000;
    int64_t effort = (int64_t)(16 * nodes + 64) * (64 + nodes / 2);
    return effort < most ? effort : most;
}

static void run(search *s, pycoll_tour *tour) {
    const pycoll_graph *graph = s->graph;
    prospects hope = assess(graph, s->path, s->position);
    for (int attempt = 0; hope.path && attempt < ATTEMPTS; attempt++) {
        s->effort = effort_for(graph->nodes);
        if (!cover(s, hope.start, attempt > 0))
            continue;
        tour->length = graph->nodes;
        tour->closed = hope.cycle && close_up(s);
        for (int i = 0; i < graph->nodes; i++)
            tour->place[i] = graph->place[s->path[i]];
        if (tour->closed == hope.cycle)
            return;
    }
}

bool pycoll_search_tour(const pycoll_graph *graph, pycoll_tour *tour) {
    size_t nodes = (size_t)graph->nodes;
    int *work = calloc(5 * nodes, sizeof *work);
    *tour = (pycoll_tour){.place = calloc(nodes, sizeof(int))};
    bool allocated = work && tour->place;
    if (allocated) {
        search s = {.graph = graph,
                    .path = work,
                    .position = work + nodes,
                    .exits = work + 2 * nodes,
                    .distance = work + 3 * nodes,
                    .queue = work + 4 * nodes,
                    .target = OFF_PATH};
        run(&s, tour);
    }
    free(work);
    return allocated;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)
