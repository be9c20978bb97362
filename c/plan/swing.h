/* The parts of swing that other methods share. */
#ifndef PYCOLL_PLAN_SWING_H
#define PYCOLL_PLAN_SWING_H

#include "plan/terms.h"

/* Reduce along those axes of the schedule's grid that have a bit in `chosen`. */
void pycoll_build_swing(pycoll_builder *builder, unsigned chosen);
void pycoll_add_swing_terms(pycoll_costing *costing, unsigned chosen);

/* The cost on all axes, which also stands for that of other methods that halve and double. */
void pycoll_swing_cost_terms(pycoll_costing *costing);

#endif
