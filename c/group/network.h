/* The choice between MPI and uTofu for a group's steps between nodes. */
#ifndef PYCOLL_GROUP_NETWORK_H
#define PYCOLL_GROUP_NETWORK_H

#include "group/state.h"

/* All ranks, once they are embedded. If the group is to use uTofu, this wraps its wire and changes
 * the figures that it plans by. It fails on all ranks alike, or together with the group. */
pycoll_status pycoll_choose_network(pycoll_group *group);

/* Part from all peers and free the queues, while MPI still runs. */
void pycoll_leave_network(pycoll_engine *engine, double patience_s);

#endif
