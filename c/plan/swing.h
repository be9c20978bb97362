/* Swing's cost, which also stands for that of other methods that halve and double. */
#ifndef PYCOLL_PLAN_SWING_H
#define PYCOLL_PLAN_SWING_H

#include "plan/cost.h"

void pycoll_swing_cost_terms(pycoll_costing *costing);

#endif
