"""Decide what to probe, and keep the probe file up to date as the timings come in."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from pycoll._cli._common import format_bytes, format_seconds, write_atomically
from pycoll._estimate import probe
from pycoll._estimate.model import OwnModel, Transformer
from pycoll._estimate.probe_file import Probe, load_probe
from pycoll._estimate.shapes import Shape

_USUAL_TP = (1, 2, 4, 8)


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


class Prober:
    """Adds timings to the probe file at `path`, and skips those that it already has."""

    def __init__(self, path: Path, ranks: probe.Ranks) -> None:
        self._path, self._ranks = path, ranks
        self._clock_s = time.perf_counter()
        if not path.parent.is_dir():
            raise ValueError(f"{path.parent} is not a folder. Create it first.")
        stored: Probe | None = ranks.gather(load_probe(path) if path.is_file() else None)[0]
        node = probe.describe_node(ranks)
        if stored is not None and stored.node != node:
            raise ValueError(
                f"{path} was measured on {stored.node}, and this is {node}. "
                "Choose another file, or delete that one."
            )
        self.probe = stored or probe.new_probe(ranks)

    def add_shapes(self, shapes: Sequence[Shape]) -> None:
        timed = {timing.shape for timing in self.probe.timings}
        available = min(self._ranks.gather(probe.available_bytes() or sys.maxsize))
        needs = [probe.bytes_to_time(shape) * self._ranks.per_node for shape in shapes]
        if min(needs) > available and timed.isdisjoint(shapes):
            raise ValueError(
                f"timing one layer needs {format_bytes(min(needs))}, and this node has "
                f"{format_bytes(available)} free. Raise --tp, or use fewer ranks."
            )
        for index, (shape, needed) in enumerate(zip(shapes, needs), 1):
            label = (
                f"[{index}/{len(shapes)}] {shape.style} layer of {shape.heads} heads, "
                f"micro-batch {shape.micro_batch}"
            )
            if shape in timed:
                self._say(f"{label}: already timed")
            elif needed > available:
                self._say(f"{label}: skipped, since it needs {format_bytes(needed)}")
            else:
                self._say(f"{label}: ", end="")
                timing = probe.time_shape(shape, self._ranks)
                self.probe.timings.append(timing)
                self._record(timing.forward_s["layer"] + timing.backward_s["layer"], timing.spread)

    def add_own_model(self, model: OwnModel, micro_batches: Sequence[int]) -> None:
        """Always time it afresh, since its code may have changed."""
        self.probe.own_timings = [
            timing
            for timing in self.probe.own_timings
            if (timing.function, timing.dtype) != (model.function, model.dtype)
        ]
        for size in micro_batches:
            self._say(f"{model.function}, micro-batch {size}: ", end="")
            timing = probe.time_own_model(model, size, self._ranks)
            self.probe.own_timings.append(timing)
            self._record(timing.forward_s + timing.backward_s, timing.spread)

    def _record(self, seconds: float, spread: float) -> None:
        self._say(f"{format_seconds(seconds)} forward and backward, spread {spread:.0%}")
        now_s = time.perf_counter()
        self.probe.seconds += now_s - self._clock_s
        self._clock_s = now_s
        if self._ranks.rank == 0:
            write_atomically(self._path, self.probe.to_json())

    def _say(self, text: str, end: str = "\n") -> None:
        if self._ranks.rank == 0:
            print(text, end=end, file=sys.stderr, flush=True)
