"""Each collective as pycoll and MPI spell it, with inputs whose result is known exactly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import pycoll

Array = NDArray[Any]

Call = Callable[[], object]

_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_MOST_ROOTS = 64
_LARGEST_MPI_COUNT = 2**31 - 1
# Sixteen numbers of up to 7 add up exactly in any dtype, in any order.
_MOST_ADDENDS = 16
_PERIOD = 1021  # a prime, so that data in the wrong place does not look right

# nccl-tests' factor from algorithm bandwidth to bus bandwidth.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "allreduce": lambda ranks: 2 * (ranks - 1) / ranks,
    **dict.fromkeys(("broadcast", "reduce", "barrier", "pingpong"), lambda ranks: 1.0),
    **dict.fromkeys(
        ("reduce_scatter", "allgather", "gather", "scatter", "alltoall"),
        lambda ranks: (ranks - 1) / ranks,
    ),
}


class Case:
    """One rank's buffers for a collective of `count` elements, or that many for each rank.

    `with_pycoll` and `with_mpi` return a call for each root, to be made in turn: with one root,
    MPI's calls would overlap, and their rate would pass for their latency. Rank 0's is checked.
    """

    def __init__(
        self, comm: MPI.Intracomm, collective: str, dtype: np.dtype[Any], count: int
    ) -> None:
        self.comm, self.collective, self.dtype, self.count = comm, collective, dtype, count
        self.reduces = "reduce" in collective
        self._is_half = dtype.name in ("float16", "bfloat16")
        # In a large job, ranks take turns to contribute to a sum. Truth values cannot count at all.
        self._turns = comm.size + 1 if dtype.kind == "b" else -(-comm.size // _MOST_ADDENDS)
        self._index = np.arange(_PERIOD + self._turns - 1)

        self._roots = range(min(comm.size, _MOST_ROOTS) if collective in _ROOTED else 1)
        is_root = comm.rank in self._roots
        given, wanted = {
            "reduce_scatter": (comm.size, 1),
            "allgather": (1, comm.size),
            "gather": (1, comm.size * is_root),
            "scatter": (comm.size * is_root, 1),
            "alltoall": (comm.size, comm.size),
            "pingpong": (1, 1),
        }.get(collective, (1, None))
        self.input = np.empty(given * count, dtype)
        self.output = self.input if wanted is None else np.empty(wanted * count, dtype)

    def _pattern(self, rank: int) -> Array:
        """One period of a rank's input."""
        index = self._index
        if not self.reduces:
            numbers = (index * index + 31 * rank + rank // 113) % 113
            return np.asarray(numbers % 2 if self.dtype.kind == "b" else numbers, self.dtype)
        numbers = (index * index // 5 + 3 * rank) % 7 + 1
        return np.where(index % self._turns == rank % self._turns, numbers, 0).astype(self.dtype)

    @functools.cached_property
    def _sum(self) -> Array:
        return functools.reduce(np.add, map(self._pattern, range(self.comm.size)))

    def fill(self) -> None:
        self.output.view(np.uint8)[:] = 0
        self.input[:] = np.resize(self._pattern(self.comm.rank), self.input.size)

    def wrong_elements(self) -> int:
        """On this rank, after one call on freshly filled buffers."""
        rank, count = self.comm.rank, self.count
        ranks_with_results = {"reduce": 1, "gather": 1, "pingpong": 2}
        if rank >= ranks_with_results.get(self.collective, self.comm.size):
            return 0
        first = rank * count if self.collective in ("reduce_scatter", "scatter", "alltoall") else 0
        wrong = 0
        for sender, part in enumerate(self.output.reshape(-1, count)):
            # A part that only the root sends is the only part, and comes from rank 0.
            period = self._sum if self.reduces else self._pattern(sender)
            wrong += int(np.count_nonzero(part != np.resize(np.roll(period, -first), count)))
        return wrong

    def with_pycoll(self, group: pycoll.Group, nonblocking: bool) -> list[Call]:
        def bind(name: str, *arguments: Any, **options: Any) -> Call:
            function = getattr(pycoll, "i" * nonblocking + name)
            start = functools.partial(function, group, *arguments, **options)
            return (lambda: start().wait()) if nonblocking else start

        def collective(root: int) -> Call:
            options: dict[str, Any] = {"root": root} if self.collective in _ROOTED else {}
            given, wanted = self._buffers(root, self.input, self.output)
            if self.output is not self.input:
                options["out"] = wanted
            return bind(self.collective, given, **options)

        if self.collective == "barrier":
            return [bind("barrier")]
        if self.collective == "pingpong":
            return [
                self._pingpong(functools.partial(bind, "send"), functools.partial(bind, "recv"))
            ]
        return [collective(root) for root in self._roots]

    def with_mpi(self, nonblocking: bool) -> list[Call]:
        """None at all where MPI has no such datatype, or its counts are too small."""
        if (self._is_half and self.reduces) or self.count > _LARGEST_MPI_COUNT:
            return []
        op = MPI.LOR if self.dtype.kind == "b" else MPI.SUM

        def bind(name: str, *arguments: Any) -> Call:
            function = getattr(self.comm, f"I{name}" if nonblocking else name.capitalize())
            start = functools.partial(function, *arguments)
            return (lambda: start().Wait()) if nonblocking else start

        def collective(root: int) -> Call:
            given, wanted = self._buffers(
                root, self._for_mpi(self.input), self._for_mpi(self.output)
            )
            reduced = (MPI.IN_PLACE, given) if self.comm.rank == root else (given, None)
            calls: dict[str, tuple[Any, ...]] = {
                "allreduce": ("allreduce", MPI.IN_PLACE, given, op),
                "reduce_scatter": ("reduce_scatter_block", given, wanted, op),
                "allgather": ("allgather", given, wanted),
                "broadcast": ("bcast", given, root),
                "reduce": ("reduce", *reduced, op, root),
                "gather": ("gather", given, wanted, root),
                "scatter": ("scatter", given, wanted, root),
                "alltoall": ("alltoall", given, wanted),
                "barrier": ("barrier",),
            }
            return bind(*calls[self.collective])

        if self.collective == "pingpong":
            return [
                self._pingpong(
                    lambda array, peer: bind("send", self._for_mpi(array), peer),
                    lambda array, peer: bind("recv", self._for_mpi(array), peer),
                )
            ]
        return [collective(root) for root in self._roots]

    def _for_mpi(self, array: Array) -> Array:
        return array.view(np.uint16) if self._is_half else array

    def _buffers(self, root: int, given: Array, wanted: Array) -> tuple[Array | None, Array | None]:
        """Only the root has a scatter's input, or a gather's output."""
        lacks = None if self.comm.rank == root else self.collective
        return None if lacks == "scatter" else given, None if lacks == "gather" else wanted

    def _pingpong(
        self, send: Callable[[Array, int], Call], receive: Callable[[Array, int], Call]
    ) -> Call:
        """Rank 0's input goes to rank 1, and comes back as its output."""
        if self.comm.rank == 0:
            first, second = send(self.input, 1), receive(self.output, 1)
        elif self.comm.rank == 1:
            first, second = receive(self.output, 0), send(self.output, 0)
        else:
            return lambda: None
        return lambda: (first(), second())
