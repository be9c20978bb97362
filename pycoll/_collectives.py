"""The collectives, blocking and not.

All ranks of a group make the same calls in the same order. Any call may raise MismatchError,
CollectiveTimeout or PeerError; a wrong argument raises TypeError or ValueError on its own rank.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Union

from pycoll import _operation
from pycoll._group import Algorithm, Comm, Group, group_for
from pycoll._native import check, ffi, lib
from pycoll._operation import Operation
from pycoll._plain import ALLGATHER, ALLREDUCE, BROADCAST, REDUCE_SCATTER, ran_plain
from pycoll._request import Request

if TYPE_CHECKING:
    from mpi4py import MPI

Op = Union[
    Literal["sum", "avg", "prod", "min", "max", "band", "bor", "bxor", "land", "lor"], "MPI.Op"
]


def _prepare(group: Group, describe: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    try:
        return describe(group._rank, group._size, *arguments)
    except Exception as error:
        group._reject(error)
        raise


def _run(comm: Comm, describe: Callable[..., Operation], *arguments: object) -> Any:
    group = group_for(comm)
    operation = _prepare(group, describe, arguments)
    status = lib.pycoll_run(group._live_handle(), operation.arguments())
    if status:
        operation.abandon()
        check(status)
    return operation.finish()


def _start(comm: Comm, describe: Callable[..., Operation], *arguments: object) -> Request:
    group = group_for(comm)
    operation = _prepare(group, describe, arguments)
    handle = ffi.new("pycoll_request **")
    check(lib.pycoll_start(group._live_handle(), operation.arguments(), handle))
    return Request(handle[0], operation)


def allreduce(
    comm: Comm, arr: Any, *, op: Op = "sum", out: Any = None, algorithm: Algorithm = "auto"
) -> Any:
    """Reduce `arr` over `comm` into `out` (default: in place) and return it.

    All ranks end with the same bits.
    """
    result = arr if out is None else out
    if ran_plain(comm, ALLREDUCE, algorithm, op, arr, result, 0):
        return result
    return _run(comm, _operation.allreduce, arr, op, out, algorithm)


def iallreduce(
    comm: Comm, arr: Any, *, op: Op = "sum", out: Any = None, algorithm: Algorithm = "auto"
) -> Request:
    """Start an `allreduce`."""
    return _start(comm, _operation.allreduce, arr, op, out, algorithm)


def reduce(comm: Comm, arr: Any, *, op: Op = "sum", root: int = 0, out: Any = None) -> Any:
    """Reduce `arr` into `out` (default: in place) on `root` and return it; elsewhere None."""
    return _run(comm, _operation.reduce, arr, op, root, out)


def ireduce(comm: Comm, arr: Any, *, op: Op = "sum", root: int = 0, out: Any = None) -> Request:
    """Start a `reduce`."""
    return _start(comm, _operation.reduce, arr, op, root, out)


def reduce_scatter(comm: Comm, arr: Any, *, op: Op = "sum", out: Any = None) -> Any:
    """Reduce `arr`, and return this rank's equal part of its first axis.

    `out` may be that very part of `arr`.
    """
    if ran_plain(comm, REDUCE_SCATTER, "auto", op, arr, out, 0):
        return out
    return _run(comm, _operation.reduce_scatter, arr, op, out)


def ireduce_scatter(comm: Comm, arr: Any, *, op: Op = "sum", out: Any = None) -> Request:
    """Start a `reduce_scatter`."""
    return _start(comm, _operation.reduce_scatter, arr, op, out)


def allgather(comm: Comm, arr: Any, *, out: Any = None) -> Any:
    """Return all ranks' `arr`, joined along the first axis. `arr` may be its own part of `out`."""
    if ran_plain(comm, ALLGATHER, "auto", "sum", arr, out, 0):
        return out
    return _run(comm, _operation.allgather, arr, out)


def iallgather(comm: Comm, arr: Any, *, out: Any = None) -> Request:
    """Start an `allgather`."""
    return _start(comm, _operation.allgather, arr, out)


def broadcast(comm: Comm, arr: Any, *, root: int = 0) -> Any:
    """Fill `arr` with that of `root`, and return it."""
    if ran_plain(comm, BROADCAST, "auto", "sum", arr, arr, root):
        return arr
    return _run(comm, _operation.broadcast, arr, root)


def ibroadcast(comm: Comm, arr: Any, *, root: int = 0) -> Request:
    """Start a `broadcast`."""
    return _start(comm, _operation.broadcast, arr, root)


def gather(comm: Comm, arr: Any, *, root: int = 0, out: Any = None) -> Any:
    """Return all ranks' `arr`, joined along the first axis, on `root`; elsewhere return None."""
    return _run(comm, _operation.gather, arr, root, out)


def igather(comm: Comm, arr: Any, *, root: int = 0, out: Any = None) -> Request:
    """Start a `gather`."""
    return _start(comm, _operation.gather, arr, root, out)


def scatter(comm: Comm, arr: Any, *, root: int = 0, out: Any = None) -> Any:
    """Return this rank's equal part of the first axis of the `arr` of `root`.

    The other ranks pass `out`, or an `arr` of the same shape and dtype as the root's.
    """
    return _run(comm, _operation.scatter, arr, root, out)


def iscatter(comm: Comm, arr: Any, *, root: int = 0, out: Any = None) -> Request:
    """Start a `scatter`."""
    return _start(comm, _operation.scatter, arr, root, out)


def alltoall(
    comm: Comm,
    arr: Any,
    *,
    out: Any = None,
    splits: Sequence[int] | None = None,
    out_splits: Sequence[int] | None = None,
) -> Any:
    """Send each rank a part of the first axis of `arr`, and return the parts received, joined.

    The parts are equal unless all ranks give `splits`: the number of rows for each rank.
    `out_splits`, the rows from each rank, saves asking for them.
    """
    return ialltoall(comm, arr, out=out, splits=splits, out_splits=out_splits).wait()


def ialltoall(
    comm: Comm,
    arr: Any,
    *,
    out: Any = None,
    splits: Sequence[int] | None = None,
    out_splits: Sequence[int] | None = None,
) -> Request:
    """Start an `alltoall`. With `splits` but no `out_splits`, this waits for the others' splits."""
    if splits is not None and out_splits is None:
        out_splits = _run(comm, _operation.swap_splits, arr, splits)
    return _start(comm, _operation.alltoall, arr, out, splits, out_splits)


def barrier(comm: Comm) -> None:
    """Return once all ranks have called it."""
    _run(comm, _operation.barrier)


def ibarrier(comm: Comm) -> Request:
    """Start a `barrier`."""
    return _start(comm, _operation.barrier)
