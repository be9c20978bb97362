"""Time pycoll.allreduce, with its defaults, against Open MPI's algorithms on the wire testbed.

Targets, for 8 MiB on 4x4: 2.5 times Open MPI's best forced algorithm, and 60% of the link bound.
With --overlap: at least 90% of an iallreduce hides behind NumPy work of the same length.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from wire import Testbed

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.cli._common import positive_int, size

SPEEDUP, SHARE_OF_BOUND, HIDDEN = 2.5, 0.6, 0.9
FORCED = {3: "recursive doubling", 4: "ring", 5: "segmented ring", 6: "Rabenseifner"}
OURS, LARGE = "pycoll", "pycoll, 512 KiB messages"


def seconds_of(call: Callable[[], object], comm: Any = None) -> float:
    """From the first rank's start to the last rank's return. All ranks read one clock."""
    from mpi4py import MPI

    comm = comm or MPI.COMM_WORLD
    comm.Barrier()
    start = time.monotonic()
    call()
    starts, ends = zip(*comm.allgather((start, time.monotonic())))
    return max(ends) - min(starts)


def time_allreduce(contender: str, nbytes: int, repeats: int) -> dict[str, float]:
    from mpi4py import MPI

    import pycoll

    comm = MPI.COMM_WORLD
    ramp = np.arange(nbytes // 4, dtype=np.float32) % 251
    mine, total = ramp + comm.rank, np.empty_like(ramp)
    reducers = {"mpi": lambda: comm.Allreduce(mine, total)}
    if contender == OURS:
        large = pycoll.Group(comm, chunk_bytes=512 << 10, algorithm="torus")
        reducers = {
            OURS: lambda: pycoll.allreduce(comm, mine, out=total),
            LARGE: lambda: pycoll.allreduce(large, mine, out=total),
        }
    seconds = {}
    for name, reduce in reducers.items():
        # The first call also opens the connections and TCP's windows, and so is never the best.
        seconds[name] = min(seconds_of(reduce) for _ in range(repeats))
        np.testing.assert_array_equal(total, ramp * comm.size + sum(range(comm.size)))
    return seconds


def time_overlap(nbytes: int, repeats: int) -> dict[str, float]:
    from mpi4py import MPI

    import pycoll

    comm, vector, scratch = MPI.COMM_WORLD, np.zeros(nbytes // 4, np.float32), np.ones(1 << 16)

    def work(passes: int) -> None:
        for _ in range(passes):
            np.sin(scratch, out=scratch)
            np.add(scratch, 0.5, out=scratch)

    def both() -> None:
        request = pycoll.iallreduce(comm, vector)
        work(passes)
        request.wait()

    calls = {
        "iallreduce": lambda: pycoll.iallreduce(comm, vector).wait(),
        "NumPy work": lambda: work(passes),
        "both": both,
    }
    passes = 200
    alone_s = min(seconds_of(calls["iallreduce"]) for _ in range(2))
    for _ in range(3):  # work that is shorter than the transfer could not hide all of it
        passes = round(passes * alone_s / min(seconds_of(calls["NumPy work"]) for _ in range(2)))
    rounds = [{name: seconds_of(call) for name, call in calls.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in calls}


def launch(testbed: Testbed, contender: str, **options: object) -> dict[str, float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--as-rank", contender]
    return json.loads(testbed.run(command, timeout_s=600, **options).stdout)


def compare(testbed: Testbed, nbytes: int) -> bool:
    seconds = launch(testbed, OURS)
    for number, name in {0: "default", **FORCED}.items():
        print(f"timing Open MPI's {name}", file=sys.stderr)
        mca = {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_allreduce_algorithm": number}
        if number:
            mca["coll"] = "^han,adapt"  # or these may take the call before `tuned` sees it
        seconds[f"Open MPI, {name}"] = launch(testbed, "mpi", mca=mca if number else {})["mpi"]

    network = testbed.network
    links = network.nodes if network.is_star else 2 * len(network.links)
    bound_s = 2 * nbytes * (network.nodes - 1) / (links * testbed.bytes_per_s)
    rows = [
        (name, format_seconds(each), f"{bound_s / each:.0%}", f"{each / seconds[OURS]:.2f}x")
        for name, each in seconds.items()
    ]
    print(format_table(["", "time", "of the bound", "over pycoll"], rows, left=1))
    best_s = min(seconds[f"Open MPI, {name}"] for name in FORCED.values())
    return best_s / seconds[OURS] >= SPEEDUP and bound_s / seconds[OURS] >= SHARE_OF_BOUND


def overlap(testbed: Testbed) -> bool:
    seconds = launch(testbed, "overlap")
    hidden = (seconds["iallreduce"] + seconds["NumPy work"] - seconds["both"]) / seconds[
        "iallreduce"
    ]
    rows = [(name, format_seconds(each)) for name, each in seconds.items()]
    print(format_table(["", "time"], [*rows, ("hidden", f"{hidden:.0%}")], left=1))
    return hidden >= HIDDEN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overlap", action="store_true")
    parser.add_argument("--topology", help="default: 4x4; with --overlap 2, a rank for each core")
    parser.add_argument("--bytes", type=size, default="8MiB")
    parser.add_argument("--mbit", type=float, default=40)
    parser.add_argument("--mtu", type=int, default=9000)
    parser.add_argument("--repeats", type=positive_int, default=3, help="the best call counts")
    parser.add_argument("--as-rank", help=argparse.SUPPRESS)
    args = parser.parse_args()

    if args.as_rank:
        from mpi4py import MPI

        if args.overlap:
            seconds = time_overlap(args.bytes, args.repeats)
        else:
            seconds = time_allreduce(args.as_rank, args.bytes, args.repeats)
        if MPI.COMM_WORLD.rank == 0:
            print(json.dumps(seconds))
        return 0

    topology = args.topology or ("2" if args.overlap else "4x4")
    print(
        f"Measured: {format_bytes(args.bytes)} on {topology}, {args.mbit:g} Mbit/s, MTU {args.mtu}"
    )
    with Testbed(topology, mbit=args.mbit, mtu=args.mtu) as testbed:
        met = overlap(testbed) if args.overlap else compare(testbed, args.bytes)
    print("All targets met." if met else "Below target.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
