"""Starting MPI, and binding the engine to the library that mpi4py has loaded."""

from __future__ import annotations

import ctypes
import functools
import os
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, cast

from pycoll import _exit
from pycoll._errors import Error
from pycoll._native import check, ffi, front, lib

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
    if world_size > 1 or any(variable in os.environ for variable in _LAUNCHERS):
        return
    tasks, rank = os.environ.get("SLURM_STEP_NUM_TASKS", "1"), os.environ.get("PMIX_RANK", "0")
    if tasks != "1" or rank != "0":
        started = f"srun started {tasks} tasks" if tasks != "1" else f"this is PMIx rank {rank}"
        raise Error(
            f"{started}, but {library_name()} has not joined them, so each is rank 0 of 1. Use "
            "that library's mpiexec, or the plugin that it was built for: `srun --mpi=list` shows "
            "them, usually pmix for Open MPI and pmi2 for MPICH."
        )


def _adapt_to(library_version: str) -> None:
    front.copy_read_only(library_version.upper().startswith("FUJITSU MPI"))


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
    abi.status_bytes = MPI._sizeof(MPI.Status)
    abi.status_source_offset, abi.status_error_offset = _status_offsets()
    abi.any_source = MPI.ANY_SOURCE
    abi.tag_ub = _largest_tag()
    abi.world_rank, abi.world_size = world.rank, world.size
    abi.thread_multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    check(lib.pycoll_mpi_bind(abi, os.fsencode(MPI.__file__)))
    _adapt_to(MPI.Get_library_version())

    # MPI_Finalize deletes COMM_SELF's attributes first, while MPI still works.
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda *_: _exit.leave("finalized MPI"))
    MPI.COMM_SELF.Set_attr(keyval, True)
    return MPI


def _status_offsets() -> tuple[int, int]:
    """Where MPI_SOURCE and MPI_ERROR lie in this library's MPI_Status."""
    from mpi4py import MPI

    status = MPI.Status()
    status.source, status.error = 1001, 1002
    words = memoryview(ctypes.string_at(MPI._addressof(status), MPI._sizeof(status))).cast("i")
    source, error = (words.tolist().index(mark) * words.itemsize for mark in (1001, 1002))
    return source, error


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


def _taking_objects(function: str, count: int) -> Any:
    address = int(ffi.cast("uintptr_t", ffi.addressof(lib, function)))
    return ctypes.CFUNCTYPE(None, *[ctypes.py_object] * count)(address)


class _Lock:
    """Its methods are C functions, so no Ctrl-C can come between them and the `with` block."""

    __enter__ = _taking_objects("pycoll_lock", 0)
    __exit__ = _taking_objects("pycoll_unlock", 3)  # which ignores the exception


def locked() -> AbstractContextManager[None]:
    """Keep the engine out of MPI, which may not be thread-safe."""
    return cast("AbstractContextManager[None]", _Lock())


def blocking() -> AbstractContextManager[None]:
    """As `locked`, for an MPI call that waits for other ranks: where MPI allows, pending calls and
    other threads go on meanwhile."""
    mpi = _bind()
    return nullcontext() if mpi.Query_thread() == mpi.THREAD_MULTIPLE else locked()


def own_all_calls() -> None:
    """Promise that all other MPI calls are `locked()`, so that the progress thread may run."""
    lib.pycoll_own_mpi()
