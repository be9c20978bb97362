/* What the C front end uses of the Python package: its tables, and the functions that deal with an
 * unusual argument by converting it or by raising. pycoll/_calls.py hands them over at import. */
#ifndef PYCOLL_PACKAGE_H
#define PYCOLL_PACKAGE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#define FRONT_PACKAGE_OBJECTS(X)                                                                   \
    X(ndarray)                                                                                     \
    X(empty)                                                                                       \
    X(group_for)                                                                                   \
    X(ELEMENTS)                                                                                    \
    X(TENSOR_DTYPES)                                                                               \
    X(TORCH_TYPES)                                                                                 \
    X(export)                                                                                      \
    X(overlaps_itself)                                                                             \
    X(refuse_pointers)                                                                             \
    X(error_for)                                                                                   \
    X(OPS)                                                                                         \
    X(op_code)                                                                                     \
    X(ALGORITHMS)                                                                                  \
    X(algorithm_code)                                                                              \
    X(integer)

/* Names of attributes, made once. */
#define FRONT_ATTRIBUTES(X)                                                                        \
    X(requires_grad)                                                                               \
    X(is_conj)                                                                                     \
    X(is_neg)                                                                                      \
    X(storage_offset)

#define FRONT_FIELD(name) PyObject *name;
typedef struct {
    FRONT_PACKAGE_OBJECTS(FRONT_FIELD)
    struct {
        FRONT_ATTRIBUTES(FRONT_FIELD)
    } names;
} front_package_objects;
#undef FRONT_FIELD

extern front_package_objects front_package;

/* Fill `front_package` from a dictionary. Here as in the rest of the front end, false or NULL
 * means that an exception has been raised. */
bool front_link_package(PyObject *objects);

/* A new reference to `table[key]`, where `table` is a dictionary that fills itself. */
PyObject *front_look_up(PyObject *table, PyObject *key);

/* The bool or the count in `answer`, a new reference that this gives up; -1 if that is NULL. */
Py_ssize_t front_number_in(PyObject *answer);

PyObject *front_tuple_of(const Py_ssize_t *numbers, int count);

/* Take `value`, the argument called `name`, as an integer from 0 to `most`. */
bool front_take_integer(PyObject *value, const char *name, Py_ssize_t most, Py_ssize_t *number);

/* What every call looks up is kept in small tables of recent answers, which are faster than any
 * dictionary. This is the place of `key` in one. */
enum { FRONT_RECENT = 16 };

static inline size_t front_recent_index(uint64_t key) {
    return (key * 0x9e3779b97f4a7c15 >> 60) % FRONT_RECENT;
}

/* Raise an exception and yield false. */
#define front_refuse(type, ...) (PyErr_Format(type, __VA_ARGS__), false)

#endif
