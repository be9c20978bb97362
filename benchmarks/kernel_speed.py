"""Time the in-place sum of two arrays against numpy.add on float32, in bytes per second.

Targets: float32 is at least as fast as numpy.add, and the 16-bit floats at least half as fast.
"""

from __future__ import annotations

import argparse
import functools
import random
import statistics
import sys
import timeit
from collections.abc import Callable

import ml_dtypes
import numpy as np

from pycoll._native import ffi, lib
from pycoll._output import format_bytes, format_table
from pycoll._tools.cli._common import sizes

TARGETS = {"float32": 1.0, "float16": 0.5, "bfloat16": 0.5}
ROUNDS = 31
BYTES_PER_ROUND = 2**26


def contenders(nbytes: int) -> dict[str, Callable[[], object]]:
    """Calls that all work on the same memory, so that none is luckier with its pages."""
    # As bfloat16 or float16 these words are ordinary numbers too. Adding zeros keeps them so.
    numbers = np.random.default_rng(0).uniform(1, 2, nbytes // 2).astype(ml_dtypes.bfloat16)
    total, addend = numbers.view(np.float32), np.full(nbytes // 4, 0, np.float32)
    inputs = ffi.new("void *[]", [ffi.from_buffer(total), ffi.from_buffer(addend)])
    calls: dict[str, Callable[[], object]] = {
        "numpy.add": functools.partial(np.add, total, addend, total)
    }
    for name in TARGETS:
        dtype = getattr(lib, f"PYCOLL_{name.upper()}")
        reduction = ffi.new("pycoll_reduction *", (dtype, lib.PYCOLL_SUM, 2))
        count, value = nbytes // lib.pycoll_dtype_bytes(dtype), lib.PYCOLL_VALUE
        calls[name] = functools.partial(
            lib.pycoll_reduce, reduction, inputs[0], value, inputs, 2, value, count
        )
    return calls


def measure(nbytes: int) -> tuple[float, dict[str, float]]:
    """NumPy's bytes per second and our speeds over it: medians of rounds in shuffled order."""
    calls = contenders(nbytes)
    repeats = max(1, BYTES_PER_ROUND // nbytes)
    shuffle = random.Random(0).sample
    rounds = [
        {
            name: timeit.timeit(calls[name], number=repeats)
            for name in shuffle(list(calls), len(calls))
        }
        for _ in range(ROUNDS)
    ]
    ratios = {
        name: statistics.median(times["numpy.add"] / times[name] for times in rounds)
        for name in TARGETS
    }
    return nbytes * repeats / statistics.median(times["numpy.add"] for times in rounds), ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=sizes, default="4k,64k,256k,1M,16M,128M")
    parser.add_argument("--kernel", help="an instruction set (default: the one chosen here)")
    args = parser.parse_args()
    if args.kernel and not lib.pycoll_kernel_select(args.kernel.encode()):
        parser.error(f"this build or this CPU has no {args.kernel!r} kernels")

    rows, missed = [], []
    for nbytes in args.sizes:
        rate, ratios = measure(nbytes)
        cells = [f"{ratio:.2f}x" for ratio in ratios.values()]
        rows.append([format_bytes(nbytes), f"{rate / 1e9:.1f} GB/s", *cells])
        missed += [f"{n} at {format_bytes(nbytes)}" for n in TARGETS if ratios[n] < TARGETS[n]]
    rows.append(["target", "", *(f"{target:.2f}x" for target in TARGETS.values())])
    print(f"Measured: {ffi.string(lib.pycoll_kernel_name()).decode()}, NumPy {np.__version__}")
    print(format_table(["array", "numpy.add", *TARGETS], rows))
    print(f"Below target: {', '.join(missed)}" if missed else "All targets met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
