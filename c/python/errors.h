/* Between the engine's statuses and Python's exceptions. */
#ifndef PYCOLL_PYTHON_ERRORS_H
#define PYCOLL_PYTHON_ERRORS_H

#include "python/package.h"

#include "api/engine.h"

/* Let signal handlers run while a thread waits in the engine. What they raise is kept for
 * front_check(), which the thread must call when it is back. */
bool front_interrupted(void);

/* Raise what a signal handler raised meanwhile, or else this thread's last error if `status` is a
 * failure, which PYCOLL_PENDING is not. */
bool front_check(pycoll_status status);

/* An exception is being raised for a collective's arguments: take this rank's turn without the
 * call, so that the other ranks do not wait for it. */
void front_reject_call(PyObject *group);

#endif
