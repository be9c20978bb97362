/* The MPI collectives that pycoll carries. Each returns MPI's code, or PYCOLL_NOT_OURS.
 *
 * Whether a call is ours depends only on what MPI requires to be equal on all ranks, so that all
 * decide alike. The exception is an argument that MPI refuses at once, which it is left to do. */
#ifndef PYCOLL_PRELOAD_COLLECTIVES_H
#define PYCOLL_PRELOAD_COLLECTIVES_H

#include "preload/groups.h"
#include "preload/messages.h"

/* Each rank's part of a buffer, in elements. Without `counts` they all have the message's count,
 * and without `displacements` they lie one after another. */
typedef struct {
    pycoll_mpi_array counts, displacements;
} pycoll_mpi_parts;

int pycoll_preload_allreduce(const void *send, pycoll_mpi_message recv, MPI_Op op, MPI_Comm comm);
int pycoll_preload_reduce(const void *send, pycoll_mpi_message recv, MPI_Op op, int root,
                          MPI_Comm comm);
int pycoll_preload_reduce_scatter(const void *send, pycoll_mpi_message recv, pycoll_mpi_parts parts,
                                  MPI_Op op, MPI_Comm comm);
int pycoll_preload_allgather(pycoll_mpi_message send, pycoll_mpi_message recv,
                             pycoll_mpi_parts parts, MPI_Comm comm);
int pycoll_preload_broadcast(pycoll_mpi_message message, int root, MPI_Comm comm);

#endif
