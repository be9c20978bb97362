"""What `pycoll plan` says about one call, as an object and as text."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._native import ffi, lib
from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.plan.planner import (
    Call,
    Placement,
    Planner,
    bytes_per_count,
    integers,
)
from pycoll._tools.plan.traffic import flows, link_load

VERSION = 1
SURVEYED_NODES = 10_000
SURVEYED_RANKS = 40_000
_RANKS_SHOWN = 16
_COLUMNS, _LABEL_COLUMNS = 100, 14


def grid_of(placement: Placement, schedule: Any) -> Any:
    """The pycoll_grid whose rings the schedule goes round, or None."""
    embedding = placement.embedding
    grids = {lib.PYCOLL_BY_RING: embedding.ring, lib.PYCOLL_BY_TORUS: embedding.torus}
    return grids.get(schedule.method)


def rings_of(placement: Placement, grid: Any) -> Iterator[tuple[NDArray[np.intc], bool]]:
    """For each axis, a row of nodes for each of its rings, and whether those are closed."""
    axes = [grid.axis[index] for index in range(grid.axes)]
    nodes = integers(grid.node_at, placement.nodes).reshape([a.length for a in axes], order="F")
    for index, axis in enumerate(axes):
        yield np.moveaxis(nodes, index, -1).reshape(-1, axis.length), bool(axis.closed)


def _describe_rings(placement: Placement, schedule: Any) -> list[dict[str, Any]]:
    grid = grid_of(placement, schedule)
    if grid is None:
        return []
    described = []
    leaders = placement.leaders()
    for rings, closed in rings_of(placement, grid):
        row, position = np.argwhere(rings == 0)[0]
        through = np.roll(rings[row], -position) if closed else rings[row]
        described.append(
            {
                "count": len(rings),
                "length": rings.shape[1],
                "closed": closed,
                "through_rank_0": leaders[through].tolist(),
            }
        )
    return described


def _sources(planner: Planner, call: Call, schedule: Any, everyone: bool) -> NDArray[np.intp]:
    """The ranks whose traffic is counted. On a large machine, those of some of its nodes."""
    placement = planner.placement
    most_nodes = min(SURVEYED_NODES, SURVEYED_RANKS // placement.embedding.most_local)
    if everyone or placement.nodes <= max(most_nodes, 2) or planner.aggregators:
        return np.arange(planner.ranks_in(schedule))
    node_of = placement.node_of()
    nodes = np.random.default_rng(0).choice(placement.nodes, most_nodes // 2, replace=False)
    return np.flatnonzero(np.isin(node_of, [*nodes, node_of[call.root]]))


def _with_progress(ranks: NDArray[np.intp]) -> Iterable[int]:
    shown = len(ranks) > 2 * SURVEYED_NODES and sys.stderr.isatty()
    for done, rank in enumerate(ranks.tolist()):
        if shown and done % 2000 == 0:
            print(f"rank {done:,} of {len(ranks):,}", end="\r", file=sys.stderr)
        yield rank
    if shown:
        print("\033[K", end="", file=sys.stderr)


def _replanned(planner: Planner, aggregators: int) -> Planner:
    setup = planner.setup
    return Planner(
        planner.placement,
        ffi.addressof(setup, "machine"),
        chunk_bytes=setup.chunk_bytes,
        strict=setup.strict,
        aggregators=aggregators,
        sums=planner.sums,
    )


def _alternatives(planner: Planner, call: Call, threads: int | None) -> dict[str, float]:
    """The best time of each method that the group could use without aggregators."""
    best: dict[str, float] = {}
    alone = _replanned(planner, 0)
    for algorithm in ("ring", "torus", "auto"):
        other = dataclasses.replace(call, algorithm=algorithm)
        for schedule in alone.candidates(other):
            name = planner.placement.method_name(schedule)
            if alone.sums_of(other) != planner.sums_of(call):
                name += f" ({alone.sums_of(other)})"
            seconds = alone.seconds(other, schedule, threads)
            best[name] = min(seconds, best.get(name, seconds))
    return best


def _spare_ranks(
    planner: Planner, call: Call, without_s: float, threads: int | None
) -> dict[str, Any] | None:
    """Whether aggregators would beat the best other plan. They are meant for a switch."""
    placement = planner.placement
    on_switch = placement.embedding.on_switch and placement.nodes > 1
    if call.collective != "allreduce" or not (on_switch or planner.aggregators):
        return None
    call = dataclasses.replace(call, algorithm="auto")

    nbytes = call.count * bytes_per_count(call.collective, call.dtype, placement.ranks)
    funnel_s = placement.nodes * nbytes / planner.setup.machine.link_bytes_per_s

    def on_wide_links(count: int) -> float:
        served = _replanned(planner, count)
        return served.seconds(call, served.select(call), threads)

    def on_plain_links(count: int) -> float:
        return float(max(on_wide_links(count), funnel_s / count))

    def fewest_that_win(seconds: Callable[[int], float]) -> dict[str, Any] | None:
        # More aggregators than nodes add no bandwidth that the workers could use.
        doublings = [1 << power for power in range((placement.nodes - 1).bit_length())]
        enough = next((n for n in (*doublings, placement.nodes) if seconds(n) < without_s), None)
        if enough is None:
            return None
        count = next(n for n in range(enough // 2 + 1, enough + 1) if seconds(n) < without_s)
        return {"aggregators": count, "seconds": seconds(count)}

    return {
        "seconds_without": without_s,
        "wide_links": fewest_that_win(on_wide_links),
        "plain_links": fewest_that_win(on_plain_links),
    }


def build(
    planner: Planner, call: Call, schedule: Any, *, edges: bool, threads: int | None = None
) -> dict[str, Any]:
    placement = planner.placement
    sources = _sources(planner, call, schedule, edges)
    traffic = flows(planner, call, schedule, _with_progress(sources), within_nodes=edges)
    load = link_load(placement, traffic)
    complete = len(sources) == planner.ranks_in(schedule)
    # A sample sees all that a link carries only if nothing passes through.
    busiest = load.busiest_bytes if complete or load.most_hops <= 1 else None
    ends = (0, planner.ranks_in(schedule) - 1)  # the last may be an aggregator
    scratches = [lib.pycoll_plan_scratch(planner.plan(call, schedule, rank)) for rank in ends]
    slots = schedule.lanes * schedule.window
    alternatives = _alternatives(planner, call, threads)
    gap = placement.embedding.gap

    report = {
        "version": VERSION,
        "topology": placement.name,
        "ranks": placement.ranks,
        "nodes": placement.nodes,
        "aggregators": planner.ranks_in(schedule) - placement.ranks,
        "collective": call.collective,
        "dtype": call.dtype,
        "bytes": call.count * bytes_per_count(call.collective, call.dtype, placement.ranks),
        "algorithm": call.algorithm,
        "sums_asked": planner.sums,
        "sums": planner.sums_of(call),
        "method": placement.method_name(schedule),
        "lanes": schedule.lanes,
        "strands": slots,
        "scratch_bytes": slots
        * max(
            s.stage_bytes + s.inbox_bytes + s.scales_bytes + s.short_sums_bytes + s.results_bytes
            for s in scratches
        ),
        "rings": _describe_rings(placement, schedule),
        "gap": {"hops": gap.hops, "ranks": list(gap.ranks)} if gap.hops > 1 else None,
        "surveyed_ranks": len(sources),
        "max_hops": load.most_hops,
        "min_links_per_node": load.fewest_links,
        "max_links_per_node": load.most_links,
        "busiest_link_bytes": busiest,
        "link_bytes_per_s": planner.setup.machine.link_bytes_per_s,
        "predicted_seconds": planner.seconds(call, schedule, threads),
        "alternatives": alternatives,
        "spare_ranks": _spare_ranks(planner, call, min(alternatives.values()), threads),
    }
    if edges:
        pairs = np.sort(traffic, order=["source", "destination"])
        report["edges"] = np.column_stack([pairs["source"], pairs["destination"]]).tolist()
    return report


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _ring_line(ring: dict[str, Any]) -> str:
    ranks = [str(rank) for rank in ring["through_rank_0"]]
    if len(ranks) > _RANKS_SHOWN:
        ranks[_RANKS_SHOWN - 3 : -2] = ["..."]
    kind = _counted(ring["count"], "cycle" if ring["closed"] else "line")
    return f"{kind} of {ring['length']:,} nodes; rank 0's is {' '.join(ranks)}"


def _link_lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if report["max_hops"] == 0:
        yield "Links", "none: all ranks share a node"
        return
    fewest, most = report["min_links_per_node"], report["max_links_per_node"]
    yield "Hops", f"at most {report['max_hops']}"
    if report["gap"]:
        (first, second), hops = report["gap"]["ranks"], report["gap"]["hops"]
        yield "", f"the nodes are disconnected: ranks {first} and {second} are {hops} hops apart"
    yield "Links", f"{fewest} to {most} per node" if fewest < most else f"{most} per node"
    if (busiest := report["busiest_link_bytes"]) is not None:
        rate = report["link_bytes_per_s"]
        seconds = f"{format_seconds(busiest / rate)} at {rate / 1e9:.3g} GB/s"
        yield "Busiest link", f"{format_bytes(busiest)} one way, or {seconds}"
    if report["surveyed_ranks"] < report["ranks"]:
        yield "", f"(from {report['surveyed_ranks']:,} sampled ranks; --edges counts them all)"


def _spare_rank_lines(spare: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Spare ranks", f"to beat {format_seconds(spare['seconds_without'])} without them:"
    for key, links in (
        ("wide_links", "a link's rate for each worker"),
        ("plain_links", "one link"),
    ):
        verdict = "not worth it"
        if spare[key] is not None:
            count, seconds = spare[key]["aggregators"], format_seconds(spare[key]["seconds"])
            verdict = f"worth it from {_counted(count, 'aggregator')} ({seconds})"
        yield "", f"{verdict} if each has {links}"


def _filled(items: list[str]) -> list[str]:
    """The items, with commas between, in lines that fit beside a label."""
    lines: list[str] = []
    for item in items:
        if lines and len(f"{lines[-1]}, {item}") <= _COLUMNS - _LABEL_COLUMNS:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines


def as_text(report: dict[str, Any]) -> str:
    group = f"{_counted(report['ranks'], 'rank')} on {_counted(report['nodes'], 'node')}"
    if report["aggregators"]:
        group += f", and {_counted(report['aggregators'], 'aggregator')}"
    size = f"{format_bytes(report['bytes'])} of {report['dtype']}"
    scratch = f"{format_bytes(report['scratch_bytes'])} of scratch"
    assuming = ", if an aggregator has a link's rate for each worker" * (report["aggregators"] > 0)
    lines = [
        ("Plan", f"{report['method']}, {_counted(report['lanes'], 'lane')}, {scratch}"),
        *(("" if n else "Rings", _ring_line(ring)) for n, ring in enumerate(report["rings"])),
        *_link_lines(report),
        ("Predicted", f"{format_seconds(report['predicted_seconds'])} (modelled{assuming})"),
    ]
    if report["sums_asked"] != "accurate":
        unmet = f": this call cannot be {report['sums_asked']}"
        lines.insert(1, ("Sums", report["sums"] + unmet * (report["sums"] == "accurate")))
    others = sorted(report["alternatives"].items(), key=lambda item: item[1])
    listed = [f"{name} {format_seconds(s)}" for name, s in others if name != report["method"]]
    lines += [("" if n else "Other plans", line) for n, line in enumerate(_filled(listed))]
    if report["spare_ranks"]:
        lines += _spare_rank_lines(report["spare_ranks"])

    text = [f"{report['collective']}, {size}, on {report['topology']}: {group}", ""]
    text += [f"{label:<{_LABEL_COLUMNS}}{value}" for label, value in lines]
    if report.get("edges"):
        rows = [
            (source, " ".join(str(edge[1]) for edge in pairs))
            for source, pairs in itertools.groupby(report["edges"], lambda edge: edge[0])
        ]
        text += ["", format_table(["rank", "sends to"], rows, left=2)]
    return "\n".join(text)
