/* The rings and tori among a set of nodes. */
#ifndef PYCOLL_TOPOLOGY_PRODUCT_H
#define PYCOLL_TOPOLOGY_PRODUCT_H

#include "topology/places.h"
#include "topology/structures.h"

/* Find the best ring and torus of two or more nodes. Either may end up with no axes.
 * An `unfolded` torus is the one with the most axes instead. False if memory runs out. */
bool pycoll_find_grids(const pycoll_network *network, const pycoll_places *nodes, bool unfolded,
                       pycoll_grid *ring, pycoll_grid *torus);

#endif
