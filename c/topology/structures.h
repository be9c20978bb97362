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

/* A spanning tree whose edges are all one hop long, in preorder. The root is at position 0, and the
 * subtree at position p is the positions from p up to end[p]. So the first child of p is at p + 1,
 * and each further child is at the end of the one before. */
typedef struct {
    int *node_at;     /* by position */
    int *position_of; /* by node */
    int *end;         /* by position */
} pycoll_ordered_tree;

enum { PYCOLL_MAX_TREES = 6, PYCOLL_MAX_FORESTS = 2 };

/* Spanning trees that each carry an equal share of a vector, and how far they crowd each other. */
typedef struct {
    int trees;
    pycoll_ordered_tree tree[PYCOLL_MAX_TREES];
    int height;
    int max_children;     /* of a node in one tree */
    int children_on_node; /* the most that a node has in all trees together */
    int added_on_node;    /* the most shares that a node reads plus writes to add its children's */
    int trees_on_link;    /* the most that use one link */
    double gather_load;   /* shares that the busiest link carries one way in an allgather */
} pycoll_forest;

#endif
