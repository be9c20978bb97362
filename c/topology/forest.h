/* Forests of spanning trees, which keep the links of any connected set of nodes busy. */
#ifndef PYCOLL_TOPOLOGY_FOREST_H
#define PYCOLL_TOPOLOGY_FOREST_H

#include "topology/graph.h"
#include "topology/structures.h"

/* A bound on the trees that fit two to a link. `graph` is connected, and has two or more nodes. */
int pycoll_most_trees(const pycoll_graph *graph);

/* Find the forests that embedding.h describes. False if memory runs out. Free the first `*found`
 * afterwards, also on failure. */
bool pycoll_find_forests(const pycoll_graph *graph, pycoll_forest forests[PYCOLL_MAX_FORESTS],
                         int *found);

void pycoll_forest_free(pycoll_forest *forest);

#endif
