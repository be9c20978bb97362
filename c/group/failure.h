/* Failing a group, and telling its callers. The next round of progress then fails its requests.
 *
 * A failed group is never destroyed. Late messages may still land in its scratch space, and must
 * not reach a new group that has been given the same communicator. */
#ifndef PYCOLL_FAILURE_H
#define PYCOLL_FAILURE_H

#include "group/state.h"

/* All three tell the other ranks, unless the group has failed already. */
void pycoll_fail_group(pycoll_group *group, pycoll_status status, pycoll_culprits culprits,
                       const char *text);
void pycoll_fail_with_last_error(pycoll_group *group, pycoll_status status);
void pycoll_blame_self(pycoll_group *group, const char *did);

/* Make the group's failure this thread's last error, and return its status. */
pycoll_status pycoll_recall_failure(pycoll_group *group);

/* Keep a collective for that error's list of the last calls. */
void pycoll_remember(pycoll_group *group, const pycoll_request *request);

#endif
