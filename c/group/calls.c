/* Starting calls and waiting for them. */
#include "group/failure.h"
#include "group/messages.h"
#include "group/progress.h"
#include "group/queue.h"
#include "group/request.h"
#include "group/waiting.h"
#include "support/platform.h"

#include <math.h>
#include <stdio.h>

/* How long a rank with a rejected call stays to tell the others. */
static const double REJECTION_PATIENCE_S = 2.5;

/* Over all ranks. It takes a few microseconds, and is too little for workers or the kernel. */
enum { MOST_BRIEF_BYTES = 16 << 10 };

/* A failure first shows in a wait, even if the news has come before this rank's call. */
static pycoll_status submit(pycoll_group *group, pycoll_request *request) {
    if (group->has_shown_failure)
        return pycoll_recall_failure(group);
    if (pycoll_has_failed(group)) {
        pycoll_request_complete(request, group->watchdog.failure.status);
        return PYCOLL_OK;
    }
    if (request->identity.call.collective >= PYCOLL_SEND)
        return pycoll_post_message(group, request);
    pycoll_enqueue(group, request);
    return PYCOLL_OK;
}

static bool is_over(const void *request) {
    return pycoll_request_peek(request) != PYCOLL_PENDING;
}

static pycoll_status wait_from(pycoll_request *request, double now_s, double patience_s) {
    bool undisturbed = true;
    if (!is_over(request)) {
        request->waiters += patience_s > 0;
        if (patience_s > 0)
            pycoll_advance_collectives(request->group, now_s);
        if (!is_over(request)) {
            pycoll_warn_of_blocking(&request->arguments);
            undisturbed = pycoll_wait_until(
                request->engine,
                &(pycoll_wait_terms){is_over, request, request->group, now_s, patience_s});
        }
        request->waiters -= patience_s > 0;
    }
    pycoll_status status = pycoll_request_peek(request);
    return status > PYCOLL_PENDING || !undisturbed ? pycoll_recall_failure(request->group) : status;
}

pycoll_status pycoll_request_wait(pycoll_request *request, double patience_s) {
    return wait_from(request, pycoll_now(), patience_s);
}

/* Whether a call takes only moments and needs no MPI, provided that the other ranks are on time. */
static bool is_brief(const pycoll_group *group, const pycoll_request *request) {
    const pycoll_call *call = &request->identity.call;
    return group->node && group->embedding->nodes == 1 && group->roster.aggregators == 0 &&
           !pycoll_oldest(group) && call->collective < PYCOLL_SEND && call->root >= 0 &&
           call->algorithm != PYCOLL_MPI &&
           pycoll_call_bytes(call) * (size_t)group->roster.size <= MOST_BRIEF_BYTES;
}

pycoll_status pycoll_group_run(pycoll_group *group, const pycoll_arguments *arguments) {
    pycoll_request request;
    pycoll_request_init(&request, group, arguments);
    if (!is_brief(group, &request))
        pycoll_warn_of_blocking(arguments);
    pycoll_status status = submit(group, &request);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): a finished request is unlinked. */
    return status == PYCOLL_OK ? wait_from(&request, request.started_s, INFINITY) : status;
}

static pycoll_status start(pycoll_group *group, const pycoll_arguments *arguments,
                           pycoll_request **started) {
    pycoll_request *request = pycoll_request_new(group, arguments);
    if (!request)
        return pycoll_out_of_memory("a request");
    pycoll_status status = submit(group, request);
    if (status == PYCOLL_OK)
        *started = request;
    else
        free(request);
    return status;
}

pycoll_status pycoll_group_start(pycoll_group *group, const pycoll_arguments *arguments,
                                 pycoll_request **started) {
    pycoll_engine *engine = group->facts.engine;
    pycoll_status status = start(group, arguments, started);
    if (status == PYCOLL_OK) {
        pycoll_advance_all(engine, (*started)->started_s);
        pycoll_wake_progress_thread(engine);
    }
    return status;
}

void pycoll_group_reject(pycoll_group *group, const char *reason) {
    pycoll_request *request = NULL;
    (void)snprintf(group->queue.excuse, sizeof group->queue.excuse, "%s", reason);
    if (start(group, &(pycoll_arguments){.call.collective = PYCOLL_REJECTED}, &request) ==
        PYCOLL_OK) {
        pycoll_request_wait(request, REJECTION_PATIENCE_S);
        pycoll_request_release(request);
    }
}

pycoll_status pycoll_group_fail_on_mismatch(pycoll_group *group, int rank, int other,
                                            const char *cause) {
    pycoll_fail_group(group, PYCOLL_ERR_MISMATCH, pycoll_blame(rank, other), cause);
    pycoll_settle_failure(group);
    return pycoll_recall_failure(group);
}

double pycoll_group_change_timeout(pycoll_group *group, double timeout_s) {
    double former_s = group->roster.timeout_s;
    group->roster.timeout_s = timeout_s;
    return former_s;
}
