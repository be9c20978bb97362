"""A bucket plan beside a measured step, as text and as a timeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycoll._integration import format_bytes, format_seconds, format_table, new_figure, save_figure
from pycoll.integrations._buckets.plan import BucketPlan, pieces_by_bucket
from pycoll.integrations._buckets.suggest import Suggestion

_BACKWARD, _HIDDEN, _EXPOSED = "#9aa0a6", "#1b7837", "#d95f02"


@dataclass(frozen=True)
class Step:
    """One rank's backward pass. Times count from its start."""

    # Each bucket's start, and when a hook or the final wait saw its end.
    spans: Sequence[tuple[float, float]]
    # The times for which the gradient hooks were inside pycoll.
    pauses: Sequence[tuple[float, float]]
    backward_s: float
    end_s: float

    @property
    def paused_s(self) -> float:
        return sum(end - start for start, end in self.pauses)

    @property
    def exposed_s(self) -> float:
        return self.paused_s + self.end_s - self.backward_s

    @property
    def hidden_s(self) -> float:
        """The time for which backward ran with a bucket in flight."""
        in_flight_s = covered_s = 0.0
        for start, end in self.spans:
            in_flight_s += max(0.0, min(end, self.backward_s) - max(start, covered_s))
            covered_s = end
        return max(0.0, in_flight_s - self.paused_s)


def describe(plan: BucketPlan, step: Step | None, suggestions: Sequence[Suggestion]) -> str:
    buckets = []
    for bucket, pieces in zip(plan.buckets, pieces_by_bucket(plan.gradients, plan.boundaries)):
        index, _, end = pieces[-1]
        last = plan.gradients[index]
        name = last.name if end == last.nbytes else f"{last.name} (to {end / last.nbytes:.0%})"
        times = map(format_seconds, (bucket.ready_s, bucket.start_s, bucket.end_s))
        buckets.append([name, len(pieces), format_bytes(bucket.nbytes), *times])
    totals = [("modelled", plan.backward_s, plan.hidden_s, plan.exposed_s)]
    if step is not None:
        computing_s = step.backward_s - step.paused_s
        totals.append(("measured, last step", computing_s, step.hidden_s, step.exposed_s))
    total_bytes = format_bytes(sum(bucket.nbytes for bucket in plan.buckets))
    return "\n\n".join(
        [
            f"{len(plan.buckets)} buckets for {len(plan.gradients)} gradients, {total_bytes}. "
            "Ready times are measured; starts and ends are modelled.",
            format_table(
                ["ends with", "tensors", "size", "ready", "start", "end"], buckets, left=1
            ),
            format_table(
                ["", "backward", "hidden", "exposed"],
                [[label, *map(format_seconds, times)] for label, *times in totals],
                left=1,
            ),
            format_table(
                ["framework", "setting", "elements", "buckets", "exposed, modelled"],
                [
                    [s.framework, s.setting, s.elements, s.buckets, format_seconds(s.exposed_s)]
                    for s in suggestions
                ],
                left=2,
            ),
        ]
    )


def draw(plan: BucketPlan, step: Step | None, path: Path) -> None:
    planned = [(bucket.start_s, bucket.end_s) for bucket in plan.buckets]
    panels = {"Modelled": Step(planned, [], plan.backward_s, plan.end_s)}
    if step is not None:
        panels["Measured, last step"] = step
    figure = new_figure(9, 0.8 + 2.6 * len(panels))
    column = figure.subplots(len(panels), 1, sharex=True, squeeze=False)[:, 0]
    for axes, (label, timeline) in zip(column, panels.items()):
        _draw_panel(axes, plan, timeline)
        axes.set_title(
            f"{label}: {len(plan.buckets)} buckets, {format_seconds(timeline.hidden_s)} hidden, "
            f"{format_seconds(timeline.exposed_s)} exposed",
            loc="left",
        )
    for label, color in (("backward", _BACKWARD), ("hidden", _HIDDEN), ("exposed", _EXPOSED)):
        column[0].fill([], [], color=color, label=label)
    column[0].legend(loc="upper left", frameon=False)
    column[-1].set_xlabel("milliseconds from the start of backward")
    save_figure(figure, path)


def _draw_panel(axes: Any, plan: BucketPlan, step: Step) -> None:
    """Each bucket is a box as tall as its bytes. The backward pass is a band below them."""

    def boxes(spans: Sequence[tuple[float, float]], band: tuple[float, float], color: str) -> None:
        widths = [(start * 1e3, (end - start) * 1e3) for start, end in spans if start < end]
        # The edge keeps a brief bucket visible.
        axes.broken_barh(widths, band, color=color, linewidth=0.5 if color == _HIDDEN else 0)

    total_mib = max(plan.boundaries, default=1) / 2**20
    below = (-0.12 * total_mib, 0.08 * total_mib)
    exposed = [*step.pauses, (step.backward_s, step.end_s)]
    boxes([(0, step.backward_s)], below, _BACKWARD)
    boxes(exposed, below, _EXPOSED)
    for bucket, (start_s, end_s) in zip(plan.buckets, step.spans):
        band = (bucket.start / 2**20, bucket.nbytes / 2**20)
        boxes([(start_s, end_s)], band, _HIDDEN)
        boxes([(max(start, start_s), min(end, end_s)) for start, end in exposed], band, _EXPOSED)
    axes.axvline(step.backward_s * 1e3, color=_BACKWARD, linewidth=0.8, linestyle="--")
    axes.set_ylabel("gradients, MiB")
    axes.spines[["top", "right"]].set_visible(False)
