/* The parts of `torus` that other methods share. */
#ifndef PYCOLL_PLAN_RING_H
#define PYCOLL_PLAN_RING_H

#include "plan/phase.h"
#include "plan/terms.h"

/* Reduce along one axis of the schedule's grid. */
void pycoll_build_ring(pycoll_builder *builder, int axis);
pycoll_cost_term *pycoll_add_ring_term(pycoll_costing *costing, int axis, double bytes);

const pycoll_grid *pycoll_torus_grid(const pycoll_setup *setup, const pycoll_schedule *schedule);
pycoll_fragment_shape pycoll_ring_shape(const pycoll_setup *setup, const pycoll_schedule *schedule);
pycoll_pacing pycoll_ring_pacing(const pycoll_setup *setup, const pycoll_call *call);
double pycoll_ring_lane_weight(const pycoll_setup *setup, const pycoll_call *call,
                               const pycoll_schedule *schedule, int lane);

#endif
