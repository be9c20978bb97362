"""Measure what one rank spends on a large job, from the topology's text to a call's first steps.

Each run is a fresh process, which reports its CPU time and the growth of its peak memory.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pycoll._native import ffi, lib
from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.plan.planner import Call, Placement, Planner
from pycoll._topology import Topology

FUGAKU = "tofu:24x23x24x2x3x2"
MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Job:
    name: str
    topology: str
    target_s: float
    local: int = 1  # ranks on each node
    algorithm: str = "auto"


def write_box(path: Path, units: Sequence[int], holes: int) -> str:
    """A coordinate file for a box of Tofu units, less `holes` random nodes."""
    places = list(itertools.product(*map(range, (*units, 2, 3, 2))))
    missing = set(random.Random(0).sample(places, holes))
    rows = (",".join(map(str, place)) for place in places if place not in missing)
    path.write_text("\n".join(["x,y,z,a,b,c", *rows, ""]))
    return str(path)


def peak_bytes() -> int:
    """Not getrusage(), whose peak starts at that of the parent process."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def plan_once(job: Job, along: float) -> tuple[float, float, int]:
    """For the rank that far `along` the job: the seconds that a group spends once, those that a
    call of 1 GiB then adds, and the bytes that both take."""
    start_bytes, start = peak_bytes(), time.process_time()
    topology = Topology.parse(job.topology)
    ranks = lib.pycoll_topology_ranks(topology._handle) * job.local
    planner = Planner(Placement(topology, ranks))
    embedded = time.process_time()

    call = Call(2**28, algorithm=job.algorithm)
    schedule = planner.select(call)
    plan = planner.plan(call, schedule, int(along * ranks))
    lib.pycoll_plan_scratch(plan)
    room = lib.pycoll_step_capacity(planner.setup)
    transfers = ffi.new("pycoll_transfer[]", 2 * room)
    step = ffi.new("pycoll_step *", {"send": transfers, "receive": transfers + room})
    cursor = ffi.new("pycoll_cursor *")
    for slot in range(schedule.lanes * schedule.window):
        lib.pycoll_cursor_start(cursor, plan, slot)
        lib.pycoll_cursor_next(cursor, step)
    return embedded - start, time.process_time() - embedded, peak_bytes() - start_bytes


def jobs(folder: Path, files: Sequence[Path]) -> list[Job]:
    broken = write_box(folder / "broken.csv", (24, 23, 24), 200)
    partial = write_box(folder / "partial.csv", (14, 4, 14), 192)
    return [
        *(Job(f"Fugaku, {by}", FUGAKU, 0.2, algorithm=by) for by in ("auto", "ring", "torus")),
        Job("Fugaku, 4 ranks a node", FUGAKU, 1, local=4),
        Job("the same less 200 nodes, from a file", broken, 1, local=4),
        Job("9,216 nodes with holes, from a file", partial, 0.5),
        *(Job(path.name, str(path), 0.5) for path in files),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="coordinate files of further jobs")
    parser.add_argument("--runs", type=int, default=5, help="ranks to measure in each job")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error(f"--runs is {args.runs}. Give at least 1.")

    rows, missed = [], []
    fresh = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, fresh.Pool(1, maxtasksperchild=1) as pool:
        for job in jobs(Path(folder), args.files):
            print(f"measuring {job.name}", file=sys.stderr)
            runs = [pool.apply(plan_once, (job, run / args.runs)) for run in range(args.runs)]
            groups_s, calls_s, peaks = zip(*runs)
            slowest_s = max(map(sum, zip(groups_s, calls_s)))
            times = statistics.median(groups_s), statistics.median(calls_s), slowest_s, job.target_s
            rows.append([job.name, *map(format_seconds, times), format_bytes(max(peaks))])
            if slowest_s >= job.target_s or max(peaks) >= MOST_BYTES:
                missed.append(job.name)
    print(f"Measured CPU time, medians of {args.runs} ranks")
    print(format_table(["", "group", "call", "slowest total", "target", "memory"], rows, left=1))
    print(f"The target for memory is {format_bytes(MOST_BYTES)}.")
    print(f"Missed: {'; '.join(missed)}" if missed else "All targets met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
