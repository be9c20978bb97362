/* An aggregator's life. It makes no calls of its own: worker 0 announces each one. */
#include "engine/state.h"

#include <math.h>

void pycoll_follow_workers(pycoll_group *group, const pycoll_note *announcement) {
    if (announcement->call.collective == PYCOLL_CLOSE) {
        group->closed = true;
        return;
    }
    group->sequence = announcement->sequence - 1;
    pycoll_status status = pycoll_enqueue_detached(group, announcement->call);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
}

static bool workers_are_done(const void *subject) {
    const pycoll_group *group = subject;
    return (group->closed && !group->head) || group->status != PYCOLL_OK;
}

pycoll_status pycoll_group_serve(pycoll_group *group) {
    pycoll_lock();
    pycoll_engine.serving = true;
    pycoll_wait_until(workers_are_done, group, INFINITY);
    pycoll_engine.serving = false;
    pycoll_status status = group->status == PYCOLL_OK ? PYCOLL_OK : pycoll_recall_failure(group);
    pycoll_unlock();
    return status;
}

static bool is_over(const void *subject) {
    const pycoll_group *group = subject;
    return group->closed || group->status != PYCOLL_OK;
}

pycoll_status pycoll_dismiss_aggregators(pycoll_group *group, bool wait) {
    pycoll_status status = PYCOLL_OK;
    pycoll_lock();
    if (group->status == PYCOLL_OK) {
        pycoll_start_closing(group);
        if (wait)
            pycoll_wait_until(is_over, group, INFINITY);
        else
            pycoll_wake_progress_thread();
        if (group->status != PYCOLL_OK)
            status = pycoll_recall_failure(group);
    }
    pycoll_unlock();
    return status;
}
