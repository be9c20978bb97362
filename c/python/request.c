#include "python/request.h"

#include "python/errors.h"

#include <stdatomic.h>

typedef struct request {
    PyObject header;
    front_operation operation;
    pycoll_request *handle;
    struct request *next_completed;
    atomic_bool succeeded;
} request;

static request *_Atomic completed;

/* Runs on whichever thread completes the call, without the GIL. */
static void complete(void *operation, pycoll_status status) {
    request *self = (request *)((char *)operation - offsetof(request, operation));
    if (status != PYCOLL_OK)
        return;
    front_operation_unpack(operation, status);
    atomic_store_explicit(&self->succeeded, true, memory_order_release);
    self->next_completed = atomic_load_explicit(&completed, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&completed, &self->next_completed, self))
        ;
}

void front_reap(void) {
    if (!atomic_load_explicit(&completed, memory_order_relaxed))
        return;
    for (request *self = atomic_exchange(&completed, NULL), *next; self; self = next) {
        next = self->next_completed;
        front_operation_release(&self->operation);
        Py_DECREF(self);
    }
}

PyObject *front_request_new(front_operation **operation) {
    request *self = (request *)PyType_GenericAlloc(&front_request_type, 0);
    *operation = self ? &self->operation : NULL;
    return (PyObject *)self;
}

bool front_request_start(PyObject *object, pycoll_group *group) {
    request *self = (request *)object;
    self->operation.arguments.completed = complete;
    Py_INCREF(self); /* for the engine */
    PyThreadState *thread = PyEval_SaveThread();
    pycoll_status status = pycoll_start(group, &self->operation.arguments, &self->handle);
    PyEval_RestoreThread(thread);
    if (status != PYCOLL_OK)
        Py_DECREF(self);
    return front_check(status);
}

static bool has_succeeded(request *self) {
    return atomic_load_explicit(&self->succeeded, memory_order_acquire);
}

/* Nothing here is locked, so other threads and signal handlers may wait for the same request. */
static bool advance(request *self, bool block) {
    pycoll_status status = PYCOLL_OK;
    if (!has_succeeded(self)) {
        PyThreadState *thread = PyEval_SaveThread();
        status = pycoll_await(self->handle, block);
        PyEval_RestoreThread(thread);
    }
    if (!front_check(status))
        return false;
    front_reap();
    return true;
}

static PyObject *request_wait(PyObject *object, PyObject *unused) {
    (void)unused;
    request *self = (request *)object;
    if (!advance(self, true))
        return NULL;
    PyObject *result = self->operation.result ? self->operation.result : Py_None;
    Py_INCREF(result);
    return result;
}

static PyObject *request_test(PyObject *object, PyObject *unused) {
    (void)unused;
    request *self = (request *)object;
    return advance(self, false) ? PyBool_FromLong(has_succeeded(self)) : NULL;
}

static PyObject *request_source(PyObject *object, void *unused) {
    (void)unused;
    request *self = (request *)object;
    if (!self->operation.arguments.source || !has_succeeded(self))
        Py_RETURN_NONE;
    return PyLong_FromLong(self->operation.sender);
}

/* A tensor may hold its own request as an attribute. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((request *)object)->operation.result);
    return 0;
}

static int clear(PyObject *object) {
    Py_CLEAR(((request *)object)->operation.result);
    return 0;
}

static void deallocate(PyObject *object) {
    request *self = (request *)object;
    PyObject_GC_UnTrack(object);
    if (self->handle)
        pycoll_request_free(self->handle);
    front_operation_release(&self->operation);
    clear(object);
    PyObject_GC_Del(object);
}

static PyMethodDef methods[] = {
    {"wait", request_wait, METH_NOARGS,
     "wait($self)\n--\n\n"
     "Wait for the call, without the GIL, and return what its blocking form returns."},
    {"test", request_test, METH_NOARGS,
     "test($self)\n--\n\nWhether the call is over. Raises its error if it has failed."},
    {0},
};

static PyGetSetDef properties[] = {
    {"source", request_source, NULL,
     "The rank that sent the message, once a receive is over; otherwise None.", NULL},
    {0},
};

PyTypeObject front_request_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pycoll.Request",
    .tp_doc =
        "A call under way. Leave its arrays untouched until `wait` returns or `test` gives "
        "True.\n\nA request that is dropped still completes, and keeps its arrays alive until "
        "then.",
    .tp_basicsize = sizeof(request),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = deallocate,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_methods = methods,
    .tp_getset = properties,
};
