/* A group's cache of plans. */
#ifndef PYCOLL_RECIPES_H
#define PYCOLL_RECIPES_H

#include "group/state.h"

/* Plan the agreement: an allreduce of one byte, in one slot, over single hops. */
pycoll_status pycoll_plan_agreement(pycoll_group *group);
void pycoll_prepare_agreement(const pycoll_group *group, pycoll_operation *operation);

/* Fill in an operation's `plan`, `recipe`, `script` and zero-copy schedule, given its `in` and
 * `out`. PYCOLL_PENDING if a running call still needs the cache's entry. */
pycoll_status pycoll_prepare_operation(pycoll_group *group, const pycoll_setup *setup,
                                       const pycoll_call *call, pycoll_operation *operation);

void pycoll_free_recipes(pycoll_group *group);

#endif
