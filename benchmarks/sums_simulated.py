"""Simulate an allreduce under each setting of `sums`, and compare the times with accurate's.

Targets, for 512 MiB on 8x8x8: reproducible at most 2x, and narrow at most 0.75x.
"""

from __future__ import annotations

import argparse
import sys

from pycoll._output import format_seconds
from pycoll._tools.cli._common import size
from pycoll._tools.simulate import Call, Simulation

MOST_OVER_ACCURATE = {
    "float32": {"reproducible": 2.0, "narrow": 0.75},
    "bfloat16": {"narrow": 0.75},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--topology", default="8x8x8")
    parser.add_argument("--bytes", type=size, default=512 << 20)
    args = parser.parse_args()

    def seconds(dtype: str, sums: str) -> float:
        simulation = Simulation(args.topology, sums=sums)
        return simulation.run([[Call(range(simulation.ranks), args.bytes, dtype=dtype)]])[0][0]

    missed = False
    for dtype, targets in MOST_OVER_ACCURATE.items():
        accurate_s = seconds(dtype, "accurate")
        print(f"{dtype}, accurate: {format_seconds(accurate_s)}", flush=True)
        for sums, most in targets.items():
            ratio = seconds(dtype, sums) / accurate_s
            missed |= ratio > most
            print(f"{dtype}, {sums}: {ratio:.2f}x (target {most}x)", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
