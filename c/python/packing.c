#include "python/packing.h"

#include "python/foreign.h"

/* Bytes of an element that are in the other byte order: an entry of Element.swaps. */
typedef struct {
    int64_t offset, bytes;
} swap;

typedef struct {
    Py_ssize_t length, stride;
} axis;

struct front_packed {
    char *array, *copy;
    size_t item_bytes, size;
    size_t run_bytes; /* the longest stretch that is contiguous in the array too */
    const char *swaps;
    size_t swap_count;
    int ndim;
    axis axes[]; /* that step from run to run, the innermost first */
};

/* Describe the array by as few axes as possible, so that the inner loop is long. */
static void merge_axes(front_packed *packed, const front_view *view) {
    for (int index = view->ndim - 1; index >= 0; index--) {
        axis next = {view->shape[index], front_view_stride(view, index)};
        axis *last = packed->ndim > 0 ? &packed->axes[packed->ndim - 1] : NULL;
        if (next.length == 1)
            continue;
        if (!last && next.stride == (Py_ssize_t)packed->run_bytes)
            packed->run_bytes *= (size_t)next.length;
        else if (last && next.stride == last->length * last->stride)
            last->length *= next.length;
        else
            packed->axes[packed->ndim++] = next;
    }
    if (packed->ndim == 0)
        packed->axes[packed->ndim++] = (axis){1, 0};
}

front_packed *front_packed_create(const front_view *view) {
    PyObject *swaps = PyTuple_GET_ITEM(view->element, ELEMENT_SWAPS);
    front_packed *packed = PyMem_Malloc(sizeof *packed + (view->ndim + 1) * sizeof(axis));
    char *copy = PyMem_Malloc(front_view_bytes(view));
    if (!packed || !copy) {
        PyMem_Free(packed);
        PyMem_Free(copy);
        PyErr_Format(PyExc_MemoryError,
                     "out of memory for a contiguous copy of %zu bytes. Pass a C-contiguous array.",
                     front_view_bytes(view));
        return NULL;
    }
    *packed = (front_packed){.array = view->data,
                             .copy = copy,
                             .item_bytes = view->item_bytes,
                             .size = view->size,
                             .run_bytes = view->item_bytes,
                             .swaps = PyBytes_AS_STRING(swaps),
                             .swap_count = (size_t)PyBytes_GET_SIZE(swaps) / sizeof(swap)};
    merge_axes(packed, view);
    return packed;
}

void front_packed_free(front_packed *packed) {
    if (packed) {
        PyMem_Free(packed->copy);
        PyMem_Free(packed);
    }
}

void *front_packed_data(const front_packed *packed) {
    return packed->copy;
}

static inline void copy_runs(char *to, Py_ssize_t to_stride, const char *from,
                             Py_ssize_t from_stride, Py_ssize_t runs, size_t bytes) {
    for (Py_ssize_t run = 0; run < runs; run++)
        memcpy(to + run * to_stride, from + run * from_stride, bytes);
}

/* With a constant size, each memcpy becomes one load and one store. */
static void copy_row(char *to, Py_ssize_t to_stride, const char *from, Py_ssize_t from_stride,
                     Py_ssize_t runs, size_t bytes) {
    if (bytes == 1)
        copy_runs(to, to_stride, from, from_stride, runs, 1);
    else if (bytes == 2)
        copy_runs(to, to_stride, from, from_stride, runs, 2);
    else if (bytes == 4)
        copy_runs(to, to_stride, from, from_stride, runs, 4);
    else if (bytes == 8)
        copy_runs(to, to_stride, from, from_stride, runs, 8);
    else
        copy_runs(to, to_stride, from, from_stride, runs, bytes);
}

static void copy_all(const front_packed *packed, bool to_array) {
    Py_ssize_t position[NUMPY_MOST_AXES] = {0}, run = (Py_ssize_t)packed->run_bytes;
    axis row = packed->axes[0];
    char *array = packed->array, *end = packed->copy + packed->size * packed->item_bytes;
    for (char *copy = packed->copy; copy < end; copy += row.length * run) {
        if (to_array)
            copy_row(array, row.stride, copy, run, row.length, packed->run_bytes);
        else
            copy_row(copy, run, array, row.stride, row.length, packed->run_bytes);
        for (int outer = 1; outer < packed->ndim; outer++) {
            axis along = packed->axes[outer];
            if (++position[outer] < along.length) {
                array += along.stride;
                break;
            }
            position[outer] = 0;
            array -= (along.length - 1) * along.stride;
        }
    }
}

static void swap_bytes(const front_packed *packed) {
    for (size_t index = 0; index < packed->swap_count; index++) {
        swap field;
        memcpy(&field, packed->swaps + index * sizeof field, sizeof field);
        for (size_t item = 0; item < packed->size; item++) {
            char *low = packed->copy + item * packed->item_bytes + field.offset;
            for (char *high = low + field.bytes - 1; low < high; low++, high--) {
                char kept = *low;
                *low = *high;
                *high = kept;
            }
        }
    }
}

void front_pack(const front_packed *packed) {
    copy_all(packed, false);
    swap_bytes(packed);
}

void front_unpack(const front_packed *packed) {
    swap_bytes(packed);
    copy_all(packed, true);
}
