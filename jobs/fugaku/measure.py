"""Measure what nobody has published for Fugaku, and print it as one line of JSON.

measure.py threads MIB        an allreduce of that size, by the number of threads
measure.py registration MIB   registering and releasing buffers of up to that size, on one rank
"""

from __future__ import annotations

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._tools.tune.links import timings

THREADS = (1, 2, 4, 8, 12)  # one memory domain has 12 cores
BUFFERS = 5
THREAD_SAFE = 1


def time_threads(mib: int) -> dict[int, float]:
    comm, zeros = MPI.COMM_WORLD, np.full(mib << 18, 0, np.float32)
    seconds = {}
    for threads in THREADS:
        with pycoll.Group(comm, algorithm="torus", threads=threads) as group:
            call = partial(pycoll.allreduce, group, zeros)
            seconds[threads] = statistics.median(timings(comm, call))
    return seconds


def succeed(function: Callable[..., int], *arguments: object) -> None:
    if code := function(*arguments):
        sys.exit(f"{function.__name__} returned {code}")


def time_registration(mib: int) -> dict[int, float]:
    """Each buffer is registered once, since a repeat may find something kept from the first."""
    utofu = ctypes.CDLL("libtofucom.so")
    tnis, count = ctypes.POINTER(ctypes.c_uint16)(), ctypes.c_size_t()
    vcq, word, no_flags = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_ulong(0)
    into_word = ctypes.byref(word)
    succeed(utofu.utofu_get_onesided_tnis, ctypes.byref(tnis), ctypes.byref(count))
    tni = ctypes.c_uint16(tnis[0])
    succeed(utofu.utofu_create_vcq, tni, ctypes.c_ulong(THREAD_SAFE), ctypes.byref(vcq))

    def net_seconds(nbytes: int) -> float:
        """Less what Python adds: the time of two calls that do next to nothing."""
        buffer = np.ones(nbytes, np.uint8)
        span = ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(nbytes)
        succeed(utofu.utofu_query_vcq_id, vcq, into_word)
        began = time.perf_counter()
        succeed(utofu.utofu_query_vcq_id, vcq, into_word)
        succeed(utofu.utofu_query_vcq_id, vcq, into_word)
        middle = time.perf_counter()
        succeed(utofu.utofu_reg_mem, vcq, *span, no_flags, into_word)
        succeed(utofu.utofu_dereg_mem, vcq, word, no_flags)
        return max(0.0, time.perf_counter() - middle - (middle - began))

    sizes = sorted({min(each, mib) << 20 for each in (1, 8, 64, mib)})
    seconds = {size: statistics.median(net_seconds(size) for _ in range(BUFFERS)) for size in sizes}
    succeed(utofu.utofu_free_vcq, vcq)
    return seconds


if __name__ == "__main__":
    measure = {"threads": time_threads, "registration": time_registration}[sys.argv[1]]
    found = measure(int(sys.argv[2]))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
