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

ROOT = 0
_LARGEST_MPI_COUNT = 2**31 - 1
# Sixteen numbers of up to 7 add up exactly in any dtype, in any order.
_MOST_ADDENDS = 16
_PERIOD = 1021  # a prime, so that data in the wrong place does not look right

# nccl-tests' factor from algorithm bandwidth to bus bandwidth.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "allreduce": lambda ranks: 2 * (ranks - 1) / ranks,
    "broadcast": lambda ranks: 1.0,
    "reduce": lambda ranks: 1.0,
    **dict.fromkeys(
        ("reduce_scatter", "allgather", "gather", "scatter", "alltoall"),
        lambda ranks: (ranks - 1) / ranks,
    ),
}


class Case:
    """One rank's buffers for a collective of `count` elements, or that many for each rank."""

    def __init__(
        self, comm: MPI.Intracomm, collective: str, dtype: np.dtype[Any], count: int
    ) -> None:
        self.comm, self.collective, self.dtype, self.count = comm, collective, dtype, count
        self.reduces = "reduce" in collective
        # In a large job, ranks take turns to contribute to a sum. Truth values cannot count at all.
        self._turns = comm.size + 1 if dtype.kind == "b" else -(-comm.size // _MOST_ADDENDS)
        self._index = np.arange(_PERIOD + self._turns - 1)

        is_root = comm.rank == ROOT
        given, wanted = {
            "reduce_scatter": (comm.size, 1),
            "allgather": (1, comm.size),
            "gather": (1, comm.size * is_root),
            "scatter": (comm.size * is_root, 1),
            "alltoall": (comm.size, comm.size),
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
        if self.output.size == 0 or (self.collective == "reduce" and rank != ROOT):
            return 0
        first = rank * count if self.collective in ("reduce_scatter", "scatter", "alltoall") else 0
        wrong = 0
        for sender, part in enumerate(self.output.reshape(-1, count)):
            # A part that only the root sends is the only part, and the root is rank 0.
            period = self._sum if self.reduces else self._pattern(sender)
            wrong += int(np.count_nonzero(part != np.resize(np.roll(period, -first), count)))
        return wrong

    def with_pycoll(self, group: pycoll.Group) -> Callable[[], object]:
        function = getattr(pycoll, self.collective)
        if self.output is self.input:
            return functools.partial(function, group, self.input)
        given, wanted = (array if array.size else None for array in (self.input, self.output))
        return functools.partial(function, group, given, out=wanted)

    def with_mpi(self) -> Callable[[], object] | None:
        """None where MPI has no such datatype, or its counts are too small."""
        comm = self.comm
        half = self.dtype.name in ("float16", "bfloat16")
        if (half and self.reduces) or self.count > _LARGEST_MPI_COUNT:
            return None
        given, wanted = (a.view(np.uint16) if half else a for a in (self.input, self.output))
        op = MPI.LOR if self.dtype.kind == "b" else MPI.SUM
        reduced = (MPI.IN_PLACE, given) if comm.rank == ROOT else (given, None)
        calls: dict[str, tuple[Any, ...]] = {
            "allreduce": (comm.Allreduce, MPI.IN_PLACE, given, op),
            "reduce_scatter": (comm.Reduce_scatter_block, given, wanted, op),
            "allgather": (comm.Allgather, given, wanted),
            "broadcast": (comm.Bcast, given, ROOT),
            "reduce": (comm.Reduce, *reduced, op, ROOT),
            "gather": (comm.Gather, given, wanted, ROOT),
            "scatter": (comm.Scatter, given, wanted, ROOT),
            "alltoall": (comm.Alltoall, given, wanted),
        }
        function, *arguments = calls[self.collective]
        return functools.partial(function, *arguments)
