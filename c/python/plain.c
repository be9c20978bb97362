/* The short way into the engine, for blocking calls on plain NumPy arrays.
 *
 * Such a call takes about a microsecond, and checking its arguments in Python and passing them
 * through cffi would take as long again. Anything unusual is declined, with nothing done, and the
 * general way then copes or explains. */
#include <Python.h>

#include "python/glue.h"

enum { COMM, TABLE, ALGORITHM, OP, ARR, OUT, ROOT, ARGUMENTS };

static PyObject *ndarray_type, *group_type, *groups_in_use, *raise_failure;
static PyObject *handle_name, *address_name, *dtype_name;

/* `container[key]`, giving up the reference to `container`, which may be NULL. */
static PyObject *descend(PyObject *container, PyObject *key) {
    PyObject *item = container && key ? PyObject_GetItem(container, key) : NULL;
    Py_XDECREF(container);
    return item;
}

static pycoll_group *find_group(PyObject *comm) {
    PyObject *group = comm;
    if ((PyObject *)Py_TYPE(comm) != group_type) {
        PyObject *handle = PyObject_GetAttr(comm, handle_name);
        group = handle ? PyDict_GetItemWithError(groups_in_use, handle) : NULL;
        Py_XDECREF(handle);
    }
    PyObject *address = group ? PyObject_GetAttr(group, address_name) : NULL;
    pycoll_group *found = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return found;
}

/* The table gives dtype | op << 4 | algorithm << 8 | collective << 12. */
static bool find_call(PyObject *const *arguments, pycoll_call *call) {
    PyObject *dtype = PyObject_GetAttr(arguments[ARR], dtype_name), *entry = NULL;
    PyObject *out_dtype = dtype;
    if (dtype && arguments[OUT] != arguments[ARR]) {
        out_dtype = PyObject_GetAttr(arguments[OUT], dtype_name);
        Py_XDECREF(out_dtype); /* only its identity matters */
    }
    if (dtype && dtype == out_dtype)
        entry = descend(
            descend(PyObject_GetItem(arguments[TABLE], arguments[ALGORITHM]), arguments[OP]),
            dtype);
    Py_XDECREF(dtype);
    if (!entry)
        return false;
    long code = PyLong_AsLong(entry);
    Py_DECREF(entry);
    *call = (pycoll_call){(pycoll_collective)(code >> 12),
                          (pycoll_dtype)(code & 15),
                          (pycoll_op)(code >> 4 & 15),
                          (pycoll_algorithm)(code >> 8 & 15),
                          0,
                          0};
    return true;
}

/* Whether the sizes are right, and the buffers are apart or in place. Sets the call's count. */
static bool fit(const pycoll_group *group, const Py_buffer *in, const Py_buffer *out,
                pycoll_call *call) {
    bool has_parts =
        call->collective == PYCOLL_ALLGATHER || call->collective == PYCOLL_REDUCE_SCATTER;
    const Py_buffer *part = call->collective == PYCOLL_ALLGATHER ? in : out;
    const Py_buffer *whole = part == in ? out : in;
    size_t parts = has_parts ? (size_t)pycoll_group_setup(group)->embedding->ranks : 1;
    size_t own = has_parts ? (size_t)pycoll_group_rank(group) : 0, bytes = (size_t)part->len;
    uintptr_t part_at = (uintptr_t)part->buf, whole_at = (uintptr_t)whole->buf;

    call->count = bytes / (size_t)part->itemsize;
    if (in == out)
        return parts == 1;
    if (!has_parts && (in->ndim != out->ndim ||
                       (in->ndim > 1 &&
                        memcmp(in->shape, out->shape, (size_t)in->ndim * sizeof *in->shape) != 0)))
        return false;
    return (size_t)whole->len == parts * bytes &&
           (part_at == whole_at + own * bytes || part_at + bytes <= whole_at ||
            whole_at + parts * bytes <= part_at);
}

/* The call's status, or -1 if it was declined. */
static int run(PyObject *const *arguments) {
    pycoll_call call;
    Py_buffer in, out;
    bool in_place = arguments[ARR] == arguments[OUT];
    if ((PyObject *)Py_TYPE(arguments[ARR]) != ndarray_type ||
        (PyObject *)Py_TYPE(arguments[OUT]) != ndarray_type || !PyLong_CheckExact(arguments[ROOT]))
        return -1;
    pycoll_group *group = find_group(arguments[COMM]);
    if (!group || !find_call(arguments, &call))
        return -1;
    long root = PyLong_AsLong(arguments[ROOT]);
    if (root < 0 || root >= pycoll_group_setup(group)->embedding->ranks ||
        PyObject_GetBuffer(arguments[OUT], &out, PyBUF_CONTIG) != 0)
        return -1;
    call.root = (int)root;

    int status = -1;
    if (in_place || PyObject_GetBuffer(arguments[ARR], &in, PyBUF_CONTIG_RO) == 0) {
        const Py_buffer *source = in_place ? &out : &in;
        if (fit(group, source, &out, &call)) {
            PyThreadState *thread = PyEval_SaveThread();
            status =
                (int)pycoll_run(group, &(pycoll_arguments){call, source->buf, out.buf, .tag = 0});
            PyEval_RestoreThread(thread);
        }
        if (!in_place)
            PyBuffer_Release(&in);
    }
    PyBuffer_Release(&out);
    return status;
}

static PyObject *ran_plain(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    (void)self;
    int status = count == ARGUMENTS ? run(arguments) : -1;
    if (status > 0)
        return PyObject_CallFunction(raise_failure, "iOO", status, arguments[ARR], arguments[OUT]);
    /* Looking a dtype up can run Python code, and so let a signal handler raise. */
    if (status < 0 && PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    if (status < 0)
        PyErr_Clear();
    return PyBool_FromLong(status == 0);
}

void pycoll_install_plain(void *list) {
    static PyMethodDef method = {"ran_plain", (PyCFunction)(void (*)(void))ran_plain, METH_FASTCALL,
                                 NULL};
    PyGILState_STATE state = PyGILState_Ensure();
    Py_INCREF((PyObject *)list); /* for good, and its items with it */
    ndarray_type = PyList_GetItem(list, 0);
    group_type = PyList_GetItem(list, 1);
    groups_in_use = PyList_GetItem(list, 2);
    raise_failure = PyList_GetItem(list, 3);
    handle_name = PyUnicode_InternFromString("handle");
    address_name = PyUnicode_InternFromString("_address");
    dtype_name = PyUnicode_InternFromString("dtype");
    PyObject *function = PyCFunction_New(&method, NULL);
    if (function)
        PyList_Append(list, function);
    Py_XDECREF(function);
    PyGILState_Release(state);
}
