/* Collectives for ranks that have no plans yet, or that only concern one node.
 *
 * They run up a binomial tree and down again, so they take 2 log P steps, and a rank talks to log P
 * others at most. Its caller holds a request at the front of the queue meanwhile, so that the
 * watchdog treats them as any call.
 *
 *     0 <- 1
 *     0 <------ 2 <- 3
 *     0 <---------------- 4 <- 5
 *                         4 <------ 6 <- 7
 */
#ifndef PYCOLL_BOOTSTRAP_H
#define PYCOLL_BOOTSTRAP_H

#include "group/state.h"

/* Queue `request`, and wait until it is at the front, the wire is open, and, unless it makes the
 * group, all ranks have made the same call. After a failure there is nothing to let go. */
pycoll_status pycoll_bootstrap_hold(pycoll_group *group, const pycoll_arguments *call,
                                    pycoll_request *request);
void pycoll_bootstrap_let_go(pycoll_group *group, pycoll_request *request);

/* The ranks that take part. */
typedef struct {
    int size, index;
    const int *members; /* NULL for ranks 0 to size - 1 */
} pycoll_team;

/* These two fail only together with the group. */

/* Leave in each rank's `value` the merge of all. `theirs` is always of higher ranks than `own`. */
pycoll_status pycoll_bootstrap_agree(pycoll_group *group, pycoll_team team, void *value,
                                     size_t bytes, void (*merge)(void *own, const void *theirs));

/* `*all` gets every member's `own`, in their order. The caller frees it. */
pycoll_status pycoll_bootstrap_gather(pycoll_group *group, pycoll_team team, const void *own,
                                      size_t bytes, void **all);

#endif
