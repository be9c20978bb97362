/* Buffers that have a part for each rank. */
#ifndef PYCOLL_PLAN_PARTS_H
#define PYCOLL_PLAN_PARTS_H

#include "plan/plan.h"

/* In a call that moves parts and adds nothing: the bytes of `buffer` that go to `peer` or come from
 * it. Empty if there are none. */
pycoll_range pycoll_part_for(const pycoll_plan *plan, pycoll_buffer buffer, int peer);

#endif
