/* A set of nodes and the links among them. */
#ifndef PYCOLL_GRAPH_H
#define PYCOLL_GRAPH_H

#include "topology/network.h"
#include "topology/places.h"

/* The neighbours of node n are neighbours[first[n]] up to neighbours[first[n + 1]]. */
typedef struct {
    const pycoll_network *network;
    int nodes;
    const int *place; /* by node; borrowed */
    int *first;
    int *neighbours;
} pycoll_graph;

/* False if memory runs out. Free the graph afterwards, also on failure. */
bool pycoll_graph_init(pycoll_graph *graph, const pycoll_network *network,
                       const pycoll_places *nodes);

void pycoll_graph_free(pycoll_graph *graph);

static inline int pycoll_degree(const pycoll_graph *graph, int node) {
    return graph->first[node + 1] - graph->first[node];
}

/* The node nearest to the middle of the set. On a torus any node would do as well. */
int pycoll_middle_node(const pycoll_graph *graph);

#endif
