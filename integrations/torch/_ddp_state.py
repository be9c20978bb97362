"""Making every rank's model the same as rank 0's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import torch

import pycoll
from pycoll._integration import blame
from pycoll.integrations.torch._tensors import Array, as_array

_PACK_BELOW_BYTES = 1 << 16


def broadcast_bytes(group: pycoll.Group, content: bytes, root: int = 0) -> bytes:
    """The `content` of rank `root`."""
    length = np.array([len(content)])
    pycoll.broadcast(group, length, root=root)
    array = np.frombuffer(bytearray(content if group.rank == root else length.item()), np.uint8)
    pycoll.broadcast(group, array, root=root)
    return array.tobytes()


def broadcast_tensors(group: pycoll.Group, tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite `tensors` with rank 0's, unseen by autograd, which may have saved them."""
    small: list[Array] = []
    for tensor in tensors:
        array = as_array(tensor, opaque=True)
        if array.nbytes < _PACK_BELOW_BYTES:
            small.append(array)
        else:
            contiguous = np.require(array, requirements="C")
            pycoll.broadcast(group, contiguous.reshape(-1).view(np.uint8))
            if not array.flags.c_contiguous:
                array[...] = contiguous
    if small:
        packed = np.frombuffer(bytearray().join(array.tobytes() for array in small), np.uint8)
        pycoll.broadcast(group, packed)
        for array, end in zip(small, itertools.accumulate(array.nbytes for array in small)):
            array[...] = packed[end - array.nbytes : end].view(array.dtype).reshape(array.shape)


def check_same_model(
    group: pycoll.Group, tensors: Mapping[str, torch.Tensor], arguments: Mapping[str, object]
) -> None:
    """Raise on every rank unless all have the same arguments and kinds of tensors."""
    mine = [f"{name}={value}" for name, value in arguments.items()]
    mine += [
        f"{name!r}: {tensor.dtype}, shape {tuple(tensor.shape)}, strides {_strides(tensor)}"
        + (", trained" if tensor.requires_grad else "")
        for name, tensor in tensors.items()
    ]
    first = broadcast_bytes(group, "\n".join(mine).encode()).decode().split("\n")
    odd_one = np.array([group.size if mine == first else group.rank])
    pycoll.allreduce(group, odd_one, op="min")
    rank = odd_one.item()
    if rank == group.size:
        return
    other = broadcast_bytes(group, "\n".join(mine).encode(), rank).decode().split("\n")
    pairs = itertools.zip_longest(first, other, fillvalue="nothing more")
    expected, found = next(pair for pair in pairs if pair[0] != pair[1])
    error = pycoll.MismatchError(
        "ranks disagree on what DistributedDataParallel wraps:\n"
        f"  rank 0: {expected}\n  rank {rank}: {found}\n"
        "Pass the same model and arguments on every rank."
    )
    raise blame(error, 0, rank)


def _strides(tensor: torch.Tensor) -> object:
    return "contiguous" if tensor.is_contiguous() else tensor.stride()
