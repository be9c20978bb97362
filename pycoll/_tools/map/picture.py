"""Draw which group each slot belongs to, before and after placing."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._output import format_seconds, new_figure
from pycoll._tools.map.job import KINDS, Allocation, Integers, groups
from pycoll._tools.map.score import Score

_GROUPS_SHOWN = 5


def draw(allocation: Allocation, placements: dict[str, tuple[Integers, Score]]) -> Any:
    column, row, caption = _flatten(allocation)
    aspect = min(max((row.max() + 1) / (column.max() + 1), 0.15), 1.2)
    figure = new_figure(13, 0.8 + len(placements) * (4.2 * aspect + 0.7))
    figure.get_layout_engine().set(wspace=0.06)
    panels = figure.subplots(len(placements), len(KINDS), squeeze=False)
    for (name, (placement, score)), line in zip(placements.items(), panels):
        line[0].set_ylabel(f"{name}\n{format_seconds(score.step_s)} a step")
        for kind, panel in zip(KINDS, line):
            stages = kind == "pipeline"
            slots = placement.reshape(len(placement), -1) if stages else groups(placement, kind)
            _paint(panel, row[slots], column[slots], stages)
            what = "stages" if stages else f"{kind} groups"
            load = score.kinds[kind].load
            panel.set_title(
                f"{len(slots):,} {what}\nmost hops {load.most_hops}, "
                f"{load.shared_links:,} shared links",
                fontsize=10,
            )
            panel.set(xticks=[], yticks=[], frame_on=False)
    figure.suptitle(
        f"{allocation.whole.name}: the stages, and some of the groups", parse_math=False
    )
    figure.supxlabel(f"{caption} Times are modelled.", fontsize=10)
    return figure


def _paint(panel: Any, rows: Integers, columns: Integers, stages: bool) -> None:
    """Stages are all coloured, in order. Of groups only a few are, so that their shapes show."""
    count = len(rows)
    shades = np.linspace(0, 1, count)
    if not stages:
        shown = np.unique(np.linspace(0, count - 1, _GROUPS_SHOWN).astype(int))
        shades[:] = np.nan
        shades[shown] = (np.arange(len(shown)) + 0.5) / 10  # the first colours of tab10
    for values, colours in (
        (np.full(count, 0.15), "Greys"),
        (shades, "viridis" if stages else "tab10"),
    ):
        image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
        image[rows, columns] = values[:, None]
        panel.imshow(image, cmap=colours, vmin=0, vmax=1, origin="lower", interpolation="none")


def _flatten(allocation: Allocation) -> tuple[Integers, Integers, str]:
    """A pixel for each slot: tiles of the two longest axes, repeated along the others."""
    names = "XYZabc" if allocation.network.tofu else [f"axis {i}" for i in range(1, 7)]
    axes = {name: _from_origin(allocation, axis) for axis, name in enumerate(names)}
    axes["rank in node"] = np.array(list(allocation.whole.embedding.local_of[0 : allocation.ranks]))
    pixel = np.zeros((2, allocation.ranks), np.int64)
    used: tuple[list[str], list[str]] = ([], [])
    for name in sorted(axes, key=lambda name: -axes[name].max()):
        if axes[name].any():
            size = pixel.max(axis=1) + 1
            side = int(size[1] < size[0])
            pixel[side] += axes[name] * (size[side] + bool(used[side]))
            used[side].append(name)
    across, up = (", then ".join(side) or "nothing" for side in used)
    return pixel[0], pixel[1], f"Across: {across}. Up: {up}."


def _from_origin(allocation: Allocation, axis: int) -> Integers:
    """Count from the end of the widest gap, so that a job across the seam is in one piece."""
    values, extent = allocation.coordinates[:, axis], allocation.extent[axis]
    taken = np.unique(values)
    gaps = np.diff(taken, prepend=taken[-1] - extent)
    origin = taken[gaps.argmax() if allocation.wrap[axis] else 0]
    return np.asarray((values - origin) % extent)
