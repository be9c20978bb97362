"""Compare the simulator with times that were measured on Fugaku.

The default costs were fitted to the ping-pong times. The allreduce times were not used, so they
show how far to trust a simulated collective. docs/testbeds.md describes the two files.
"""

from __future__ import annotations

import argparse
import csv
import math
import statistics
from pathlib import Path

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.simulate import Call, Simulation


def read(path: Path, **wanted: str) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
    if not rows:
        raise SystemExit(f"{path} has no row with {wanted}")
    return rows


def report(title: str, measured: dict[int, float], simulated: list[float]) -> None:
    errors = [ours / theirs - 1 for ours, theirs in zip(simulated, measured.values())]
    rows = [
        (format_bytes(nbytes), format_seconds(theirs), format_seconds(ours), f"{error:+.0%}")
        for (nbytes, theirs), ours, error in zip(measured.items(), simulated, errors)
    ]
    typical, worst = statistics.median(map(abs, errors)), max(errors, key=abs)
    print(f"{title}: median error {typical:.0%}, worst {worst:+.0%}")
    print(format_table(["size", "published", "simulated", "error"], rows), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds p2p_riken_imb.csv and allreduce_pico.csv")
    parser.add_argument("--shapes", default="2x2x2,4x4x4,8x8x8")
    args = parser.parse_args()
    data = args.data

    rows = read(data / "p2p_riken_imb.csv", benchmark="PingPong")
    measured = {int(row["bytes"]): float(row["seconds"]) for row in rows if int(row["bytes"]) >= 4}
    rounds = [[Call([0, 1], nbytes, "pingpong")] for nbytes in measured]
    there_and_back = Simulation("2").run(rounds, "ompi")
    report("Ping-pong, one way", measured, [seconds / 2 for (seconds,) in there_and_back])

    for shape in args.shapes.split(","):
        rows = read(data / "allreduce_pico.csv", shape=shape, algorithm="fjmpi_recursive_doubling")
        measured = {int(row["bytes"]): float(row["median_us"]) / 1e6 for row in rows}
        ranks = range(math.prod(map(int, shape.split("x"))))
        rounds = [[Call(ranks, nbytes)] for nbytes in measured]
        times = Simulation(shape).run(rounds, "recursive_doubling")
        report(f"Recursive doubling on {shape}", measured, [seconds for (seconds,) in times])

        # Bine's best number of interfaces and segment size count, for each size of vector.
        measured = {}
        for row in read(data / "allreduce_pico.csv", shape=shape, algorithm="bine_bandwidth_utofu"):
            if (nbytes := int(row["bytes"])) >= 1 << 20:
                measured[nbytes] = min(
                    measured.get(nbytes, math.inf), float(row["median_us"]) / 1e6
                )
        rounds = [[Call(ranks, nbytes, dtype="int32")] for nbytes in measured]
        times = Simulation(shape, transport="utofu").run(rounds, "bine")
        report(f"Bine over uTofu on {shape}", measured, [seconds for (seconds,) in times])


if __name__ == "__main__":
    main()
