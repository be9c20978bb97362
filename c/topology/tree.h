/* Spanning trees. The functions return false only when memory runs out. */
#ifndef PYCOLL_TOPOLOGY_TREE_H
#define PYCOLL_TOPOLOGY_TREE_H

#include "topology/graph.h"
#include "topology/structures.h"

/* The longest edge of a tree, between two nodes. */
typedef struct {
    int hops;
    int nodes[2];
} pycoll_edge;

bool pycoll_span_tree(const pycoll_graph *graph, pycoll_tree *tree, pycoll_edge *longest);

bool pycoll_binary_tree(int nodes, pycoll_tree *tree);

#endif
