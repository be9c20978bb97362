#include "topology/graph.h"

#include <stdlib.h>

int *pycoll_index_places(const pycoll_network *network, const int *place, int nodes) {
    /* A small group touches only a few of these pages. */
    int *index = calloc((size_t)pycoll_network_places(network), sizeof *index);
    for (int node = 0; index && node < nodes; node++)
        index[place[node]] = node + 1;
    return index;
}

bool pycoll_graph_init(pycoll_graph *graph, const pycoll_network *network, const int *place,
                       int nodes) {
    *graph = (pycoll_graph){.network = network, .nodes = nodes, .place = place};
    graph->first = calloc((size_t)nodes + 1, sizeof(int));
    graph->neighbours = calloc((size_t)nodes * 2 * (size_t)network->axes, sizeof(int));
    int *index = pycoll_index_places(network, place, nodes);
    bool allocated = graph->first && graph->neighbours && index;
    for (int node = 0, links = 0; allocated && node < nodes; node++) {
        int around[PYCOLL_MAX_LINKS];
        int count = pycoll_network_neighbours(network, place[node], around);
        for (int i = 0; i < count; i++)
            if (index[around[i]])
                graph->neighbours[links++] = index[around[i]] - 1;
        graph->first[node + 1] = links;
    }
    free(index);
    return allocated;
}

void pycoll_graph_free(pycoll_graph *graph) {
    free(graph->first);
    free(graph->neighbours);
}
