"""From arrays as users have them to the contiguous memory that the engine works on."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll import _dlpack
from pycoll._native import ffi, lib

Array = NDArray[Any]


DTYPES = {
    ffi.string(lib.pycoll_dtype_name(code)).decode(): code for code in range(lib.PYCOLL_DTYPES)
}


@functools.lru_cache(maxsize=128)
def code_of(dtype: np.dtype[Any]) -> int | None:
    """By name, so that a program without bfloat16 need not import ml_dtypes, which can be slow."""
    return DTYPES.get(dtype.name)


def view(value: object, name: str) -> Array:
    """`value` as a NumPy array that shares its memory."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask"):
            raise TypeError(f"{name} is a masked array, whose mask would be lost. Pass .filled().")
        return np.asarray(value)
    if isinstance(value, np.generic):
        scalar = np.array(value)
        scalar.flags.writeable = False
        return scalar
    try:
        return np.asarray(memoryview(value))  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):
        if hasattr(value, "__dlpack__"):
            return _dlpack.view(value, name)
    raise TypeError(
        f"{name} is of type {type(value).__name__}. Pass a NumPy array, or an object with the "
        "buffer protocol or DLPack; np.array() makes one of a list or a number."
    )


def writable(value: object, name: str) -> Array:
    array = view(value, name)
    if not array.flags.writeable:
        remedy = "Pass a writable array" + (" as out=, or a copy" if name == "arr" else "")
        raise ValueError(f"{name} is read-only, so it cannot take the result. {remedy}.")
    return array


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def reducible(array: Array) -> int:
    """The engine's code for the dtype of `array`."""
    code = code_of(array.dtype)
    if code is None:
        raise TypeError(
            f"arr has dtype {array.dtype}, which cannot be reduced. Use one of {', '.join(DTYPES)}."
        )
    return code


def movable(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The engine's dtype for moving `dtype`, and how many of those make one element."""
    code = code_of(dtype)
    if code is not None:
        return code, 1
    if dtype.hasobject:
        raise TypeError(
            f"the dtype is {dtype}, whose elements are pointers into this process. Use a numeric "
            "dtype, or mpi4py's lower-case methods, which pickle."
        )
    return lib.PYCOLL_UINT8, dtype.itemsize


def contiguous(array: Array, *, keep_values: bool = True) -> Array:
    """`array` itself if it is in C order and in this machine's byte order, else such a copy."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    if keep_values:
        return array.astype(native(array.dtype), order="C")
    return np.empty(array.shape, native(array.dtype))
