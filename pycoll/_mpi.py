"""Starting MPI, and binding the engine to the library that mpi4py has loaded."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from pycoll import _exit
from pycoll._errors import Error
from pycoll._native import check, ffi, lib

# What each launcher tells its processes about the size of the job.
_LAUNCHERS = {"OMPI_COMM_WORLD_SIZE": "Open MPI", "PMI_SIZE": "MPICH or Intel MPI"}


def library_name() -> str:
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _check_launcher(world_size: int) -> None:
    for variable, launcher in _LAUNCHERS.items():
        launched = os.environ.get(variable, "1")
        if world_size == 1 and launched != "1":
            raise Error(
                f"the mpiexec of {launcher} started {launched} processes, but mpi4py has loaded "
                f"{library_name()}, so each of them is rank 0 of 1. Use the mpiexec that belongs "
                f"to {library_name()}."
            )


@functools.cache
def _bind() -> ModuleType:
    from mpi4py import MPI

    if not MPI.Is_initialized():
        raise Error("MPI is not running. Call MPI.Init(), or leave mpi4py.rc.initialize on.")
    world = MPI.COMM_WORLD
    _check_launcher(world.size)
    dtypes = {
        "INT32": MPI.INT32_T,
        "INT64": MPI.INT64_T,
        "FLOAT32": MPI.FLOAT,
        "FLOAT64": MPI.DOUBLE,
    }
    abi = ffi.new("pycoll_mpi_abi *")
    abi.handle_bytes = MPI._sizeof(MPI.Comm)
    abi.request_null = MPI.REQUEST_NULL.handle
    abi.errors_return = MPI.ERRORS_RETURN.handle
    abi.byte = MPI.BYTE.handle
    for name, datatype in dtypes.items():
        abi.dtype[getattr(lib, f"PYCOLL_{name}")] = datatype.handle
    for name in ("SUM", "PROD", "MIN", "MAX", "BAND", "BOR", "BXOR"):
        abi.op[getattr(lib, f"PYCOLL_{name}")] = getattr(MPI, name).handle
    abi.in_place = ffi.cast("void *", int(MPI.IN_PLACE))
    abi.any_source = MPI.ANY_SOURCE
    abi.tag_ub = _largest_tag()
    abi.world_rank, abi.world_size = world.rank, world.size
    abi.thread_multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    check(lib.pycoll_mpi_bind(abi, os.fsencode(MPI.__file__)))
    lib.pycoll_set_interrupt_check(lib.pycoll_python_interrupted)

    # MPI_Finalize deletes COMM_SELF's attributes first, while MPI still works.
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda *_: _exit.leave("finalized MPI"))
    MPI.COMM_SELF.Set_attr(keyval, True)
    return MPI


def _largest_tag() -> int:
    from mpi4py import MPI

    return int(MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767)


def start() -> None:
    """Make sure that MPI runs and that the engine can call it."""
    from mpi4py import MPI

    if MPI.Is_finalized():
        raise Error("MPI has been finalized. Make all calls before that.")
    _bind()


def address_of(comm: object) -> Any:
    """The `MPI_Comm *` inside an mpi4py communicator."""
    return ffi.cast("void *", _bind()._addressof(comm))


def decline_first_call(how: str) -> None:
    """If this rank has made no call, the others may be waiting for it to join their first."""
    if _bind.cache_info().currsize == 0:
        lib.pycoll_decline_group(address_of(_bind().COMM_WORLD), how.encode(errors="replace"))


@contextmanager
def locked() -> Iterator[None]:
    """Keep the engine out of MPI, which may not be thread-safe. Call nothing of pycoll's inside."""
    lib.pycoll_lock()
    collecting = gc.isenabled()
    gc.disable()  # freeing a shared array takes the lock too
    try:
        yield
    finally:
        if collecting:
            gc.enable()
        lib.pycoll_unlock()


def own_all_calls() -> None:
    """Promise that all other MPI calls are `locked()`, so that the progress thread may run."""
    lib.pycoll_own_mpi()
