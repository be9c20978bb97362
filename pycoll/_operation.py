"""Each collective's arguments, checked and turned into what the engine takes."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycoll import _arrays
from pycoll._arrays import Array
from pycoll._native import ffi, lib

OPS = {ffi.string(lib.pycoll_op_name(code)).decode(): code for code in range(lib.PYCOLL_OPS)}
ALGORITHMS = {
    ffi.string(lib.pycoll_algorithm_name(code)).decode(): code
    for code in range(lib.PYCOLL_ALGORITHMS)
}
OPS_FOR = {
    dtype: [name for name, op in OPS.items() if lib.pycoll_op_applies(dtype, op)]
    for dtype in _arrays.DTYPES.values()
}


class Operation:
    """A call, and the memory that it needs until it ends."""

    __slots__ = ("call", "offsets", "result", "source", "target", "view")

    def __init__(
        self, collective: int, dtype: int = 0, count: int = 0, op: int = 0, root: int = 0
    ) -> None:
        self.call = ffi.new("pycoll_call *", (collective, dtype, op, 0, root, count))
        self.source = self.target = ffi.NULL
        self.offsets = (ffi.NULL, ffi.NULL)
        self.result: Any = None
        self.view: tuple[Array, Array] | None = None

    def read(self, array: Array, *, shares_at: int | None = None) -> None:
        """Take the input from `array`. It may overlap the target only `shares_at` bytes into it."""
        self.source = source = ffi.from_buffer(_arrays.contiguous(array))
        if self.target == ffi.NULL:
            return
        offset = (source + 0) - (self.target + 0)  # as pointers, not arrays
        if offset != shares_at and -len(source) < offset < len(self.target):
            self.source = ffi.from_buffer(array.astype(_arrays.native(array.dtype), order="C"))

    def write(self, result: object, array: Array, *, in_place: bool = False) -> None:
        """Put the output in `array`, which is a view of the user's `result`."""
        target = _arrays.contiguous(array, keep_values=in_place)
        self.result = result
        self.target = ffi.from_buffer(target)
        if in_place:
            self.source = self.target
        if target is not array:
            self.view = (array, target)

    def write_to(self, out: object, like: Array, shape: tuple[int, ...]) -> None:
        """Put the output in `out`, of any shape with the right size, or in a new array."""
        if out is None:
            out = np.empty(shape, _arrays.native(like.dtype))
        array = _arrays.writable(out, "out")
        if _arrays.native(array.dtype) != _arrays.native(like.dtype) or array.size != math.prod(
            shape
        ):
            raise ValueError(
                f"out has shape {array.shape} and dtype {array.dtype}, but the result has shape "
                f"{shape} and dtype {like.dtype}. Pass an array like that, or leave out= away."
            )
        self.write(out, array)

    def arguments(self) -> Any:
        return ffi.new(
            "pycoll_arguments *", (self.call[0], self.source, self.target, *self.offsets)
        )

    def finish(self) -> Any:
        if self.view is not None:
            np.copyto(*self.view)
        return self.result

    def abandon(self) -> None:
        """After a failure MPI may still use the memory, up to MPI_Finalize, so never free it."""
        keep_forever(self)


def keep_forever(memory: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))


def integer(value: Any, name: str, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}. Pass an integer from {least} to {most}.") from None
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}. Pass an integer from {least} to {most}.")
    return number


def algorithm_code(algorithm: object) -> int:
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm]
    raise ValueError(f"algorithm is {algorithm!r}. Use one of {', '.join(ALGORITHMS)}.")


def _op_code(op: object, array: Array, dtype: int) -> int:
    if not isinstance(op, str):
        mpi = sys.modules["mpi4py.MPI"]
        op = next((name for name in OPS if op == getattr(mpi, name.upper(), name)), op)
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"op is {op!r}. Use one of {', '.join(OPS)}, or the matching MPI.Op.")
    if op not in OPS_FOR[dtype]:
        raise TypeError(
            f"op {op!r} does not apply to {array.dtype}. Use one of {', '.join(OPS_FOR[dtype])}, "
            "or convert the array."
        )
    return OPS[op]


def _reducing(collective: int, array: Array, count: int, op: object, root: int = 0) -> Operation:
    dtype = _arrays.reducible(array)
    return Operation(collective, dtype, count, _op_code(op, array, dtype), root)


def moving(collective: int, array: Array, count: int, root: int = 0) -> Operation:
    dtype, units = _arrays.movable(array.dtype)
    return Operation(collective, dtype, count * units, root=root)


def _part_shape(array: Array, ranks: int, out: object) -> tuple[int, ...]:
    """The shape of one rank's part. With `out`, only the number of elements has to divide."""
    if array.ndim > 0 and array.shape[0] % ranks == 0:
        return (array.shape[0] // ranks, *array.shape[1:])
    if out is not None and array.size % ranks == 0:
        return (array.size // ranks,)
    raise ValueError(
        f"arr has shape {array.shape}, which does not split evenly among {ranks} ranks. Make its "
        f"first axis a multiple of {ranks}."
    )


def _whole_shape(array: Array, ranks: int) -> tuple[int, ...]:
    return (ranks * array.shape[0], *array.shape[1:]) if array.ndim else (ranks,)


def _reduce_into(operation: Operation, arr: object, array: Array, out: object) -> None:
    if out is None:
        operation.write(arr, _arrays.writable(array, "arr"), in_place=True)
        return
    shape = _arrays.view(out, "out").shape
    if shape != array.shape:
        raise ValueError(
            f"out has shape {shape}, but arr has shape {array.shape}. Make them equal."
        )
    operation.write_to(out, array, shape)
    operation.read(array, shares_at=0)


def allreduce(
    rank: int, ranks: int, arr: object, op: object, out: object, algorithm: object
) -> Operation:
    array = _arrays.view(arr, "arr")
    operation = _reducing(lib.PYCOLL_ALLREDUCE, array, array.size, op)
    operation.call.algorithm = algorithm_code(algorithm)
    _reduce_into(operation, arr, array, out)
    return operation


def reduce(rank: int, ranks: int, arr: object, op: object, root: object, out: object) -> Operation:
    array = _arrays.view(arr, "arr")
    root = integer(root, "root", 0, ranks - 1)
    operation = _reducing(lib.PYCOLL_REDUCE, array, array.size, op, root)
    if rank == root:
        _reduce_into(operation, arr, array, out)
    else:
        operation.read(array)
    return operation


def reduce_scatter(rank: int, ranks: int, arr: object, op: object, out: object) -> Operation:
    array = _arrays.view(arr, "arr")
    shape = _part_shape(array, ranks, out)
    operation = _reducing(lib.PYCOLL_REDUCE_SCATTER, array, array.size // ranks, op)
    operation.write_to(out, array, shape)
    operation.read(array, shares_at=-rank * (array.nbytes // ranks))
    return operation


def allgather(rank: int, ranks: int, arr: object, out: object) -> Operation:
    array = _arrays.view(arr, "arr")
    operation = moving(lib.PYCOLL_ALLGATHER, array, array.size)
    operation.write_to(out, array, _whole_shape(array, ranks))
    operation.read(array, shares_at=rank * array.nbytes)
    return operation


def broadcast(rank: int, ranks: int, arr: object, root: object) -> Operation:
    array = _arrays.view(arr, "arr")
    root = integer(root, "root", 0, ranks - 1)
    operation = moving(lib.PYCOLL_BROADCAST, array, array.size, root)
    if rank == root:
        operation.read(array)
        operation.target, operation.result = operation.source, arr
    else:
        operation.write(arr, _arrays.writable(array, "the receiving array"))
        operation.source = operation.target
    return operation


def gather(rank: int, ranks: int, arr: object, root: object, out: object) -> Operation:
    array = _arrays.view(arr, "arr")
    root = integer(root, "root", 0, ranks - 1)
    operation = moving(lib.PYCOLL_GATHER, array, array.size, root)
    if rank == root:
        operation.write_to(out, array, _whole_shape(array, ranks))
    operation.read(array, shares_at=rank * array.nbytes)
    return operation


def scatter(rank: int, ranks: int, arr: object, root: object, out: object) -> Operation:
    root = integer(root, "root", 0, ranks - 1)
    if rank != root and out is not None:
        array = _arrays.view(out, "out")
        shape = array.shape
    elif rank != root and arr is None:
        raise TypeError("arr and out are both None. Off the root, pass the part's array as out=.")
    else:
        array = _arrays.view(arr, "arr")
        shape = _part_shape(array, ranks, out)
    operation = moving(lib.PYCOLL_SCATTER, array, math.prod(shape), root)
    operation.write_to(out, array, shape)
    if rank == root:
        operation.read(array, shares_at=-rank * (array.nbytes // ranks))
    return operation


def _rows_per_rank(splits: Any, name: str, ranks: int, rows: int | None) -> list[int]:
    if not hasattr(splits, "__len__") or len(splits) != ranks:
        raise ValueError(
            f"{name} is {splits!r}. Pass one number of rows for each of {ranks} ranks."
        )
    counts = [integer(count, f"an entry of {name}", 0, sys.maxsize) for count in splits]
    if rows is not None and sum(counts) != rows:
        raise ValueError(
            f"{name} add up to {sum(counts)}, but arr has {rows} rows. Make them equal."
        )
    return counts


def _offsets(rows: Sequence[int], row_bytes: int) -> Any:
    return ffi.new("size_t[]", [0, *(row_bytes * np.cumsum(rows)).tolist()])


def _sent_rows(ranks: int, arr: object, splits: object) -> list[int]:
    array = _arrays.view(arr, "arr")
    if splits is None:
        return [_part_shape(array, ranks, None)[0]] * ranks
    return _rows_per_rank(splits, "splits", ranks, len(np.atleast_1d(array)))


def swap_splits(rank: int, ranks: int, arr: object, splits: object) -> Operation:
    return alltoall(
        rank, ranks, np.array(_sent_rows(ranks, arr, splits), np.int64), None, None, None
    )


def alltoall(
    rank: int, ranks: int, arr: object, out: object, splits: object, out_splits: object
) -> Operation:
    array = _arrays.view(arr, "arr")
    if splits is None and out_splits is None:
        _part_shape(array, ranks, out)
        operation = moving(lib.PYCOLL_ALLTOALL, array, array.size // ranks)
        operation.write_to(out, array, array.shape)
    else:
        given = _sent_rows(ranks, array, splits)
        taken = _rows_per_rank(out_splits, "out_splits", ranks, None)
        row_bytes = math.prod(array.shape[1:]) * array.itemsize
        operation = moving(lib.PYCOLL_ALLTOALL, array, 0, root=-1)
        operation.write_to(out, array, (sum(taken), *array.shape[1:]))
        operation.offsets = (_offsets(given, row_bytes), _offsets(taken, row_bytes))
    operation.read(array)
    return operation


def barrier(rank: int, ranks: int) -> Operation:
    return Operation(lib.PYCOLL_BARRIER)
