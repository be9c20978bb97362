/* All that the core asks of MPI. The functions return MPI's error codes. */
#ifndef PYCOLL_ADAPTER_H
#define PYCOLL_ADAPTER_H

#include "transport/mpi/abi.h"

enum { PYCOLL_POLLED_AT_ONCE = 256 };

/* A request that has completed, or never started, is 0. */
typedef struct {
    const char *(*resolve)(void *library); /* returns the name of a missing function, or NULL */
    pycoll_handle (*read_comm)(const void *comm);
    int (*place)(pycoll_handle comm, int *rank, int *size);
    int (*idup)(pycoll_handle comm, void *duplicate, pycoll_handle *request);
    int (*return_errors)(pycoll_handle comm);
    int (*free_comm)(pycoll_handle comm);
    /* Count this call among those on `comm`, from 0. The count goes with the communicator. */
    int (*count_call)(pycoll_handle comm, int *earlier);
    int (*isend)(const void *data, size_t bytes, int peer, int tag, pycoll_handle comm,
                 bool synchronous, pycoll_handle *request);
    int (*irecv)(void *data, size_t bytes, int peer, int tag, pycoll_handle comm,
                 pycoll_handle *request);
    /* The size of the first waiting message with `tag`, or -1, and its `*source`. */
    int (*probe)(int tag, pycoll_handle comm, int *source);
    int (*iallreduce)(const void *in, void *out, size_t count, pycoll_dtype dtype, pycoll_op op,
                      pycoll_handle comm, pycoll_handle *request);
    /* Zero the requests that have completed, of PYCOLL_POLLED_AT_ONCE at most. */
    int (*complete)(pycoll_handle *requests, int count);
    int (*cancel)(pycoll_handle request);
    const char *(*explain)(int code);
} pycoll_adapter;

extern const pycoll_adapter *pycoll_mpi;

/* Make sure that it and pycoll_abi are set. */
pycoll_status pycoll_mpi_ready(void);

/* adapter.c, as it is built for each kind of handle. */
extern const pycoll_adapter pycoll_integer_adapter, pycoll_pointer_adapter;

#endif
