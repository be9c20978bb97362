/* From a collective to the operations that carry it out.
 *
 * Data is only taken from a rank in the same call. So if each rank's result depends on all ranks,
 * finishing proves that all have made the same call. Any other call runs an *agreement* beside its
 * data: a tiny allreduce, which proves just that. */
#ifndef PYCOLL_LAUNCH_H
#define PYCOLL_LAUNCH_H

#include "group/state.h"

/* Start the operations of `running->request`, or those of its prelude. PYCOLL_PENDING, with nothing
 * done, if the executor has no room yet. */
pycoll_status pycoll_launch(pycoll_group *group, pycoll_running *running);

/* Go on with a collective whose prelude has finished. PYCOLL_PENDING as above. */
pycoll_status pycoll_launch_after_prelude(pycoll_group *group, pycoll_running *running);

/* Tell the aggregators, if this is the rank that does. */
pycoll_status pycoll_announce(pycoll_group *group, const pycoll_request *request);

static inline bool pycoll_operations_are_over(const pycoll_running *running) {
    return running->data.unfinished == 0 && running->agreement.unfinished == 0 &&
           running->handed_over.pending == 0;
}

#endif
