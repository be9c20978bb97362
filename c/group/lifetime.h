/* A group's memory, from the first byte to the last. */
#ifndef PYCOLL_LIFETIME_H
#define PYCOLL_LIFETIME_H

#include "group/state.h"

/* An idle group on `wire`, which can do no more than make itself. NULL, with the wire given up, if
 * out of memory. */
pycoll_group *pycoll_group_new(pycoll_engine *engine, pycoll_wire *wire, const char *name,
                               double timeout_s);

/* Once the embedding and the node's transport are there. */
pycoll_status pycoll_group_equip(pycoll_group *group);

void pycoll_group_destroy(pycoll_group *group);

#endif
