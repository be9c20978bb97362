"""What the front end in c/python needs to know about dtypes, and about unusual arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from pycoll._native import ffi, lib

Array = NDArray[Any]

DTYPES = {
    ffi.string(lib.pycoll_dtype_name(code)).decode(): code for code in range(lib.PYCOLL_DTYPES)
}
OPAQUE = -1

_CPU_DEVICES = (1, 3, 11)  # DLPack's plain memory, and that pinned by CUDA or ROCm
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BYTES = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


class _Cache(dict[Any, Any]):
    """A function's results, in a dictionary so that C finds them without running any Python."""

    MOST_ENTRIES = 256

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def __missing__(self, key: object) -> object:
        if len(self) >= self.MOST_ENTRIES:
            self.clear()
        result = self[key] = self._function(key)
        return result


class Element(NamedTuple):
    """How the engine sees a dtype. c/python/view.h knows the order of the fields."""

    native: np.dtype[Any]  # the same in this machine's byte order
    code: int  # the engine's dtype, or OPAQUE for one that is moved as bytes
    itemsize: int
    name: bytes | None  # what ranks compare of an opaque dtype; None if it holds pointers
    swaps: bytes  # for each number in the other byte order, its offset and size as two int64


def _canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in native order, without titles or flags, so that equal layouts print alike."""
    if dtype.subdtype is not None:
        return np.dtype((_canonical(dtype.base), dtype.shape))
    if dtype.names is None or dtype.fields is None:
        return dtype if dtype.isnative else dtype.newbyteorder("=")
    fields = [dtype.fields[name] for name in dtype.names]
    return np.dtype(
        {
            "names": dtype.names,
            "formats": [_canonical(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "itemsize": dtype.itemsize,
        }
    )


def _swapped_numbers(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[int, int]]:
    if dtype.subdtype is not None:
        for offset, size in _swapped_numbers(dtype.base, start):
            for step in range(0, dtype.itemsize, dtype.base.itemsize):
                yield offset + step, size
    elif dtype.fields is not None:
        for field in dtype.fields.values():
            yield from _swapped_numbers(field[0], start + field[1])
    elif not dtype.isnative:
        size = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        for offset in range(0, dtype.itemsize, size):
            yield start + offset, size


def _element(dtype: np.dtype[Any]) -> Element:
    if dtype.hasobject:
        return Element(dtype, OPAQUE, dtype.itemsize, None, b"")
    # By name, so that a program without bfloat16 need not import ml_dtypes, which can be slow.
    code = DTYPES.get(dtype.name, OPAQUE)
    native = _canonical(dtype)
    swaps = np.array(sorted(set(_swapped_numbers(dtype))), np.int64).tobytes()
    return Element(native, code, dtype.itemsize, str(native).encode(errors="replace"), swaps)


def refuse_pointers(dtype: np.dtype[Any]) -> NoReturn:
    raise TypeError(
        f"the dtype is {dtype}, whose elements are pointers into this process. Use a numeric "
        "dtype, or mpi4py's lower-case methods, which pickle."
    )


def _tensor_dtype(key: int) -> np.dtype[Any] | None:
    """NumPy's dtype, if it has one, for DLPack's `lanes << 16 | code << 8 | bits`."""
    lanes, code, bits = key >> 16, key >> 8 & 255, key & 255
    name = _DLPACK_BYTES.get(code) if bits == 8 else None
    name = name or f"{_DLPACK_KINDS.get(code)}{bits}"
    if lanes != 1 or bits % 8:
        return None
    if name in DTYPES and name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    scalar = getattr(ml_dtypes, name, None)
    return None if scalar is None else np.dtype(scalar)


def _torch_type(kind: type) -> object:
    """Whether `kind` is a torch tensor; for a plain one, DLPack's C exchange API if torch has it.

    A subclass may give `__dlpack__` another meaning, which that API would bypass.
    """
    torch = sys.modules.get("torch")
    if not hasattr(torch, "Tensor") or torch is None or not issubclass(kind, torch.Tensor):
        return False
    api = getattr(kind, "__dlpack_c_exchange_api__", None)
    plain = kind in (torch.Tensor, torch.nn.Parameter)
    return api if plain and type(api).__name__ == "PyCapsule" else True


ELEMENTS = _Cache(_element)
TENSOR_DTYPES = _Cache(_tensor_dtype)
TORCH_TYPES = _Cache(_torch_type)


def _capsule(source: Any, name: str) -> object:
    try:
        device = source.__dlpack_device__()[0]
        if int(device) not in _CPU_DEVICES:
            raise TypeError(f"{name} is on DLPack device {device!r}. Move it to the CPU.")
        try:
            return source.__dlpack__(max_version=(1, 0))
        except TypeError:  # an exporter from before DLPack 1.0
            return source.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error


def export(value: object, name: str) -> object:
    """The memory of `value`, as a plain NumPy array or a DLPack capsule."""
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
            return _capsule(value, name)
    raise TypeError(
        f"{name} is of type {type(value).__name__}. Pass a NumPy array, or an object with the "
        "buffer protocol or DLPack; np.array() makes one of a list or a number."
    )


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether two elements share a byte. It never lists more elements than the memory can hold."""
    offsets = np.zeros(1, np.int64)
    for stride, length in sorted((abs(stride), length) for stride, length in zip(strides, shape)):
        span = int(offsets[-1]) + stride * (length - 1) + itemsize
        if offsets.size * length * itemsize > span:
            return True
        offsets = np.sort(np.add.outer(stride * np.arange(length), offsets), axis=None)
    return bool((np.diff(offsets) < itemsize).any())
