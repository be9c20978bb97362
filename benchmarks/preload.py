"""Intel's MPI benchmarks, unmodified, with and without the drop-in library.

    pip install --target build/impi impi-rt
    python benchmarks/preload.py build/impi/bin/IMB-MPI1

Run it beside the mpich wheel, whose ABI is that of Intel MPI. Target: faster at 16 MiB.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pycoll._cli._common import format_bytes, format_table, sizes
from pycoll._preload import library

CALLS = ["Allreduce", "Reduce_scatter", "Reduce_scatter_block", "Allgather"]


def measure(args: argparse.Namespace, variables: list[str]) -> dict[tuple[str, int], float]:
    """The slowest rank's microseconds for each call and size."""
    prefix = Path(sys.prefix)
    with tempfile.NamedTemporaryFile("w") as lengths:
        print(*args.sizes, sep="\n", file=lengths, flush=True)
        launcher = [prefix / "bin/mpiexec", "-n", str(args.ranks), "-bind-to", "core"]
        variables = ["env", f"LD_LIBRARY_PATH={prefix / 'lib'}", *variables]
        options = ["-msglen", lengths.name, "-npmin", str(args.ranks), "-iter", "1000,640"]
        output = subprocess.check_output(
            [*launcher, *variables, args.imb, *args.calls, *options], text=True, timeout=600
        )
    times = {}
    for section in output.split("# Benchmarking ")[1:]:
        for size, slowest in re.findall(r"^ +(\d+) +\d+ +\S+ +(\S+) +\S+$", section, re.MULTILINE):
            times[section.split()[0], int(size)] = float(slowest)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("imb", help="the path of IMB-MPI1")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--sizes", type=sizes, default=[64 << 10, 1 << 20, 16 << 20])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    preload = [f"LD_PRELOAD={library()}"]
    rounds = [(measure(args, []), measure(args, preload)) for _ in range(args.rounds)]
    rows, met = [], True
    for call, size in rounds[0][0]:
        own, ours = (statistics.median(pair[i][call, size] for pair in rounds) for i in (0, 1))
        rows.append([call, format_bytes(size), f"{own:.1f}", f"{ours:.1f}", f"{own / ours:.2f}"])
        met &= size != 16 << 20 or call != "Allreduce" or ours < own
    print(format_table(["call", "size", "MPICH us", "preloaded us", "speed-up"], rows, left=1))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
