"""The ranks that time one peer beside pycoll for one_node.py. Prints each case's samples as JSON.

A size is that of the call's largest buffer. Each contender's result is checked before it is timed.
"""

from __future__ import annotations

import atexit
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
SAMPLES = 9
SAMPLE_S = 0.01
Calls = dict[str, Callable[[], object]]


def mpi_calls(whole: Any, part: Any) -> Calls:
    return {
        "allreduce": lambda: comm.Allreduce(MPI.IN_PLACE, whole),
        "reduce_scatter": lambda: comm.Reduce_scatter_block(whole, part),
        "allgather": lambda: comm.Allgather(part, whole),
        "broadcast": lambda: comm.Bcast(whole),
    }


def pycoll_calls(whole: Any, part: Any) -> Calls:
    import pycoll

    return {
        "allreduce": lambda: pycoll.allreduce(comm, whole),
        "reduce_scatter": lambda: pycoll.reduce_scatter(comm, whole, out=part),
        "allgather": lambda: pycoll.allgather(comm, part, out=whole),
        "broadcast": lambda: pycoll.broadcast(comm, whole),
    }


def gloo_calls(whole: Any, part: Any) -> Calls:
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        store = comm.bcast(tempfile.mktemp())
        dist.init_process_group("gloo", f"file://{store}", rank=comm.rank, world_size=comm.size)
        atexit.register(dist.destroy_process_group)  # or gloo's threads may abort the exit
    dtype = getattr(torch, whole.dtype.name)
    whole, part = (torch.from_numpy(array.view(np.uint8)).view(dtype) for array in (whole, part))
    return {
        "allreduce": lambda: dist.all_reduce(whole),
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(part, whole),
        "allgather": lambda: dist.all_gather_into_tensor(whole, part),
        "broadcast": lambda: dist.broadcast(whole, 0),
    }


def check(collective: str, call: Callable[[], object], whole: Any, part: Any) -> None:
    ramp = np.resize(np.arange(1, 8, dtype=whole.dtype), whole.size)
    own = slice(comm.rank * part.size, (comm.rank + 1) * part.size)
    whole[:] = ramp if collective.startswith(("allreduce", "reduce")) or comm.rank == 0 else 0
    part[:] = ramp[own]
    call()
    result, expected = (part, ramp[own]) if collective == "reduce_scatter" else (whole, ramp)
    factor = comm.size if "reduce" in collective else 1
    if not np.array_equal(result, expected * whole.dtype.type(factor)):
        raise SystemExit(f"{collective} of {whole.nbytes} bytes gave a wrong result")
    whole[:] = part[:] = 0  # so that repeated sums stay finite


def time_calls(call: Callable[[], object], calls: int) -> float:
    """The slowest rank's seconds per call."""
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return float(comm.allreduce(time.perf_counter() - start, MPI.MAX)) / calls


def prepare(contender: str, collective: str, dtype: Any, nbytes: int) -> Callable[[], float]:
    """Return a function that takes one sample."""
    if dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    count = nbytes // np.dtype(dtype).itemsize
    if contender == "pycoll.empty":
        import pycoll

        whole = pycoll.empty(comm, count, dtype)
    else:
        whole = np.empty(count, dtype)
    part = np.empty(count // comm.size, dtype)
    library = {"gloo": gloo_calls, "pycoll": pycoll_calls}.get(contender.split(".")[0], mpi_calls)
    call = library(whole, part)[collective]

    check(collective, call, whole, part)
    calls = 1
    while time_calls(call, calls) * calls < SAMPLE_S:  # also the warm-up
        calls *= 2
    return lambda: time_calls(call, calls)


def measure(contenders: list[str], case: list[Any]) -> list[dict[str, float]]:
    samplers = {contender: prepare(contender, *case) for contender in contenders}
    return [{name: sample() for name, sample in samplers.items()} for _ in range(SAMPLES)]


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    sys.path += order["path"]  # pycoll and torch, behind this venv's own MPI
    samples = [measure(order["contenders"], case) for case in order["cases"]]
    if comm.rank == 0:
        print(json.dumps(samples))
