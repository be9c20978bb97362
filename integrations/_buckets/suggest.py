"""The best value for frameworks that take one bucket size for the whole model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pycoll.integrations._buckets.plan import BucketPlan, Cost, Gradient, schedule

_STEPS_PER_OCTAVE = 4
_NEARLY = 1.01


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

    def plans(timed: Sequence[Gradient], may_overflow: bool) -> dict[int, BucketPlan]:
        return {
            limit: schedule(timed, _fill(timed, counts, limit, may_overflow), cost)
            for limit in _limits(counts)
        }

    # On CPUs DeepSpeed waits for each bucket, so it hides nothing, and a larger one only saves
    # calls. It also allocates the full size: take the smallest that is nearly as good as any.
    deepspeed = plans([replace(g, ready_s=0.0, copy_s=0.0) for g in gradients], may_overflow=False)
    good_s = _NEARLY * min(plan.exposed_s for plan in deepspeed.values())
    smallest = min(limit for limit, plan in deepspeed.items() if plan.exposed_s <= good_s)
    # Megatron overlaps. Tiny buckets would win by margins that the model cannot be trusted with.
    megatron = plans(gradients, may_overflow=True)
    early_s = _NEARLY * min(plan.end_s for plan in megatron.values())
    largest = max(limit for limit, plan in megatron.items() if plan.end_s <= early_s)
    return [
        Suggestion(framework, setting, limit, len(plan.buckets), plan.exposed_s)
        for framework, setting, limit, plan in (
            ("DeepSpeed", "zero_optimization.reduce_bucket_size", smallest, deepspeed[smallest]),
            ("Megatron", "DistributedDataParallelConfig.bucket_size", largest, megatron[largest]),
        )
    ]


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
