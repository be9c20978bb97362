"""Find the bucket boundaries that end a step earliest.

Ending the first j pieces earlier never delays the rest, so with E[j] their earliest end,

    E[j] = min over i < j of max(E[i], ready[j]) + cost(pieces i to j).

That is exact for any cost function, and takes O(n^2) array operations for n pieces.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pycoll.integrations._buckets.plan import BucketPlan, Cost, Gradient, schedule

PIECE_BYTES = 8 << 20
_CUT_ALIGNMENT = 256  # a cache line of A64FX, and whole elements of every dtype
_MAX_EXTRA_CUTS = 2048  # keeps the search quick for models of any size
_MAX_EXACT_PIECES = 24
_SAMPLES_PER_OCTAVE = 4
_ROUNDING = 1e-12


def plan_buckets(
    gradients: Iterable[Gradient], cost: Cost, *, piece_bytes: int = PIECE_BYTES
) -> BucketPlan:
    """Return the plan that ends earliest. Gradients above `piece_bytes` may be split.

    Beyond 24 pieces the search interpolates `cost` between sampled sizes. The times in the
    result always come from `cost` itself.
    """
    ordered = sorted(gradients, key=lambda gradient: gradient.ready_s)
    pieces = split(ordered, piece_bytes)
    if not pieces:
        return schedule(ordered, [], cost)

    ready_s = np.maximum.accumulate([piece.ready_s for piece in pieces])
    curves = []
    for dtype in sorted({piece.dtype for piece in pieces}):
        offsets = np.cumsum([0, *(p.nbytes if p.dtype == dtype else 0 for p in pieces)])
        knots = _sizes_to_sample(offsets)
        curves.append((offsets, knots, [cost(int(n), dtype) if n else 0.0 for n in knots]))

    earliest_s = np.zeros(len(pieces) + 1)

    def last_bucket(stop: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The duration and earliest end of the bucket from each earlier piece up to `stop`."""
        seconds = np.zeros(stop)
        for offsets, knots, knot_seconds in curves:
            seconds += np.interp(offsets[stop] - offsets[:stop], knots, knot_seconds)
        return seconds, np.maximum(earliest_s[:stop], ready_s[stop - 1]) + seconds

    for stop in range(1, len(pieces) + 1):
        earliest_s[stop] = last_bucket(stop)[1].min()

    # Many plans share the earliest end. Spend the slack on merging small buckets only: large ones
    # would start late, and cost dearly on a network that is slower than its model.
    starts = np.cumsum([0, *(piece.nbytes for piece in pieces)])
    boundaries = []
    stop, deadline_s = len(pieces), earliest_s[-1]
    while stop:
        boundaries.append(int(starts[stop]))
        seconds, end_s = last_bucket(stop)
        is_small = starts[stop] - starts[:stop] <= piece_bytes
        is_best = end_s <= earliest_s[stop] * (1 + _ROUNDING)
        stop = int(np.argmax(is_best | (is_small & (end_s <= deadline_s))))
        deadline_s -= seconds[stop]
    return schedule(ordered, boundaries[::-1], cost)


def split(gradients: Sequence[Gradient], piece_bytes: int) -> list[Gradient]:
    """Cut large gradients into nearly equal pieces, and drop empty ones."""
    if piece_bytes < 1:
        raise ValueError(f"piece_bytes={piece_bytes}; pass a positive size")
    piece_bytes = max(piece_bytes, sum(g.nbytes for g in gradients) // _MAX_EXTRA_CUTS)
    pieces = []
    for gradient in gradients:
        if not gradient.nbytes:
            continue
        count = math.ceil(gradient.nbytes / piece_bytes)
        step = math.ceil(gradient.nbytes / count / _CUT_ALIGNMENT) * _CUT_ALIGNMENT
        for first in range(0, gradient.nbytes, step):
            end = min(first + step, gradient.nbytes)
            ready_s = max(0.0, gradient.prefix_ready_s(end))
            pieces.append(Gradient(gradient.name, end - first, ready_s, gradient.dtype))
    return pieces


def _sizes_to_sample(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rising bucket sizes from 0: all that can occur if they are few, else a geometric series."""
    if len(offsets) <= _MAX_EXACT_PIECES + 1:
        return np.unique(np.abs(offsets[:, None] - offsets))
    sizes = np.diff(offsets)
    smallest, total = int(sizes[sizes > 0].min()), int(offsets[-1])
    count = 2 + int(_SAMPLES_PER_OCTAVE * math.log2(total / smallest))
    # Multiples of the common divisor are whole elements, whatever the dtype.
    unit = np.gcd.reduce(sizes)
    samples = np.rint(np.geomspace(smallest, total, count) / unit).astype(np.int64) * unit
    return np.unique(np.append(samples, 0))
