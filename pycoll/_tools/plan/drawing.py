"""A picture of a plan's rings, or its other edges, on the nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll._output import new_figure, save_figure
from pycoll._tools.plan.planner import Call, Placement, Planner
from pycoll._tools.plan.report import grid_of, rings_of
from pycoll._tools.plan.traffic import flows

Points = NDArray[np.float64]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_LABELS = 128
_MOST_NODES_IN_FULL = 256  # beyond this, only rank 0's rings or partners are drawn
_MOST_EDGES = 20_000


def _on_a_circle(nodes: int) -> Points:
    angles = 2 * np.pi * np.arange(nodes) / nodes
    radius = max(1.5, nodes / 6)
    return np.column_stack([radius * np.sin(angles), radius * np.cos(angles)])


def _positions(placement: Placement, ranks: NDArray[Any]) -> tuple[Points, str]:
    """Axes go across and up in turn, each a grid of blocks of the ones before. Also a caption."""
    network = placement.network
    coordinates = placement.coordinates()[ranks]
    names = "XYZabc" if network.tofu else "123456"
    points = np.zeros((len(ranks), 2))
    spans = [0.0, 0.0]
    captions: list[list[str]] = [[], []]
    turn = 0
    for axis in (3, 4, 5, 0, 1, 2) if network.tofu else range(network.axes):
        held = np.unique(coordinates[:, axis])
        if len(held) == 1:
            continue
        # A job across the seam starts after the gap in its positions.
        origin = held[np.argmax(np.diff(held, prepend=held[-1] - network.extent[axis]))]
        places = coordinates[:, axis] - (origin if network.wrap[axis] else held[0])
        places %= network.extent[axis]
        side = int(spans[1] < spans[0]) if turn > 1 else turn
        points[:, side] += places * (spans[side] + 1 + 0.6 * len(captions[side]))
        spans[side] = points[:, side].max()
        captions[side].append(names[axis])
        turn += 1
    if spans[1] > 1.5 * spans[0]:  # pages are wide
        points, captions = points[:, ::-1], captions[::-1]
    parts = [f"{way}: {' within '.join(c)}" for way, c in zip(("across", "up"), captions) if c]
    return points, "Axes " + "; ".join(parts) if parts else "All ranks share a node"


def _arcs(points: Points, edges: NDArray[Any]) -> Points:
    """Curves between nodes. Long edges bow, so that they clear the nodes that they pass."""
    start, end = points[edges.min(axis=1)], points[edges.max(axis=1)]
    along = end - start
    length = np.linalg.norm(along, axis=1, keepdims=True)
    bow = along[:, ::-1] * [-1, 1] / length * np.where(length > 1.1, 0.45 * np.log1p(length), 0)
    t = np.linspace(0, 1, 13)[None, :, None]
    arcs: Points = start[:, None] + t * along[:, None] + 2 * t * (1 - t) * bow[:, None]
    return arcs


def _edges_of(rings: NDArray[np.intc], closed: bool) -> NDArray[np.intc]:
    pairs = np.stack([rings, np.roll(rings, -1, axis=1)], axis=-1)
    return (pairs if closed else pairs[:, :-1]).reshape(-1, 2)


class _Panel(NamedTuple):
    title: str
    caption: str
    points: Points
    ranks: NDArray[Any]  # each point's lowest
    faint: NDArray[Any]  # edges between points
    bold: NDArray[Any]


def _panel(
    placement: Placement, leaders: NDArray[Any], title: str, edges: NDArray[Any], own: NDArray[Any]
) -> _Panel:
    """`own` marks rank 0's among the edges between nodes."""
    nodes = np.arange(len(leaders))
    if placement.nodes > _MOST_NODES_IN_FULL:
        nodes = np.union1d(edges[own], [0])
        edges, own = np.searchsorted(nodes, edges[own]), own[own]
        title += ": rank 0's"
    elif not own.all():
        title += ", rank 0's in bold"
    if placement.network.axes == 0 or len(leaders) > placement.nodes:
        points, caption = _on_a_circle(len(nodes)), "All nodes are on one switch"
    else:
        points, caption = _positions(placement, leaders[nodes])
    return _Panel(title, caption, points, leaders[nodes], edges[~own], edges[own])


def _panels(planner: Planner, call: Call, schedule: Any) -> Iterator[_Panel]:
    """One for the rings of each axis, or one for a plan that has none."""
    placement = planner.placement
    spare = np.arange(planner.ranks_in(schedule) - placement.ranks)
    leaders = np.concatenate([placement.leaders(), placement.ranks + spare])
    if (grid := grid_of(placement, schedule)) is not None:
        for rings, closed in rings_of(placement, grid):
            kind = ("cycle" if closed else "line") + "s" * (len(rings) > 1)
            edges = _edges_of(rings, closed)
            own = np.repeat((rings == 0).any(axis=1), len(edges) // len(rings))
            title = f"{len(rings):,} {kind} of {rings.shape[1]:,} nodes"
            yield _panel(placement, leaders, title, edges, own)
        return

    node_of = np.concatenate([placement.node_of(), placement.nodes + spare])
    sources = range(len(node_of) if placement.nodes <= _MOST_NODES_IN_FULL else 1)
    traffic = flows(planner, call, schedule, sources)
    edges = np.sort(node_of[np.column_stack([traffic["source"], traffic["destination"]])], axis=1)
    edges = np.unique(edges[edges[:, 0] != edges[:, 1]], axis=0)
    yield _panel(placement, leaders, "Pairs that exchange data", edges, edges[:, 0] == 0)


def _draw_panel(axes: Any, panel: _Panel, colour: str, inches: float) -> None:
    from matplotlib.collections import LineCollection

    for edges, alpha, thickness in ((panel.faint, 0.4, 1.0), (panel.bold, 1.0, 2.2)):
        crowded = len(edges) > _MOST_EDGES
        style = {"alpha": alpha, "linewidth": 0.1 if crowded else thickness, "rasterized": crowded}
        axes.add_collection(LineCollection(list(_arcs(panel.points, edges)), color=colour, **style))

    caption = panel.caption
    if len(panel.ranks) <= _MOST_LABELS and panel.ranks.max() < 1000 and inches > 0.25:
        diameter = min(17, 50 * inches)
        axes.scatter(*panel.points.T, s=diameter**2, color="white", edgecolor="0.3", zorder=3)
        for rank, point in zip(panel.ranks, panel.points):
            axes.text(*point, rank, ha="center", va="center_baseline", size=diameter / 2.2)
        caption += ". Each node shows its lowest rank."
    else:
        area = max(0.3, min(8, 25 * inches) ** 2)
        axes.scatter(*panel.points.T, s=area, color="0.5", linewidth=0, rasterized=True, zorder=3)

    low, high = panel.points.min(axis=0) - 1, panel.points.max(axis=0) + 1
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[], aspect="equal")
    axes.set_frame_on(False)
    axes.set_title(panel.title, size=10)
    axes.set_xlabel(caption, size=8, color="0.3")


def draw(planner: Planner, call: Call, schedule: Any, path: Path) -> None:
    panels = list(_panels(planner, call, schedule))
    width, height = np.max([np.ptp(panel.points, axis=0) for panel in panels], axis=0) + 2
    columns = min(len(panels), max(1, round(math.sqrt(1.5 * len(panels) * height / width))))
    rows = math.ceil(len(panels) / columns)
    inches = min(0.6, 16 / (columns * width), 12 / (rows * height))  # between neighbouring nodes
    figure = new_figure(
        max(6, columns * max(4, width * inches)), rows * (height * inches + 0.7) + 0.5
    )
    for index, panel in enumerate(panels):
        _draw_panel(figure.add_subplot(rows, columns, index + 1), panel, _COLOURS[index], inches)
    name = Path(planner.placement.name).name.replace("$", r"\$")
    method = planner.placement.method_name(schedule)
    figure.suptitle(f"{call.collective} by {method} on {name}")
    save_figure(figure, path)
