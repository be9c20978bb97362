/* Messages in flight through MPI. Each counts down a counter of its owner's when it completes. */
#ifndef PYCOLL_FLIGHT_H
#define PYCOLL_FLIGHT_H

#include "transport/adapter.h"

typedef struct {
    int *pending;
    int peer; /* negative if there is no single one */
    bool receives;
} pycoll_passenger;

typedef struct {
    int count, capacity;
    pycoll_handle *requests;
    pycoll_passenger *passengers;
} pycoll_flight;

typedef struct {
    pycoll_handle comm;
    int peer; /* negative receives from anyone */
    int tag;
} pycoll_address;

pycoll_status pycoll_flight_send(pycoll_flight *flight, pycoll_address to, const void *data,
                                 size_t bytes, int *pending);
pycoll_status pycoll_flight_receive(pycoll_flight *flight, pycoll_address from, void *data,
                                    size_t bytes, int *pending);

/* Take over one of MPI's own collectives, whose start returned `code` and `*request`. */
pycoll_status pycoll_flight_adopt(pycoll_flight *flight, int code, const pycoll_handle *request,
                                  int *pending);

/* Count down what has completed, and set `*landed` if anything has. */
pycoll_status pycoll_flight_poll(pycoll_flight *flight, bool block, bool *landed);

/* Cancel the receives that count on `pending`, or all if that is NULL. They still have to land. */
void pycoll_flight_cancel(pycoll_flight *flight, const int *pending);

void pycoll_flight_free(pycoll_flight *flight);

#endif
