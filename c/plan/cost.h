/* The cost model, and the tiling that it prices. */
#ifndef PYCOLL_COST_H
#define PYCOLL_COST_H

#include "plan/plan.h"

/* Given a schedule's method and number of lanes, fill in its lanes, window, tile and chunk. */
void pycoll_tile(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule);

/* The most lanes that a schedule's method can keep busy. */
int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The modelled time of a tiled schedule. */
double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule);

#endif
