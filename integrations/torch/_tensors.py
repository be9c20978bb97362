"""Views of the same memory as a tensor and as a NumPy array."""

from __future__ import annotations

from collections.abc import Iterable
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


def is_lazy_view(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def as_array(tensor: torch.Tensor, *, opaque: bool = False) -> Array:
    """A writable view of a dense CPU tensor, with its shape and strides.

    With `opaque`, for data that is only moved, a type that pycoll cannot reduce (such as float8)
    appears as a record of its name and width, so that ranks still compare it.
    """
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(
            f"pycoll works on dense CPU tensors, but this one is {tensor.layout} on "
            f"{tensor.device}. Convert it with .cpu() or .to_dense()."
        )
    if is_lazy_view(tensor):
        raise ValueError(
            "this tensor is a lazily conjugated or negated view. "
            "Pass tensor.resolve_conj().resolve_neg()."
        )
    dtype = tensor.dtype
    is_record = dtype not in _TYPE_STRINGS
    if is_record and (not opaque or tensor.is_quantized):
        raise TypeError(f"pycoll cannot do this with {dtype}. Convert the tensor with .to().")
    type_string = f"|V{tensor.element_size()}" if is_record else _TYPE_STRINGS[dtype]
    if tensor.numel() == 0:
        array = np.empty(tuple(tensor.shape), type_string)
    elif tensor.data_ptr() <= tensor.storage_offset() * tensor.element_size():
        raise ValueError(
            f"this {type(tensor).__name__} of shape {tuple(tensor.shape)} has no memory of its "
            "own: its storage was freed, or it wraps another tensor. Pass the one with the data."
        )
    else:
        array = np.asarray(_Memory(tensor, type_string))
    if is_record:
        return array.view([(str(dtype), type_string)])
    if dtype is torch.bfloat16:
        import ml_dtypes  # some versions take a second to import

        array = array.view(ml_dtypes.bfloat16)
    return array


def tensors_in(operands: Iterable[object]) -> list[torch.Tensor]:
    """The tensors among `operands`, and in lists of any depth among them."""
    tensors = []
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            tensors.append(operand)
        elif isinstance(operand, list):
            tensors += tensors_in(operand)
    return tensors


class LazyViews:
    """Stand-ins for conjugated and negated views, whose memory does not hold their values."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        views = filter(is_lazy_view, tensors)
        self.pairs = {
            id(view): (view, view.detach().resolve_conj().resolve_neg()) for view in views
        }

    def replace(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return [self.replace(item) for item in operand]
        return self.pairs[id(operand)][1] if id(operand) in self.pairs else operand

    def write_back(self, outputs: list[torch.Tensor]) -> None:
        """Give the views among a call's outputs their values, and their places in the list."""
        views = {id(stand_in): view for view, stand_in in self.pairs.values()}
        with torch.inference_mode():
            for index, output in enumerate(outputs):
                if id(output) in views:
                    outputs[index] = views[id(output)].copy_(output)


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor on the memory of `array`, which it keeps alive."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
