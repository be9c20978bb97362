"""What a bucket plan is, and how long one takes.

Gradients are laid end to end in the order in which they become ready. A bucket is a range of
those bytes. It starts once its last byte is ready and the bucket before it has ended, and it
makes one collective call for each dtype that it holds.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

# Seconds for one collective on (bytes, dtype name).
Cost = Callable[[int, str], float]


@dataclass(frozen=True)
class Gradient:
    """A gradient that is in place at `ready_s`, after a front-to-back copy lasting `copy_s`."""

    name: str
    nbytes: int
    ready_s: float
    dtype: str = "float32"
    copy_s: float = 0.0

    def __post_init__(self) -> None:
        for field in ("nbytes", "ready_s", "copy_s"):
            value = getattr(self, field)
            if not 0 <= value < math.inf:
                raise ValueError(
                    f"gradient {self.name!r} has {field}={value}; pass a finite value of 0 or more"
                )

    def prefix_ready_s(self, nbytes: int) -> float:
        """When the first `nbytes` are in place."""
        return self.ready_s - self.copy_s * (1 - nbytes / self.nbytes)


@dataclass(frozen=True)
class Bucket:
    """Bytes `start` to `stop` of the gradients, and when they are reduced."""

    start: int
    stop: int
    ready_s: float
    start_s: float
    end_s: float

    @property
    def nbytes(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class BucketPlan:
    """Gradients in ready order and their buckets. Times count from the start of backward."""

    gradients: tuple[Gradient, ...]
    buckets: tuple[Bucket, ...]

    @property
    def boundaries(self) -> list[int]:
        return [bucket.stop for bucket in self.buckets]

    @property
    def backward_s(self) -> float:
        return max((gradient.ready_s for gradient in self.gradients), default=0.0)

    @property
    def end_s(self) -> float:
        return max(self.backward_s, self.buckets[-1].end_s if self.buckets else 0.0)

    @property
    def communication_s(self) -> float:
        return sum(bucket.end_s - bucket.start_s for bucket in self.buckets)

    @property
    def exposed_s(self) -> float:
        """Communication left when the last gradient is ready."""
        return self.end_s - self.backward_s

    @property
    def hidden_s(self) -> float:
        """Communication that runs during the backward pass."""
        return max(0.0, self.communication_s - self.exposed_s)


def pieces_by_bucket(
    gradients: Sequence[Gradient], boundaries: Sequence[int]
) -> Iterator[list[tuple[int, int, int]]]:
    """For each bucket, its (gradient index, first byte, end byte within that gradient)."""
    starts = [0, *accumulate(gradient.nbytes for gradient in gradients)]
    edges = [0, *boundaries]
    if edges[-1] != starts[-1] or any(a >= b for a, b in zip(edges, boundaries)):
        raise ValueError(f"bucket boundaries must rise and end at the total of {starts[-1]} bytes")
    for start, stop in zip(edges, boundaries):
        pieces = []
        index = bisect_right(starts, start) - 1
        while starts[index] < stop:
            first, end = max(start, starts[index]), min(stop, starts[index + 1])
            if first < end:
                pieces.append((index, first - starts[index], end - starts[index]))
            index += 1
        yield pieces


def schedule(gradients: Sequence[Gradient], boundaries: Sequence[int], cost: Cost) -> BucketPlan:
    """Time the buckets that end at the byte offsets `boundaries`."""
    buckets = []
    start, end_s = 0, 0.0
    for stop, pieces in zip(boundaries, list(pieces_by_bucket(gradients, boundaries))):
        bytes_by_dtype: dict[str, int] = {}
        for index, first, end in pieces:
            dtype = gradients[index].dtype
            bytes_by_dtype[dtype] = bytes_by_dtype.get(dtype, 0) + end - first
        ready_s = max(gradients[index].prefix_ready_s(end) for index, _, end in pieces)
        start_s = max(ready_s, end_s)
        end_s = start_s + sum(cost(nbytes, dtype) for dtype, nbytes in bytes_by_dtype.items())
        buckets.append(Bucket(start, stop, ready_s, start_s, end_s))
        start = stop
    return BucketPlan(tuple(gradients), tuple(buckets))
