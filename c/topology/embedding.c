/* Gathers ranks into nodes, and finds their tree and grids. */
#include "topology/embedding.h"

#include "support/report.h"
#include "topology/forest.h"
#include "topology/layout.h"
#include "topology/product.h"
#include "topology/tree.h"

#include <stdlib.h>

static void free_grid(pycoll_grid *grid) {
    free(grid->node_at);
    free(grid->cell_of);
    *grid = (pycoll_grid){0};
}

void pycoll_embedding_free(pycoll_embedding *embedding) {
    if (!embedding)
        return;
    free(embedding->first_member);
    free(embedding->members);
    free(embedding->node_of);
    free(embedding->local_of);
    free_grid(&embedding->ring);
    free_grid(&embedding->torus);
    free(embedding->tree.parent);
    free(embedding->tree.first_child);
    free(embedding->tree.children);
    for (int at = 0; at < embedding->forests; at++)
        pycoll_forest_free(&embedding->forest[at]);
    free(embedding);
}

static int lowest_rank(const pycoll_embedding *e, int node) {
    return e->members[e->first_member[node]];
}

static bool gather_nodes(const pycoll_topology *placed, pycoll_places *nodes, pycoll_embedding *e) {
    size_t ranks = (size_t)e->ranks;
    e->members = calloc(ranks, sizeof(int));
    e->node_of = calloc(ranks, sizeof(int));
    e->local_of = calloc(ranks, sizeof(int));
    if (!e->members || !e->node_of || !e->local_of)
        return false;
    for (int rank = 0; rank < e->ranks; rank++) {
        e->node_of[rank] = pycoll_places_add(nodes, pycoll_place_of(placed, rank));
        if (e->node_of[rank] < 0)
            return false;
    }
    e->nodes = nodes->count;
    e->first_member = calloc((size_t)e->nodes + 1, sizeof(int));
    if (!e->first_member)
        return false;
    for (int rank = 0; rank < e->ranks; rank++)
        e->local_of[rank] = e->first_member[e->node_of[rank] + 1]++;
    e->fewest_local = e->ranks;
    for (int node = 0; node < e->nodes; node++) {
        int local = e->first_member[node + 1];
        e->fewest_local = local < e->fewest_local ? local : e->fewest_local;
        e->most_local = local > e->most_local ? local : e->most_local;
        e->first_member[node + 1] += e->first_member[node];
    }
    for (int rank = 0; rank < e->ranks; rank++)
        e->members[e->first_member[e->node_of[rank]] + e->local_of[rank]] = rank;
    return true;
}

/* A grid of one axis. NULL `node_at` means node order. */
static bool make_row(pycoll_axis axis, const int *node_at, pycoll_grid *grid) {
    *grid = (pycoll_grid){.axes = 1, .axis = {axis}};
    grid->node_at = calloc((size_t)axis.length, sizeof(int));
    grid->cell_of = calloc((size_t)axis.length, sizeof(int));
    if (!grid->node_at || !grid->cell_of)
        return false;
    for (int cell = 0; cell < axis.length; cell++) {
        grid->node_at[cell] = node_at ? node_at[cell] : cell;
        grid->cell_of[grid->node_at[cell]] = cell;
    }
    return true;
}

static bool embed_on_switch(pycoll_embedding *e) {
    if (!pycoll_binary_tree(e->nodes, &e->tree))
        return false;
    if (e->nodes == 1)
        return true;
    e->links = e->nodes;
    e->gap.hops = 1;
    e->gap.ranks[1] = lowest_rank(e, 1);
    pycoll_axis cycle = {e->nodes, e->nodes > 2};
    return make_row(cycle, NULL, &e->ring) && make_row(cycle, NULL, &e->torus);
}

static bool edges_within(const pycoll_graph *graph, const pycoll_grid *grid, int hops) {
    for (int axis = 0, stride = 1; axis < grid->axes; stride *= grid->axis[axis++].length) {
        int last = grid->axis[axis].length - 1;
        for (int cell = 0; cell < graph->nodes; cell++) {
            bool at_end = cell / stride % (last + 1) == last;
            int next = at_end ? cell - last * stride : cell + stride;
            if ((!at_end || grid->axis[axis].closed) &&
                pycoll_network_hops(graph->network, graph->place[grid->node_at[cell]],
                                    graph->place[grid->node_at[next]]) > hops)
                return false;
        }
    }
    return true;
}

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

/* Number the occupied positions of an axis without gaps, and add them to `place`. The axis stays
 * closed if the way round is no longer than `hops`; else it opens at its widest gap. `occupied` has
 * room for a position for each node. */
static void squeeze_axis(const pycoll_graph *graph, int axis, int hops, int *occupied,
                         pycoll_network *view, int *place) {
    const pycoll_network *network = graph->network;
    int at[PYCOLL_MAX_AXES];
    for (int node = 0; node < graph->nodes; node++) {
        pycoll_network_coordinates(network, graph->place[node], at);
        occupied[node] = at[axis];
    }
    qsort(occupied, (size_t)graph->nodes, sizeof *occupied, ascending);
    int count = 1, origin = 0;
    int widest = occupied[0] + network->extent[axis] - occupied[graph->nodes - 1];
    for (int i = 1; i < graph->nodes; i++) {
        int gap = occupied[i] - occupied[count - 1];
        if (network->wrap[axis] && gap > widest) {
            widest = gap;
            origin = count;
        }
        if (gap > 0)
            occupied[count++] = occupied[i];
    }
    view->extent[axis] = count;
    view->wrap[axis] = network->wrap[axis] && count > 2 && widest <= hops;
    for (int node = 0; node < graph->nodes; node++) {
        pycoll_network_coordinates(network, graph->place[node], at);
        const int *found = bsearch(&at[axis], occupied, (size_t)count, sizeof *found, ascending);
        place[node] = place[node] * count + ((int)(found - occupied) - origin + count) % count;
    }
}

static bool squeeze(const pycoll_graph *graph, int hops, pycoll_network *view,
                    pycoll_places *squeezed) {
    int *place = calloc(2 * (size_t)graph->nodes, sizeof *place);
    bool ok = place;
    for (int axis = view->axes - 1; ok && axis >= 0; axis--)
        squeeze_axis(graph, axis, hops, place + graph->nodes, view, place);
    for (int node = 0; ok && node < graph->nodes; node++)
        ok = pycoll_places_add(squeezed, place[node]) >= 0;
    free(place);
    return ok;
}

/* A group that takes every other plane of a torus is a torus once the empty planes are gone. */
static bool find_squeezed_grids(const pycoll_graph *graph, bool unfolded, pycoll_embedding *e) {
    pycoll_network view = *graph->network;
    pycoll_places squeezed = {0};
    bool ok = squeeze(graph, e->gap.hops, &view, &squeezed) &&
              pycoll_find_grids(&view, &squeezed, unfolded, &e->ring, &e->torus);
    pycoll_places_free(&squeezed);
    if (!ok)
        return false;
    if (!edges_within(graph, &e->ring, e->gap.hops))
        free_grid(&e->ring);
    if (edges_within(graph, &e->torus, e->gap.hops))
        return true;
    free_grid(&e->torus);
    return !e->ring.axes || make_row(e->ring.axis[0], e->ring.node_at, &e->torus);
}

/* Whether trees could do no better: the torus keeps about as many links busy, and its chains of
 * additions are not many times as long. */
static bool torus_suffices(const pycoll_embedding *e, int trees) {
    double links = 0;
    int steps = 0;
    for (const pycoll_axis *axis = e->torus.axis; axis < e->torus.axis + e->torus.axes; axis++) {
        links += axis->closed ? 2 : 2.0 * (axis->length - 1) / axis->length;
        steps += axis->length - 1;
    }
    return links > trees - 0.25 && steps <= 8 * e->tree.height;
}

static bool embed_graph(const pycoll_graph *graph, const pycoll_places *nodes, bool unfolded,
                        pycoll_embedding *e) {
    pycoll_edge longest;
    if (!pycoll_span_tree(graph, &e->tree, &longest))
        return false;
    e->gap.hops = longest.hops;
    for (int end = 0; end < 2; end++)
        e->gap.ranks[end] = lowest_rank(e, longest.nodes[end]);
    for (int node = 0; node < e->nodes; node++) {
        int degree = pycoll_degree(graph, node);
        e->links += degree < e->interfaces ? degree : e->interfaces;
    }
    if (e->nodes == 1)
        return true;
    if (e->gap.hops > 1)
        return find_squeezed_grids(graph, unfolded, e);
    if (!pycoll_find_grids(graph->network, nodes, unfolded, &e->ring, &e->torus))
        return false;
    return unfolded || torus_suffices(e, pycoll_most_trees(graph)) ||
           pycoll_find_forests(graph, e->forest, &e->forests);
}

static bool embed_on_network(const pycoll_network *network, const pycoll_places *nodes,
                             bool unfolded, pycoll_embedding *e) {
    pycoll_graph graph;
    bool ok = pycoll_graph_init(&graph, network, nodes) && embed_graph(&graph, nodes, unfolded, e);
    pycoll_graph_free(&graph);
    return ok;
}

static pycoll_status embed(const pycoll_topology *placed, bool unfolded,
                           pycoll_embedding **embedding) {
    pycoll_status status = pycoll_check_ranks(placed->ranks);
    if (status != PYCOLL_OK)
        return status;
    pycoll_embedding *e = calloc(1, sizeof *e);
    if (!e)
        return pycoll_out_of_memory("a group's rings");
    e->ranks = placed->ranks;
    e->on_switch = pycoll_topology_is_switch(placed);
    e->interfaces = pycoll_network_interfaces(&placed->network);
    pycoll_places nodes = {0};
    bool ok = gather_nodes(placed, &nodes, e) &&
              (e->on_switch ? embed_on_switch(e)
                            : embed_on_network(&placed->network, &nodes, unfolded, e));
    pycoll_places_free(&nodes);
    if (!ok) {
        pycoll_embedding_free(e);
        return pycoll_out_of_memory("a group's rings");
    }
    *embedding = e;
    return PYCOLL_OK;
}

pycoll_status pycoll_embed(const pycoll_topology *placed, pycoll_embedding **embedding) {
    return embed(placed, false, embedding);
}

pycoll_status pycoll_embed_unfolded(const pycoll_topology *placed, pycoll_embedding **embedding) {
    return embed(placed, true, embedding);
}
