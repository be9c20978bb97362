/* What groups offer the API. A function expects its engine's lock to be held, unless it says not.
 */
#ifndef PYCOLL_GROUP_H
#define PYCOLL_GROUP_H

#include "group/arguments.h"

/* ---- Engines ---- */

/* No lock. NULL if out of memory. */
pycoll_engine *pycoll_engine_new(void);

/* Before each group is made. Fails once the engine has been closed. */
pycoll_status pycoll_engine_configure(pycoll_engine *engine, const pycoll_host *host);

void pycoll_engine_allow_thread(pycoll_engine *engine);
void pycoll_engine_set_interrupt_check(pycoll_engine *engine, bool (*interrupted)(void));

/* While a thread holds the lock, it has the default floating-point mode: plans and sums must not
 * depend on a rank's. Taking it fails in a forked child, which must leave its parent's groups
 * alone. */
pycoll_status pycoll_engine_lock(pycoll_engine *engine);
bool pycoll_engine_try_lock(pycoll_engine *engine);
void pycoll_engine_unlock(pycoll_engine *engine);

/* Do what can be done at once, and leave the rest to the progress thread, if there may be one. */
void pycoll_engine_advance(pycoll_engine *engine);

/* Close all groups, wait for the other ranks to do the same, and refuse all further work. */
void pycoll_engine_close(pycoll_engine *engine, const char *how);
double pycoll_engine_longest_timeout_met(const pycoll_engine *engine);

/* No lock. */
void pycoll_engine_destroy(pycoll_engine *engine);

/* ---- Groups ---- */

/* Both take over `wire`. */
pycoll_status pycoll_group_make(pycoll_engine *engine, pycoll_wire *wire,
                                const pycoll_blueprint *blueprint, pycoll_group **made);
void pycoll_group_decline(pycoll_engine *engine, pycoll_wire *wire, const char *did);

typedef enum { PYCOLL_OVER_EITHER, PYCOLL_OVER_MPI, PYCOLL_OVER_UTOFU } pycoll_transport_setting;

/* What never changes, and so needs no lock. */
typedef struct {
    pycoll_engine *engine;
    int rank;
    uintptr_t mpi_comm;
    pycoll_algorithm algorithm; /* for the calls that leave it open */
    pycoll_transport_setting transport;
    pycoll_machine profile; /* the setup has the figures of the transport that was chosen */
    pycoll_topology *topology;
    pycoll_setup setup;
} pycoll_group_facts;

/* A group begins with its facts. */
static inline const pycoll_group_facts *pycoll_facts_of(const pycoll_group *group) {
    return (const pycoll_group_facts *)group;
}

/* No lock and no MPI call, so that garbage collectors and MPI's own callbacks may come here. */
void pycoll_group_give_up(pycoll_group *group);

pycoll_status pycoll_group_dismiss_aggregators(pycoll_group *group, bool wait);
pycoll_status pycoll_group_serve_workers(pycoll_group *group);
pycoll_status pycoll_group_fail_on_mismatch(pycoll_group *group, int rank, int other,
                                            const char *cause);
double pycoll_group_change_timeout(pycoll_group *group, double timeout_s);
pycoll_totals pycoll_group_sum_up(const pycoll_group *group);

/* ---- Calls, whose arguments have been checked ---- */

static inline void pycoll_warn_of_blocking(const pycoll_arguments *arguments) {
    if (arguments->may_block)
        arguments->may_block(arguments->context);
}

pycoll_status pycoll_group_run(pycoll_group *group, const pycoll_arguments *arguments);
pycoll_status pycoll_group_start(pycoll_group *group, const pycoll_arguments *arguments,
                                 pycoll_request **started);
void pycoll_group_reject(pycoll_group *group, const char *reason);

/* Advance everything until the request is over, or for `patience_s`. */
pycoll_status pycoll_request_wait(pycoll_request *request, double patience_s);

/* No lock. */
pycoll_engine *pycoll_request_engine(const pycoll_request *request);
pycoll_status pycoll_request_peek(const pycoll_request *request);
void pycoll_request_release(pycoll_request *request);

/* ---- Shared arrays ---- */

typedef struct pycoll_shared_array pycoll_shared_array;

/* `call` is an `empty`. `*array` stays NULL if the ranks cannot, or need not, share memory. */
pycoll_status pycoll_group_share(pycoll_group *group, const pycoll_arguments *call,
                                 pycoll_shared_array **array, void **data);
void pycoll_group_unshare(pycoll_shared_array *array);

#endif
