"""Draw which group each slot belongs to, before and after placing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pycoll._output import format_seconds, new_figure
from pycoll._tools.map.job import KINDS, Allocation, Integers, groups
from pycoll._tools.map.score import Score

_GROUPS_SHOWN = 5
_MOST_TICKS = 8
_OTHERS = "0.87"  # a light grey


def draw(allocation: Allocation, placements: dict[str, tuple[Integers, Score]]) -> Any:
    across, up = _flatten(allocation)
    aspect = min(max((up.pixel.max() + 1) / (across.pixel.max() + 1), 0.3), 1.2)
    figure = new_figure(13, 1.4 + len(placements) * (3.8 * aspect + 1.1))
    figure.get_layout_engine().set(wspace=0.06)
    panels = figure.subplots(len(placements), len(KINDS), squeeze=False)
    for (name, (placement, score)), line in zip(placements.items(), panels):
        for kind, panel in zip(KINDS, line):
            stages = kind == "pipeline"
            slots = placement.reshape(len(placement), -1) if stages else groups(placement, kind)
            colours, legend = _stage_colours(len(slots)) if stages else _group_colours(len(slots))
            image = np.zeros((up.pixel.max() + 1, across.pixel.max() + 1, 4))
            image[up.pixel[slots], across.pixel[slots]] = colours[:, None]
            panel.imshow(image, origin="lower", interpolation="none", aspect="auto")
            load = score.kinds[kind].load
            panel.set_title(
                f"{name}: {len(slots):,} {'stages' if stages else f'{kind} groups'}\n"
                f"most hops {load.most_hops}, {load.shared_links:,} shared links",
                fontsize=10,
            )
            across.mark(panel.xaxis)
            up.mark(panel.yaxis)
            if line[0] is panels[-1][0]:
                _add_legend(panel, legend)
    steps = (f"{format_seconds(score.step_s)} {name}" for name, (_, score) in placements.items())
    figure.suptitle(
        f"{allocation.whole.name}: a cell is a rank, and white is a hole or a gap between slices\n"
        f"Communication in a step, modelled: {', '.join(steps)}",
        parse_math=False,
    )
    return figure


def _stage_colours(count: int) -> tuple[Any, dict[str, Any]]:
    from matplotlib import colormaps

    colours = colormaps["viridis"](np.linspace(0, 1, count))
    return colours, {f"stage {stage}": colours[stage] for stage in _some(count)}


def _group_colours(count: int) -> tuple[Any, dict[str, Any]]:
    """Only a few groups are coloured, so that their shapes show."""
    from matplotlib.colors import to_rgba_array

    shown = {group: f"C{index}" for index, group in enumerate(_some(count))}
    legend = {f"group {group}": colour for group, colour in shown.items()}
    if count > len(shown):
        legend["others"] = _OTHERS
    return to_rgba_array([shown.get(group, _OTHERS) for group in range(count)]), legend


def _some(count: int) -> list[int]:
    return sorted({round(value) for value in np.linspace(0, count - 1, _GROUPS_SHOWN)})


def _add_legend(panel: Any, legend: dict[str, Any]) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(color=colour, label=label) for label, colour in legend.items()]
    below = panel.transAxes + _inches_down(panel, 0.55)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    panel.legend(handles=handles, ncols=3, frameon=False, fontsize=9, **place)


def _inches_down(panel: Any, inches: float) -> Any:
    from matplotlib.transforms import ScaledTranslation

    return ScaledTranslation(0, -inches, panel.figure.dpi_scale_trans)


@dataclass
class _Direction:
    """The axes that run one way in the picture. Each repeats those before it as slices."""

    pixel: Integers  # by slot
    axes: dict[str, Integers]  # each slot's coordinate, by the axis's name

    def mark(self, axis: Any) -> None:
        pixels, slots = np.unique(self.pixel, return_index=True)
        every = -(-len(pixels) // _MOST_TICKS)
        labels = [",".join(str(v[slot]) for v in self.axes.values()) for slot in slots[::every]]
        axis.set_ticks(pixels[::every], labels, fontsize=8)
        axis.set_label_text(", ".join(self.axes))


def _flatten(allocation: Allocation) -> tuple[_Direction, _Direction]:
    """A pixel for each slot: slices of the two longest axes, repeated along the others."""
    names = [*("XYZabc" if allocation.network.tofu else "xyzuvw"), "rank in node"]
    grid = allocation.in_box().T
    real = [*allocation.coordinates.T, grid[-1]]
    across, up = (_Direction(np.zeros(allocation.ranks, np.int64), {}) for _ in range(2))
    for axis in np.argsort(-grid.max(axis=1), kind="stable"):
        if grid[axis].any():
            way = up if up.pixel.max() < across.pixel.max() else across
            way.pixel += grid[axis] * (way.pixel.max() + 1 + bool(way.axes))
            way.axes[names[axis]] = real[axis]
    return across, up
