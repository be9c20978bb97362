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

int pycoll_middle_node(const pycoll_graph *graph) {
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
