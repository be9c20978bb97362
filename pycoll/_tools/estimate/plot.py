"""The time-cost frontier, with a panel for each unit of cost."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pycoll._output import new_figure, save_figure
from pycoll._tools.estimate.ranking import Row, frontier
from pycoll._tools.estimate.report import time_unit


def draw(rows: Sequence[Row], chosen: Row, path: Path) -> None:
    currencies = list(dict.fromkeys(row.machine.currency for row in rows))
    figure = new_figure(8, 5 * len(currencies))
    for axes, currency in zip(figure.subplots(len(currencies), squeeze=False).flat, currencies):
        _panel(axes, [row for row in rows if row.machine.currency == currency], chosen)
    figure.suptitle("Predicted time and cost of each layout")
    save_figure(figure, path)


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # or matplotlib reads a formula


def _panel(axes: Any, rows: Sequence[Row], chosen: Row) -> None:
    from matplotlib.ticker import LogFormatter

    unit_name, unit = time_unit(chosen.total_s)

    def points(some: Sequence[Row]) -> tuple[list[float], list[float]]:
        return [row.total_s / unit for row in some], [row.cost for row in some]

    for name in dict.fromkeys(row.machine.name for row in rows):
        own = [row for row in rows if row.machine.name == name]
        label = f"{_literal(name)} ({'modelled' if own[0].basis == 'modelled' else 'probed'})"
        axes.scatter(*points(own), s=14, alpha=0.45, linewidths=0, label=label)
    axes.step(*points(frontier(rows)), "k.-", where="post", linewidth=1, zorder=4, label="frontier")
    if chosen.machine.currency == rows[0].machine.currency:
        label = f"{chosen.layout} on {chosen.allocation.nodes:,} node(s)"
        axes.plot(*points([chosen]), "*", color="crimson", markersize=14, zorder=3, label=label)
        # Behind all else, and as a box: a line from end to end would run along the frontier.
        ends_s = chosen.total_range_s
        times, costs = [s / unit for s in ends_s], map(chosen.cost_of, ends_s)
        axes.fill_between(times, *costs, color="crimson", alpha=0.1, zorder=0, label="its range")
    axes.set(xscale="log", yscale="log", xlabel=f"time ({unit_name})")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
        axis.set_major_formatter(LogFormatter())
    axes.set_ylabel(f"cost ({_literal(rows[0].machine.currency)})")
    axes.grid(alpha=0.25, which="both")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)
