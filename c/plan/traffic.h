/* How much a plan sends to whom, without walking through its steps. */
#ifndef PYCOLL_TRAFFIC_H
#define PYCOLL_TRAFFIC_H

#include "plan/plan.h"

typedef struct {
    int source, destination;
    size_t bytes;
} pycoll_flow;

/* List one flow for each rank that `plan->rank` sends data to, and return their number. The
 * phases within a node only count if `within_node`.
 *
 * Returns -1 if they are more than `room`, and -2 if out of memory. */
int pycoll_plan_traffic(const pycoll_plan *plan, bool within_node, pycoll_flow *flows, int room);

#endif
