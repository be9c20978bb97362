/* A set of nodes and the links among them, and the structures that can be found in it.
 * Functions that return bool return false only when memory runs out. */
#ifndef PYCOLL_GRAPH_H
#define PYCOLL_GRAPH_H

#include "topology/embedding.h"
#include "topology/network.h"

/* The neighbours of node n are neighbours[first[n]] up to neighbours[first[n + 1]]. */
typedef struct {
    const pycoll_network *network;
    int nodes;
    const int *place; /* by node; borrowed */
    int *first;
    int *neighbours;
} pycoll_graph;

/* Free the graph afterwards, also on failure. */
bool pycoll_graph_init(pycoll_graph *graph, const pycoll_network *network, const int *place,
                       int nodes);

void pycoll_graph_free(pycoll_graph *graph);

static inline int pycoll_degree(const pycoll_graph *graph, int node) {
    return graph->first[node + 1] - graph->first[node];
}

/* By place: one more than the node there, or 0. The caller frees it. */
int *pycoll_index_places(const pycoll_network *network, const int *place, int nodes);

/* A one-hop walk that visits each node of a set once. */
typedef struct {
    int length; /* 0 if none was found */
    bool closed;
    int *place;
} pycoll_tour;

/* Look for a closed tour of two or more nodes, else an open one. The effort is bounded, so one may
 * be missed. The caller frees `tour->place`. */
bool pycoll_search_tour(const pycoll_graph *graph, pycoll_tour *tour);

/* Find the best ring and torus of two or more nodes. Either may end up with no axes.
 * An `unfolded` torus is the one with the most axes instead. */
bool pycoll_find_grids(const pycoll_network *network, const int *place, int nodes, bool unfolded,
                       pycoll_grid *ring, pycoll_grid *torus);

/* The longest edge of a tree, between two nodes. */
typedef struct {
    int hops;
    int nodes[2];
} pycoll_edge;

bool pycoll_span_tree(const pycoll_graph *graph, pycoll_tree *tree, pycoll_edge *longest);

bool pycoll_binary_tree(int nodes, pycoll_tree *tree);

#endif
