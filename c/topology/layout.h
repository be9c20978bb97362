/* The inside of a topology, for the files of this folder. */
#ifndef PYCOLL_LAYOUT_H
#define PYCOLL_LAYOUT_H

#include "topology/network.h"

typedef struct pycoll_topology pycoll_topology;

/* One allocation holds a topology, its places and its name. */
struct pycoll_topology {
    pycoll_network network;
    pycoll_network logical; /* no axes unless known besides the physical network */
    int ranks;
    bool stretches;     /* fits k times as many ranks, k consecutive ones on each node */
    int *place;         /* by rank, or NULL if equal to it; on a switch, the node's number */
    int *logical_place; /* by rank, or NULL */
    char *name;
};

/* A topology with room for the places of `ranks` ranks, and for logical ones unless `logical` is
 * NULL. With no ranks it is a shape, which has one rank on each node. */
pycoll_status pycoll_topology_new(const pycoll_network *network, const pycoll_network *logical,
                                  int ranks, const char *name, pycoll_topology **topology);

/* Fails unless a job can have that many ranks. */
pycoll_status pycoll_check_ranks(int ranks);

static inline int pycoll_place_of(const pycoll_topology *topology, int rank) {
    return topology->place ? topology->place[rank] : rank;
}

#endif
