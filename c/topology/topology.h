/* Where ranks sit: the shape of a machine's network, and each rank's node in it. */
#ifndef PYCOLL_TOPOLOGY_H
#define PYCOLL_TOPOLOGY_H

#include "pycoll.h"

#include <stdint.h>

enum { PYCOLL_MAX_AXES = 6, PYCOLL_MAX_RANKS = 1 << 24 };

/* Immutable. A shape such as "4x4" fits any multiple of its node count; a *placed* topology, from
 * a file or from one of the last two constructors, lists its ranks and fits only that many. */
typedef struct pycoll_topology pycoll_topology;

/* Read "4x6x16", "3x5:mesh", "tofu:2x2x2x2x3x2", "switch" or the path of a coordinate file.
 * "switch" gives each rank a node of its own. */
pycoll_status pycoll_topology_parse(const char *text, pycoll_topology **topology);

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

/* A short description for people, which lives as long as `topology`. */
const char *pycoll_topology_name(const pycoll_topology *topology);

bool pycoll_topology_is_switch(const pycoll_topology *topology);

/* Links on a shortest path between two ranks of a placed topology: 0 within a node. */
int pycoll_topology_hops(const pycoll_topology *placed, int rank, int other);

#endif
