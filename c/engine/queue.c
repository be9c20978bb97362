/* A group's collectives wait in call order, and run one at a time. */
#include "engine/state.h"

#include <math.h>

pycoll_request pycoll_request_for(pycoll_group *group, pycoll_call call) {
    return (pycoll_request){.group = group, .status = PYCOLL_PENDING, .call = call};
}

/* The request joins the queue even if that shows the group to have failed. */
pycoll_status pycoll_enqueue(pycoll_request *request) {
    pycoll_group *group = request->group;
    if (group->status != PYCOLL_OK)
        return pycoll_recall_failure(group);
    request->sequence = ++group->sequence;
    request->started_s = pycoll_now();
    *(group->head ? &group->tail->next : &group->head) = request;
    group->tail = request;
    pycoll_check_early_roll(group);
    return PYCOLL_OK;
}

pycoll_status pycoll_enqueue_detached(pycoll_group *group, pycoll_call call) {
    pycoll_request *request = malloc(sizeof *request);
    if (!request)
        return pycoll_out_of_memory("a request");
    *request = pycoll_request_for(group, call);
    request->detached = true;
    if (call.collective == PYCOLL_ALLREDUCE)
        request->work = call;
    pycoll_status status = pycoll_enqueue(request);
    if (status != PYCOLL_OK)
        free(request);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the queue holds it. */
}

void pycoll_complete(pycoll_request *request, pycoll_status status) {
    request->status = status;
    if (request->detached)
        free(request);
}

pycoll_status pycoll_advance_queue(pycoll_group *group) {
    while (group->head) {
        bool finished = false;
        pycoll_status status = pycoll_advance_run(group, &finished);
        if (!finished)
            return status;

        pycoll_request *request = group->head;
        group->head = request->next;
        group->run.stage = PYCOLL_IDLE;
        group->steps++;
        if (request->call.collective == PYCOLL_CLOSE) {
            group->closed = true;
            pycoll_summarise(group);
        } else if (request->sequence > 0) {
            pycoll_record(request, group->run.plan.schedule->method);
        }
        pycoll_complete(request, PYCOLL_OK);
    }
    return PYCOLL_OK;
}

/* Run `work`, which the other ranks know as `call`, to its end. */
pycoll_status pycoll_run_as(pycoll_group *group, pycoll_call call, pycoll_call work, const void *in,
                            void *out) {
    pycoll_request request = pycoll_request_for(group, call);
    request.work = work;
    request.in = in;
    request.out = out;
    pycoll_status status = pycoll_enqueue(&request);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): a finished request is unlinked. */
    return status == PYCOLL_OK ? pycoll_await(&request, request.started_s, INFINITY) : status;
}
