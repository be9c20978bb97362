"""The best value for frameworks that take one bucket size for the whole model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pycoll._buckets.plan import Cost, Gradient, schedule

_STEPS_PER_OCTAVE = 4


@dataclass(frozen=True)
class Suggestion:
    """A value in elements for `setting`, and the modelled outcome of using it."""

    framework: str
    setting: str
    elements: int
    buckets: int
    exposed_s: float


def suggest_settings(
    gradients: Sequence[Gradient], cost: Cost, itemsizes: Mapping[str, int]
) -> list[Suggestion]:
    """Try each framework's own way of filling buckets at a series of sizes, and keep the best.

    `gradients` are in ready order, and `itemsizes` gives the bytes per element of their dtypes.
    """
    gradients = [gradient for gradient in gradients if gradient.nbytes]
    if not gradients:
        return []
    cost = functools.lru_cache(maxsize=None)(cost)
    counts = [gradient.nbytes // itemsizes[gradient.dtype] for gradient in gradients]
    suggestions = []
    for framework, setting, may_overflow in (
        ("DeepSpeed", "zero_optimization.reduce_bucket_size", False),
        ("Megatron", "DistributedDataParallelConfig.bucket_size", True),
    ):
        plans = {
            limit: schedule(gradients, _fill(gradients, counts, limit, may_overflow), cost)
            for limit in _limits(counts)
        }
        best = min(plans, key=lambda limit: (plans[limit].end_s, -limit))
        plan = plans[best]
        suggestions.append(Suggestion(framework, setting, best, len(plan.buckets), plan.exposed_s))
    return suggestions


def _limits(counts: Sequence[int]) -> Iterator[int]:
    limit = float(sum(counts))
    while limit >= max(1, min(counts)):
        yield round(limit)
        limit /= 2 ** (1 / _STEPS_PER_OCTAVE)


def _fill(
    gradients: Sequence[Gradient], counts: Sequence[int], limit: int, may_overflow: bool
) -> list[int]:
    """Megatron closes a bucket once it reaches the limit; DeepSpeed, before it would pass it."""
    boundaries = []
    offset = held = 0
    for gradient, count in zip(gradients, counts):
        if held and (held >= limit if may_overflow else held + count > limit):
            boundaries.append(offset)
            held = 0
        held += count
        offset += gradient.nbytes
    return [*boundaries, offset]
