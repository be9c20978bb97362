/* Whether a schedule should look ahead. */
#ifndef PYCOLL_PLAN_AHEAD_H
#define PYCOLL_PLAN_AHEAD_H

#include "plan/plan.h"

/* Make a schedule that is cut and priced look ahead, if it can and that is cheaper. */
void pycoll_consider_looking_ahead(const pycoll_setup *setup, const pycoll_call *call,
                                   pycoll_schedule *schedule);

#endif
