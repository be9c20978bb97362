/* What the engine offers beyond pycoll.h, to the Python package and the other front ends. */
#ifndef PYCOLL_API_ENGINE_H
#define PYCOLL_API_ENGINE_H

#include "group/arguments.h"

/* ---- Groups ---- */

/* Make a group of the ranks in `mpi_comm`, an MPI_Comm *, in this process's engine. */
pycoll_status pycoll_group_build(const void *mpi_comm, const pycoll_blueprint *blueprint,
                                 pycoll_group **group);

/* Make a group of the ranks of `wire`, which then belongs to it, even after a failure. A NULL
 * `engine` is this process's. */
pycoll_status pycoll_group_build_on(pycoll_engine *engine, pycoll_wire *wire,
                                    const pycoll_blueprint *blueprint, pycoll_group **group);

/* Add for the workers, until they have all given the group up. */
pycoll_status pycoll_group_serve(pycoll_group *group);

/* See to it that a group's aggregators are let go even if this rank makes no further call: either
 * wait for the other workers to do the same, or leave it to the progress thread, if there may be
 * one. Call it just before pycoll_group_free(). */
pycoll_status pycoll_dismiss_aggregators(pycoll_group *group, bool wait);

/* Fail the group on all its ranks, because the caller has found that two of them disagree. */
pycoll_status pycoll_group_mismatch(pycoll_group *group, int rank, int other, const char *cause);

/* Change this rank's timeout_s, which must be positive. Returns the former one. */
double pycoll_group_set_timeout(pycoll_group *group, double timeout_s);

/* The handle of the group's private communicator, whose highest tag is free. */
uintptr_t pycoll_group_mpi_comm(const pycoll_group *group);

int pycoll_group_rank(const pycoll_group *group);
const pycoll_setup *pycoll_group_setup(const pycoll_group *group);
const pycoll_topology *pycoll_group_topology(const pycoll_group *group);
pycoll_totals pycoll_group_totals(const pycoll_group *group);

/* ---- Calls ---- */

/* Run any collective, send or receive to its end. */
pycoll_status pycoll_run(pycoll_group *group, const pycoll_arguments *arguments);

/* Start one. After a failure there is no request, and `completed` is not called. */
pycoll_status pycoll_start(pycoll_group *group, const pycoll_arguments *arguments,
                           pycoll_request **request);

/* As pycoll_wait() or, unless `block`, pycoll_test(), but the request stays. Any number of threads
 * may do so at once, and so may an interrupt check. */
pycoll_status pycoll_await(pycoll_request *request, bool block);

/* The request's status as it stands. Takes no lock, makes no progress and sets no error. */
pycoll_status pycoll_request_status(const pycoll_request *request);

/* Give up a request that nobody waits for. One that is pending still completes. Takes no lock. */
void pycoll_request_free(pycoll_request *request);

/* Take this rank's turn without making the call, because of `reason`. If all ranks do so, the group
 * lives on; otherwise the others fail with that reason. Waits briefly to tell them. */
void pycoll_reject(pycoll_group *group, const char *reason);

/* ---- Memory that the other ranks of a node can reach ---- */

typedef struct pycoll_array pycoll_array;

/* Collective. `type_name` is as in pycoll_arguments. `*array` is NULL if the ranks cannot, or need
 * not, share memory. */
pycoll_status pycoll_array_create(pycoll_group *group, size_t count, pycoll_dtype dtype,
                                  const char *type_name, pycoll_array **array);
void *pycoll_array_data(const pycoll_array *array);
void pycoll_array_free(pycoll_array *array);

/* ---- An engine of its own, for a rank that is not a process ---- */

pycoll_engine *pycoll_engine_create(const pycoll_host *host);

/* As pycoll_leave(). */
void pycoll_engine_leave(pycoll_engine *engine, const char *how);

/* Free an engine that has left, with its failed groups too, so no rank may be running any more. */
void pycoll_engine_free(pycoll_engine *engine);

/* ---- This process's engine ---- */

/* Asked a few times a second by a waiting thread. True fails the group that it waits on. */
void pycoll_set_interrupt_check(bool (*interrupted)(void));

/* Advance all groups once, so that those which have been given up can close. */
void pycoll_progress(void);

/* Promise that other code calls MPI only between pycoll_lock() and pycoll_unlock(). That allows the
 * progress thread even if MPI is not thread-safe. A thread may take the lock again. */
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
