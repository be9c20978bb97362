/* What the engine offers beyond pycoll.h, to the Python package and the other front ends. */
#ifndef PYCOLL_ENGINE_H
#define PYCOLL_ENGINE_H

#include "plan/plan.h"

/* Everything that a group can be made from. Unused fields are zero. */
typedef struct {
    pycoll_options options;
    const pycoll_topology *topology; /* instead of options.topology */
    const pycoll_group *parent;      /* the group whose coordinates and settings are inherited */
    const int *members;              /* each rank's rank in the parent */
    int aggregators;                 /* the communicator's last ranks, which must then serve */
    const char *objection;           /* why this rank cannot go on; it only tells the others */
} pycoll_blueprint;

pycoll_status pycoll_group_build(const void *mpi_comm, const pycoll_blueprint *blueprint,
                                 pycoll_group **group);

/* Add for the workers, until they have all given the group up. */
pycoll_status pycoll_group_serve(pycoll_group *group);

/* See to it that a group's aggregators are let go even if this rank makes no further call: either
 * wait for the other workers to do the same, or leave it to the progress thread, if there may be
 * one. Call it just before pycoll_group_free(). */
pycoll_status pycoll_dismiss_aggregators(pycoll_group *group, bool wait);

int pycoll_group_rank(const pycoll_group *group);
const pycoll_setup *pycoll_group_setup(const pycoll_group *group);
const pycoll_topology *pycoll_group_topology(const pycoll_group *group);

typedef struct {
    size_t calls, bytes;
    double seconds;
} pycoll_totals;

pycoll_totals pycoll_group_totals(const pycoll_group *group);

/* Run any collective to its end. A broadcast has only `out`. */
pycoll_status pycoll_run(pycoll_group *group, const pycoll_call *call, const void *in, void *out);

/* Start any collective. The offsets are those of a pycoll_plan, and must outlive the request. */
pycoll_status pycoll_start(pycoll_group *group, const pycoll_call *call, const void *in, void *out,
                           const size_t *in_offsets, const size_t *out_offsets,
                           pycoll_request **request);

/* Take this rank's turn without making the call, because of `reason`. If all ranks do so, the group
 * lives on; otherwise the others fail with that reason. Waits briefly to tell them. */
void pycoll_reject(pycoll_group *group, const char *reason);

/* Start a send or a receive. Once a receive has completed, `*source` is the sender. */
pycoll_status pycoll_start_message(pycoll_group *group, const pycoll_call *call, void *buffer,
                                   int tag, int *source, pycoll_request **request);
int pycoll_largest_tag(void);

/* Fail the group on all its ranks for a mismatch that the caller has found. Returns the failure. */
pycoll_status pycoll_group_mismatch(pycoll_group *group, const char *cause);

/* Free a request that nobody will wait for, if it is over. Makes no MPI call. */
pycoll_status pycoll_discard(pycoll_request *request);

/* Memory that the other ranks of this node can reach. */
typedef struct pycoll_array pycoll_array;

/* Collective. `*array` is NULL if the ranks cannot, or need not, share memory. */
pycoll_status pycoll_array_create(pycoll_group *group, size_t count, pycoll_dtype dtype,
                                  pycoll_array **array);
void *pycoll_array_data(const pycoll_array *array);
void pycoll_array_free(pycoll_array *array);

/* Asked a few times a second by a waiting thread. True fails the group that it waits on. */
void pycoll_set_interrupt_check(bool (*interrupted)(void));

/* Promise that other code calls MPI only between pycoll_lock() and pycoll_unlock(). That allows the
 * progress thread even if MPI is not thread-safe. */
void pycoll_own_mpi(void);
void pycoll_lock(void);
void pycoll_unlock(void);

/* pycoll_finalize(), telling the ranks that still wait for this one how it ended, such as "exited".
 */
void pycoll_leave(const char *how);

/* Tell the ranks that wait to make a group of `world` that this one `did` something instead.
 * That sends on the user's own communicator, so it is only for a job that is about to end. */
void pycoll_decline_group(const void *world, const char *did);

/* The longest timeout_s of a group that has timed out, or 0. */
double pycoll_longest_timeout_met(void);

#endif
