/* Binding, at run time, to the MPI library that the process has already loaded. */
#ifndef PYCOLL_MPI_ABI_H
#define PYCOLL_MPI_ABI_H

#include "pycoll.h"

#include <stdint.h>

/* An MPI handle, whether the library makes those integers or pointers. */
typedef uintptr_t pycoll_handle;

/* What a program would take from mpi.h. */
typedef struct {
    size_t handle_bytes;
    size_t status_bytes, status_source_offset, status_error_offset;
    pycoll_handle request_null, errors_return, byte;
    pycoll_handle dtype[PYCOLL_COMPLEX128 + 1]; /* those for which pycoll_mpi_is_exact() */
    pycoll_handle op[PYCOLL_LOR + 1];
    int any_source;
    int tag_ub;
    int world_rank, world_size;
    bool thread_multiple;
} pycoll_mpi_abi;

extern pycoll_mpi_abi pycoll_abi;

/* Look MPI's functions up among the global symbols, or else in what the loaded shared object
 * `neighbour` links to. A build against mpi.h needs no such call. */
pycoll_status pycoll_mpi_bind(const pycoll_mpi_abi *abi, const char *neighbour);

#endif
