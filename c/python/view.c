#include "python/view.h"

#include "python/foreign.h"

bool front_copies_read_only;

/* Only the engine's own dtypes are kept: the fields of a record can be renamed in place. */
static struct recent {
    PyObject *dtype, *element;
    size_t item_bytes;
    int code;
} recent[FRONT_RECENT];

static bool take_element(front_view *view) {
    struct recent *entry = &recent[front_recent_index((uintptr_t)view->dtype)];
    if (entry->dtype == view->dtype) {
        view->element = entry->element;
        view->code = entry->code;
        view->item_bytes = entry->item_bytes;
        Py_INCREF(view->element);
        return true;
    }
    view->element = front_look_up(front_package.ELEMENTS, view->dtype);
    if (!view->element)
        return false;
    view->code = (int)PyLong_AsLong(PyTuple_GET_ITEM(view->element, ELEMENT_CODE));
    view->item_bytes = PyLong_AsSize_t(PyTuple_GET_ITEM(view->element, ELEMENT_BYTES));
    if (view->code >= 0) {
        struct recent old = *entry;
        *entry = (struct recent){view->dtype, view->element, view->item_bytes, view->code};
        Py_INCREF(entry->dtype);
        Py_INCREF(entry->element);
        Py_XDECREF(old.dtype);
        Py_XDECREF(old.element);
    }
    return true;
}

/* Fill in what follows from the view's dtype and shape. */
static bool describe(front_view *view, bool contiguous) {
    if (!take_element(view))
        return false;
    view->size = 1;
    for (int axis = 0; axis < view->ndim; axis++)
        view->size *= (size_t)view->shape[axis];
    bool usable = view->writable || !front_copies_read_only;
    view->plain =
        (contiguous && usable && front_view_is_native(view)) || front_view_bytes(view) == 0;
    return true;
}

static bool view_ndarray(front_view *view) {
    const numpy_array *array = (const numpy_array *)view->owner;
    view->dtype = array->dtype;
    Py_INCREF(view->dtype);
    view->data = array->data;
    view->ndim = array->ndim;
    view->shape = array->shape;
    view->strides = array->strides;
    view->stride_unit = 1;
    view->writable = array->flags & NUMPY_WRITEABLE;
    return describe(view, array->flags & NUMPY_C_CONTIGUOUS);
}

static bool is_in_c_order(const dlpack_tensor *tensor) {
    Py_ssize_t expected = 1;
    for (int axis = tensor->ndim - 1; axis >= 0 && tensor->strides; axis--) {
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected)
            return false;
        expected *= tensor->shape[axis];
    }
    return true;
}

static bool view_tensor(front_view *view, const dlpack_tensor *tensor, uint64_t flags,
                        const char *name) {
    PyObject *key = PyLong_FromLong((long)tensor->lanes << 16 | tensor->code << 8 | tensor->bits);
    view->dtype = key ? front_look_up(front_package.TENSOR_DTYPES, key) : NULL;
    Py_XDECREF(key);
    if (!view->dtype)
        return false;
    if (view->dtype == Py_None)
        return front_refuse(PyExc_TypeError,
                            "%s has DLPack type %d of %d bits, which pycoll does not know. "
                            "Convert it to a float, complex, integer or bool type.",
                            name, tensor->code, tensor->bits);
    if (tensor->ndim > NUMPY_MOST_AXES)
        return front_refuse(PyExc_ValueError, "%s has %d axes. Reshape it to at most %d.", name,
                            tensor->ndim, NUMPY_MOST_AXES);
    view->data = tensor->data ? tensor->data + tensor->byte_offset : NULL;
    view->ndim = tensor->ndim;
    view->shape = tensor->shape;
    view->strides = tensor->strides;
    view->stride_unit = tensor->bits / 8;
    view->writable = !(flags & (DLPACK_READ_ONLY | DLPACK_COPIED));
    return describe(view, is_in_c_order(tensor));
}

/* The capsule stays unconsumed, so that its own destructor releases the tensor. */
static bool view_capsule(front_view *view, const char *name) {
    if (PyCapsule_IsValid(view->owner, "dltensor_versioned")) {
        const dlpack_managed *managed = PyCapsule_GetPointer(view->owner, "dltensor_versioned");
        return view_tensor(view, &managed->tensor, managed->flags, name);
    }
    const dlpack_tensor *tensor = PyCapsule_GetPointer(view->owner, "dltensor");
    return tensor && view_tensor(view, tensor, 0, name);
}

/* Refuse a torch tensor whose values are not what its memory holds, which DLPack does not show. */
static bool check_torch_flags(PyObject *tensor, const char *name) {
    Py_ssize_t negated =
        front_number_in(PyObject_CallMethodNoArgs(tensor, front_package.names.is_neg));
    if (negated > 0)
        PyErr_Format(PyExc_TypeError,
                     "%s is a negated view, whose memory lacks the minus sign. Pass "
                     ".resolve_neg(), which is a copy.",
                     name);
    return negated == 0;
}

/* Without storage, a torch tensor's address is just its offset. */
static bool check_memory(PyObject *value, bool is_torch, const front_view *view, const char *name) {
    Py_ssize_t offset =
        is_torch
            ? front_number_in(PyObject_CallMethodNoArgs(value, front_package.names.storage_offset))
            : 0;
    if (offset < 0)
        return false;
    if (view->size == 0 || (uintptr_t)view->data > (size_t)offset * view->item_bytes)
        return true;
    return front_refuse(PyExc_TypeError,
                        "%s has no memory of its own: its storage was freed, or it wraps another "
                        "tensor. Pass the one with the data.",
                        name);
}

/* Try DLPack's C exchange API, which is ten times as fast as `__dlpack__` but refuses less.
 * Whatever that would refuse is left to it, with `view->managed` NULL. */
static bool exchange(PyObject *tensor, PyObject *capsule, front_view *view) {
    const dlpack_exchange *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    dlpack_managed *managed = NULL;
    if (!api)
        return false;
    if (api->major != 1 || api->export_managed(tensor, &managed) != 0) {
        PyErr_Clear();
        return true;
    }
    Py_ssize_t unfit = managed->tensor.device_type != DLPACK_CPU;
    if (!unfit)
        unfit = front_number_in(PyObject_GetAttr(tensor, front_package.names.requires_grad));
    if (!unfit && managed->tensor.code == DLPACK_COMPLEX)
        unfit = front_number_in(PyObject_CallMethodNoArgs(tensor, front_package.names.is_conj));
    if (!unfit)
        view->managed = managed;
    else if (managed->release)
        managed->release(managed);
    return unfit >= 0;
}

/* `torch` is this type's entry in TORCH_TYPES. */
static bool view_foreign(PyObject *value, PyObject *torch, const char *name, front_view *view) {
    bool is_torch = torch != Py_False;
    if (is_torch && !check_torch_flags(value, name))
        return false;
    if (PyCapsule_CheckExact(torch) && !exchange(value, torch, view))
        return false;
    if (view->managed) {
        view->owner = value;
        Py_INCREF(value);
        return view_tensor(view, &view->managed->tensor, view->managed->flags, name) &&
               check_memory(value, is_torch, view, name);
    }
    view->owner = PyObject_CallFunction(front_package.export, "Os", value, name);
    if (!view->owner)
        return false;
    if (!PyCapsule_CheckExact(view->owner))
        return view_ndarray(view);
    return view_capsule(view, name) && check_memory(value, is_torch, view, name);
}

bool front_view_of(PyObject *value, const char *name, front_view *view) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (type == front_package.ndarray) {
        view->owner = value;
        Py_INCREF(value);
        return view_ndarray(view);
    }
    PyObject *torch = front_look_up(front_package.TORCH_TYPES, type);
    bool viewed = torch && view_foreign(value, torch, name, view);
    Py_XDECREF(torch);
    return viewed;
}

void front_view_release(front_view *view) {
    dlpack_managed *managed = view->managed;
    view->managed = NULL;
    if (managed && managed->release)
        managed->release(managed);
    Py_CLEAR(view->element);
    Py_CLEAR(view->dtype);
    Py_CLEAR(view->owner);
}

Py_ssize_t front_view_stride(const front_view *view, int axis) {
    if (view->strides)
        return view->strides[axis] * view->stride_unit;
    Py_ssize_t stride = (Py_ssize_t)view->item_bytes;
    for (int inner = axis + 1; inner < view->ndim; inner++)
        stride *= view->shape[inner];
    return stride;
}

PyObject *front_view_shape(const front_view *view) {
    return front_tuple_of(view->shape, view->ndim);
}

PyObject *front_shape_like(const front_view *like, int ndim, size_t first) {
    Py_ssize_t lengths[NUMPY_MOST_AXES];
    for (int axis = 0; axis < ndim; axis++)
        lengths[axis] = axis == 0 ? (Py_ssize_t)first : like->shape[axis];
    return front_tuple_of(lengths, ndim);
}

/* True of all that slicing and transposing make of a contiguous array: each axis steps over
 * everything that the axes of shorter strides span. */
static bool axes_nest(const front_view *view, const Py_ssize_t *strides) {
    for (int axis = 0; axis < view->ndim; axis++) {
        Py_ssize_t spanned = (Py_ssize_t)view->item_bytes;
        for (int other = 0; other < view->ndim; other++)
            if (other != axis && labs(strides[other]) <= labs(strides[axis]))
                spanned += labs(strides[other]) * (view->shape[other] - 1);
        if (view->shape[axis] > 1 && labs(strides[axis]) < spanned)
            return false;
    }
    return true;
}

bool front_view_check_writable(const front_view *view, const char *name) {
    if (view->plain && view->writable)
        return true;
    const char *or_else = strcmp(name, "arr") == 0 ? " as out=, or a copy" : "";
    if (!view->writable)
        return front_refuse(PyExc_ValueError,
                            "%s is read-only, so it cannot take the result. Pass a writable "
                            "array%s.",
                            name, or_else);
    Py_ssize_t strides[NUMPY_MOST_AXES];
    for (int axis = 0; axis < view->ndim; axis++)
        strides[axis] = front_view_stride(view, axis);
    if (axes_nest(view, strides))
        return true;
    Py_ssize_t overlaps = front_number_in(
        PyObject_CallFunction(front_package.overlaps_itself, "NNn", front_view_shape(view),
                              front_tuple_of(strides, view->ndim), (Py_ssize_t)view->item_bytes));
    if (overlaps > 0)
        PyErr_Format(PyExc_ValueError,
                     "%s has elements that share memory, as an expanded or broadcast view does, so "
                     "it cannot take the result. Pass an ordinary array%s.",
                     name, or_else);
    return overlaps == 0;
}

bool front_views_match(const front_view *view, const front_view *other) {
    if (view->code >= 0 || other->code >= 0)
        return view->code == other->code;
    PyObject *name = PyTuple_GET_ITEM(view->element, ELEMENT_NAME);
    PyObject *other_name = PyTuple_GET_ITEM(other->element, ELEMENT_NAME);
    return name != Py_None && other_name != Py_None &&
           strcmp(PyBytes_AS_STRING(name), PyBytes_AS_STRING(other_name)) == 0;
}
