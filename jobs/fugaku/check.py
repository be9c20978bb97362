"""Check every collective for right answers, on the transport that PYCOLL_TRANSPORT names.

Run it under mpiexec. A wrong answer raises. Each argument is a topology to check; with none,
the job's own is.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from mpi4py import MPI

import pycoll

# In float64: in a piggyback, in a slot, past a slot, staged, and registered.
COUNTS = (1, 300, 2049, 20_011, 150_001)
TIMEOUT_S = 120


def ramp(count: int, rank: int = 0) -> Any:
    """Whole numbers, at an address that starts no cache line."""
    memory = np.empty(count + 1)
    memory[1:] = np.arange(count) % 1021 + rank
    return memory[1:]


def expect(what: str, got: Any, wanted: Any) -> None:
    if not np.array_equal(got, wanted):
        raise AssertionError(f"WRONG RESULT from {what} of {np.size(wanted)} elements")


def check_whole_vectors(group: pycoll.Group, count: int) -> None:
    rank, size = group.rank, group.size
    total = size * ramp(count) + size * (size - 1) // 2
    frozen = ramp(count, rank)
    frozen.flags.writeable = False
    for algorithm in ("auto", "ring", "torus", "swing"):
        out = pycoll.allreduce(group, frozen, out=ramp(count), algorithm=algorithm)
        expect(f"allreduce by {algorithm}", out, total)
    arrays = [ramp(count, rank) for _ in range(3)]
    for request in [pycoll.iallreduce(group, array) for array in arrays]:
        expect("iallreduce in place", request.wait(), total)
    expect(
        "broadcast",
        pycoll.broadcast(group, ramp(count, rank), root=size - 1),
        ramp(count, size - 1),
    )
    reduced = pycoll.reduce(group, ramp(count, rank), root=0)
    if rank == 0:
        expect("reduce", reduced, total)


def check_parts(group: pycoll.Group, count: int) -> None:
    rank, size = group.rank, group.size
    everyones = np.concatenate([ramp(count, other) for other in range(size)])
    expect("allgather", pycoll.allgather(group, ramp(count, rank)).ravel(), everyones)
    total = size * ramp(count, rank) + size * (size - 1) // 2
    expect("reduce_scatter", pycoll.reduce_scatter(group, everyones + rank), total)
    expect(
        "alltoall",
        pycoll.alltoall(group, everyones + 3 * rank),
        3 * everyones - 2 * np.tile(ramp(count), size) + rank,
    )
    expect("scatter", pycoll.scatter(group, everyones, root=0), ramp(count, rank))
    gathered = pycoll.gather(group, ramp(count, rank), root=0)
    if rank == 0:
        expect("gather", gathered.ravel(), everyones)


def check_fork(group: pycoll.Group) -> None:
    """A child lacks the pages that are still registered."""
    array = pycoll.allreduce(group, np.ones(COUNTS[-1]))
    child = os.fork()
    if child == 0:
        os._exit(int(array.sum() != array.size * group.size))
    expect("a forked child's reading", os.waitpid(child, 0)[1], 0)


def main(topologies: list[str]) -> None:
    for topology in topologies or [None]:
        with pycoll.Group(MPI.COMM_WORLD, topology, timeout_s=TIMEOUT_S) as group:
            for count in COUNTS:
                check_whole_vectors(group, count)
                check_parts(group, min(count, 4 * COUNTS[-1] // group.size))
            check_fork(group)
            pycoll.barrier(group)
    if MPI.COMM_WORLD.rank == 0:
        print("Every result was right.")


if __name__ == "__main__":
    main(sys.argv[1:])
