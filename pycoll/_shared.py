"""Arrays in memory that the ranks of a node share."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pycoll import _arrays, _exit
from pycoll._group import Comm, group_for
from pycoll._native import check, ffi, lib
from pycoll._operation import integer


def _free(array: Any) -> None:
    if not _exit.is_forked_child():
        lib.pycoll_array_free(array)


def empty(comm: Comm, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> _arrays.Array:
    """Like `numpy.empty`, but the collectives of `comm` read and write it with no copy in a node.

    Collective, with the same size and dtype on all ranks. Where memory cannot be shared, the result
    is an ordinary array.
    """
    group = group_for(comm)
    try:
        like = np.empty(0, dtype)  # a dtype such as "(2,)f4" adds axes
        dtype, element = like.dtype, _arrays.ELEMENTS[like.dtype]
        lengths = shape if isinstance(shape, Iterable) else [shape]
        shape = [integer(length, "a length in shape", 0, sys.maxsize) for length in lengths]
        shape += like.shape[1:]
        if element.name is None:
            _arrays.refuse_pointers(dtype)
        size = math.prod(shape)
        if size * dtype.itemsize > sys.maxsize // 2:
            raise ValueError(
                f"shape {tuple(shape)} is too large for any memory. Pass a smaller one."
            )
    except (TypeError, ValueError) as error:
        group._reject(error)
        raise

    made = ffi.new("pycoll_array **")
    if element.code == _arrays.OPAQUE:
        elements = (size * dtype.itemsize, lib.PYCOLL_UINT8, element.name)
    else:
        elements = (size, element.code, ffi.NULL)
    check(lib.pycoll_array_create(group._live_handle(), *elements, made))
    array = made[0]
    if array == ffi.NULL:
        return np.empty(shape, dtype)
    data = ffi.gc(lib.pycoll_array_data(array), lambda _: _free(array))
    return np.frombuffer(ffi.buffer(data, size * dtype.itemsize), dtype).reshape(shape)
