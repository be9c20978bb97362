"""A seeded soak: mixed collectives over overlapping groups, with random sizes and delays.

Run it under mpiexec with an even number of ranks, at least 4. Every result must be exact, and
resident memory must stay flat after a warm-up of 10,000 calls, or of half a shorter run.
"""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections import deque
from typing import Any

import numpy as np
from mpi4py import MPI

import pycoll

WARM_UP_CALLS = 10_000
MOST_IN_FLIGHT = 6
LARGEST_COUNT = 40_000
ALLOWED_GROWTH_BYTES = 8 * 2**20
ROOTED = ("broadcast", "reduce", "gather", "scatter")
CALLS = ("allreduce", "allreduce", "reduce_scatter", "allgather", "alltoall", "barrier", *ROOTED)


def resident_bytes() -> int:
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmRSS"))


def make_groups(comm: MPI.Intracomm) -> list[pycoll.Group | None]:
    """Groups through shared memory, through MPI and through both; None where this rank is out."""
    size = comm.size
    groups: list[pycoll.Group | None] = []
    for topology in (None, f"2x{size // 2}", str(size // 2)):
        world = pycoll.Group(comm, topology, timeout_s=120)
        groups.append(world)
        for ranks in (range(size - 1), range(size - 1, 0, -1), range(0, size, 2)):
            groups.append(world.subgroup(ranks) if comm.rank in ranks else None)
    return groups


def start(group: pycoll.Group, choices: random.Random, warming: bool) -> tuple[pycoll.Request, Any]:
    """Start the call that `choices` picks, and return it with this rank's right result."""
    rank, size = group.rank, group.size
    name, root = choices.choice(CALLS), choices.randrange(size)
    if name == "barrier":
        return pycoll.ibarrier(group), None
    dtype = choices.choice([np.int32, np.int64, np.float32, np.float64])
    # Large calls are rare, so the warm-up favours them: buffers must reach their full size in it.
    count = int(LARGEST_COUNT ** choices.uniform(0.9 * warming, 1)) // size
    ramp = np.arange(size * count) + choices.randrange(1000)
    everyone = np.outer(np.arange(1, size + 1), ramp).astype(dtype).reshape(size, size, count)
    options: dict[str, Any] = {"root": root} if name in ROOTED else {}
    if name == "allreduce":
        options["algorithm"] = choices.choice(["auto", "ring", "torus", "swing", "mpi"])
    total, joined = everyone.sum(axis=0), everyone.reshape(size * size, count)
    expected = {
        "allreduce": total,
        "reduce_scatter": total[[rank]],
        "allgather": joined,
        "alltoall": everyone[:, rank],
        "broadcast": everyone[root],
        "reduce": total if rank == root else None,
        "gather": joined if rank == root else None,
        "scatter": everyone[root, [rank]],
    }[name]
    return getattr(pycoll, f"i{name}")(group, everyone[rank].copy(), **options), expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    comm = MPI.COMM_WORLD
    if comm.size < 4 or comm.size % 2:
        parser.error(f"this job has {comm.size} ranks. Use mpiexec -n 4, 6, 8, ...")

    groups = make_groups(comm)
    common, own = random.Random(args.seed), random.Random(f"{args.seed} {comm.rank}")
    in_flight: deque[tuple[int, pycoll.Request, Any]] = deque()
    warm_up = min(args.calls // 2, WARM_UP_CALLS)
    wrong, warm_bytes, started = 0, 0, time.monotonic()
    for number in range(1, args.calls + 1):
        group, seed = common.choice(groups), common.getrandbits(32)
        if own.random() < 0.01:
            time.sleep(own.uniform(0, 0.002))
        if group is not None:
            in_flight.append((number, *start(group, random.Random(seed), number <= warm_up)))
        # Only the oldest calls are waited for: all their ranks start them before they wait in turn.
        left = 0 if number == args.calls else own.randrange(MOST_IN_FLIGHT)
        while len(in_flight) > left:
            finished, request, expected = in_flight.popleft()
            if not np.array_equal(request.wait(), expected):
                wrong += 1
                print(f"rank {comm.rank}: call {finished} is wrong", file=sys.stderr)
        if number == warm_up:
            warm_bytes = resident_bytes()
        if comm.rank == 0 and number % 10_000 == 0:
            print(f"{number} calls, {time.monotonic() - started:.0f} s", file=sys.stderr)

    wrong, growth = comm.allreduce(wrong), comm.allreduce(resident_bytes() - warm_bytes, MPI.MAX)
    if comm.rank == 0:
        print(f"{args.calls} calls, {wrong} wrong, memory grew by {growth / 2**20:.1f} MiB at most")
    return int(wrong > 0 or growth > ALLOWED_GROWTH_BYTES)


if __name__ == "__main__":
    sys.exit(main())
