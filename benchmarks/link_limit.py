"""Check how near long calls come to the link limit on jobs like Fugaku's, and how they fare against
Bine.

Times are simulated, with Fugaku's costs and 4 threads a rank, and modelled beside that. None is a
result from Fugaku. All parts together take about ten minutes of one core.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.cost import Profile
from pycoll._tools.plan import planner
from pycoll._tools.simulate import PEERS, Call, Simulation
from pycoll._tools.simulate.bound import link_bound_s

MIB = 1 << 20
MOST_SIMULATED_NODES = 512
MODEL_TOLERANCE = 0.1


@dataclass(frozen=True)
class Row:
    topology: str
    target_s: float
    collective: str = "allreduce"
    dtype: str = "float32"
    local: int = 1  # ranks on each node
    nbytes: int = 512 * MIB
    copies: int = 1
    one_hop: bool = False

    @property
    def placement(self) -> planner.Placement:
        return planner.Placement(self.topology, planner.Placement(self.topology).ranks * self.local)

    @property
    def call(self) -> Call:
        ranks = range(self.placement.ranks)
        return Call(ranks, self.nbytes, self.collective, self.dtype, self.copies)

    @property
    def name(self) -> str:
        where = Path(self.topology).stem + (f", {self.local} ranks a node" * (self.local > 1))
        return f"{self.dtype} {self.collective} of {format_bytes(self.nbytes)} on {where}"

    def simulated_s(self, contender: str = "pycoll") -> float:
        print(f"simulating {contender}: {self.name}", file=sys.stderr)
        simulation = Simulation(self.topology, ranks=self.placement.ranks, strict=self.one_hop)
        return simulation.run([[self.call]], contender)[0][0]

    def modelled_s(self) -> float:
        plans = planner.Planner(self.placement, strict=self.one_hop)
        return float(
            plans.select(planner.Call(self.call.count, self.collective, self.dtype)).seconds
        )


class Report:
    def __init__(self, job_files: Sequence[Path]) -> None:
        self.job_files = job_files
        self.missed: list[str] = []

    def expect(self, met: bool, what: str) -> None:
        if not met:
            self.missed.append(what)

    def time(self, row: Row) -> tuple[float, list[str]]:
        """The row's time, simulated if it is small enough, and its cells under HEADER."""
        seconds = modelled_s = row.modelled_s()
        simulated = error = bine = ""
        if row.placement.nodes <= MOST_SIMULATED_NODES:
            seconds = row.simulated_s()
            simulated, error = format_seconds(seconds), f"{modelled_s / seconds - 1:+.0%}"
            self.expect(abs(modelled_s / seconds - 1) <= MODEL_TOLERANCE, f"model of {row.name}")
            if row.collective == "allreduce":
                bine = format_seconds(row.simulated_s("bine"))
        self.expect(seconds <= row.target_s, row.name)
        bound, target = map(format_seconds, (bound_s(row), row.target_s))
        return seconds, [
            row.name,
            bound,
            simulated,
            format_seconds(modelled_s),
            error,
            target,
            bine,
        ]


HEADER = ("", "link bound", "simulated", "modelled", "error", "target", "bine")


def bound_s(row: Row) -> float:
    return link_bound_s(row.placement, row.call, Profile().figures())


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"{title}\n{format_table(header, rows, left=1)}\n", flush=True)


def box(report: Report) -> None:
    rows = [
        Row("8x8x8", 31e-3),
        Row("8x8x8", 36e-3, local=4),
        Row("8x8x8", 47e-3, dtype="bfloat16"),
        Row("8x8x8", 17e-3, "reduce_scatter"),
        Row("8x8x8", 17e-3, "allgather"),
    ]
    show("A whole torus", HEADER, [report.time(row)[1] for row in rows])


def jobs(report: Report) -> None:
    cells = []
    for path in map(str, report.job_files):
        placement = planner.Placement(path)
        box_nodes = math.prod(len(set(axis)) for axis in placement.coordinates().T.tolist())
        target_s = 35e-3 if placement.nodes == box_nodes else 40e-3
        allreduce_s, first = report.time(Row(path, target_s, one_hop=True))
        halves = [
            Row(path, allreduce_s, name, one_hop=True) for name in ("reduce_scatter", "allgather")
        ]
        cells += [first, *(report.time(row)[1] for row in halves)]
    if cells:
        show("Jobs that asked for a number of nodes, over one hop only", HEADER, cells)


def bine(report: Report) -> None:
    cells = []
    for topology in ("4x4x4", "8x8x8"):
        for nbytes in (8 * MIB, 64 * MIB, 512 * MIB):
            row = Row(topology, 0, nbytes=nbytes)
            ours_s, theirs_s = row.simulated_s(), row.simulated_s("bine")
            report.expect(ours_s <= 1.05 * theirs_s, f"{row.name}, against bine")
            times = map(format_seconds, (ours_s, theirs_s))
            cells.append([row.name, *times, f"{theirs_s / ours_s:.2f}x", "0.95x"])
    show("Against Bine, at MPI's costs", ["", "pycoll", "bine", "speed-up", "target"], cells)


def calls(report: Report) -> None:
    many_s = Row("4x4x4", 0, nbytes=16 * MIB, copies=16).simulated_s()
    one_s = Row("4x4x4", 0, nbytes=256 * MIB).simulated_s()
    report.expect(many_s <= 1.15 * one_s, "16 calls together")
    cells = ["4x4x4", *map(format_seconds, (many_s, one_s)), f"{many_s / one_s:.2f}x", "1.15x"]
    show("Calls that start together", ["", "16 of 16 MiB", "256 MiB", "ratio", "target"], [cells])


def alltoall(report: Report) -> None:
    cells = []
    for topology in ("4x4x4", "8x8x8"):
        row = Row(topology, 0, "alltoall", nbytes=64 * MIB)
        ours_s, *peers_s = (row.simulated_s(name) for name in ("pycoll", *PEERS["alltoall"]))
        share = bound_s(row) / ours_s
        report.expect(share >= 0.8 and ours_s < min(peers_s), row.name)
        times = map(format_seconds, (bound_s(row), ours_s, row.modelled_s(), *peers_s))
        cells.append([row.name, *times, f"{share:.0%}", "80%"])
    header = ["", "bisection", "simulated", "modelled", *PEERS["alltoall"], "share", "target"]
    show("All-to-all", header, cells)


PARTS = {part.__name__: part for part in (box, jobs, bine, calls, alltoall)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path, nargs="*", help="coordinate files of real jobs")
    parser.add_argument("--only", choices=PARTS, action="append", help="default: all parts")
    args = parser.parse_args()
    report = Report(args.jobs)
    for name in args.only or PARTS:
        PARTS[name](report)
    print(f"Below target: {'; '.join(report.missed)}" if report.missed else "All targets met.")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
