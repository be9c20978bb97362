#include "python/groups.h"

#include "python/foreign.h"

#include <structmember.h>

/* The Groups of the communicators used last. Freeing a communicator closes its Group, so a handle
 * that MPI hands out again never finds the old one. */
static struct recent {
    uint64_t handle;
    front_group *group;
} recent[FRONT_RECENT];

static PyTypeObject *communicator_type; /* of those in `recent` */

static uint64_t handle_in(PyObject *comm) {
    return ((const mpi4py_comm *)comm)->handle;
}

static struct recent *entry_for(uint64_t handle) {
    return &recent[front_recent_index(handle)];
}

static front_group *find_group(PyObject *comm) {
    if (PyObject_TypeCheck(comm, &front_group_type)) {
        Py_INCREF(comm);
        return (front_group *)comm;
    }
    front_group *group = (front_group *)PyObject_CallOneArg(front_package.group_for, comm);
    if (!group)
        return NULL;
    for (PyTypeObject *type = Py_TYPE(comm); type && !communicator_type; type = type->tp_base)
        if (strcmp(type->tp_name, "mpi4py.MPI.Intracomm") == 0) {
            Py_INCREF(type);
            communicator_type = type;
        }
    if (communicator_type && PyObject_TypeCheck(comm, communicator_type)) {
        struct recent *entry = entry_for(handle_in(comm));
        entry->handle = handle_in(comm);
        Py_INCREF(group);
        Py_XSETREF(entry->group, group);
    }
    return group;
}

front_group *front_group_for(PyObject *comm) {
    if (communicator_type && PyObject_TypeCheck(comm, communicator_type)) {
        const struct recent *entry = entry_for(handle_in(comm));
        if (entry->handle == handle_in(comm) && entry->group && entry->group->address) {
            Py_INCREF(entry->group);
            return entry->group;
        }
    }
    return find_group(comm);
}

static PyMemberDef members[] = {
    {"_address", T_ULONG, offsetof(front_group, address), 0, NULL},
    {0},
};

PyTypeObject front_group_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pycoll._front.GroupBase",
    .tp_basicsize = sizeof(front_group),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_members = members,
};
