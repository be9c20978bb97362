/* Wires over MPI. A `comm` is an MPI_Comm *. */
#ifndef PYCOLL_MPI_OPEN_H
#define PYCOLL_MPI_OPEN_H

#include "transport/wire.h"

#include <stdatomic.h>

/* Start making a wire of the ranks of `comm`, on a duplicate of it. Collective; never waits. */
pycoll_status pycoll_mpi_open(const void *comm, pycoll_wire **wire);

/* The same wire as the other ranks are opening, for a rank that will not. Only its inbox works. */
pycoll_status pycoll_mpi_decline(const void *comm, pycoll_wire **wire);

/* The number of wires that one communicator can carry for any one rank. */
int pycoll_mpi_contexts(void);

/* A wire that takes no communicator of its own, and carries only collectives. Its `size` ranks are
 * `members` of `comm`, which nothing but such wires may use, and whose errors must return. They all
 * pass the same `context`, which none of them has in use. Closing clears `*in_use`. Local. */
pycoll_status pycoll_mpi_share(const void *comm, const int *members, int size, int rank,
                               int context, atomic_bool *in_use, pycoll_wire **wire);

#endif
