"""Check how near long calls come to the link limit on jobs like Fugaku's, and how they fare against
Bine.

Times are simulated, with Fugaku's costs and 4 threads a rank, and modelled beside that. None is a
result from Fugaku. The simulations run on all cores at once, and the output is Markdown.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pycoll._output import format_bytes, format_seconds
from pycoll._tools.cost import Profile
from pycoll._tools.plan import planner
from pycoll._tools.simulate import PEERS, Call, Simulation
from pycoll._tools.simulate.bound import link_bound_s

MIB = 1 << 20
MODEL_TOLERANCE = 0.1

# Measured on Fugaku by De Sensi and Pasqualoni: the medians at Bine's best settings, in ms by MiB.
# docs/testbeds.md names the source.
PUBLISHED_BINE = {"4x4x4": {8: 1.30, 64: 6.59, 512: 41.8}, "8x8x8": {8: 1.72, 64: 7.43, 512: 51.3}}


@dataclass(frozen=True)
class Case:
    topology: str
    collective: str = "allreduce"
    dtype: str = "float32"
    local: int = 1  # ranks on each node
    nbytes: int = 512 * MIB
    copies: int = 1
    one_hop: bool = False

    @cached_property
    def placement(self) -> planner.Placement:
        return planner.Placement(self.topology, planner.Placement(self.topology).ranks * self.local)

    @property
    def call(self) -> Call:
        ranks = range(self.placement.ranks)
        return Call(ranks, self.nbytes, self.collective, self.dtype, self.copies)

    @property
    def fills_its_box(self) -> bool:
        extents = (len(set(axis)) for axis in self.placement.coordinates().T.tolist())
        return self.placement.nodes == math.prod(extents)

    @property
    def name(self) -> str:
        words = [self.topology, self.collective]
        if Path(self.topology).is_file():
            words[0] = f"{self.placement.nodes:,} nodes" + " with holes" * (not self.fills_its_box)
        words += [self.dtype] * (self.dtype != "float32")
        words += [f"{self.local} ranks a node"] * (self.local > 1)
        words += [format_bytes(self.nbytes)] * (self.nbytes != 512 * MIB)
        return ", ".join(words + [f"{self.copies} calls"] * (self.copies > 1))

    def simulated_s(self, contender: str) -> float:
        simulation = Simulation(self.topology, ranks=self.placement.ranks, strict=self.one_hop)
        return simulation.run([[self.call]], contender)[0][0]

    def modelled_s(self) -> float:
        plans = planner.Planner(self.placement, strict=self.one_hop)
        call = planner.Call(self.call.count, self.collective, self.dtype)
        return float(plans.select(call).seconds)

    def bound_s(self) -> float:
        return link_bound_s(self.placement, self.call, Profile().figures())


class Report:
    """The simulated times, and the targets that they miss."""

    def __init__(self) -> None:
        self.seconds: dict[tuple[Case, str], float] = {}
        self.missed: list[str] = []

    def simulate(self, runs: set[tuple[Case, str]]) -> None:
        longest_first = sorted(runs, key=lambda run: -run[0].placement.ranks * run[0].nbytes)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            started = {pool.submit(Case.simulated_s, *run): run for run in longest_first}
            for done, future in enumerate(as_completed(started), 1):
                case, contender = run = started[future]
                self.seconds[run] = future.result()
                time = format_seconds(self.seconds[run])
                print(f"{done} of {len(runs)}: {case.name}: {contender} {time}", file=sys.stderr)

    def time(self, case: Case, contender: str) -> str:
        seconds = self.seconds.get((case, contender))
        return "" if seconds is None else format_seconds(seconds)

    def judge(self, cell: str, met: bool, what: str) -> str:
        if not met:
            self.missed.append(what)
        return cell if met else f"**{cell}**"

    def model(self, case: Case) -> str:
        """The modelled time, with its distance from the simulated one."""
        modelled_s = case.modelled_s()
        error = modelled_s / self.seconds[case, "pycoll"] - 1
        verdict = self.judge(f"{error:+.0%}", abs(error) <= MODEL_TOLERANCE, f"model: {case.name}")
        return f"{format_seconds(modelled_s)} ({verdict})"


def show(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    if rows:
        print(lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:], "", sep="\n", flush=True)


class Limits:
    """512 MiB against the link bound. A half of an allreduce must be no slower than the whole."""

    def __init__(self, targets_s: dict[Case, float | None]) -> None:
        self.targets_s = targets_s
        self.runs = [(case, "pycoll") for case in targets_s]
        self.runs += [(case, "bine") for case in targets_s if case.collective == "allreduce"]

    def show(self, report: Report) -> None:
        rows, best_s = [], {}
        for case, stated_s in self.targets_s.items():
            simulated = (case, "pycoll") in report.seconds
            best_s[case] = report.seconds[case, "pycoll"] if simulated else case.modelled_s()
            target_s = stated_s or best_s[replace(case, collective="allreduce")]
            ours = report.judge(format_seconds(best_s[case]), best_s[case] <= target_s, case.name)
            times = [ours, report.model(case)] if simulated else ["", ours]
            bound, target = map(format_seconds, (case.bound_s(), target_s))
            rows.append([case.name, bound, *times, target, report.time(case, "bine")])
        show(["512 MiB", "Link bound", "Simulated", "Modelled", "Target", "`bine`"], rows)


def box_targets() -> dict[Case, float | None]:
    return {
        Case("8x8x8"): 31e-3,
        Case("8x8x8", local=4): 36e-3,
        Case("8x8x8", dtype="bfloat16"): 47e-3,
        Case("8x8x8", "reduce_scatter"): 17e-3,
        Case("8x8x8", "allgather"): 17e-3,
    }


def job_targets(files: Sequence[Path]) -> dict[Case, float | None]:
    targets_s: dict[Case, float | None] = {}
    cases = [Case(str(file), one_hop=True) for file in files]
    for case in sorted(cases, key=lambda case: case.placement.nodes):
        targets_s[case] = 35e-3 if case.fills_its_box else 40e-3
        for half in ("reduce_scatter", "allgather"):
            targets_s[replace(case, collective=half)] = None
    return targets_s


class Bine:
    def __init__(self) -> None:
        self.published_s = {
            Case(topology, nbytes=size * MIB): ms / 1e3
            for topology, times in PUBLISHED_BINE.items()
            for size, ms in times.items()
        }
        self.runs = [(case, name) for case in self.published_s for name in ("pycoll", "bine")]

    def show(self, report: Report) -> None:
        rows = []
        for case, published_s in self.published_s.items():
            if (ours_s := report.seconds.get((case, "pycoll"))) is None:
                continue
            row = [f"{case.topology}, {format_bytes(case.nbytes)}", format_seconds(ours_s)]
            for theirs_s, target in ((report.seconds[case, "bine"], 1 / 1.05), (published_s, 1.3)):
                ratio, what = theirs_s / ours_s, f"{target:.2f}x Bine: {case.name}"
                row += [
                    format_seconds(theirs_s),
                    report.judge(f"{ratio:.2f}x", ratio >= target, what),
                ]
            rows.append(row)
        header = ["Allreduce", "pycoll, simulated", "`bine`, simulated", "Speed-up (0.95x)"]
        show([*header, "Bine, published", "Speed-up (1.3x)"], rows)


class Calls:
    def __init__(self) -> None:
        cases = Case("4x4x4", nbytes=16 * MIB, copies=16), Case("4x4x4", nbytes=256 * MIB)
        self.runs = [(case, "pycoll") for case in cases]

    def show(self, report: Report) -> None:
        if all(run in report.seconds for run in self.runs):
            many_s, one_s = (report.seconds[run] for run in self.runs)
            ratio = report.judge(f"{many_s / one_s:.2f}x", many_s <= 1.15 * one_s, "16 calls")
            header = ["Allreduce", "16 of 16 MiB, together", "One of 256 MiB", "Ratio", "Target"]
            show(header, [["4x4x4", *map(format_seconds, (many_s, one_s)), ratio, "1.15x"]])


class Alltoall:
    def __init__(self) -> None:
        self.cases = [Case(name, "alltoall", nbytes=64 * MIB) for name in ("4x4x4", "8x8x8")]
        self.runs = [(case, name) for case in self.cases for name in ("pycoll", *PEERS["alltoall"])]

    def show(self, report: Report) -> None:
        rows = []
        for case in self.cases:
            if (ours_s := report.seconds.get((case, "pycoll"))) is None:
                continue
            peers_s = [report.seconds[case, name] for name in PEERS["alltoall"]]
            share = case.bound_s() / ours_s
            rows.append(
                [
                    case.topology,
                    format_seconds(case.bound_s()),
                    report.judge(format_seconds(ours_s), ours_s < min(peers_s), case.name),
                    report.judge(f"{share:.0%}", share >= 0.8, f"bisection: {case.name}"),
                    report.model(case),
                    *map(format_seconds, peers_s),
                ]
            )
        header = ["64 MiB a rank", "Bisection bound", "Simulated", "Share (80%)", "Modelled"]
        show([*header, *(f"`{name}`" for name in PEERS["alltoall"])], rows)


def main() -> int:
    names = ("box", "jobs", "bine", "calls", "alltoall")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", type=Path, nargs="*", help="coordinate files of real jobs")
    add("--only", choices=names, action="append", help="default: all parts")
    add("--most-ranks", type=int, default=2048, help="larger jobs are only modelled")
    args = parser.parse_args()
    every = Limits(box_targets()), Limits(job_targets(args.jobs)), Bine(), Calls(), Alltoall()
    parts = [part for name, part in zip(names, every) if name in (args.only or names)]

    report = Report()
    runs = {run for part in parts for run in part.runs}
    report.simulate({run for run in runs if run[0].placement.ranks <= args.most_ranks})
    for part in parts:
        part.show(report)
    print(f"Below target: {'; '.join(report.missed)}" if report.missed else "All targets met.")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
