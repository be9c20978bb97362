"""Views of the same memory as a tensor and as a NumPy array."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]

_NAMES = (
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 "
    "float16 float32 float64 complex64 complex128"
)
_TYPE_STRINGS = {
    getattr(torch, name): np.dtype(name).str for name in _NAMES.split() if hasattr(torch, name)
}
_TYPE_STRINGS[torch.bfloat16] = np.dtype(np.uint16).str


class _Memory:
    """Shows a tensor's memory to NumPy, and keeps it alive.

    `Tensor.numpy()` would forbid resizing the storage for good, which is how FSDP frees it.
    """

    __slots__ = ("__array_interface__", "tensor")

    def __init__(self, tensor: torch.Tensor, type_string: str) -> None:
        self.tensor = tensor.detach()  # ZeRO-3 swaps a parameter's `.data` while calls are running
        strides = None
        if not tensor.is_contiguous():
            strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": type_string,
            "shape": tuple(tensor.shape),
            "strides": strides,
        }


def as_array(tensor: torch.Tensor, *, opaque: bool = False) -> Array:
    """A writable view of a dense CPU tensor, with its shape and strides.

    With `opaque`, for data that is only moved, a type that pycoll cannot reduce (such as float8)
    appears as unsigned integers of its width.
    """
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(
            f"pycoll works on dense CPU tensors, but this one is {tensor.layout} on "
            f"{tensor.device}. Convert it with .cpu() or .to_dense()."
        )
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "this tensor is a lazily conjugated or negated view. "
            "Pass tensor.resolve_conj().resolve_neg()."
        )
    dtype = tensor.dtype
    type_string = _TYPE_STRINGS.get(dtype)
    if type_string is None:
        if not opaque or tensor.is_quantized:
            raise TypeError(f"pycoll cannot do this with {dtype}. Convert the tensor with .to().")
        type_string = np.dtype(f"u{tensor.element_size()}").str
    if tensor.numel() == 0:
        array = np.empty(tuple(tensor.shape), type_string)
    elif tensor.data_ptr() <= tensor.storage_offset() * tensor.element_size():
        raise ValueError(
            f"this {type(tensor).__name__} of shape {tuple(tensor.shape)} has no memory of its "
            "own: its storage was freed, or it wraps another tensor. Pass the one with the data."
        )
    else:
        array = np.asarray(_Memory(tensor, type_string))
    if dtype is torch.bfloat16:
        import ml_dtypes  # some versions take a second to import

        array = array.view(ml_dtypes.bfloat16)
    return array


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor on the memory of `array`, which it keeps alive."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
