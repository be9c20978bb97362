"""Decide what to probe, and keep the probe file up to date as the timings come in."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from pycoll._output import format_bytes, format_seconds, write_atomically
from pycoll._tools.estimate import probe
from pycoll._tools.estimate.model import OwnModel, Transformer
from pycoll._tools.estimate.probe_file import UNSTEADY, Probe, load_probe
from pycoll._tools.estimate.shapes import Shape

_USUAL_TP = (1, 2, 4, 8)
_GLANCE_S = 1.5  # in less time, a short wait for the core would look like a busy machine


def shapes_needed(
    model: Transformer, strategies: Sequence[str], tp: Sequence[int], micro_batches: Sequence[int]
) -> list[Shape]:
    for degree in tp:
        if not model.shape.splits(degree):
            raise ValueError(
                f"--tp {degree} does not divide both the {model.shape.kv_heads} key-value heads "
                f"and the feed-forward size of {model.shape.ffn}"
            )
    kinds = [("torch", 1)] if set(strategies) != {"megatron"} else []
    if "megatron" in strategies:
        kinds += [("megatron", n) for n in tp or _USUAL_TP if model.shape.splits(n)]
    return [model.shape.on_rank(*kind, size) for size in micro_batches for kind in kinds]


def _label(shape: Shape) -> str:
    return f"{shape.style} layer of {shape.heads} heads, micro-batch {shape.micro_batch}"


class Prober:
    """Adds timings to the probe file at `path`, and skips those that it already has."""

    def __init__(self, path: Path, ranks: probe.Ranks) -> None:
        self._path, self._ranks = path, ranks
        if not path.parent.is_dir():
            raise ValueError(f"{path.parent} is not a folder. Create it first.")
        stored: Probe | None = ranks.gather(load_probe(path) if path.is_file() else None)[0]
        node = probe.describe_node(ranks)
        if stored is not None and stored.node != node:
            raise ValueError(
                f"{path} was measured on {stored.node}, and this is {node}. "
                "Choose another file, or delete that one."
            )
        probe.finish_loading()
        self._clock_s, self._waited_s = time.perf_counter(), probe.lost_core_s()
        first_s = probe.yardstick_s(ranks)
        if stored is None:
            self._say("Timing memory and Python")
        self.probe = stored or probe.new_probe(ranks)
        self.probe.yardstick_s.append(first_s)

    def add_shapes(self, shapes: Sequence[Shape]) -> None:
        timed = {timing.shape for timing in self.probe.timings}
        available = min(self._ranks.gather(probe.available_bytes() or sys.maxsize))
        needs = {shape: probe.bytes_to_time(shape) * self._ranks.per_node for shape in shapes}
        if min(needs.values()) > available and timed.isdisjoint(shapes):
            raise ValueError(
                f"timing one layer needs {format_bytes(min(needs.values()))}, and this node has "
                f"{format_bytes(available)} free. Raise --tp, or use fewer ranks."
            )
        batches: list[list[Shape]] = []
        for shape, needed in needs.items():
            if shape in timed:
                self._say(f"{_label(shape)}: already timed")
            elif needed > available:
                self._say(f"{_label(shape)}: skipped, since it needs {format_bytes(needed)}")
            elif batches and needed + sum(needs[other] for other in batches[-1]) < available / 3:
                batches[-1].append(shape)
            else:
                batches.append([shape])
        for number, batch in enumerate(batches, 1):
            self._say(f"Timing {len(batch)} shape(s), part {number} of {len(batches)}")
            for timing in probe.time_shapes(batch, self._ranks):
                self.probe.timings.append(timing)
                layer_s = timing.forward_s["layer"] + timing.backward_s["layer"]
                self._report(_label(timing.shape), layer_s, timing.spread)
            self._save()
        if not batches:
            self._save()  # a later look at the yardstick is worth keeping too

    def add_own_model(self, model: OwnModel, micro_batches: Sequence[int]) -> None:
        """Always time it afresh, since its code may have changed."""
        self.probe.own_timings = [
            timing
            for timing in self.probe.own_timings
            if (timing.function, timing.dtype) != (model.function, model.dtype)
        ]
        for size in micro_batches:
            self._say(f"Timing {model.function} with a micro-batch of {size}")
            timing = probe.time_own_model(model, size, self._ranks)
            self.probe.own_timings.append(timing)
            self._report(model.function, timing.forward_s + timing.backward_s, timing.spread)
            self._save()

    def _report(self, label: str, seconds: float, spread: float) -> None:
        self._say(f"{label}: {format_seconds(seconds)} forward and backward, spread {spread:.0%}")

    def _save(self) -> None:
        self.probe.yardstick_s.append(probe.yardstick_s(self._ranks))
        now_s, waited_s = time.perf_counter(), probe.lost_core_s()
        spent_s, lost_s = now_s - self._clock_s, waited_s - self._waited_s
        lost = max(self._ranks.gather(lost_s / max(spent_s, _GLANCE_S)))
        if lost > UNSTEADY:
            self._say(
                f"Warning: a rank waited for its core {lost:.0%} of the time, so these timings are "
                f"too long. Delete {self._path} and probe an idle node with enough cores."
            )
        self.probe.lost_share = max(self.probe.lost_share, lost)
        if lost <= UNSTEADY < self.probe.unsteadiness:
            self._say(
                f"Warning: this machine's speed has changed by {self.probe.unsteadiness:.0%} "
                "between timings. The estimate's ranges will be wider by that much."
            )
        self.probe.seconds += spent_s
        self._clock_s, self._waited_s = now_s, waited_s
        if self._ranks.rank == 0:
            write_atomically(self._path, self.probe.to_json())

    def _say(self, text: str) -> None:
        if self._ranks.rank == 0:
            print(text, file=sys.stderr, flush=True)
