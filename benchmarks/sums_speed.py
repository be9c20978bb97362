"""Time a float32 allreduce under each setting of `sums`, and MPI's own, in one launch.

    mpiexec -n 2 python benchmarks/sums_speed.py --bytes 16MiB --over-mpi 1
    python benchmarks/wire.py --topology 4x4 --mbit 40 -- \\
        python benchmarks/sums_speed.py --bytes 8MiB --rounds 3 --narrow 0.6

The contenders take turns. Each time is the slowest rank's, in the median of the rounds.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys

import numpy as np
from mpi4py import MPI
from wire_allreduce import seconds_of

import pycoll
from pycoll._output import format_seconds, format_table
from pycoll._tools.cli._common import positive_int, size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bytes", type=size, default=16 << 20)
    parser.add_argument("--rounds", type=positive_int, default=51)
    parser.add_argument("--over-mpi", type=float, help="fail above this reproducible / MPI")
    parser.add_argument("--narrow", type=float, help="fail above this narrow / accurate")
    args = parser.parse_args()

    comm = MPI.COMM_WORLD
    values = np.random.default_rng(comm.rank).standard_normal(args.bytes // 4, np.float32)
    arr = values.copy()
    calls = {
        sums: functools.partial(pycoll.allreduce, pycoll.Group(comm, sums=sums), arr)
        for sums in ("accurate", "narrow", "reproducible")
    }
    if args.over_mpi:
        calls["MPI"] = functools.partial(comm.Allreduce, MPI.IN_PLACE, arr)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(args.rounds):
        for name, call in calls.items():
            arr[:] = values
            times[name].append(seconds_of(call))

    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    if comm.rank == 0:
        rows = [[n, format_seconds(s), f"{s / median['accurate']:.2f}"] for n, s in median.items()]
        print(format_table(["", "time", "over accurate"], rows, left=1))
    slow = args.over_mpi and median["reproducible"] > args.over_mpi * median["MPI"]
    return int(bool(slow or (args.narrow and median["narrow"] > args.narrow * median["accurate"])))


if __name__ == "__main__":
    sys.exit(main())
