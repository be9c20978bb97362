/* The pycoll group of each communicator, made on first use and freed with it. */
#ifndef PYCOLL_PRELOAD_GROUPS_H
#define PYCOLL_PRELOAD_GROUPS_H

#include "api/engine.h"

#include <mpi.h>

enum { PYCOLL_NOT_OURS = -1 }; /* the call goes to MPI, none of whose error codes is negative */

/* A communicator, as one call finds it. */
typedef struct {
    MPI_Comm comm;
    int rank, size;
    bool order_matters; /* to the call's result, as in a sum of floats */
    pycoll_group *group;
} pycoll_caller;

/* Fill in the first three fields. False if calls on `comm` are MPI's business, whatever they are.
 */
bool pycoll_preload_caller(MPI_Comm comm, pycoll_caller *caller);

/* Whether a call on `bytes` in all is too short on any communicator. Local, and quick. */
bool pycoll_preload_is_short(const pycoll_caller *caller, size_t bytes);

/* Find the group for a call on `bytes` in all. Returns MPI_SUCCESS, PYCOLL_NOT_OURS, or an error
 * that has been raised. Collective. */
int pycoll_preload_group(pycoll_caller *caller, size_t bytes);

/* Hand a failure to the communicator's error handler, and return MPI's code for `status`. */
int pycoll_preload_result(const pycoll_caller *caller, pycoll_status status);

/* Free `*comm` with `release`, which is PMPI_Comm_free or its like, and then its group. */
int pycoll_preload_free(MPI_Comm *comm, int (*release)(MPI_Comm *));

#endif
