"""Time allreduces on groups that differ in one thing, in turns. Run it on as many ranks as cores.

    mpiexec -n 2 python benchmarks/group_settings.py

Exits with status 1 if a target is missed.
"""

from __future__ import annotations

import statistics
import sys
import time
from typing import Any

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._native import lib
from pycoll._output import format_bytes, format_seconds, format_table

comm = MPI.COMM_WORLD
TURNS = 51


def between_nodes(tag_bits: int) -> pycoll.Group:
    """A group that has been told of no more tag bits than these."""
    offered = lib.pycoll_abi.tag_ub
    lib.pycoll_abi.tag_ub = min(offered, 2**tag_bits - 1)
    group = pycoll.Group(comm, str(comm.size))
    lib.pycoll_abi.tag_ub = offered
    return group


def seconds(group: pycoll.Group, arr: Any) -> float:
    calls = max(2, min(500, 2**23 // arr.nbytes))
    pycoll.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        pycoll.allreduce(group, arr)
    return float(comm.allreduce(time.perf_counter() - start, MPI.MAX)) / calls


def main() -> int:
    one_thread = pycoll.Group(comm, threads=1)
    cases = [("20 tag bits, over 31", between_nodes(20), between_nodes(31), 8, 1.1)]
    for nbytes in (2**20, 2**24):
        cases.append(("default threads, over 1", pycoll.Group(comm), one_thread, nbytes, 1.05))
        cases.append(("2 threads, over 1", pycoll.Group(comm, threads=2), one_thread, nbytes, 1.05))

    rows, met = [], True
    for name, group, baseline, nbytes, target in cases:
        arr = np.full(nbytes // 4, 0, np.float32)
        turns = [(seconds(group, arr), seconds(baseline, arr)) for _ in range(TURNS)]
        ratio = statistics.median(own / other for own, other in turns)
        median = format_seconds(statistics.median(own for own, _ in turns))
        rows.append([name, format_bytes(nbytes), median, f"{ratio:.2f}x", f"{target}x"])
        met &= ratio <= target
    if comm.rank == 0:
        print(format_table(["measured", "size", "time", "ratio", "target"], rows, left=1))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
