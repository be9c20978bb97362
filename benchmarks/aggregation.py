"""Time allreduce through aggregators against rings, for 8 workers on the wire testbed's star.

Targets, with one aggregator that has a link's rate for each worker: 32 MiB moves at 96% of a
worker's link, and 1.6 times as fast as the best ring. An aggregator gains under 64 MiB at any size.
"""

from __future__ import annotations

import argparse
import functools
import json
import statistics
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scratch_memory import memory_bytes
from wire import Testbed
from wire_allreduce import seconds_of

import pycoll
from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.cli._common import positive_int, sizes

if TYPE_CHECKING:
    from mpi4py import MPI

WORKERS = 8
TARGET_BYTES, SHARE_OF_LINK, SPEEDUP, MEMORY_BYTES = 32 << 20, 0.96, 1.6, 64 << 20
# An idle link saves up a few milliseconds' credit, so short calls are timed many in a row.
LEAST_TIMED_BYTES = 4 << 20


class Contender(NamedTuple):
    name: str
    aggregators: int = 0
    links: int = 1  # an aggregator's rate, in workers' links
    mpi_algorithm: int | None = None


CONTENDERS = {
    "wide": Contender(f"1 aggregator, {WORKERS} links' rate", aggregators=1, links=WORKERS),
    "plain": Contender(f"{WORKERS} aggregators, 1 link each", aggregators=WORKERS),
    "ring": Contender("pycoll's ring"),
    "mpi-ring": Contender("Open MPI's ring", mpi_algorithm=4),
    "mpi-segmented": Contender("Open MPI's segmented ring", mpi_algorithm=5),
}


class Result(NamedTuple):
    seconds: float
    gained_bytes: int  # the largest rise in an aggregator's peak resident memory


def time_calls(
    workers: MPI.Intracomm, allreduce: Callable[..., object], nbytes: int, repeats: int
) -> float:
    ramp = np.resize(np.arange(251, dtype=np.float32), nbytes // 4)
    mine, total = ramp + workers.rank, np.empty_like(ramp)
    calls = -(-LEAST_TIMED_BYTES // nbytes)

    def in_a_row() -> None:
        for _ in range(calls):
            allreduce(mine, total)

    allreduce(mine[: 1 << 20], total[: 1 << 20])  # opens the connections, and their windows
    total[:] = -1
    times = [seconds_of(in_a_row, workers) for _ in range(repeats if nbytes <= TARGET_BYTES else 1)]
    if not np.array_equal(total, ramp * workers.size + sum(range(workers.size))):
        raise AssertionError(f"rank {workers.rank} has a wrong sum of {nbytes} bytes")
    return statistics.median(times) / calls


def time_contender(contender: Contender, nbytes: int, repeats: int) -> float:
    """Returns 0 on an aggregator."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if contender.mpi_algorithm:
        return time_calls(world, world.Allreduce, nbytes, repeats)
    if contender.aggregators:
        group = pycoll.with_aggregators(world, contender.aggregators)
    else:
        group = pycoll.Group(world, algorithm="ring")
    if group is None:
        return 0
    with group:
        allreduce = functools.partial(pycoll.allreduce, group)
        return time_calls(group.comm, lambda mine, out: allreduce(mine, out=out), nbytes, repeats)


def run_as_rank(contender: Contender, args: argparse.Namespace) -> None:
    from mpi4py import MPI

    world, before = MPI.COMM_WORLD, memory_bytes("VmRSS")
    for nbytes in args.sizes:
        seconds = time_contender(contender, nbytes, args.repeats)
        gained = memory_bytes("VmHWM") - before if world.rank >= WORKERS else 0
        gained = world.reduce(gained, MPI.MAX)
        if world.rank == 0:
            print(json.dumps(Result(seconds, gained)), flush=True)


def launch(key: str, args: argparse.Namespace) -> dict[int, Result]:
    contender = CONTENDERS[key]
    print(f"timing {contender.name}", file=sys.stderr)
    hosts = WORKERS + contender.aggregators
    faster = dict.fromkeys(range(WORKERS, hosts), contender.links)
    mca: dict[str, object] = {}
    if contender.mpi_algorithm:
        mca["coll"] = "^han,adapt"  # or these may take the call before `tuned` sees it
        mca["coll_tuned_use_dynamic_rules"] = 1
        mca["coll_tuned_allreduce_algorithm"] = contender.mpi_algorithm
    with Testbed(f"star:{hosts}", mbit=args.mbit, mtu=args.mtu, faster=faster) as testbed:
        timed_bytes = sum(max(nbytes, LEAST_TIMED_BYTES) for nbytes in args.sizes) * args.repeats
        command = [sys.executable, __file__, *sys.argv[1:], "--as-rank", key]
        job = testbed.run(command, mca=mca, timeout_s=120 + 10 * timed_bytes / testbed.bytes_per_s)
    return dict(zip(args.sizes, (Result(*json.loads(line)) for line in job.stdout.splitlines())))


def report(results: dict[str, dict[int, Result]], bytes_per_s: float) -> list[str]:
    """Print the table, and return the targets that were missed."""
    rows, missed = [], []
    rings = [results[key] for key in results if not CONTENDERS[key].aggregators]
    for nbytes in results["wide"]:
        ring_s = min(ring[nbytes].seconds for ring in rings)
        for key, contender in CONTENDERS.items():
            seconds, gained = results[key][nbytes]
            share, speedup = nbytes / seconds / bytes_per_s, ring_s / seconds
            figures = [format_seconds(seconds), f"{share:.1%}", f"{speedup:.2f}x"]
            memory = f"{gained / 2**20:.1f} MiB" if contender.aggregators else ""
            rows.append([format_bytes(nbytes), contender.name, *figures, memory])
            if gained >= MEMORY_BYTES:
                missed.append(f"memory at {format_bytes(nbytes)}")
            if (key, nbytes) == ("wide", TARGET_BYTES):
                missed += ["share of the link"] * (share < SHARE_OF_LINK)
                missed += ["speed over the best ring"] * (speedup < SPEEDUP)
    header = ["size", "", "time", "of a link", "over the best ring", "aggregator's memory"]
    print(format_table(header, rows, left=2))
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=sizes, default=[100_000, TARGET_BYTES, 102_000_000])
    parser.add_argument("--mbit", type=float, default=100)
    parser.add_argument("--mtu", type=int, default=9000)
    parser.add_argument("--repeats", type=positive_int, default=3, help="of sizes up to 32 MiB")
    parser.add_argument("--as-rank", choices=CONTENDERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if any(nbytes < 4 or nbytes % 4 for nbytes in args.sizes):
        parser.error(f"the sizes are {args.sizes}; give positive multiples of a float32's 4 bytes")
    if args.as_rank:
        run_as_rank(CONTENDERS[args.as_rank], args)
        return 0

    results = {key: launch(key, args) for key in CONTENDERS}
    print(f"Measured: {WORKERS} workers, {args.mbit:g} Mbit/s, MTU {args.mtu}")
    missed = report(results, args.mbit * 1e6 / 8)
    if missed:
        print(f"Below target: {', '.join(missed)}.")
    elif TARGET_BYTES in args.sizes:
        print("All targets met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
