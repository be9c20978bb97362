/* Where ranks sit: the shape of a machine's network, and each rank's node in it. */
#ifndef PYCOLL_TOPOLOGY_H
#define PYCOLL_TOPOLOGY_H

#include "topology/network.h"

#include <stdint.h>

/* Immutable. A shape such as "4x4" fits any multiple of its node count, and so does a file that
 * names each node once. A *placed* topology, as pycoll_topology_select() and
 * pycoll_topology_from_hosts() return, lists its ranks and fits only that many. */
typedef struct pycoll_topology pycoll_topology;

/* Read "4x6x16", "3x5:mesh", "tofu:2x2x2x2x3x2", "switch" or the path of a coordinate file.
 * "switch" gives each rank a node of its own. */
pycoll_status pycoll_topology_parse(const char *text, pycoll_topology **topology);

/* A mesh or torus whose first axis varies fastest with rank. */
pycoll_status pycoll_topology_from_shape(int axes, const int *extent, const bool *wrap,
                                         pycoll_topology **topology);

/* Read a coordinate file or a rank map. `wrap` says whether logical axes are closed. */
pycoll_status pycoll_topology_from_file(const char *path, bool wrap, pycoll_topology **topology);

/* Place `count` ranks, which are ranks `members` of a job of `size` ranks on `topology`.
 * NULL `members` means 0 to count - 1. Fails if the job does not fit. */
pycoll_status pycoll_topology_select(const pycoll_topology *topology, int size, const int *members,
                                     int count, pycoll_topology **placed);

/* Place `count` ranks on a switch. Ranks with equal `hosts` share a node. */
pycoll_status pycoll_topology_from_hosts(const uint64_t *hosts, int count,
                                         pycoll_topology **placed);

void pycoll_topology_free(pycoll_topology *topology);

/* Equal for topologies that put the same ranks at the same places on the same network. */
uint64_t pycoll_topology_hash(const pycoll_topology *topology);

bool pycoll_topology_equal(const pycoll_topology *topology, const pycoll_topology *other);

/* A short description for people, which lives as long as `topology`: a shape's canonical text, or
 * a file's path. Selecting ranks keeps it. */
const char *pycoll_topology_name(const pycoll_topology *topology);

bool pycoll_topology_is_switch(const pycoll_topology *topology);

/* The size of the smallest job that fits; 0 for "switch", which fits any. */
int pycoll_topology_ranks(const pycoll_topology *topology);

/* The number of nodes that hold a rank; 0 for "switch". Negative if out of memory. */
int pycoll_topology_nodes(const pycoll_topology *topology);

/* The network that coordinates refer to. For Tofu coordinates from a file or from the machine that
 * is the whole of Fugaku. */
const pycoll_network *pycoll_topology_network(const pycoll_topology *topology);

/* Write PYCOLL_MAX_AXES coordinates for each of `count` ranks from `first` on. On a switch the
 * first coordinate numbers the node. */
void pycoll_topology_coordinates(const pycoll_topology *topology, int first, int count,
                                 int *coordinates);

/* The job's logical shape if it is known besides the physical coordinates, else NULL. */
const pycoll_network *pycoll_topology_logical_network(const pycoll_topology *topology);

/* As pycoll_topology_coordinates(), within the logical shape, which must be known. */
void pycoll_topology_logical_coordinates(const pycoll_topology *topology, int first, int count,
                                         int *coordinates);

/* Links on a shortest path between two ranks of a placed topology: 0 within a node. */
int pycoll_topology_hops(const pycoll_topology *placed, int rank, int other);

#endif
