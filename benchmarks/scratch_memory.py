"""Measure how far collectives raise a rank's peak resident memory. It needs 5 GiB.

Target: at most 32 MiB, at 100 MiB and at 1 GiB alike. The figure is all that the process gains from
before the group is made, so it includes shared memory and what MPI takes for the messages.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (NumPy learns "bfloat16" from it)
import numpy as np

import pycoll
from pycoll._output import format_bytes, format_table

RANKS = 4
SIZES = (100 * 2**20, 2**30)
TARGET_BYTES = 32 * 2**20
CASES = (
    ("allreduce", "1", "float32"),
    ("allreduce", "4", "float32"),
    ("allreduce", "2x2:mesh", "bfloat16"),
    ("allreduce", "2", "bfloat16"),
    ("reduce_scatter", "4", "bfloat16"),
    ("allgather", "4", "float32"),
)


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measure(collective: str, topology: str, dtype: str) -> None:
    """On each rank of a fresh job, whose allocator has no freed memory to hand out."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    memory = np.ones(max(SIZES), np.uint8).view(dtype)
    before = memory_bytes("VmRSS")
    group = pycoll.Group(comm, topology)
    for nbytes in SIZES:
        whole = memory[: nbytes // memory.itemsize]
        part = whole.reshape(comm.size, -1)[comm.rank]
        given, out = {"allgather": (part, whole), "reduce_scatter": (whole, part)}.get(
            collective, (whole, None)
        )
        getattr(pycoll, collective)(group, given, out=out)
        gained = comm.reduce(memory_bytes("VmHWM") - before, MPI.MAX)
        if comm.rank == 0:
            print(gained, flush=True)


def main() -> int:
    rows, most = [], 0
    for case in CASES:
        print("measuring", *case, file=sys.stderr)
        command = ["mpiexec", "--oversubscribe", "-n", str(RANKS), sys.executable, __file__, *case]
        printed = subprocess.run(command, check=True, timeout=300, stdout=subprocess.PIPE).stdout
        gains = [int(word) for word in printed.split()]
        rows.append([*case, *(f"{gain / 2**20:.1f} MiB" for gain in gains)])
        most = max(most, *gains)
    print(f"Measured: the largest gain among {RANKS} ranks")
    print(
        format_table(["collective", "topology", "dtype", *map(format_bytes, SIZES)], rows, left=3)
    )
    print(f"Target of {format_bytes(TARGET_BYTES)}: {'met' if most <= TARGET_BYTES else 'missed'}")
    return int(most > TARGET_BYTES)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(*sys.argv[1:])
    else:
        sys.exit(main())
