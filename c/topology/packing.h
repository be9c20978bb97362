/* A search for spanning trees that keep out of each other's way. */
#ifndef PYCOLL_PACKING_H
#define PYCOLL_PACKING_H

#include "topology/graph.h"

/* In tree t, node n has the parent parent[n * trees + t], or -1 if it is the root, and its subtree
 * has size[n * trees + t] nodes. Both arrays are the caller's. */
typedef struct {
    int trees;
    bool for_allgather; /* as well as for allreduce */
    int *parent;
    int *size;
} pycoll_packing;

/* Fill in `packing` with spanning trees of a connected graph. They are always valid, but the effort
 * is bounded, so they may crowd each other more than they have to. Another `attempt` finds others.
 * False if memory runs out. */
bool pycoll_pack_trees(const pycoll_graph *graph, int attempt, const pycoll_packing *packing);

/* The children that the search allows a node in all trees together. The average node has as many as
 * there are trees, and one more gives the search room to move. */
int pycoll_children_allowed(const pycoll_graph *graph, int trees);

#endif
