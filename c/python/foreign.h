/* The parts of NumPy's, mpi4py's and DLPack's binary interfaces that the front end reads. All are
 * frozen, so declaring them here spares the build a dependency on any. */
#ifndef PYCOLL_FOREIGN_H
#define PYCOLL_FOREIGN_H

#include "python/package.h"

#include <stdint.h>

/* The start of PyArrayObject, which is the same in NumPy 1 and 2. */
typedef struct {
    PyObject header;
    char *data;
    int ndim;
    Py_ssize_t *shape, *strides; /* in bytes */
    PyObject *base, *dtype;
    int flags;
} numpy_array;

enum { NUMPY_C_CONTIGUOUS = 0x1, NUMPY_WRITEABLE = 0x400, NUMPY_MOST_AXES = 64 };

/* The start of PyMPICommObject. An MPI_Comm of four bytes is followed by four of flags. */
typedef struct {
    PyObject header;
    uint64_t handle;
} mpi4py_comm;

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "DLPack's lengths are read as Py_ssize_t");

/* DLTensor, which is also the start of the DLManagedTensor of versions before 1.0. */
typedef struct {
    char *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    Py_ssize_t *shape, *strides; /* in elements; NULL means C order */
    uint64_t byte_offset;
} dlpack_tensor;

/* DLManagedTensorVersioned. */
typedef struct dlpack_managed {
    uint32_t major, minor;
    void *manager;
    void (*release)(struct dlpack_managed *);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_managed;

enum { DLPACK_CPU = 1, DLPACK_COMPLEX = 5, DLPACK_READ_ONLY = 0x1, DLPACK_COPIED = 0x2 };

/* The start of DLPackExchangeAPI. */
typedef struct {
    uint32_t major, minor;
    void *earlier_version, *allocate;
    int (*export_managed)(void *object, dlpack_managed **managed);
} dlpack_exchange;

#endif
