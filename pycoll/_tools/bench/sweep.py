"""One collective over a range of sizes."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll import Group, _mpi
from pycoll._errors import Error
from pycoll._native import ffi, lib
from pycoll._tools.bench.cases import BUS_FACTORS, Case
from pycoll._tools.bench.timing import compare
from pycoll._tools.plan.planner import SUMS, bytes_per_count

VERSION = 1
_PEER = "the MPI library"


class Sweep:
    def __init__(
        self,
        comm: MPI.Intracomm,
        collective: str,
        dtype: str,
        algorithms: Sequence[Any],
        settings: dict[str, Any],
        nonblocking: bool,
    ) -> None:
        if collective == "pingpong" and comm.size < 2:
            raise ValueError("ping-pong needs two ranks. Start it with `mpiexec -n 2`.")
        if dtype == "bfloat16":
            importlib.import_module("ml_dtypes")  # which teaches NumPy the name
        self.nonblocking = nonblocking
        self.comm, self.collective, self.dtype = comm, collective, dtype
        self.groups = {name: Group(comm, algorithm=name, **settings) for name in algorithms}

    def describe(self) -> dict[str, Any]:
        group = next(iter(self.groups.values()))
        topology = group.topology
        return {
            "version": VERSION,
            "collective": self.collective,
            "nonblocking": self.nonblocking,
            "dtype": self.dtype,
            "sums": list(SUMS)[lib.pycoll_group_setup(group._live_handle()).sums],
            "ranks": self.comm.size,
            "nodes": lib.pycoll_topology_nodes(topology._handle),
            "topology": str(topology),
            "kernel": ffi.string(lib.pycoll_kernel_name()).decode(),
            "mpi": _mpi.library_name(),
        }

    def _case(self, count: int, nbytes: int) -> Case:
        try:
            case = Case(self.comm, self.collective, np.dtype(self.dtype), count)
        except MemoryError:
            case = None
        if self.comm.allreduce(case is None, MPI.LOR) or case is None:
            raise Error(f"a rank has no memory for buffers of {nbytes:,} bytes. Lower --sizes.")
        return case

    def run(
        self, sizes: Sequence[int], warmup: int | None, iterations: int | None
    ) -> Iterator[dict[str, Any]]:
        """A result for each algorithm at each size, rounded up to whole elements."""
        unit_bytes = bytes_per_count(self.collective, self.dtype, self.comm.size)
        bus_factor = BUS_FACTORS[self.collective](self.comm.size)
        for count in dict.fromkeys(-(-size // unit_bytes) for size in sizes):
            nbytes = count * unit_bytes
            case = self._case(count, nbytes)
            calls = {
                name: case.with_pycoll(group, self.nonblocking)
                for name, group in self.groups.items()
            }
            if mpi_calls := case.with_mpi(self.nonblocking):
                calls[_PEER] = mpi_calls
            timings = compare(case, calls, warmup, iterations)
            peer = timings.pop(_PEER, None)
            for algorithm, timing in timings.items():
                yield {
                    "bytes": nbytes,
                    "count": count,
                    "algorithm": algorithm,
                    "seconds": timing.seconds,
                    "algorithm_bytes_per_s": nbytes / timing.seconds,
                    "bus_bytes_per_s": bus_factor * nbytes / timing.seconds,
                    "wrong": timing.wrong,
                    "mpi_seconds": peer and peer.seconds,
                    "mpi_bus_bytes_per_s": peer and bus_factor * nbytes / peer.seconds,
                    "mpi_wrong": peer and peer.wrong,
                    "speedup": peer and peer.seconds / timing.seconds,
                }

    def finish(self) -> None:
        """Wait for the rank that reports: mpiexec would end it if another exited with a failure."""
        self.comm.Barrier()
        for group in self.groups.values():
            group.close()
