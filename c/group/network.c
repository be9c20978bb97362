#include "group/network.h"

#include "group/bootstrap.h"
#include "group/failure.h"
#include "group/partners.h"
#include "group/waiting.h"
#include "support/platform.h"

#include <math.h>
#include <stdio.h>

/* A rank with fewer than two partners could not even be part of a ring. */
enum { MOST_RANKS_ON_NODE = PYCOLL_MOST_SENDERS / 2 };

/* Of the lowest rank that has any. */
typedef struct {
    int rank; /* or -1 */
    char cause[256];
} obstacle;

static void keep_first_obstacle(void *own, const void *theirs) {
    if (((const obstacle *)own)->rank < 0)
        *(obstacle *)own = *(const obstacle *)theirs;
}

static pycoll_status open_queues(const pycoll_group *group) {
    pycoll_engine *engine = group->facts.engine;
    const pycoll_embedding *embedding = group->embedding;
    if (embedding->nodes > 1 && embedding->most_local > MOST_RANKS_ON_NODE)
        return pycoll_fail(
            PYCOLL_ERR_ARGUMENT,
            "a node has %d ranks, and with more than %d too many would send to it at once",
            embedding->most_local, MOST_RANKS_ON_NODE);
    if (engine->utofu)
        return PYCOLL_OK;
    int local = pycoll_serves(group) ? 0 : embedding->local_of[group->roster.rank];
    return pycoll_utofu_open(local, embedding->most_local, &engine->utofu);
}

static pycoll_status report(const pycoll_group *group, const obstacle *first) {
    pycoll_engine *engine = group->facts.engine;
    const pycoll_roster *roster = &group->roster;
    if (group->facts.transport == PYCOLL_OVER_UTOFU) {
        pycoll_set_error("transport is utofu, but %s of group \"%s\" cannot use it: %s. Use "
                         "transport=mpi, or auto.",
                         pycoll_name_rank(roster, first->rank).chars, roster->name, first->cause);
        pycoll_set_culprits(&(pycoll_culprits){1, {first->rank}});
        return PYCOLL_ERR_MPI;
    }
    if (roster->rank == 0 && !engine->warned_of_utofu)
        pycoll_log(
            "the profile prefers uTofu, but %s cannot use it (%s), so group \"%s\" uses MPI.",
            pycoll_name_rank(roster, first->rank).chars, first->cause, roster->name);
    engine->warned_of_utofu = true;
    return PYCOLL_OK;
}

static bool is_open(const void *subject) {
    const pycoll_group *group = subject;
    return group->aborted || group->wire->opening.pending == 0;
}

static pycoll_status wrap_wire(pycoll_group *group) {
    pycoll_engine *engine = group->facts.engine;
    const pycoll_machine *machine = &group->facts.setup.machine;
    /* The copies in question are long enough for a second thread, and soon bound by the memory. */
    double copy_bytes_per_s = machine->copy_bytes_per_s * (group->workers.threads > 1 ? 2 : 1);
    pycoll_utofu_options options = {.locals = group->embedding->most_local,
                                    .workers = &group->workers,
                                    .break_even_bytes =
                                        (size_t)(machine->register_s * copy_bytes_per_s)};
    pycoll_status status = pycoll_list_partners(group, &options);
    if (status == PYCOLL_OK)
        status = pycoll_utofu_wrap(engine->utofu, group->wire, &options, &group->wire);
    free((void *)options.partners);
    if (status == PYCOLL_OK)
        pycoll_wait_until(engine,
                          &(pycoll_wait_terms){is_open, group, group, pycoll_now(), INFINITY});
    else
        pycoll_fail_with_last_error(group, status);
    return pycoll_has_failed(group) ? pycoll_recall_failure(group) : PYCOLL_OK;
}

pycoll_status pycoll_choose_network(pycoll_group *group) {
    pycoll_group_facts *facts = &group->facts;
    bool has_network = group->embedding->nodes > 1 || group->roster.aggregators > 0;
    if (facts->transport == PYCOLL_OVER_MPI || (facts->transport == PYCOLL_OVER_EITHER &&
                                                !(has_network && facts->profile.utofu_speedup > 1)))
        return PYCOLL_OK;

    obstacle first = {.rank = open_queues(group) == PYCOLL_OK ? -1 : group->roster.rank};
    if (first.rank >= 0)
        (void)snprintf(first.cause, sizeof first.cause, "%.250s", pycoll_last_error());
    pycoll_team everyone = {group->roster.size, group->roster.rank, NULL};
    pycoll_status status =
        pycoll_bootstrap_agree(group, everyone, &first, sizeof first, keep_first_obstacle);
    if (status != PYCOLL_OK || first.rank >= 0)
        return status != PYCOLL_OK ? status : report(group, &first);
    if (!has_network)
        return PYCOLL_OK;

    pycoll_machine_over_utofu(&facts->setup.machine);
    group->one_hop.machine = facts->setup.machine;
    return wrap_wire(group);
}

static bool peers_have_answered(const void *engine) {
    return pycoll_utofu_settle(((const pycoll_engine *)engine)->utofu, false);
}

/* A peer that looked just before the last word landed may still answer, so this never ends early.
 */
static bool say_last_words(const void *engine) {
    pycoll_utofu_settle(((const pycoll_engine *)engine)->utofu, true);
    return false;
}

void pycoll_leave_network(pycoll_engine *engine, double patience_s) {
    if (!engine->utofu)
        return;
    pycoll_wait_until(engine, &(pycoll_wait_terms){peers_have_answered, engine, NULL, pycoll_now(),
                                                   3 * patience_s});
    if (!peers_have_answered(engine))
        pycoll_wait_until(engine, &(pycoll_wait_terms){say_last_words, engine, NULL, pycoll_now(),
                                                       2 * patience_s});
    pycoll_utofu_shut(engine->utofu);
}
