/* The rings, lines and tree that a group's nodes form. All ranks compute the same embedding. */
#ifndef PYCOLL_EMBEDDING_H
#define PYCOLL_EMBEDDING_H

#include "topology/topology.h"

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

typedef struct {
    int ranks;
    int nodes; /* numbered in the order of their lowest ranks */

    /* The ranks of node n, ascending, are members[first_member[n]] up to
     * members[first_member[n + 1]]. */
    int *first_member;
    int *members;
    int *node_of;  /* by rank */
    int *local_of; /* by rank: its position among its node's ranks */
    int fewest_local, most_local;

    pycoll_grid ring;  /* one axis: a cycle if one was found, else a line */
    pycoll_grid torus; /* as many links per node as can work at once; at worst the ring again */
    pycoll_tree tree;

    bool on_switch; /* every pair of nodes is one hop apart, and a node has one link */
    int interfaces; /* links that a node can drive at once: 6 on Tofu, 1 on a switch */
    double links;   /* one-way links among these nodes, at most `interfaces` for each node */

    /* The longest edge in use. More than one hop means that the nodes are disconnected; only then
     * may the grids have longer edges too, as for a group that takes every other node of a torus.
     * No spanning tree of these nodes has a shorter longest edge. */
    struct {
        int hops;
        int ranks[2];
    } gap;
} pycoll_embedding;

/* Embed the ranks of a placed topology, in time about linear in their number. */
pycoll_status pycoll_embed(const pycoll_topology *placed, pycoll_embedding **embedding);

/* The same, but `torus` has as many axes as the nodes allow, whatever their interfaces can drive.
 * It is for dividing a job among groups, not for planning. */
pycoll_status pycoll_embed_unfolded(const pycoll_topology *placed, pycoll_embedding **embedding);

void pycoll_embedding_free(pycoll_embedding *embedding);

#endif
