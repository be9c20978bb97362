/* A cursor's walk, a fragment at a time. */
#ifndef PYCOLL_PLAN_CURSOR_H
#define PYCOLL_PLAN_CURSOR_H

#include "plan/plan.h"

/* Move past a slot's next fragment and return it. Empty at the end. */
pycoll_range pycoll_cursor_take_fragment(pycoll_cursor *cursor);

/* Build the whole program of one fragment. */
void pycoll_build_fragment(pycoll_cursor *cursor, pycoll_range fragment);

size_t pycoll_most_fragments_in_slot(const pycoll_schedule *schedule);

#endif
