/* From the `comm` of a call to the engine's group. */
#ifndef PYCOLL_PYTHON_GROUPS_H
#define PYCOLL_PYTHON_GROUPS_H

#include "python/package.h"

#include "api/engine.h"

/* The base class of pycoll.Group. */
typedef struct {
    PyObject header;
    uintptr_t address; /* of the pycoll_group; 0 once that has been given up */
} front_group;

extern PyTypeObject front_group_type;

/* A new reference to `comm` if it is a Group, or else to the one that it gets on first use. */
front_group *front_group_for(PyObject *comm);

/* The engine's group, unless `group` has been closed. */
static inline pycoll_group *front_open_group(front_group *group) {
    if (!group->address) /* this says so */
        Py_XDECREF(PyObject_CallMethod((PyObject *)group, "_live_handle", NULL));
    return (pycoll_group *)group->address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
