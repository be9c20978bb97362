#include "python/package.h"

front_package_objects front_package;

bool front_link_package(PyObject *objects) {
#define TAKE(name) (front_package.name = PyMapping_GetItemString(objects, #name)) &&
#define INTERN(name) (front_package.names.name = PyUnicode_InternFromString(#name)) &&
    return FRONT_PACKAGE_OBJECTS(TAKE) FRONT_ATTRIBUTES(INTERN) true;
}

PyObject *front_look_up(PyObject *table, PyObject *key) {
    PyObject *known = PyDict_GetItemWithError(table, key);
    if (!known)
        return PyErr_Occurred() ? NULL : PyObject_GetItem(table, key);
    Py_INCREF(known);
    return known;
}

Py_ssize_t front_number_in(PyObject *answer) {
    Py_ssize_t number = answer ? PyLong_AsSsize_t(answer) : -1;
    Py_XDECREF(answer);
    return number;
}

PyObject *front_tuple_of(const Py_ssize_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int index = 0; tuple && index < count; index++) {
        PyObject *number = PyLong_FromSsize_t(numbers[index]);
        if (number)
            PyTuple_SET_ITEM(tuple, index, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool front_take_integer(PyObject *value, const char *name, Py_ssize_t most, Py_ssize_t *number) {
    if (PyLong_CheckExact(value)) {
        int overflow = 0;
        *number = PyLong_AsLongAndOverflow(value, &overflow); /* then -1 */
        if (*number >= 0 && *number <= most)
            return true;
    }
    *number =
        front_number_in(PyObject_CallFunction(front_package.integer, "Osin", value, name, 0, most));
    return *number >= 0;
}
