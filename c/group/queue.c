#include "group/queue.h"

#include "group/failure.h"
#include "group/launch.h"
#include "group/log.h"
#include "group/request.h"
#include "support/platform.h"

#include <stdlib.h>

static pycoll_running *running_at(pycoll_queue *queue, unsigned index) {
    return &queue->running[(queue->first + index) % PYCOLL_MOST_RUNNING];
}

static const pycoll_running *oldest_running(const pycoll_queue *queue) {
    return queue->count > 0 ? &queue->running[queue->first] : NULL;
}

void pycoll_queue_init(pycoll_queue *queue) {
    pycoll_link_init(&queue->requests);
    queue->waiting = &queue->requests;
    queue->started = -1;
}

void pycoll_enqueue(pycoll_group *group, pycoll_request *request) {
    pycoll_queue *queue = &group->queue;
    request->sequence = ++queue->started;
    pycoll_link_append(&queue->requests, &request->link);
    if (queue->waiting == &queue->requests)
        queue->waiting = &request->link;
    pycoll_activate(group);
}

/* Nobody waits for it, so the queue is its only owner. */
static pycoll_request *enqueue_own(pycoll_group *group, pycoll_call call) {
    pycoll_request *request = pycoll_request_new(group, &(pycoll_arguments){.call = call});
    if (request) {
        pycoll_enqueue(group, request);
        pycoll_request_release(request);
    }
    return request;
}

void pycoll_enqueue_closing(pycoll_group *group) {
    if (group->closing)
        return;
    group->closing = true;
    pycoll_activate(group);
    if (!pycoll_has_failed(group) && !group->closed && !pycoll_serves(group) &&
        !enqueue_own(group, (pycoll_call){.collective = PYCOLL_CLOSE}))
        pycoll_fail_with_last_error(group, pycoll_out_of_memory("a request"));
}

pycoll_status pycoll_enqueue_announced(pycoll_group *group, int64_t sequence,
                                       const pycoll_identity *identity) {
    if (identity->call.collective == PYCOLL_CLOSE) {
        group->closed = true;
        return PYCOLL_OK;
    }
    group->queue.started = sequence - 1;
    pycoll_request *request = enqueue_own(group, identity->call);
    if (!request)
        return pycoll_out_of_memory("a request");
    request->identity = *identity;
    return PYCOLL_OK;
}

/* Tell the wire that a call's buffers are about to be used, or no longer are. */
static void show_buffers(const pycoll_running *running, bool in_use) {
    const pycoll_request *request = running->request;
    pycoll_wire *wire = request->group->wire;
    const pycoll_arguments *arguments = &request->arguments;
    __typeof__(wire->ops->expose) show = in_use ? wire->ops->expose : wire->ops->withdraw;
    if (!show)
        return;
    bool only_sends =
        arguments->call.collective == PYCOLL_BROADCAST && arguments->call.root == wire->rank;
    if (arguments->in)
        show(wire, arguments->in, pycoll_request_bytes(request, PYCOLL_IN), false);
    if (arguments->out && !running->data.recipe.schedule.results_in_scratch)
        show(wire, arguments->out, pycoll_request_bytes(request, PYCOLL_OUT), !only_sends);
}

/* ---- Starting ---- */

static bool runs_alone(const pycoll_request *request) {
    return request->held || request->arguments.before ||
           request->identity.call.collective == PYCOLL_CLOSE;
}

/* Holding a call back is always safe, since no earlier call depends on a later one. */
static bool may_start(pycoll_queue *queue, const pycoll_request *request) {
    if (queue->count == 0)
        return true;
    const pycoll_running *last = running_at(queue, queue->count - 1);
    if (queue->count == PYCOLL_MOST_RUNNING || last->in_prelude || runs_alone(last->request) ||
        runs_alone(request))
        return false;
    for (unsigned index = 0; index < queue->count; index++)
        if (pycoll_requests_conflict(request, running_at(queue, index)->request))
            return false;
    return true;
}

static pycoll_status start_what_can_start(pycoll_group *group, bool *moved) {
    pycoll_queue *queue = &group->queue;
    pycoll_status status = PYCOLL_OK;
    pycoll_running *last = queue->count > 0 ? running_at(queue, queue->count - 1) : NULL;
    if (last && last->in_prelude && pycoll_operations_are_over(last)) {
        status = pycoll_launch_after_prelude(group, last);
        *moved |= status == PYCOLL_OK;
    }
    while (status == PYCOLL_OK && queue->waiting != &queue->requests) {
        pycoll_request *request = PYCOLL_ITEM(queue->waiting, pycoll_request, link);
        if (!may_start(queue, request))
            break;
        if (request->arguments.before)
            request->arguments.before(request->arguments.context);
        pycoll_running *running = running_at(queue, queue->count);
        running->request = request;
        status = pycoll_launch(group, running);
        if (status == PYCOLL_OK) {
            show_buffers(running, true);
            queue->count++;
            queue->waiting = queue->waiting->next;
            *moved = true;
        }
    }
    return status == PYCOLL_PENDING ? PYCOLL_OK : status;
}

/* ---- Finishing ---- */

static bool oldest_is_over(const pycoll_queue *queue) {
    const pycoll_running *running = oldest_running(queue);
    return running && !running->in_prelude && pycoll_operations_are_over(running);
}

bool pycoll_queue_is_held(const pycoll_group *group) {
    return oldest_is_over(&group->queue) && oldest_running(&group->queue)->request->held;
}

static pycoll_status finish_oldest(pycoll_group *group) {
    pycoll_queue *queue = &group->queue;
    pycoll_running *running = running_at(queue, 0);
    pycoll_request *request = running->request;
    pycoll_status status = PYCOLL_OK;
    show_buffers(running, false);
    if (running->memory) {
        free(running->memory);
        running->memory = NULL;
    }
    /* Calls that come one at a time all use the first entry, which stays in the cache. */
    queue->first = --queue->count > 0 ? (queue->first + 1) % PYCOLL_MOST_RUNNING : 0;
    pycoll_link_remove(&request->link);

    if (request->identity.call.collective == PYCOLL_CLOSE) {
        group->closed = true;
        pycoll_summarise(group);
        status = pycoll_announce(group, request);
    } else if (request->sequence > 0) {
        pycoll_remember(group, request);
        pycoll_record(request, running->method);
    }
    pycoll_request_complete(request, PYCOLL_OK);
    return status;
}

/* Whether a thread waits for the oldest call, which has one operation, and the engine has no other
 * work. */
static bool has_one_concern(const pycoll_group *group) {
    const pycoll_running *running = oldest_running(&group->queue);
    return !pycoll_simulated && group->queue.count == 1 && running->request->waiters > 0 &&
           (running->agreement.unfinished == 0 || running->data.unfinished == 0) &&
           pycoll_only_collectives_run(group);
}

pycoll_status pycoll_queue_advance(pycoll_group *group, bool *moved) {
    pycoll_queue *queue = &group->queue;
    pycoll_status status = start_what_can_start(group, moved);
    if (status == PYCOLL_OK && group->executor && !pycoll_has_failed(group)) {
        bool is_idle = has_one_concern(group);
        status = pycoll_executor_advance(group->agreements, is_idle, moved);
        if (status == PYCOLL_OK)
            status = pycoll_executor_advance(group->executor, is_idle, moved);
    }
    while (status == PYCOLL_OK && oldest_is_over(queue) && !oldest_running(queue)->request->held) {
        status = finish_oldest(group);
        *moved = true;
    }
    return status;
}

/* ---- Trouble ---- */

bool pycoll_queue_needs_polling(const pycoll_group *group) {
    const pycoll_running *running = oldest_running(&group->queue);
    return running && running->agreement.unfinished == 0 && !running->in_prelude &&
           (running->method == PYCOLL_BY_PAIRS || running->method == PYCOLL_BY_MPI);
}

void pycoll_queue_describe(const pycoll_group *group, pycoll_view *view) {
    const pycoll_request *request = pycoll_oldest(group);
    const pycoll_running *running = oldest_running(&group->queue);
    view->started = group->queue.started;
    if (!request)
        return;
    view->identity = &request->identity;
    view->sequence = request->sequence;
    view->excuse = group->queue.excuse;
    if (!running)
        return;

    int count = 0;
    if (request->held && group->bootstrap.peer >= 0)
        view->awaited[count++] = group->bootstrap.peer;
    if (running->agreement.unfinished > 0)
        count +=
            pycoll_executor_awaited(group->agreements, &running->agreement, view->awaited + count,
                                    PYCOLL_MOST_AWAITED / 2 - count, &view->disagrees);
    if (running->data.unfinished > 0)
        count += pycoll_executor_awaited(group->executor, &running->data, view->awaited + count,
                                         PYCOLL_MOST_AWAITED - count, &view->disagrees);
    view->awaited_count = count;
    /* Within a step, each message that arrives is progress too. */
    view->progress = (running->agreement.steps + running->data.steps + group->bootstrap.steps) *
                         (PYCOLL_MOST_AWAITED + 1) +
                     (uint64_t)count;
}

void pycoll_queue_abort(pycoll_group *group) {
    pycoll_queue *queue = &group->queue;
    if (group->executor) {
        pycoll_executor_abort(group->agreements);
        pycoll_executor_abort(group->executor);
    }
    for (; queue->count > 0; queue->count--)
        show_buffers(running_at(queue, queue->count - 1), false);
    queue->waiting = &queue->requests;
    if (pycoll_oldest(group))
        pycoll_remember(group, pycoll_oldest(group));
    for (pycoll_request *request; (request = pycoll_oldest(group));) {
        pycoll_link_remove(&request->link);
        pycoll_request_complete(request, group->watchdog.failure.status);
    }
}
