/* How a vector is cut into lanes, slots and fragments. */
#ifndef PYCOLL_PLAN_CUT_H
#define PYCOLL_PLAN_CUT_H

#include "plan/method.h"

enum {
    PYCOLL_USUAL_WINDOW = 4
}; /* slots on a lane: enough to hide a step's latency and additions */

/* The most lanes that a schedule's method can keep busy. */
int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule);

/* Given a schedule's method and number of lanes, fill in the rest: the cheapest cut, and its cost.
 * The search is short if it cannot beat its `rival_s`. */
void pycoll_cut_pipeline(const pycoll_setup *setup, const pycoll_call *call,
                         pycoll_schedule *schedule);

/* The same with messages of `chunk_bytes`, and at most `widest` slots on a lane. */
void pycoll_cut_into_chunks(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                            size_t chunk_bytes, pycoll_schedule *schedule);

/* One lane, one slot and one fragment of `units`, not yet priced. */
void pycoll_cut_whole(size_t units, pycoll_schedule *schedule);

#endif
