"""The ranks that time one peer beside pycoll for one_node.py. Prints each case's samples as JSON.

A size is that of the call's largest buffer. Each contender's result is checked before it is timed.
The root of a rooted call takes turns, so that no rank can run ahead. A ping-pong is a round trip.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
SAMPLE_S = 0.002
CASE_S = 0.02  # of samples, for each contender
LEAST_SAMPLES = 2
PERIOD = 7  # of the values that are checked
Call = Callable[[], object]


class Buffers(NamedTuple):
    whole: Any
    other: Any  # of the same size
    part: Any  # the start of `other`


def roots() -> Callable[[], int]:
    return itertools.cycle(range(comm.size)).__next__


def mpi_calls(whole: Any, other: Any, part: Any) -> dict[str, Call]:
    root, rank = roots(), comm.rank
    first, second = (comm.Recv, comm.Send) if rank else (comm.Send, comm.Recv)
    return {
        "barrier": lambda: comm.Barrier(),
        "allreduce": lambda: comm.Allreduce(MPI.IN_PLACE, whole),
        "iallreduce": lambda: comm.Iallreduce(MPI.IN_PLACE, whole).Wait(),
        "reduce_scatter": lambda: comm.Reduce_scatter_block(whole, part),
        "allgather": lambda: comm.Allgather(part, whole),
        "broadcast": lambda: comm.Bcast(whole, root=root()),
        "reduce": lambda: comm.Reduce(whole, other, root=root()),
        "gather": lambda: comm.Gather(part, whole, root=root()),
        "scatter": lambda: comm.Scatter(whole, part, root=root()),
        "alltoall": lambda: comm.Alltoall(whole, other),
        "pingpong": lambda: (first(whole, 1 - rank), second(whole, 1 - rank)),
    }


def pycoll_calls(whole: Any, other: Any, part: Any) -> dict[str, Call]:
    import pycoll

    root, rank = roots(), comm.rank
    first, second = (pycoll.recv, pycoll.send) if rank else (pycoll.send, pycoll.recv)
    return {
        "barrier": lambda: pycoll.barrier(comm),
        "allreduce": lambda: pycoll.allreduce(comm, whole),
        "iallreduce": lambda: pycoll.iallreduce(comm, whole).wait(),
        "reduce_scatter": lambda: pycoll.reduce_scatter(comm, whole, out=part),
        "allgather": lambda: pycoll.allgather(comm, part, out=whole),
        "broadcast": lambda: pycoll.broadcast(comm, whole, root=root()),
        "reduce": lambda: pycoll.reduce(comm, whole, out=other, root=root()),
        "gather": lambda: pycoll.gather(comm, part, out=whole, root=root()),
        "scatter": lambda: pycoll.scatter(comm, whole, out=part, root=root()),
        "alltoall": lambda: pycoll.alltoall(comm, whole, out=other),
        "pingpong": lambda: (first(comm, whole, 1 - rank), second(comm, whole, 1 - rank)),
    }


def as_tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


def gloo_calls(whole: Any, other: Any, part: Any) -> dict[str, Call]:
    import torch.distributed as dist

    if not dist.is_initialized():
        store = comm.bcast(tempfile.mktemp())
        dist.init_process_group("gloo", f"file://{store}", rank=comm.rank, world_size=comm.size)
        atexit.register(dist.destroy_process_group)  # or gloo's threads may abort the exit
    tensor = as_tensor(whole)
    return {"allreduce": lambda: dist.all_reduce(tensor)}


@functools.cache
def deepspeed_allreduce() -> Any:
    # The address and the port only name its segments.
    port = comm.bcast(os.getpid())
    os.environ.update(LOCAL_SIZE=str(comm.size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    import torch
    from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

    ShareMemCommBuilder().load().initialize(comm.size, comm.rank)
    comm.Barrier()
    for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{port}_{comm.rank}"):
        segment.unlink()  # DeepSpeed leaves it behind
    return torch.ops.deepspeed.inference_all_reduce_


def deepspeed_calls(whole: Any, other: Any, part: Any) -> dict[str, Call]:
    allreduce, tensor = deepspeed_allreduce(), as_tensor(whole)
    return {"allreduce": lambda: allreduce(tensor)}


LIBRARIES: dict[str, Callable[..., dict[str, Call]]] = {
    "pycoll": pycoll_calls,
    "pycoll.empty": pycoll_calls,
    "pycoll.torch": lambda *buffers: pycoll_calls(*map(as_tensor, buffers)),
    "gloo": gloo_calls,
    "DeepSpeed": deepspeed_calls,
    "copy": lambda whole, other, part: {"allreduce": lambda: np.copyto(other, whole)},
}


def check(collective: str, call: Call, buffers: Buffers) -> None:
    """Make the first call, whose root is 0, with values at a few thousand places in each part."""
    rank, ranks = comm.rank, comm.size
    places = slice(None, None, buffers.part.size // 4096 | 1)
    whole, other = (each.reshape(ranks, -1)[:, places] for each in buffers[:2])
    ramp = 1 + np.arange(whole.size).reshape(whole.shape) % PERIOD
    given = np.stack([np.roll(ramp, each) for each in range(ranks)])
    whole[...], other[...] = given[rank], 0
    if "gather" in collective:
        other[0] = given[rank, 0]
    call()
    total = given.sum(axis=0)
    result, expected = {
        "allreduce": (whole, total),
        "iallreduce": (whole, total),
        "reduce_scatter": (other[0], total[rank]),
        "allgather": (whole, given[:, 0]),
        "reduce": (other, 0 * total if rank else total),
        "gather": (whole, given[rank] if rank else given[:, 0]),
        "scatter": (other[0], given[0, rank]),
        "alltoall": (other, given[:, rank]),
    }.get(collective, (whole, given[0]))
    if not np.array_equal(result, expected):
        raise SystemExit(f"{collective} of {buffers.whole.nbytes} bytes gave a wrong result")
    whole[...] = other[...] = 0  # so that repeated sums stay finite


def time_calls(call: Call, calls: int) -> float:
    """The slowest rank's seconds per call."""
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return float(comm.allreduce(time.perf_counter() - start, MPI.MAX)) / calls


@functools.cache
def memory(name: str, nbytes: int) -> Any:
    """Zeros whose pages exist. All contenders and cases of one size use the same."""
    if name == "pycoll.empty":
        import pycoll

        block = pycoll.empty(comm, nbytes, np.uint8)
    else:
        block = np.empty(nbytes, np.uint8)
    block[:] = 0
    return block


def prepare(contender: str, collective: str, dtype: Any, nbytes: int) -> tuple[Call, int, float]:
    """A checked call, how many of it make a sample, and the seconds of that."""
    if dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    whole = memory(contender if contender == "pycoll.empty" else "whole", nbytes).view(dtype)
    other = memory("other", nbytes).view(dtype)
    if whole.size < comm.size:  # too few to have parts
        buffers = Buffers(whole, other, other)
    else:
        buffers = Buffers(whole, other, other[: whole.size // comm.size])
    call = LIBRARIES.get(contender, mpi_calls)(*buffers)[collective]
    started = time.perf_counter()
    if contender == "copy" or whole.size < comm.size:
        call()
    else:
        check(collective, call, buffers)
    calls, seconds = 1, comm.allreduce(time.perf_counter() - started, MPI.MAX)
    if nbytes < 2**26:  # also the warm-up, which for a longer call the check is
        while (seconds := calls * time_calls(call, calls)) < SAMPLE_S:
            calls *= 2
    return call, calls, seconds


def measure(contenders: list[str], *case: Any) -> list[dict[str, float]]:
    prepared = {contender: prepare(contender, *case) for contender in contenders}
    longest_s = max(seconds for _, _, seconds in prepared.values())
    return [
        {name: time_calls(call, calls) for name, (call, calls, _) in prepared.items()}
        for _ in range(max(LEAST_SAMPLES, round(CASE_S / longest_s)))
    ]


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    sys.path += order["path"]  # pycoll and torch, behind this environment's own MPI
    samples = [measure(*case) for case in order["cases"]]
    if comm.rank == 0:
        print(json.dumps(samples))
