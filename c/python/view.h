/* An array as the user has it, whichever library it comes from. */
#ifndef PYCOLL_VIEW_H
#define PYCOLL_VIEW_H

#include "python/package.h"

/* The fields of an Element of pycoll/_arrays.py. */
enum { ELEMENT_NATIVE, ELEMENT_CODE, ELEMENT_BYTES, ELEMENT_NAME, ELEMENT_SWAPS };

typedef struct {
    PyObject *owner; /* keeps the memory alive; NULL in a view of nothing */
    struct dlpack_managed *managed;
    PyObject *dtype, *element;
    char *data;
    /* These two belong to the owner, and hold only until the user's code runs again. */
    const Py_ssize_t *shape, *strides;
    Py_ssize_t stride_unit; /* in bytes */
    size_t size, item_bytes;
    int ndim;
    int code;   /* the pycoll_dtype, or -1 for an opaque one */
    bool plain; /* in C order and this machine's byte order, as the engine needs it */
    bool writable;
} front_view;

/* Fujitsu's MPI cannot send from read-only pages, so under it no read-only view is plain. */
extern bool front_copies_read_only;

/* Look at `value`, the argument called `name`. `view` starts as zeros, and must be released even
 * after a failure. */
bool front_view_of(PyObject *value, const char *name, front_view *view);
void front_view_release(front_view *view);

/* Make sure that each element of `view` can take a result of its own. */
bool front_view_check_writable(const front_view *view, const char *name);

/* Whether the dtypes differ at most in byte order. */
bool front_views_match(const front_view *view, const front_view *other);

/* A tuple of `ndim` lengths: `first`, and those of `like` after its first. */
PyObject *front_shape_like(const front_view *like, int ndim, size_t first);
PyObject *front_view_shape(const front_view *view);

static inline size_t front_view_bytes(const front_view *view) {
    return view->size * view->item_bytes;
}

static inline bool front_view_is_native(const front_view *view) {
    return PyBytes_GET_SIZE(PyTuple_GET_ITEM(view->element, ELEMENT_SWAPS)) == 0;
}

/* The length of the first axis. An array without axes counts as one row. */
static inline size_t front_view_rows(const front_view *view) {
    return view->ndim > 0 ? (size_t)view->shape[0] : 1;
}

/* The bytes from one element to the next along `axis`. */
Py_ssize_t front_view_stride(const front_view *view, int axis);

#endif
