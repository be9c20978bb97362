#include "python/errors.h"

typedef struct {
    PyObject *type, *value, *traceback;
} exception;

static _Thread_local exception interrupt;

static exception take_exception(void) {
    exception taken;
    PyErr_Fetch(&taken.type, &taken.value, &taken.traceback);
    PyErr_NormalizeException(&taken.type, &taken.value, &taken.traceback);
    return taken;
}

static void drop_exception(exception dropped) {
    Py_XDECREF(dropped.type);
    Py_XDECREF(dropped.value);
    Py_XDECREF(dropped.traceback);
}

bool front_interrupted(void) {
    if (interrupt.type)
        return true;
    if (!Py_IsInitialized()) /* MPI_Finalize runs after the interpreter has gone */
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_CheckSignals() < 0)
        interrupt = take_exception();
    PyGILState_Release(state);
    return interrupt.type != NULL;
}

static PyObject *last_ranks(void) {
    const int *ranks = NULL;
    Py_ssize_t numbers[PYCOLL_MOST_CULPRITS] = {0};
    size_t count = pycoll_last_ranks(&ranks);
    for (size_t index = 0; index < count; index++)
        numbers[index] = ranks[index];
    return front_tuple_of(numbers, (int)count);
}

static void raise_last_error(pycoll_status status) {
    const char *text = pycoll_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyObject *ranks = message ? last_ranks() : NULL;
    PyObject *error =
        ranks ? PyObject_CallFunction(front_package.error_for, "iOO", status, message, ranks)
              : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(ranks);
    Py_XDECREF(message);
}

bool front_check(pycoll_status status) {
    if (interrupt.type) {
        exception raised = interrupt;
        interrupt = (exception){0};
        PyErr_Restore(raised.type, raised.value, raised.traceback);
        return false;
    }
    if (status > PYCOLL_PENDING)
        raise_last_error(status);
    return status <= PYCOLL_PENDING;
}

void front_reject_call(PyObject *group) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) /* an interrupt, as if before the call */
        return;
    exception cause = take_exception();
    PyObject *done = PyObject_CallMethod(group, "_reject", "O", cause.value);
    if (done)
        PyErr_Restore(cause.type, cause.value, cause.traceback);
    else
        drop_exception(cause);
    Py_XDECREF(done);
}
