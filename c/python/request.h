/* pycoll.Request: an operation that finishes in the background.
 *
 * The engine holds a reference to each pending request, so dropping one changes nothing. It cannot
 * give that reference back without the GIL, so it stacks the completed ones for front_reap(). A
 * request that has failed is never stacked, which keeps its arrays for good. */
#ifndef PYCOLL_PYTHON_REQUEST_H
#define PYCOLL_PYTHON_REQUEST_H

#include "python/operation.h"

extern PyTypeObject front_request_type;

/* A request that has not started, and its operation, which is zeros. */
PyObject *front_request_new(front_operation **operation);
bool front_request_start(PyObject *request, pycoll_group *group);

/* Let go of the arrays of the requests that have completed, in time proportional to their number.
 */
void front_reap(void);

#endif
