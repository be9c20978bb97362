"""Each call's inputs and right results, in NumPy.

The values are such that the order of additions cannot matter, so results are compared bit for bit:

- "any": random bits, for integers and for data that is only moved.
- "small": integers from -2 to 2, whose sums and products every float holds.
- "subnormal": numbers that a rank which flushes them to zero would lose.
- "inexact": on two ranks only, so that there is one rounding, which a rounding mode would change.
"""

from __future__ import annotations

import functools

import numpy as np

from random_programs.program import Call

_UFUNCS = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
    "land": np.logical_and,
    "lor": np.logical_or,
}


@functools.cache
def _pool(values, dtype):
    """Values to take slices of, which is much faster than drawing new ones."""
    random, count = np.random.default_rng(0), (1 << 18) // dtype.itemsize
    if values == "any":
        return np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
    if values == "subnormal":
        return random.integers(0, 1000, count, f"u{dtype.itemsize}").view(dtype)
    if values == "inexact":
        return random.standard_normal(count).astype(dtype)
    small = random.integers(-2, 3, (2, count))
    return (small[0] + 1j * small[1] + 0 if dtype.kind == "c" else small[0]).astype(dtype)


def _rows_given(call, rank):
    if call.splits:
        return call.splits[0][rank] if call.name == "allgather" else sum(call.splits[rank])
    has_parts = call.name in ("reduce_scatter", "scatter", "alltoall")
    return call.rows * (len(call.group.members) if has_parts else 1)


@functools.lru_cache(maxsize=256)  # each rank needs them all
def input_of(call: Call, rank: int) -> np.ndarray:
    ranks, rows = len(call.group.members), _rows_given(call, rank)
    if call.values == "inexact" and (rank + call.pick) % ranks > 1:
        return np.zeros((rows, call.columns), call.dtype)
    pool, count = _pool(call.values, call.dtype), rows * call.columns
    start = (call.pick + 1009 * rank) % (pool.size // 2)
    values = pool[start : start + count]
    if values.size < count:
        values = np.resize(pool[start:], count)
    if call.op == "avg":
        values = values * call.dtype.type(ranks) + call.dtype.type(0)
    return values.reshape(rows, call.columns)


def _reduce(call, inputs):
    total = functools.reduce(_UFUNCS[call.op], inputs)
    if call.op in ("land", "lor"):
        total = total != 0
    if call.op == "avg":
        total = total.astype(np.result_type(call.dtype, np.float64)) / len(inputs)
    return total.astype(call.dtype, copy=False)


def own_rows(call: Call, rank: int, sender: int = 0) -> slice:
    """The rows of `rank` in a buffer of `sender` that has a part for each rank."""
    if not call.splits:
        return slice(rank * call.rows, (rank + 1) * call.rows)
    start = sum(call.splits[sender][:rank])
    return slice(start, start + call.splits[sender][rank])


def result_of(call: Call, rank: int) -> np.ndarray | None:
    name = call.name
    if name == "barrier" or (name in ("reduce", "gather") and rank != call.root):
        return None
    if name in ("broadcast", "message"):
        return input_of(call, call.root)
    if name == "scatter":
        return input_of(call, call.root)[own_rows(call, rank)]
    inputs = [input_of(call, sender) for sender in range(len(call.group.members))]
    if name in ("allgather", "gather"):
        return np.concatenate(inputs)
    if name == "alltoall":
        return np.concatenate([each[own_rows(call, rank, n)] for n, each in enumerate(inputs)])
    if name == "reduce_scatter":
        return _reduce(call, [each[own_rows(call, rank)] for each in inputs])
    total = _reduce(call, inputs)
    return _reduce(call, [total] * len(inputs)) if call.twice else total
