/* One round of progress: every group that has work gets a turn, whoever is waiting for what. */
#ifndef PYCOLL_PROGRESS_H
#define PYCOLL_PROGRESS_H

#include "group/state.h"

/* Returns whether anything moved. */
bool pycoll_advance_all(pycoll_engine *engine, double now_s);

/* Give a group's collectives a turn, if they are all that a round would attend to. A short call
 * usually ends in that turn. */
void pycoll_advance_collectives(pycoll_group *group, double now_s);

/* Fail the requests of a group that has failed, unless that has been done. */
void pycoll_settle_failure(pycoll_group *group);

/* Start closing the groups that have been given up or, if the engine is ending, all. */
void pycoll_close_given_up(pycoll_engine *engine);

bool pycoll_any_active(const pycoll_engine *engine, bool (*is)(const pycoll_group *));

#endif
