#include "group/bootstrap.h"

#include "group/failure.h"
#include "group/progress.h"
#include "group/queue.h"
#include "group/request.h"
#include "group/waiting.h"
#include "support/platform.h"

#include <math.h>

static pycoll_status wait_until(pycoll_group *group, bool (*is_over)(const void *)) {
    pycoll_wait_until(group->facts.engine,
                      &(pycoll_wait_terms){is_over, group, group, pycoll_now(), INFINITY});
    group->bootstrap.steps++;
    return pycoll_has_failed(group) ? pycoll_recall_failure(group) : PYCOLL_OK;
}

static bool is_held(const void *subject) {
    const pycoll_group *group = subject;
    return group->aborted || (pycoll_queue_is_held(group) && group->wire->opening.pending == 0);
}

pycoll_status pycoll_bootstrap_hold(pycoll_group *group, const pycoll_arguments *call,
                                    pycoll_request *request) {
    if (pycoll_has_failed(group))
        return pycoll_recall_failure(group);
    pycoll_request_init(request, group, call);
    request->held = true;
    pycoll_enqueue(group, request);
    return wait_until(group, is_held);
}

void pycoll_bootstrap_let_go(pycoll_group *group, pycoll_request *request) {
    bool moved = false;
    request->held = false;
    pycoll_status status =
        pycoll_has_failed(group) ? PYCOLL_OK : pycoll_queue_advance(group, &moved);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    pycoll_settle_failure(group);
}

static pycoll_status fail(pycoll_group *group, pycoll_status status) {
    pycoll_fail_with_last_error(group, status);
    pycoll_settle_failure(group);
    return pycoll_recall_failure(group);
}

static bool has_moved(const void *subject) {
    const pycoll_group *group = subject;
    return group->aborted || group->bootstrap.ticket.pending == 0;
}

typedef enum { SEND, RECEIVE } direction;

static pycoll_status move(pycoll_group *group, pycoll_team team, direction way, int index,
                          char *data, size_t bytes) {
    pycoll_wire *wire = group->wire;
    pycoll_ticket *ticket = &group->bootstrap.ticket;
    pycoll_address address = {team.members ? team.members[index] : index, PYCOLL_BOOTSTRAP_CHANNEL};
    pycoll_status status = way == SEND ? wire->ops->send(wire, address, data, bytes, ticket)
                                       : wire->ops->receive(wire, address, data, bytes, ticket);
    if (status != PYCOLL_OK)
        return fail(group, status);
    group->bootstrap.peer = address.peer;
    status = wait_until(group, has_moved);
    group->bootstrap.peer = -1;
    return status;
}

/* A member's subtree is itself and those that follow it, up to this many with it. Its children are
 * at the powers of two below that. */
static int subtree_of(pycoll_team team, int index) {
    int rest = team.size - index, lowest_bit = index & -index;
    return index > 0 && lowest_bit < rest ? lowest_bit : rest;
}

static int parent_of(int index) {
    return index & (index - 1);
}

static pycoll_status send_down(pycoll_group *group, pycoll_team team, char *data, size_t bytes) {
    pycoll_status status =
        team.index > 0 ? move(group, team, RECEIVE, parent_of(team.index), data, bytes) : PYCOLL_OK;
    for (int step = PYCOLL_MAX_RANKS; step > 0 && status == PYCOLL_OK; step /= 2)
        if (step < subtree_of(team, team.index))
            status = move(group, team, SEND, team.index + step, data, bytes);
    return status;
}

pycoll_status pycoll_bootstrap_agree(pycoll_group *group, pycoll_team team, void *value,
                                     size_t bytes, void (*merge)(void *own, const void *theirs)) {
    char *own = group->bootstrap.memory = malloc(2 * bytes);
    if (!own)
        return fail(group, pycoll_out_of_memory("an agreement"));
    memcpy(own, value, bytes);
    pycoll_status status = PYCOLL_OK;
    for (int step = 1; step < subtree_of(team, team.index) && status == PYCOLL_OK; step *= 2) {
        status = move(group, team, RECEIVE, team.index + step, own + bytes, bytes);
        if (status == PYCOLL_OK)
            merge(own, own + bytes);
    }
    if (status == PYCOLL_OK && team.index > 0)
        status = move(group, team, SEND, parent_of(team.index), own, bytes);
    if (status == PYCOLL_OK)
        status = send_down(group, team, own, bytes);
    if (status != PYCOLL_OK)
        return status;
    memcpy(value, own, bytes);
    free(own);
    group->bootstrap.memory = NULL;
    return PYCOLL_OK;
}

static pycoll_status move_subtree(pycoll_group *group, pycoll_team team, direction way, int top,
                                  size_t bytes) {
    return move(group, team, way, way == SEND ? parent_of(top) : top,
                (char *)group->bootstrap.memory + (size_t)top * bytes,
                (size_t)subtree_of(team, top) * bytes);
}

pycoll_status pycoll_bootstrap_gather(pycoll_group *group, pycoll_team team, const void *own,
                                      size_t bytes, void **all) {
    char *items = group->bootstrap.memory = malloc((size_t)team.size * bytes);
    if (!items)
        return fail(group, pycoll_out_of_memory("a list of the ranks"));
    memcpy(items + (size_t)team.index * bytes, own, bytes);
    pycoll_status status = PYCOLL_OK;
    for (int step = 1; step < subtree_of(team, team.index) && status == PYCOLL_OK; step *= 2)
        status = move_subtree(group, team, RECEIVE, team.index + step, bytes);
    if (status == PYCOLL_OK && team.index > 0)
        status = move_subtree(group, team, SEND, team.index, bytes);
    if (status == PYCOLL_OK)
        status = send_down(group, team, items, (size_t)team.size * bytes);
    if (status != PYCOLL_OK)
        return status;
    *all = items;
    group->bootstrap.memory = NULL;
    return PYCOLL_OK;
}
