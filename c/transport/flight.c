#include "transport/flight.h"

#include "support/report.h"

#include <stdlib.h>

static pycoll_status mpi_status(int code) {
    if (code == 0)
        return PYCOLL_OK;
    return pycoll_fail(PYCOLL_ERR_MPI, "the MPI library reported: %s", pycoll_mpi->explain(code));
}

static bool make_room(pycoll_flight *flight) {
    if (flight->count < flight->capacity)
        return true;
    size_t capacity = 2 * (size_t)flight->capacity + 16;
    pycoll_handle *requests = realloc(flight->requests, capacity * sizeof *requests);
    if (!requests)
        return false;
    flight->requests = requests;
    pycoll_passenger *passengers = realloc(flight->passengers, capacity * sizeof *passengers);
    if (!passengers)
        return false;
    flight->passengers = passengers;
    flight->capacity = (int)capacity;
    return true;
}

static pycoll_status board(pycoll_flight *flight, int code, pycoll_handle request,
                           pycoll_passenger passenger) {
    if (!request)
        return mpi_status(code);
    /* Counted even if it cannot be listed, so that its buffer is never taken to be free. */
    ++*passenger.pending;
    if (!make_room(flight))
        return pycoll_out_of_memory("the list of messages");
    flight->requests[flight->count] = request;
    flight->passengers[flight->count++] = passenger;
    return PYCOLL_OK;
}

pycoll_status pycoll_flight_send(pycoll_flight *flight, pycoll_address to, const void *data,
                                 size_t bytes, int *pending) {
    pycoll_handle request;
    int code = pycoll_mpi->isend(data, bytes, to.peer, to.tag, to.comm, &request);
    return board(flight, code, request, (pycoll_passenger){pending, to.peer, false});
}

pycoll_status pycoll_flight_receive(pycoll_flight *flight, pycoll_address from, void *data,
                                    size_t bytes, int *pending) {
    pycoll_handle request;
    int source = from.peer < 0 ? pycoll_abi.any_source : from.peer;
    int code = pycoll_mpi->irecv(data, bytes, source, from.tag, from.comm, &request);
    return board(flight, code, request, (pycoll_passenger){pending, from.peer, true});
}

pycoll_status pycoll_flight_adopt(pycoll_flight *flight, int code, const pycoll_handle *request,
                                  int *pending) {
    return board(flight, code, *request, (pycoll_passenger){pending, -1, false});
}

pycoll_status pycoll_flight_poll(pycoll_flight *flight, bool block, bool *landed) {
    if (flight->count == 0)
        return PYCOLL_OK;
    int code = pycoll_mpi->complete(flight->requests, flight->count, block), kept = 0;
    for (int at = 0; at < flight->count; at++) {
        if (flight->requests[at]) {
            flight->requests[kept] = flight->requests[at];
            flight->passengers[kept++] = flight->passengers[at];
        } else {
            --*flight->passengers[at].pending;
            *landed = true;
        }
    }
    flight->count = kept;
    return mpi_status(code);
}

void pycoll_flight_cancel(pycoll_flight *flight, const int *pending) {
    for (int at = 0; at < flight->count; at++) {
        pycoll_passenger *passenger = &flight->passengers[at];
        if (passenger->receives && (!pending || passenger->pending == pending)) {
            pycoll_mpi->cancel(flight->requests[at]);
            passenger->receives = false;
        }
    }
}

void pycoll_flight_free(pycoll_flight *flight) {
    free(flight->requests);
    free(flight->passengers);
    *flight = (pycoll_flight){0};
}
