/* The one way from Python into the engine, for every call. */
#ifndef PYCOLL_PYTHON_CALLS_H
#define PYCOLL_PYTHON_CALLS_H

#include "python/parameters.h"

/* Make a call and return its result, or unless it `blocks`, start it and return its Request. `kind`
 * is as in operation.h, and the last three are those of a vectorcall. */
PyObject *front_call(int kind, bool blocks, const front_signature *signature,
                     PyObject *const *arguments, Py_ssize_t count, PyObject *keywords);

#endif
