"""A NumPy view of a DLPack tensor. NumPy's own import knows no bfloat16, and may be read-only."""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

_CPU_DEVICES = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Memory:
    """Keeps the capsule unconsumed, so that its own destructor releases the tensor."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self.capsule = capsule
        self.__array_interface__ = interface


def _dtype_of(tensor: _Tensor, name: str) -> np.dtype[Any]:
    if tensor.lanes == 1 and (tensor.code, tensor.bits) == (_BFLOAT, 16):
        import ml_dtypes

        return cast("np.dtype[Any]", np.dtype(ml_dtypes.bfloat16))
    if tensor.lanes == 1 and tensor.code in _KINDS and tensor.bits % 8 == 0:
        dtype: np.dtype[Any] = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
        return dtype
    raise TypeError(
        f"{name} has DLPack type {tensor.code} of {tensor.bits} bits, which pycoll does not know. "
        "Convert it to a float, complex, integer or bool type."
    )


def view(source: Any, name: str) -> NDArray[Any]:
    device = source.__dlpack_device__()[0]
    if int(device) not in _CPU_DEVICES:
        raise TypeError(f"{name} is on DLPack device {device!r}. Move it to the CPU.")
    try:
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:  # an exporter from before DLPack 1.0
            capsule = source.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error

    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    if kind == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        tensor, read_only = versioned.tensor, bool(versioned.flags & (_READ_ONLY | _COPIED))
    else:
        tensor, read_only = _Tensor.from_address(address), False
    dtype = _dtype_of(tensor, name)
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, read_only),
        "shape": shape,
        "typestr": f"|V{dtype.itemsize}",
    }
    if tensor.strides:
        interface["strides"] = tuple(
            tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim)
        )
    return np.asarray(_Memory(capsule, interface)).view(dtype)
