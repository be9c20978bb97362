"""What a probe measured, and its file."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from pycoll._tools.estimate.shapes import PARTS, Shape
from pycoll._tools.text import read_text

FORMAT, VERSION = "pycoll probe", 1
UNSTEADY = 0.1  # worth a warning


@dataclass(frozen=True)
class Node:
    """The machine type, and how it was used. Timings from different ones are never mixed."""

    processor: str
    ranks: int
    threads: int
    torch: str


@dataclass(frozen=True)
class Rates:
    """What one rank pays for the work around the model, while its node's other ranks do too."""

    sweep_s_per_byte: float  # to copy or add into memory that is already mapped
    fault_s_per_byte: float  # on top of that, to touch memory for the first time
    toy_layer_s: float  # forward and backward through a layer of no size: Python's speed


@dataclass(frozen=True)
class Timing:
    """One micro-batch through each part of `shape`, and AdamW on such parameters."""

    shape: Shape
    forward_s: dict[str, float]
    backward_s: dict[str, float]
    optimizer_s_per_parameter: float
    spread: float  # of the repeats, as a share of their median


@dataclass(frozen=True)
class OwnTiming:
    """One micro-batch through a user's own model."""

    function: str
    micro_batch: int
    dtype: str
    forward_s: float
    backward_s: float
    optimizer_s_per_parameter: float
    spread: float
    tensors: list[int]  # elements of each gradient, in the order in which they become ready
    ready_s: list[float]  # counted from the start of the backward pass
    frozen_bytes: int
    saved_bytes: int
    largest_saved_bytes: int


@dataclass
class Probe:
    node: Node
    rates: Rates
    memory_bytes: int  # of the node
    runtime_bytes: int  # of one rank, with torch loaded and no model
    seconds: float = 0.0  # that the measurements took
    timings: list[Timing] = field(default_factory=list)
    own_timings: list[OwnTiming] = field(default_factory=list)
    yardstick_s: list[float] = field(default_factory=list)  # one fixed task, timed now and again
    lost_share: float = 0.0  # the most of its time that a rank waited for its core, or lost it

    @property
    def unsteadiness(self) -> float:
        """By what share the machine's speed was seen to change, from one timing to another."""
        drift = max(self.yardstick_s) / min(self.yardstick_s) - 1 if self.yardstick_s else 0.0
        return max(drift, self.lost_share)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1) + "\n"


def load_probe(path: Path) -> Probe:
    remedy = "Write one with `pycoll estimate probe -o FILE`."
    try:
        stored = json.loads(read_text(path), parse_float=_whole_if_possible)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not a probe file. {remedy}") from None
    if not isinstance(stored, dict) or stored.pop("format", None) != FORMAT:
        raise ValueError(f"{path} is not a probe file. {remedy}")
    if (version := stored.pop("version", None)) != VERSION:
        raise ValueError(
            f"{path} has version {version!r}, and this pycoll reads {VERSION}. {remedy}"
        )
    try:
        probe = Probe(**stored)
        probe.node, probe.rates = Node(**stored["node"]), Rates(**stored["rates"])
        probe.timings = [Timing(**{**t, "shape": Shape(**t["shape"])}) for t in stored["timings"]]
        probe.own_timings = [OwnTiming(**timing) for timing in stored["own_timings"]]
        _check(probe)
    except KeyError as error:
        raise ValueError(f"{path} is damaged ({error} is missing or unknown). {remedy}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error}). {remedy}") from None
    return probe


def _whole_if_possible(text: str) -> float:
    """Tools that pass JSON through may write a count as 16.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _check(probe: Probe) -> None:
    shapes = [timing.shape for timing in probe.timings]
    records: list[Any] = [probe, probe.node, probe.rates, *probe.timings, *probe.own_timings]
    for record in records + shapes:
        for entry in fields(record):
            value = getattr(record, entry.name)
            numbers = {
                "int": [value],
                "float": [value],
                "list[int]": value,
                "list[float]": value,
                "dict[str, float]": isinstance(value, dict) and [value[part] for part in PARTS],
            }.get(str(entry.type), [])
            kinds = (int,) if "int" in str(entry.type) else (int, float)
            if not all(type(n) in kinds and 0 <= n < math.inf for n in numbers):
                raise ValueError(f"{entry.name} is {value!r}")
    if probe.node.ranks < 1:
        raise ValueError(f"ranks is {probe.node.ranks}")
    if not all(probe.yardstick_s):
        raise ValueError("a yardstick took no time")
    for shape in shapes:
        if not shape.forward_traffic_bytes("layer") * shape.forward_flops("head"):
            raise ValueError("a shape has a size of 0")
