/* One-hop walks through all nodes of a graph. */
#ifndef PYCOLL_TOPOLOGY_TOUR_H
#define PYCOLL_TOPOLOGY_TOUR_H

#include "topology/graph.h"

/* A one-hop walk that visits each node of a set once. */
typedef struct {
    int length; /* 0 if none was found */
    bool closed;
    int *place;
} pycoll_tour;

/* Look for a closed tour of two or more nodes, else an open one. The effort is bounded, so one may
 * be missed. The caller frees `tour->place`. False if memory runs out. */
bool pycoll_search_tour(const pycoll_graph *graph, pycoll_tour *tour);

#endif
