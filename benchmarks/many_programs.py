"""Run many of the random programs of tests/random_programs, and check that none goes wrong.

They are shared among the C API on the loopback transport, at 2 to 8 ranks, and Python on each MPI,
at 2 to 4. Each --venv has an MPI, mpi4py and pycoll. Exits with status 1 if any program is wrong.
"""

from __future__ import annotations

import argparse
import collections
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from pycoll._output import format_table

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from random_programs import on_loopback

from harness import prepare_environment

BATCH = 1000  # a failed group keeps its communicator, and MPICH has 2,048
BATCH_TIMEOUT_S = 1800
RANKS = (2, 3, 2, 4, 2)  # few run fastest


class Batch(NamedTuple):
    where: str
    count: int
    command: list[str]


def plan(seeds: range, venvs: list[Path], driver: Path) -> list[Batch]:
    ways = []
    for ranks in RANKS:
        ways.append(("C API, loopback", [sys.executable], ["--loopback", "--driver", str(driver)]))
        for venv in venvs:
            launcher = [str(venv / "bin/mpiexec"), "-n", str(ranks), str(venv / "bin/python")]
            ways.append((f"Python, {venv.name}, {ranks} ranks", launcher, []))
    size = max(1, min(BATCH, len(seeds) // len(ways)))
    shares = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    return [
        Batch(
            where,
            len(share),
            [*launcher, "-m", "random_programs", str(share[0]), str(len(share)), *options],
        )
        for share, (where, launcher, options) in zip(shares, itertools.cycle(ways))
    ]


def passes(batch: Batch, folder: str) -> bool:
    command = ["timeout", "-k", "10", str(BATCH_TIMEOUT_S), *batch.command]
    job = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    passed = job.returncode == 0 and f"{batch.count} programs, 0 wrong" in job.stdout
    if not passed:
        print(f"FAILED: {shlex.join(batch.command)}\n{job.stdout}{job.stderr}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=50_000)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--venv", type=Path, action="append", help="default: this one")
    parser.add_argument(
        "--jobs",
        type=int,
        default=2 * len(os.sched_getaffinity(0)),
        help="batches at a time; default: two for each core, since faults make ranks sleep",
    )
    args = parser.parse_args()

    prepare_environment()
    venvs = [venv.absolute() for venv in args.venv or [Path(sys.prefix)]]
    passed: collections.Counter[str] = collections.Counter()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        seeds = range(args.first, args.first + args.programs)
        batches = plan(seeds, venvs, on_loopback.build(Path(folder)))
        running = {pool.submit(passes, batch, folder): batch for batch in batches}
        for job in as_completed(running):
            passed[running[job].where] += running[job].count * job.result()
            seconds = time.monotonic() - started
            print(f"{sum(passed.values()):,} passed, {seconds:.0f} s", file=sys.stderr)
    rows = [[where, f"{count:,}"] for where, count in sorted(passed.items())]
    print(format_table(["where", "passed"], rows, left=1))
    print(f"{sum(passed.values()):,} of {args.programs:,} programs passed")
    return int(sum(passed.values()) != args.programs)


if __name__ == "__main__":
    sys.exit(main())
