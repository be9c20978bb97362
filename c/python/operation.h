/* A call's arguments, checked and turned into what the engine takes, with the memory that it needs
 * until it is over. */
#ifndef PYCOLL_PYTHON_OPERATION_H
#define PYCOLL_PYTHON_OPERATION_H

#include "python/packing.h"
#include "python/parameters.h"

#include "api/engine.h"

/* The kinds of operation are the engine's calls, and one that only this front end makes. */
enum { FRONT_SWAP_SPLITS = PYCOLL_COLLECTIVES, FRONT_KINDS };

static inline bool front_is_message(int kind) {
    return kind == PYCOLL_SEND || kind == PYCOLL_RECV;
}

typedef struct {
    pycoll_arguments arguments;
    front_view arr, out;
    /* Copies for the engine to work on, where it cannot use the arrays. Both may be one. */
    front_packed *packed_in, *packed_out;
    size_t *offsets;
    PyObject *result; /* NULL for None */
    int sender;
    PyThreadState *thread; /* of a blocking call, once that has released the GIL */
} front_operation;

/* Fill `operation`, which starts as zeros, from the arguments of the call's Python function.
 * Release it even after a failure. */
bool front_operation_describe(front_operation *operation, int kind, const pycoll_group *group,
                              front_given given);

/* What must happen as the call completes, on any thread and without the GIL. */
void front_operation_unpack(void *context, pycoll_status status);

/* Let go of all but the result. Not after the engine has failed the call: a transfer that is under
 * way may then still land, up to MPI_Finalize. */
void front_operation_release(front_operation *operation);

#endif
