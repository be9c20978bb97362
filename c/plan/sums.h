/* What narrow and reproducible sums change in a plan. Every method serves both. */
#ifndef PYCOLL_PLAN_SUMS_H
#define PYCOLL_PLAN_SUMS_H

#include "plan/plan.h"

/* Whether a schedule would round an element to 16 bits too many times in a row. */
bool pycoll_rounds_too_often(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule);

/* Whether an allreduce distributes its results as partial ones, because those are smaller. */
bool pycoll_distributes_partials(const pycoll_call *call);

/* Whether each fragment's program comes after one that finds its elements' scales. */
bool pycoll_needs_scales(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule);

/* Turn the program that has just been built for a fragment into that one. */
void pycoll_find_scales_instead(pycoll_cursor *cursor);

#endif
