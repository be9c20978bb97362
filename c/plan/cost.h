/* The cost model. */
#ifndef PYCOLL_COST_H
#define PYCOLL_COST_H

#include "plan/method.h"

/* The modelled time of a cut schedule, from its method's terms. */
double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule);

#endif
