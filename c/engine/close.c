/* Ending groups. Closing is a collective like any other, so a rank that leaves early is noticed. */
#include "engine/state.h"

#include <math.h>

/* How long a process that is ending waits for its last notes to go out. */
static const double FAREWELL_S = 1.0;

/* No lock and no MPI call, so that garbage collectors and MPI's own callbacks may come here. */
void pycoll_group_free(pycoll_group *group) {
    if (!group)
        return;
    atomic_store(&group->given_up, true);
    atomic_store(&pycoll_engine.groups_given_up, true);
}

void pycoll_start_closing(pycoll_group *group) {
    if (group->closing)
        return;
    group->closing = true;
    if (group->status == PYCOLL_OK && !group->closed &&
        pycoll_enqueue_detached(group, (pycoll_call){.collective = PYCOLL_CLOSE}) != PYCOLL_OK)
        pycoll_fail_with_last_error(group, PYCOLL_ERR_MEMORY);
}

void pycoll_close_given_up(void) {
    atomic_store(&pycoll_engine.groups_given_up, false);
    for (pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (atomic_load(&group->given_up) || pycoll_engine.leaving)
            pycoll_start_closing(group);
}

void pycoll_destroy_group(pycoll_group *group) {
    pycoll_group **link = &pycoll_engine.groups;
    while (*link != group)
        link = &(*link)->next;
    *link = group->next;

    pycoll_stop_listening(group);
    if (group->has_own_comm)
        pycoll_mpi->free_comm(group->comm);
    pycoll_drop_arrays(group);
    pycoll_free_strands(group);
    pycoll_flight_free(&group->flight);
    pycoll_embedding_free(group->embedding);
    pycoll_topology_free(group->topology);
    free(group->run.splits);
    free(group->watch.answers);
    free(group);
}

static bool all_closed(const void *unused) {
    (void)unused;
    for (const pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (!group->closed && group->status == PYCOLL_OK)
            return false;
    return true;
}

static bool farewells_sent(const void *unused) {
    (void)unused;
    return pycoll_notes_delivered();
}

double pycoll_longest_timeout_met(void) {
    double longest_s = 0;
    pycoll_lock();
    for (const pycoll_group *group = pycoll_engine.groups; group; group = group->next)
        if (group->status == PYCOLL_ERR_TIMEOUT)
            longest_s = fmax(longest_s, group->timeout_s);
    pycoll_unlock();
    return longest_s;
}

void pycoll_decline_group(const void *world, const char *did) {
    pycoll_group *group = calloc(1, sizeof *group);
    if (!group)
        return;
    memcpy(group->name, "world", sizeof "world");
    pycoll_lock();
    group->comm = pycoll_mpi->read_comm(world);
    if (pycoll_mpi->place(group->comm, &group->rank, &group->size) == 0)
        pycoll_blame_self(group, did);
    pycoll_unlock();
    free(group);
}

void pycoll_leave(const char *how) {
    static pycoll_text words;
    pycoll_lock();
    if (pycoll_mpi && !pycoll_engine.leaving) {
        pycoll_append(&words, "%s", how);
        pycoll_engine.leaving = words.chars;
        pycoll_stop_progress_thread();
        pycoll_close_given_up();
        pycoll_wait_until(all_closed, NULL, INFINITY);
        pycoll_wait_until(farewells_sent, NULL, pycoll_simulated ? 0 : FAREWELL_S);
        /* A group that its owner still holds stays, to refuse further calls. */
        for (pycoll_group *group = pycoll_engine.groups; group; group = group->next) {
            if (group->status != PYCOLL_OK)
                pycoll_summarise(group);
            pycoll_fail_group(group, PYCOLL_ERR_MPI,
                              "MPI has been finalized. Make all calls before that.");
            pycoll_stop_listening(group);
            group->deaf = true;
        }
        pycoll_end_trace();
    }
    pycoll_unlock();
}

void pycoll_finalize(void) {
    pycoll_leave("finalized MPI");
}
