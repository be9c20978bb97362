"""Check that time is linear in the number of pending requests, of every kind.

Run it under mpiexec with two ranks. Rank 0 starts all its requests before rank 1 starts any, so
that they all are pending at once. Exits with status 1 if a request among the larger number costs
over twice as much as one among the smaller.
"""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._output import format_table

MOST_GROWTH = 2.0
LONG = 5000  # float32 that no envelope holds
Start = Callable[[pycoll.Group, np.ndarray, int], pycoll.Request]


class Kind(NamedTuple):
    first: Start  # what rank 0 starts, given a row of its own and its number
    second: Start | None = None  # what rank 1 starts, if that differs
    dropped: bool = False
    backwards: bool = False  # rank 1 starts them, and rank 0 waits for them, from last to first


def allreduce(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.iallreduce(group, row)


def strided(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.iallreduce(group, row[::2])


def send(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.isend(group, row, 1 - group.rank)


def receive(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.irecv(group, row, 1 - group.rank)


def tagged_send(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.isend(group, row, 1 - group.rank, tag=number)


def tagged_receive(group: pycoll.Group, row: np.ndarray, number: int) -> pycoll.Request:
    return pycoll.irecv(group, row, 1 - group.rank, tag=number)


ONE_ARRAY, ONE_LONG_ARRAY = np.zeros(4, np.float32), np.zeros(LONG, np.float32)
KINDS = {
    "allreduce": Kind(allreduce),
    "allreduce, all on one array": Kind(lambda group, *_: pycoll.iallreduce(group, ONE_ARRAY)),
    "allreduce, strided": Kind(strided),
    "allreduce, dropped": Kind(allreduce, dropped=True),
    "allreduce, strided and dropped": Kind(strided, dropped=True),
    "broadcast": Kind(lambda group, row, number: pycoll.ibroadcast(group, row, root=number % 2)),
    "alltoall": Kind(lambda group, row, _: pycoll.ialltoall(group, row)),
    "barrier": Kind(lambda group, *_: pycoll.ibarrier(group)),
    "recv": Kind(receive, send),
    "recv from anyone": Kind(lambda group, row, _: pycoll.irecv(group, row), send),
    "recv, each with its tag": Kind(tagged_receive, tagged_send, backwards=True),
    "send": Kind(send, receive),
    "send, dropped": Kind(send, receive, dropped=True),
    "send, each with its tag": Kind(tagged_send, tagged_receive, backwards=True),
    "send, long": Kind(
        lambda group, _, number: send(group, ONE_LONG_ARRAY, number),
        lambda group, _, number: receive(group, ONE_LONG_ARRAY, number),
    ),
}


def seconds_for(kind: Kind, count: int, topology: str | None) -> float:
    comm = MPI.COMM_WORLD
    rows, numbers = list(np.zeros((count, 4), np.float32)), range(count)
    start = kind.second or kind.first if comm.rank else kind.first
    requests = []
    with pycoll.Group(comm, topology) as group:
        pycoll.barrier(comm)
        began = time.perf_counter()
        if comm.rank == 1:
            pycoll.barrier(comm)
        for number in reversed(numbers) if kind.backwards and comm.rank else numbers:
            request = start(group, rows[number], number)
            if not kind.dropped or comm.rank:
                requests.append(request)
        if comm.rank == 0:
            pycoll.barrier(comm)
        for request in reversed(requests) if kind.backwards else requests:
            request.wait()
        pycoll.barrier(group)
        return float(comm.allreduce(time.perf_counter() - began, MPI.MAX))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--kind", choices=KINDS, action="append", help="default: all")
    args = parser.parse_args()
    if MPI.COMM_WORLD.size != 2:
        parser.error(f"this job has {MPI.COMM_WORLD.size} ranks. Use mpiexec -n 2.")

    gc.disable()  # its full passes are Python's cost, not pycoll's
    rows, linear = [], True
    for name in args.kind or KINDS:
        for way, topology in {"shared memory": None, "MPI": "2"}.items():
            few, many = (seconds_for(KINDS[name], count, topology) / count for count in args.counts)
            linear &= many <= MOST_GROWTH * few
            growth = f"{many / few:.2f}x{'' if many <= MOST_GROWTH * few else ', MISSED'}"
            rows.append([name, way, f"{1e6 * few:.2f}", f"{1e6 * many:.2f}", growth])
            if MPI.COMM_WORLD.rank == 0:
                print(f"{name} through {way}: {growth}", file=sys.stderr)
    if MPI.COMM_WORLD.rank == 0:
        heads = ["kind", "through", *[f"among {count:,}" for count in args.counts], "growth"]
        print("Microseconds a request, measured")
        print(format_table(heads, rows, left=2))
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
