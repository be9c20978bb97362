"""What a micro-batch costs one rank of a machine, from its probe or from its peak speeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate

from pycoll._tools.estimate.machines import Machine, Peak
from pycoll._tools.estimate.model import OwnModel, Transformer
from pycoll._tools.estimate.probe_file import Probe, Rates
from pycoll._tools.estimate.shapes import PARTS, Shape

# The next three only set the uncertainty range.
PROBED_ERROR = 0.10
ERROR_PER_DOUBLING = 0.15  # between a shape and the probed one that it is scaled from
SLOWEST_SHARE_OF_PEAK = 0.2

_ADAMW_SWEEPS = 8  # torch's AdamW makes a pass over the parameters for each of its operations
_SWEEP_TRAFFIC = 3  # two reads and a write
# Without a probe. Measured on x86-64 with torch 2.13, and small beside any large model.
_RUNTIME_BYTES = 340 << 20


@dataclass(frozen=True)
class Block:
    """One micro-batch through a layer, the embedding, the head or a user's whole model."""

    forward_s: float = 0.0
    backward_s: float = 0.0
    tensors: tuple[int, ...] = ()  # elements of each gradient, in the order they become ready
    ready_s: tuple[float, ...] = ()  # counted from the start of this block's backward pass
    saved_bytes: int = 0
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Work:
    embedding: Block
    layer: Block
    head: Block
    layers: int
    shape: Shape | None  # None for a user's own model, which is one `layer`
    dtype: str
    optimizer_s_per_parameter: float
    rates: Rates
    runtime_bytes: int
    basis: str  # "probed", "scaled" from another probed shape, or "modelled" from peak speeds
    range: tuple[float, float]  # factors on the time of computation
    frozen_bytes: int = 0


class NotProbed(ValueError):
    """The machine's probe says nothing about this model."""


def find_work(
    model: Transformer | OwnModel, machine: Machine, style: str, tp: int, micro_batch: int
) -> Work:
    speed = machine.speed
    if isinstance(model, OwnModel):
        return _own_work(model, speed, micro_batch)
    shape = model.shape.on_rank(style, tp, micro_batch)
    if isinstance(speed, Peak):
        return _peak_work(shape, model.layers, speed, machine.ranks_per_node)
    return _probed_work(shape, model.layers, speed)


def _block(shape: Shape, part: str, forward_s: float, backward_s: float) -> Block:
    tensors = shape.tensors(part)[::-1]
    ready_s = tuple(backward_s * done / sum(tensors) for done in accumulate(tensors))
    saved, scratch = shape.saved_bytes(part), shape.scratch_bytes(part)
    return Block(forward_s, backward_s, tensors, ready_s, saved, scratch)


def _roofline_s(shape: Shape, part: str, flops: float, bytes_per_s: float) -> float:
    """A forward pass. Eager torch fuses nothing, so the two times add up."""
    return shape.forward_flops(part) / flops + shape.forward_traffic_bytes(part) / bytes_per_s


def _peak_work(shape: Shape, layers: int, peak: Peak, ranks: int) -> Work:
    share = (peak.efficiency or 1.0) / ranks
    flops, bytes_per_s = peak.flops * share, peak.bytes_per_s * share
    forward_s = {part: _roofline_s(shape, part, flops, bytes_per_s) for part in PARTS}
    sweep_s_per_byte = _SWEEP_TRAFFIC / bytes_per_s
    embedding, layer, head = (_block(shape, p, forward_s[p], 2 * forward_s[p]) for p in PARTS)
    return Work(
        *(embedding, layer, head, layers, shape, shape.dtype),
        optimizer_s_per_parameter=_ADAMW_SWEEPS * 4 * sweep_s_per_byte,
        rates=Rates(sweep_s_per_byte, fault_s_per_byte=0.0, toy_layer_s=0.0),
        runtime_bytes=_RUNTIME_BYTES,
        basis="modelled",
        range=(max(peak.efficiency, 2 / 3), 1.5)
        if peak.efficiency
        else (1.0, 1 / SLOWEST_SHARE_OF_PEAK),
    )


def _doublings(shape: Shape, other: Shape) -> float:
    """How far apart two shapes are."""
    sizes = [(s.tokens, s.hidden, s.ffn, s.sequence, s.vocabulary**0.25) for s in (shape, other)]
    kinds = [
        (s.style, s.holds_scores, s.activation, s.gated, s.hidden_dropout > 0)
        for s in (shape, other)
    ]
    distance = math.hypot(*(math.log2(a / b) for a, b in zip(*sizes)))
    return distance + 0.5 * sum(a != b for a, b in zip(*kinds))


def _probed_work(shape: Shape, layers: int, probe: Probe) -> Work:
    timings = [timing for timing in probe.timings if timing.shape.dtype == shape.dtype]
    if not timings:
        raise NotProbed(f"its probe has no {shape.dtype} transformer")
    near = min(timings, key=lambda timing: (_doublings(shape, timing.shape), timing.shape != shape))
    bytes_per_s = _SWEEP_TRAFFIC / max(probe.rates.sweep_s_per_byte, 1e-15)
    # The probed layer's own rate weighs arithmetic against memory traffic.
    flops = near.shape.forward_flops("layer") / max(near.forward_s["layer"], 1e-9)

    def scaled(part: str) -> Block:
        ours, theirs = (_roofline_s(s, part, flops, bytes_per_s) for s in (shape, near.shape))
        ratio = ours / theirs
        return _block(shape, part, near.forward_s[part] * ratio, near.backward_s[part] * ratio)

    embedding, layer, head = map(scaled, PARTS)
    return Work(
        *(embedding, layer, head, layers, shape, shape.dtype),
        optimizer_s_per_parameter=near.optimizer_s_per_parameter,
        rates=probe.rates,
        runtime_bytes=probe.runtime_bytes,
        basis="probed" if near.shape == shape else "scaled",
        range=_range(near.spread + probe.unsteadiness, _doublings(shape, near.shape)),
    )


def _own_work(model: OwnModel, probe: Probe | Peak, micro_batch: int) -> Work:
    wanted = (model.function, model.dtype)
    if isinstance(probe, Peak) or wanted not in ((t.function, t.dtype) for t in probe.own_timings):
        raise NotProbed(f"it has no probe of {model.function} in {model.dtype}")
    near = min(
        (timing for timing in probe.own_timings if (timing.function, timing.dtype) == wanted),
        key=lambda timing: abs(math.log2(micro_batch / timing.micro_batch)),
    )
    ratio = micro_batch / near.micro_batch
    whole = Block(
        forward_s=near.forward_s * ratio,
        backward_s=near.backward_s * ratio,
        tensors=tuple(near.tensors),
        ready_s=tuple(seconds * ratio for seconds in near.ready_s),
        saved_bytes=round(near.saved_bytes * ratio),
        scratch_bytes=round(2 * near.largest_saved_bytes * ratio),
    )
    return Work(
        *(Block(), whole, Block(), 1, None, model.dtype),
        optimizer_s_per_parameter=near.optimizer_s_per_parameter,
        rates=probe.rates,
        runtime_bytes=probe.runtime_bytes,
        basis="probed" if ratio == 1 else "scaled",
        range=_range(near.spread + probe.unsteadiness, abs(math.log2(ratio))),
        frozen_bytes=near.frozen_bytes,
    )


def _range(spread: float, doublings: float) -> tuple[float, float]:
    factor = 1 + PROBED_ERROR + spread + ERROR_PER_DOUBLING * doublings
    return 1 / factor, factor
