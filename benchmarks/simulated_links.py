"""Check the engine's speed on simulated networks against the link bound and the peers.

Every figure is simulated or modelled; none is a result from Fugaku. The output is Markdown.
link_limit.py has the large jobs, and the targets against Bine.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from link_limit import show

from pycoll._output import format_bytes, format_seconds, new_figure, save_figure
from pycoll._tools.cli import _common
from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.simulate import PEERS, Call, Simulation

MIB = 1 << 20
SWEEP = sorted({8 * 8**step for step in range(8)} | {MIB, 8 * MIB, 64 * MIB})
MPI_PEERS = [name for name in PEERS["allreduce"] if name != "bine"]

# Topology, collective, sizes and the least share of the link bound.
BOUNDS = [
    ("4x4x4", "allreduce", [64 * MIB, 512 * MIB], 0.95),
    ("4x4x4", "reduce_scatter", [64 * MIB], 0.85),
    ("4x4x4", "allgather", [64 * MIB], 0.85),
    ("4x4x4", "broadcast", [64 * MIB], 0.50),
    ("tofu:2x2x2x2x3x2", "allreduce", [64 * MIB], 0.90),
    ("8x8x8", "allreduce", [64 * MIB], 0.95),
    ("4x6x16", "allreduce", [64 * MIB], 0.90),
]


class Report:
    def __init__(self, plot: Path | None) -> None:
        self.plot = plot
        self.missed: list[str] = []

    def expect(self, met: bool, what: str) -> None:
        if not met:
            self.missed.append(what)

    def model_error(self, case: Case, call: Call, seconds: float) -> str:
        """From 1 MiB, the time that `pycoll plan` predicts must be within 10%."""
        profile = Profile(**case.machine)
        predicted = predict_seconds(
            case.name, None, call.bytes, collective=call.collective, profile=profile
        )
        error = predicted / seconds - 1
        self.expect(
            call.bytes < MIB or abs(error) <= 0.1,
            f"the prediction of {call.collective} of {format_bytes(call.bytes)} on {case.name}",
        )
        return f"{error:+.0%}"


class Case(Simulation):
    def __init__(self, name: str, *, network_only: bool = False) -> None:
        super().__init__(name, network_only=network_only)
        self.name = name

    def calls(self, sizes: Sequence[int], collective: str = "allreduce") -> list[Call]:
        return [Call(range(self.ranks), nbytes, collective) for nbytes in sizes]

    def times(self, calls: Sequence[Call], contender: str = "pycoll") -> list[float]:
        print(f"simulating {contender} on {self.name}", file=sys.stderr)
        return [seconds for (seconds,) in self.run([[call] for call in calls], contender)]


def bounds(report: Report) -> None:
    rows = []
    for name, collective, sizes, target in BOUNDS:
        case = Case(name, network_only=True)
        calls = case.calls(sizes, collective)
        for call, seconds in zip(calls, case.times(calls)):
            share = case.bound_s(call) / seconds
            report.expect(share >= target, f"{collective} on {name}, links alone")
            cells = [format_bytes(call.bytes), format_seconds(seconds), f"{share:.1%}"]
            error = report.model_error(case, call, seconds)
            rows.append([f"{name}, {collective}", *cells, f"{target:.0%}", error])
    show(["The links alone", "Size", "Time", "Of the link bound", "Target", "Model"], rows)


def sweep(report: Report) -> None:
    sizes, curves = SWEEP, {}
    for name in ("4x4x4", "3x5x7"):
        case = Case(name)
        calls = case.calls(sizes)
        times = {each: case.times(calls, each) for each in ("pycoll", *PEERS["allreduce"])}
        rows = []
        for at, call in enumerate(calls):
            ours = times["pycoll"][at]
            peer = min(MPI_PEERS, key=lambda each: times[each][at])
            speedup = times[peer][at] / ours
            size = format_bytes(call.bytes)
            report.expect(
                speedup >= (3 if call.bytes >= 8 * MIB else 1 / 1.05), f"{size} on {name}"
            )
            cells = [format_seconds(ours), f"{speedup:.2f}x", f"{times['bine'][at] / ours:.2f}x"]
            rows.append([size, *cells, report.model_error(case, call, ours)])
        show([f"Allreduce on {name}", "Time", "Over MPI's best", "Over `bine`", "Model"], rows)
        curves[name] = {**times, "link bound": [case.bound_s(call) for call in calls]}
    if report.plot:
        draw(sizes, curves, report.plot)


def draw(sizes: Sequence[int], curves: dict[str, dict[str, list[float]]], path: Path) -> None:
    figure = new_figure(9, 3.8)
    styles = {
        "pycoll": {"color": "black", "marker": "o"},
        "link bound": {"color": "grey", "ls": ":"},
    }
    for axes, (name, times) in zip(figure.subplots(1, len(curves), sharey=True), curves.items()):
        for label, seconds in times.items():
            axes.loglog(sizes, seconds, label=label, **styles.get(label, {"linewidth": 1}))
        axes.set(title=f"Allreduce on {name} (simulated)", xlabel="bytes", ylim=(3e-6, None))
    figure.axes[0].set_ylabel("seconds")
    figure.axes[0].legend()
    save_figure(figure, path)


def groups(report: Report) -> None:
    case, rows = Case("4x4x4"), []
    layouts = {
        "4 planes of 4x4": lambda x, y, z: z,
        "16 rings of 4": lambda x, y, z: (x, z),
        "8 boxes of 2x2x2": lambda x, y, z: (x // 2, y // 2, z // 2),
    }
    for layout, group_of in layouts.items():
        members: dict[object, list[int]] = {}
        for rank in range(case.ranks):
            members.setdefault(group_of(rank % 4, rank // 4 % 4, rank // 16), []).append(rank)
        rounds = [[Call(ranks, size) for ranks in members.values()] for size in (MIB, 64 * MIB)]
        # The groups are translations of each other, so one time alone stands for all.
        alone = case.run([calls[:1] for calls in rounds])
        for calls, together, (alone_s,) in zip(rounds, case.run(rounds), alone):
            slowdown = max(together) / alone_s - 1
            report.expect(slowdown <= 0.05, layout)
            times = map(format_seconds, (alone_s, max(together)))
            rows.append([layout, format_bytes(calls[0].bytes), *times, f"{slowdown:+.1%}"])
    show(["Groups on 4x4x4", "Size", "Alone", "Together", "Slowdown"], rows)


PARTS = {part.__name__: part for part in (bounds, sweep, groups)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="default: all parts")
    _common.add_plot_argument(parser, "the sweep", "simulated.png")
    args = parser.parse_args()
    report = Report(args.plot)
    for name in args.only or PARTS:
        PARTS[name](report)
    print(f"Below target: {'; '.join(report.missed)}" if report.missed else "All targets met.")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
