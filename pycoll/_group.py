"""Groups, and the one that each communicator gets on first use."""

from __future__ import annotations

import atexit
import functools
import math
import numbers
import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Union

import numpy as np
from numpy.typing import DTypeLike

from pycoll import _arrays, _at_exit, _exit, _mpi, _subgroups
from pycoll._errors import Error
from pycoll._native import check, ffi, front, lib
from pycoll._operation import algorithm_code, integer
from pycoll._topology import Topology

if TYPE_CHECKING:
    from mpi4py import MPI

Algorithm = Literal["auto", "ring", "torus", "swing", "mpi"]
Sums = Literal["accurate", "narrow", "reproducible"]
Path = Union[str, "os.PathLike[str]"]

atexit.register(_at_exit.end_rank)


class _Blueprint:
    """The engine's description of a group, and the memory that it points to."""

    def __init__(self) -> None:
        self.handle = ffi.new("pycoll_blueprint *")
        self._kept: list[object] = []

    def keep(self, cdata: Any) -> Any:
        self._kept.append(cdata)
        return cdata

    def _text(self, value: Any, name: str, wanted: str) -> Any:
        if not isinstance(value, (str, os.PathLike)) or "\0" in str(value):
            raise TypeError(f"{name} is {value!r}. Pass {wanted}.")
        return self.keep(ffi.new("char[]", os.fsencode(value)))

    def fill(
        self,
        topology: object = None,
        *,
        timeout_s: Any = None,
        strict: object = False,
        chunk_bytes: object = None,
        algorithm: object = "auto",
        profile: object = None,
        name: object = None,
        aggregators: object = None,
        threads: object = None,
        transport: object = None,
        sums: object = None,
    ) -> None:
        options = self.handle.options
        if timeout_s is not None:
            if not isinstance(timeout_s, numbers.Real) or not float(timeout_s) > 0:
                raise ValueError(f"timeout_s is {timeout_s!r}. Pass a positive number of seconds.")
            options.timeout_s = float(timeout_s)
        if isinstance(topology, Topology):
            self.handle.topology = topology._handle
        elif topology is not None:
            wanted = "a Topology, text such as '4x6x16', or the path of a coordinate file"
            options.topology = self._text(topology, "topology", wanted)
        if chunk_bytes is not None:
            options.chunk_bytes = integer(
                chunk_bytes, "chunk_bytes", 1, lib.PYCOLL_MAX_MESSAGE_BYTES
            )
        if profile is not None:
            options.profile = self._text(
                profile, "profile", "the path of a file from `pycoll tune`"
            )
        if name is not None:
            options.name = self._text(name, "name", "a string")
        options.algorithm = algorithm_code(algorithm)
        options.strict = bool(strict)
        if aggregators is not None:
            self.handle.aggregators = integer(aggregators, "count", 1, lib.PYCOLL_MAX_RANKS)
        self._pass_as_text(threads=threads, transport=transport, sums=sums)

    def _pass_as_text(self, **settings: object) -> None:
        """The engine reads and checks these just as it does their variables."""
        given = [
            [self._text(text, name, "text without a NUL") for text in (name, str(value))]
            for name, value in settings.items()
            if value is not None
        ]
        self.handle.settings = self.keep(ffi.new("pycoll_setting[]", given))
        self.handle.setting_count = len(given)

    def build(self, comm: MPI.Intracomm, **settings: Any) -> Any:
        """Make the group. With a wrong setting, still take part, so that no rank waits in vain."""
        objection = None
        try:
            self.fill(**settings)
        except (TypeError, ValueError) as error:
            objection = error
            reason = str(error).encode(errors="replace")
            self.handle.objection = self.keep(ffi.new("char[]", reason))
        _subgroups.free_spent_communicators()
        made = ffi.new("pycoll_group **")
        status = lib.pycoll_group_build(_mpi.address_of(comm), self.handle, made)
        if objection is not None:
            raise objection
        check(status)
        return made[0]


def _check_communicator(comm: object) -> None:
    _mpi.start()
    from mpi4py import MPI

    if isinstance(comm, MPI.Comm) and comm == MPI.COMM_NULL:
        raise ValueError("comm is MPI.COMM_NULL, or has been freed. Pass a live communicator.")
    with _mpi.locked():
        usable = isinstance(comm, MPI.Comm) and not comm.Is_inter()
    if not usable:
        raise TypeError(
            f"comm is of type {type(comm).__name__}. Pass an mpi4py intra-communicator, such as "
            "MPI.COMM_WORLD, or a pycoll.Group."
        )


def _give_up(handle: Any) -> None:
    if not _exit.is_forked_child():
        if lib.pycoll_group_setup(handle).aggregators:
            lib.pycoll_dismiss_aggregators(handle, False)
        lib.pycoll_group_free(handle)


class Group(front.GroupBase):
    """The ranks of a communicator, with their places in the network and their settings.

    Making one is collective, and all ranks must pass the same settings.

    Args:
        topology: where the ranks of `comm` sit. By default, their places in `PYCOLL_TOPOLOGY`;
            else Tofu's coordinates; else hosts on a switch.
        timeout_s: how long a call may make no progress. By default `PYCOLL_TIMEOUT`, or 30 minutes.
        strict: refuse any plan with a message of more than one hop.
        chunk_bytes: the size of the messages that pipelines aim for.
        algorithm: for the calls that leave it at "auto". By default `PYCOLL_ALGORITHM`.
        profile: a file from `pycoll tune`. By default `PYCOLL_PROFILE`.
        name: names the group in errors and logs.
        threads: the cores that add and copy for this rank; the one setting in which ranks may
            differ. By default `PYCOLL_THREADS`, or up to 4 of those that it has to itself.
        transport: what carries collectives between nodes. "auto" takes uTofu only where the
            profile found it right and faster. By default `PYCOLL_TRANSPORT`, or "auto".
        sums: how floats are added: "accurate", "narrow" (in fewer bytes) or "reproducible" (with
            bits that depend on the values alone). By default `PYCOLL_SUMS`, or "accurate".

    Raises:
        MismatchError: ranks passed different settings.
        TopologyError: the topology does not fit, or is disconnected under `strict`.
    """

    __module__ = "pycoll"

    def __init__(
        self,
        comm: MPI.Intracomm,
        topology: Topology | Path | None = None,
        *,
        timeout_s: float | None = None,
        strict: bool = False,
        chunk_bytes: int | None = None,
        algorithm: Algorithm = "auto",
        profile: Path | None = None,
        name: str | None = None,
        threads: int | None = None,
        transport: Literal["auto", "mpi", "utofu"] | None = None,
        sums: Sums | None = None,
    ) -> None:
        _check_communicator(comm)
        handle = _Blueprint().build(
            comm,
            topology=topology,
            timeout_s=timeout_s,
            strict=strict,
            chunk_bytes=chunk_bytes,
            algorithm=algorithm,
            profile=profile,
            name=name,
            threads=threads,
            transport=transport,
            sums=sums,
        )
        self._adopt(handle, comm)

    def _adopt(self, handle: Any, comm: MPI.Intracomm) -> Group:
        self._handle = handle
        self._address = int(ffi.cast("uintptr_t", handle))  # the same, for c/python/groups.h
        self._comm = comm
        with _mpi.locked():
            self._rank, self._size = comm.Get_rank(), comm.Get_size()
        self._release = weakref.finalize(self, _give_up, handle)
        self._release.atexit = False
        return self

    def _live_handle(self) -> Any:
        if self._handle is None:
            raise Error("the group has been closed, or its communicator freed. Make a new one.")
        return self._handle

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    @property
    def comm(self) -> MPI.Intracomm:
        """A communicator of the group's ranks. A subgroup's lives as long as anything holds it."""
        return self._comm

    @property
    def topology(self) -> Topology:
        """Where the group's ranks sit."""
        placed, copy = lib.pycoll_group_topology(self._live_handle()), ffi.new("pycoll_topology **")
        check(lib.pycoll_topology_select(placed, self._size, ffi.NULL, self._size, copy))
        return Topology._own(ffi.gc(copy[0], lib.pycoll_topology_free))

    def stats(self) -> dict[str, float]:
        """The `calls` that this rank has completed, their `bytes`, and the `seconds` they took."""
        totals = lib.pycoll_group_totals(self._live_handle())
        return {"calls": totals.calls, "bytes": totals.bytes, "seconds": totals.seconds}

    def subgroup(
        self, ranks: Sequence[int], *, name: str | None = None, timeout_s: float | None = None
    ) -> Group:
        """The group of `ranks`, in that order, with their coordinates and this group's settings.

        Only those ranks call it.
        """
        members = [integer(rank, "an entry of ranks", 0, self._size - 1) for rank in ranks]
        if len(set(members)) != len(members) or self._rank not in members:
            raise ValueError(
                f"ranks is {members}. List each rank once, and call this only on those ranks; "
                f"this is rank {self._rank}."
            )
        _subgroups.meet(self._live_handle(), members)
        comm = _subgroups.make_communicator(self._live_handle(), members)
        blueprint = _Blueprint()
        blueprint.handle.parent = self._live_handle()
        blueprint.handle.members = blueprint.keep(ffi.new("int[]", members))
        handle = blueprint.build(comm, name=name, timeout_s=timeout_s)
        return Group.__new__(Group)._adopt(handle, comm)

    def close(self) -> None:
        """Give the group up, as its garbage collection would. Calls under way still complete.

        Only a group with aggregators waits here, for its other workers.
        """
        handle, self._handle, self._address = self._handle, None, 0
        try:
            if handle is not None and lib.pycoll_group_setup(handle).aggregators:
                check(lib.pycoll_dismiss_aggregators(handle, True))
        finally:
            self._release()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is not None:  # the other ranks may never get here
            self._handle = None
        self.close()

    def __repr__(self) -> str:
        return f"<pycoll.Group: rank {self._rank} of {self._size}>"

    def _set_timeout(self, timeout_s: float) -> float:
        """On this rank alone. Returns the former one."""
        return float(lib.pycoll_group_set_timeout(self._live_handle(), timeout_s))

    def _count_nodes(self) -> int:
        return int(lib.pycoll_group_setup(self._live_handle()).embedding.nodes)

    def _reject(self, error: Exception) -> None:
        """Take this rank's turn without the call that raised `error`."""
        reason = f"{type(error).__name__}: {error}".encode(errors="replace")
        lib.pycoll_reject(self._live_handle(), reason)
        check(lib.PYCOLL_OK)  # raises what a signal handler raised meanwhile

    def _predict_seconds(self, nbytes: int, dtype: DTypeLike = "float32") -> float:
        """The cost model's time for an allreduce."""
        code = _arrays.DTYPES[dtype if isinstance(dtype, str) else np.dtype(dtype).name]
        call = ffi.new("pycoll_call *", {"dtype": code})
        call.count = max(1, math.ceil(nbytes / lib.pycoll_dtype_bytes(code)))
        setup, schedule = lib.pycoll_group_setup(self._live_handle()), ffi.new("pycoll_schedule *")
        call.sums = lib.pycoll_sums_for(setup, call)
        check(lib.pycoll_select(setup, call, schedule))
        return float(schedule.seconds)


Comm = Union["MPI.Intracomm", Group]

# The group of each communicator that has been used, by the communicator's handle.
groups_in_use: dict[int, Group] = {}


@functools.cache
def _keyval() -> int:
    from mpi4py import MPI

    def close_group(comm: MPI.Comm, keyval: int, handle: int) -> None:
        groups_in_use.pop(handle).close()

    return MPI.Comm.Create_keyval(delete_fn=close_group)


def group_for(comm: Comm) -> Group:
    if isinstance(comm, Group):
        return comm
    group = groups_in_use.get(getattr(comm, "handle", 0))
    if group is None:
        _check_communicator(comm)
        with _mpi.locked():
            name = comm.Get_name()
        group = Group(comm, name=None if name in ("", "MPI_COMM_WORLD") else name)
        with _mpi.locked():
            comm.Set_attr(_keyval(), comm.handle)
        groups_in_use[comm.handle] = group
    return group


def with_aggregators(comm: MPI.Intracomm, count: int = 1, **settings: Any) -> Group | None:
    """Let the last `count` ranks of `comm` do the additions of the others' allreduces.

    Collective. The other ranks, the workers, get their Group at once; `settings` are those of
    Group. The aggregators serve until all workers have closed it or exited, and then get None.
    """
    _check_communicator(comm)
    handle = _Blueprint().build(comm, aggregators=count, **settings)
    workers = range(lib.pycoll_group_setup(handle).embedding.ranks)
    if lib.pycoll_group_rank(handle) in workers:
        return Group.__new__(Group)._adopt(handle, _subgroups.make_communicator(handle, workers))
    status = lib.pycoll_group_serve(handle)
    lib.pycoll_group_free(handle)
    check(status)
    return None
