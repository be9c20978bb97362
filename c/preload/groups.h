/* The pycoll group of each communicator, made on first use and freed with it. */
#ifndef PYCOLL_PRELOAD_GROUPS_H
#define PYCOLL_PRELOAD_GROUPS_H

#include "pycoll.h"

#include <mpi.h>

/* The number of ranks, or 0 if calls on `comm` are MPI's business whatever their arguments. */
int pycoll_preload_ranks(MPI_Comm comm);

/* The group for a call on `bytes` in all: NULL if the call is too small, or on failure.
 * Collective. */
pycoll_status pycoll_preload_group(MPI_Comm comm, size_t bytes, pycoll_group **group);

/* Hand a failure to the communicator's error handler, and return MPI's code for `status`. */
int pycoll_preload_result(MPI_Comm comm, pycoll_status status);

#endif
