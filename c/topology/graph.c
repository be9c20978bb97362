#include "topology/graph.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>

bool pycoll_graph_init(pycoll_graph *graph, const pycoll_network *network,
                       const pycoll_places *nodes) {
    *graph = (pycoll_graph){.network = network, .nodes = nodes->count, .place = nodes->place};
    graph->first = calloc((size_t)graph->nodes + 1, sizeof(int));
    graph->neighbours = calloc((size_t)graph->nodes * 2 * (size_t)network->axes, sizeof(int));
    if (!graph->first || !graph->neighbours)
        return false;
    for (int node = 0, links = 0; node < graph->nodes; node++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(network, graph->place[node], around);
        for (int i = 0; i < count; i++) {
            int neighbour = pycoll_places_find(nodes, around[i]);
            if (neighbour >= 0)
                graph->neighbours[links++] = neighbour;
        }
        graph->first[node + 1] = links;
    }
    return true;
}

void pycoll_graph_free(pycoll_graph *graph) {
    free(graph->first);
    free(graph->neighbours);
}

enum { SECTORS = 64 }; /* of a closed axis, so that one word can say which are occupied */

static int sectors_of(const pycoll_network *network, int axis) {
    return network->extent[axis] < SECTORS ? network->extent[axis] : SECTORS;
}

/* On each closed axis, a coordinate in a stretch that has no node; 0 if there is none. */
static void find_gaps(const pycoll_graph *graph, int gap[PYCOLL_MAX_AXES]) {
    const pycoll_network *network = graph->network;
    uint64_t occupied[PYCOLL_MAX_AXES] = {0};
    int at[PYCOLL_MAX_AXES];
    for (int node = 0; node < graph->nodes; node++) {
        pycoll_network_coordinates(network, graph->place[node], at);
        for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
            if (network->wrap[axis])
                occupied[axis] |= UINT64_C(1)
                                  << at[axis] * sectors_of(network, axis) / network->extent[axis];
    }
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++) {
        int sectors = sectors_of(network, axis), sector = 0;
        while (sector < sectors && occupied[axis] >> sector & 1)
            sector++;
        gap[axis] = (sector % sectors * network->extent[axis] + sectors - 1) / sectors;
    }
}

/* The mean of the coordinates, each counted from a gap, since the set may straddle a seam. */
int pycoll_middle_node(const pycoll_graph *graph) {
    const pycoll_network *network = graph->network;
    int64_t sum[PYCOLL_MAX_AXES] = {0};
    int at[PYCOLL_MAX_AXES], gap[PYCOLL_MAX_AXES];
    find_gaps(graph, gap);
    for (int node = 0; node < graph->nodes; node++) {
        pycoll_network_coordinates(network, graph->place[node], at);
        for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
            sum[axis] += at[axis] + (at[axis] < gap[axis] ? network->extent[axis] : 0);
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
