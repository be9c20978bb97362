/* The rings, lines and trees that a group's nodes form. All ranks compute the same embedding. */
#ifndef PYCOLL_EMBEDDING_H
#define PYCOLL_EMBEDDING_H

#include "topology/structures.h"
#include "topology/topology.h"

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

    /* For connected nodes whose torus leaves links idle or has a very long axis. The first forest
     * has as many trees as fit two to a link, which is what an allreduce needs. If those crowd a
     * link in one direction, a second with fewer trees serves reduce_scatter and allgather. */
    int forests;
    pycoll_forest forest[PYCOLL_MAX_FORESTS];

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
 * It has no forests, since it is for dividing a job among groups, not for planning. */
pycoll_status pycoll_embed_unfolded(const pycoll_topology *placed, pycoll_embedding **embedding);

void pycoll_embedding_free(pycoll_embedding *embedding);

#endif
