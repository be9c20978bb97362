/* What narrow and reproducible sums change in a plan. Every method serves both. */
#ifndef PYCOLL_PLAN_SUMS_H
#define PYCOLL_PLAN_SUMS_H

#include "plan/plan.h"

/* Whether a narrow sum by this schedule would round an element too many times in a row. */
bool pycoll_has_long_chain(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* Whether each fragment's program comes after one that finds its elements' scales. */
bool pycoll_needs_scales(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule);

/* Turn the program that has just been built for a fragment into that one. */
void pycoll_find_scales_instead(pycoll_cursor *cursor);

/* Whether a fragment's first phase has one term from each rank of its row, and room that fits. */
bool pycoll_allows_short_sums(const pycoll_setup *setup, const pycoll_call *call);

#endif
