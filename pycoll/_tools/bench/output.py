"""The table and the plot of `pycoll bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pycoll._output import format_bytes, new_figure, save_figure

_WIDTHS = (12, 11, 10, 11, 7, 7, 7, 11, 7, 7, 9)
_NAMES = ("size", "count", "algorithm", *("time", "algbw", "busbw", "#wrong"))
_UNITS = ("(B)", "(elements)", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "", "")


def _line(cells: tuple[object, ...], lead: str = " ") -> str:
    return lead + "".join(f" {cell!s:>{width - 1}}" for cell, width in zip(cells, _WIDTHS)).rstrip()


def _title(report: dict[str, Any]) -> str:
    what = "non-blocking " * report["nonblocking"] + {
        "barrier": "barrier",
        "pingpong": "ping-pong of {dtype}, one way between ranks 0 and 1,",
    }.get(report["collective"], "{collective} of {dtype}")
    what += " with {sums} sums" * (report["sums"] != "accurate")
    return f"{what} on {{topology}}, ranks: {{ranks}}, nodes: {{nodes}}".format(**report)


def header(report: dict[str, Any]) -> str:
    return "\n".join(
        [
            f"# {_title(report)}",
            f"# Measured with the {report['kernel']} kernels, beside {report['mpi']}",
            _line((*_NAMES, "MPI time", "busbw", "#wrong", "speedup"), "#"),
            _line(_UNITS, "#"),
        ]
    )


def row(result: dict[str, Any]) -> str:
    def cell(key: str, scale: float, unit: str = "") -> str:
        return "-" if result[key] is None else f"{result[key] * scale:.2f}{unit}"

    return _line(
        (
            *(result[key] for key in ("bytes", "count", "algorithm")),
            cell("seconds", 1e6),
            cell("algorithm_bytes_per_s", 1e-9),
            cell("bus_bytes_per_s", 1e-9),
            "-" if result["wrong"] is None else result["wrong"],
            cell("mpi_seconds", 1e6),
            cell("mpi_bus_bytes_per_s", 1e-9),
            "-" if result["mpi_wrong"] is None else result["mpi_wrong"],
            cell("speedup", 1, "x"),
        )
    )


def plot(report: dict[str, Any], path: Path) -> None:
    curves: dict[str, dict[int, float]] = {}
    for result in report["results"]:
        curves.setdefault(f"pycoll {result['algorithm']}", {})[result["bytes"]] = result["seconds"]
    peer = {r["bytes"]: r["mpi_seconds"] for r in report["results"] if r["mpi_seconds"]}

    figure = new_figure(11, 4.4)
    time_axes, rate_axes = figure.subplots(1, 2, sharex=True)
    styles: list[tuple[dict[int, float], dict[str, Any]]] = [
        (times, {"label": name, "marker": "o"}) for name, times in curves.items()
    ]
    if peer:
        styles.append((peer, {"label": report["mpi"], "marker": "s", "color": "0.4", "ls": "--"}))
    for times, style in styles:
        sizes = sorted(times)
        time_axes.plot(sizes, [times[size] * 1e6 for size in sizes], ms=4, **style)
        rate_axes.plot(sizes, [size / times[size] / 1e9 for size in sizes], ms=4, **style)

    time_axes.set(yscale="log", ylabel="time per call (us)")
    rate_axes.set(ylim=0, ylabel="size / time (GB/s)")
    for axes in (time_axes, rate_axes):
        axes.set_xscale("log", base=2)
        axes.xaxis.get_major_locator().set_params(numticks=7)
        axes.xaxis.set_major_formatter(lambda size, _: format_bytes(size))
        axes.set_xlabel("size")
        axes.grid(alpha=0.3)
    time_axes.legend()
    figure.suptitle(f"{_title(report)} (measured)".replace("$", r"\$"))
    save_figure(figure, path)
