/* The structures that plans run on, each of which spans all nodes of a group. */
#ifndef PYCOLL_STRUCTURES_H
#define PYCOLL_STRUCTURES_H

#include "topology/network.h"

enum { PYCOLL_MAX_CHILDREN = 2 * PYCOLL_MAX_AXES };

typedef struct {
    int length;  /* at least 2 */
    bool closed; /* a cycle of 3 or more nodes, else a line */
} pycoll_axis;

/* All the nodes, as a product of cycles and lines that share no link. Cells are numbered with the
 * first axis varying fastest, and cells next to each other on an axis are one hop apart. */
typedef struct {
    int axes; /* 0 if no such product was found, or there is only one node */
    pycoll_axis axis[PYCOLL_MAX_AXES];
    int *node_at; /* by cell */
    int *cell_of; /* by node */
} pycoll_grid;

/* A shallow spanning tree. Its edges are one hop long, except those that join disconnected parts.
 * The children of node n are children[first_child[n]] up to children[first_child[n + 1]]. */
typedef struct {
    int height;
    int max_children; /* at most PYCOLL_MAX_CHILDREN */
    int *parent;      /* -1 at the root */
    int *first_child;
    int *children;
} pycoll_tree;

#endif
