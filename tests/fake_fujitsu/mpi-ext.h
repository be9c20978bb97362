/* The topology calls of Fujitsu MPI, as its user's guide describes them. The real constants are
 * unpublished, so these are odd on purpose: code that guesses them fails, as does code that
 * takes them for macros. */
#ifndef FAKE_MPI_EXT_H
#define FAKE_MPI_EXT_H

#include <mpi.h>

enum { FJMPI_SUCCESS = 70, FJMPI_ERR_TOPOLOGY_NODE_SHARED_JOB = 0 };
enum { FJMPI_LOGICAL = 31, FJMPI_TOFU_SYS = 17 };

int FJMPI_Topology_get_dimension(int *size);
int FJMPI_Topology_get_shape(int *x, int *y, int *z);
int FJMPI_Topology_get_coords(MPI_Comm comm, int rank, int view, int maxdims, int coords[]);

#endif
