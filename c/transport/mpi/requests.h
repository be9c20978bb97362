/* A set of MPI's requests, each of which counts down a ticket when it completes. */
#ifndef PYCOLL_MPI_REQUESTS_H
#define PYCOLL_MPI_REQUESTS_H

#include "transport/mpi/adapter.h"
#include "transport/wire.h"

typedef struct {
    pycoll_ticket *ticket;
    bool cancellable;
} pycoll_request_owner;

typedef struct {
    int count, capacity;
    int next_polled;
    pycoll_handle *handles;
    pycoll_request_owner *owners;
} pycoll_request_set;

/* PYCOLL_OK, or the error for one of MPI's codes. */
pycoll_status pycoll_mpi_status(int code);

/* Take over a request whose start returned `code` and `*handle`. */
pycoll_status pycoll_requests_add(pycoll_request_set *set, int code, const pycoll_handle *handle,
                                  pycoll_request_owner owner);

/* Takes bounded time: a large set is polled a part at a time, in turns. */
pycoll_status pycoll_requests_poll(pycoll_request_set *set, bool *moved);

/* Cancel the receives. They still have to complete. */
void pycoll_requests_cancel(pycoll_request_set *set);

void pycoll_requests_free(pycoll_request_set *set);

#endif
