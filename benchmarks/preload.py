"""Intel's MPI benchmarks, unmodified, with and without the drop-in library.

    pip install --target build/impi impi-rt
    python benchmarks/preload.py build/impi/bin/IMB-MPI1

Run it beside the mpich wheel, whose ABI is that of Intel MPI. Target: a faster allreduce
at 16 MiB.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
from pathlib import Path

from pycoll._output import format_bytes, format_table
from pycoll._tools.cli._common import positive_int
from pycoll._tools.preload import library

CALLS = ["Allreduce", "Reduce_scatter", "Reduce_scatter_block", "Allgather"]


def measure(args: argparse.Namespace, power: int, variables: list[str]) -> dict[str, float]:
    """The slowest rank's microseconds for each call on 2**power bytes."""
    prefix = Path(sys.prefix)
    launcher = [prefix / "bin/mpiexec", "-n", str(args.ranks), "-bind-to", "core"]
    variables = ["env", f"LD_LIBRARY_PATH={prefix / 'lib'}", *variables]
    options = ["-msglog", f"{power}:{power}", "-npmin", str(args.ranks), "-iter", "1000,320"]
    output = subprocess.check_output(
        [*launcher, *variables, args.imb, *CALLS, *options], text=True, timeout=600
    )
    row = rf"^# Benchmarking (\w+).*?^ +{1 << power} +\d+ +\S+ +(\S+)"
    return {call: float(us) for call, us in re.findall(row, output, re.MULTILINE | re.DOTALL)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("imb", help="the path of IMB-MPI1")
    parser.add_argument("--ranks", type=positive_int, default=2)
    parser.add_argument("--rounds", type=positive_int, default=3)
    args = parser.parse_args()

    preload = [f"LD_PRELOAD={library()}"]
    rows, speedups = [], {}
    for power in (16, 20, 24):
        print(f"timing {format_bytes(1 << power)}", file=sys.stderr)
        rounds = [
            (measure(args, power, []), measure(args, power, preload)) for _ in range(args.rounds)
        ]
        for call in CALLS:
            own, ours = (statistics.median(pair[i][call] for pair in rounds) for i in (0, 1))
            speedups[call, power] = own / ours
            size = format_bytes(1 << power)
            rows.append([call, size, f"{own:.1f}", f"{ours:.1f}", f"{own / ours:.2f}"])
    print(format_table(["call", "size", "MPICH us", "preloaded us", "speed-up"], rows, left=1))
    return 0 if speedups["Allreduce", 24] > 1 else 1


if __name__ == "__main__":
    sys.exit(main())
