"""The MPI job as torch sees it: all ranks but the aggregators. It lasts as long as the process."""

from __future__ import annotations

import functools
import hashlib
import os
import socket
import sys
import warnings
from typing import TYPE_CHECKING, NoReturn

import numpy as np

import pycoll
from pycoll import _integration
from pycoll.integrations.torch._settings import Settings

if TYPE_CHECKING:
    from mpi4py import MPI

    from pycoll.integrations.torch._store import MpiStore

USE_MPIEXEC = "Start the script with `mpiexec -n RANKS python SCRIPT` instead."

# Accelerate and DeepSpeed read the job's size from these before they look at WORLD_SIZE.
_LAUNCHER_VARIABLES = {
    "WORLD_SIZE": ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    "LOCAL_WORLD_SIZE": ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
}


class World:
    def __init__(self, settings: Settings) -> None:
        """Collective over the whole job. Aggregator ranks do not return."""
        comm = start_mpi()
        self.settings = settings
        self._defaults = Settings()
        self._in_use = False
        self.aggregators = settings.aggregators or 0
        if self.aggregators:
            group = pycoll.with_aggregators(
                comm, self.aggregators, name="world", **settings.group_options()
            )
            if group is None:
                _exit_as_aggregator()
        else:
            group = pycoll.Group(comm, name="world", **settings.group_options())
        self._group: pycoll.Group | None = group
        self.comm: MPI.Intracomm = group.comm
        self.rank, self.size = group.rank, group.size
        self._local_rank, self._local_size = _place_on_host(group)

    @functools.cached_property
    def store(self) -> MpiStore:
        """Collective when first used."""
        from pycoll.integrations.torch._store import MpiStore

        pycoll.barrier(self.current_group())  # with a timeout, which MPI's own calls lack
        return MpiStore(self.comm)

    @functools.cached_property
    def meeting_group(self) -> pycoll.Group:
        """All workers again, for barriers that must not queue among a script's calls. Collective
        when first used."""
        return self.current_group().subgroup(range(self.size), name="torch-start-up")

    def current_group(self) -> pycoll.Group:
        """The group of all workers. Collective if it has been closed."""
        return self._group or self._group_with(self._defaults)

    def open_group(self, settings: Settings) -> pycoll.Group:
        """The group of all workers, for a new default process group. Collective."""
        if self._in_use:  # an older torch does not tell a group that it is destroyed
            self.close_group()
        group = self._group_with(self._defaults.overridden_by(settings))
        self._in_use = True
        return group

    def change_group(self, settings: Settings) -> pycoll.Group:
        """The open group, made anew if `settings` differ from its own. Collective."""
        return self._group_with(self.settings.overridden_by(settings))

    def close_group(self) -> None:
        """Aggregators leave when their group closes, so that one stays open until the exit."""
        self._in_use = False
        if self._group is not None and not self.aggregators:
            self._group.close()
            self._group = None

    def _group_with(self, wanted: Settings) -> pycoll.Group:
        if wanted.aggregators not in (None, self.aggregators):
            raise pycoll.Error(
                f"{wanted.aggregators} aggregators were asked for, but the job has already "
                f"started with {self.aggregators}. Give the setting when the first process group "
                f"starts, or use `pycoll run --aggregators {wanted.aggregators}`."
            )
        if self.aggregators:
            self._refuse_change(wanted)
        elif self._group is None or wanted.group_options() != self.settings.group_options():
            self._group = pycoll.Group(self.comm, name="world", **wanted.group_options())
            self.settings = wanted
        assert self._group is not None
        return self._group

    def _refuse_change(self, wanted: Settings) -> None:
        for key, value in wanted.given().items():
            running = getattr(self.settings, key)
            if value != running:
                problem = (
                    f"the aggregators are already serving with {key}={running!r}, so it cannot "
                    f"become {value!r}. Give it together with their number."
                )
                if key != "timeout":  # scripts name a timeout as a matter of course
                    raise pycoll.Error(problem)
                if self.rank == 0:
                    warnings.warn(problem, RuntimeWarning, stacklevel=2)

    def become_the_job(self) -> None:
        """Keep these settings for every later start, and show a script only the workers."""
        from mpi4py import MPI

        self._defaults = self.settings
        self.export_variables()
        if self.aggregators:
            MPI.COMM_WORLD = self.comm  # type: ignore[misc]

    def export_variables(self) -> None:
        """Set what torchrun and DeepSpeed's launcher would. The master address is unused."""
        values = {
            "RANK": self.rank,
            "WORLD_SIZE": self.size,
            "LOCAL_RANK": self._local_rank,
            "LOCAL_WORLD_SIZE": self._local_size,
            "LOCAL_SIZE": self._local_size,  # DeepSpeed's device count on CPUs
        }
        for name, value in values.items():
            os.environ[name] = str(value)
            for alias in _LAUNCHER_VARIABLES.get(name, ()):
                if self.aggregators and alias in os.environ:
                    os.environ[alias] = str(value)
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", "29500")


_world: World | None = None


def join(settings: Settings) -> World:
    """The world, which the first call makes with `settings`."""
    global _world
    if _world is None:
        _world = World(settings)
    return _world


def has_started() -> bool:
    return _world is not None


def has_aggregators() -> bool:
    return _world is not None and _world.aggregators > 0


def start_mpi() -> MPI.Intracomm:
    """COMM_WORLD, once it is clear that MPI started this job and lets us use threads."""
    announced = os.environ.get("WORLD_SIZE", "1")
    if "TORCHELASTIC_RUN_ID" in os.environ and announced != "1":
        raise pycoll.Error(
            "pycoll runs on MPI, which cannot connect the processes that torchrun starts. "
            + USE_MPIEXEC
        )
    _integration.start_mpi()
    from mpi4py import MPI

    with _integration.mpi_turn():
        size, thread_level = MPI.COMM_WORLD.size, MPI.Query_thread()
    if size == 1 and announced not in ("", "1"):
        raise pycoll.Error(
            f"WORLD_SIZE is {announced}, but MPI sees a job of one process, so another launcher "
            f"started it. {USE_MPIEXEC}"
        )
    if thread_level < MPI.THREAD_SERIALIZED:
        raise pycoll.Error(
            "the torch backend calls MPI from several threads, one at a time, but MPI was started "
            "below THREAD_SERIALIZED. Set MPI4PY_RC_THREAD_LEVEL=serialized or multiple."
        )
    _integration.own_all_calls()
    return MPI.COMM_WORLD


def _place_on_host(group: pycoll.Group) -> tuple[int, int]:
    """This rank's number among those of its host, and how many they are. Collective."""
    digest = hashlib.sha256(socket.gethostname().encode()).digest()
    hosts = pycoll.allgather(group, np.frombuffer(digest, np.uint64, count=1))
    is_local = hosts == hosts[group.rank]
    return int(is_local[: group.rank].sum()), int(is_local.sum())


def _exit_as_aggregator() -> NoReturn:
    """SystemExit would run the script's `finally` blocks, on a rank that has no process group."""
    from mpi4py import MPI

    sys.stdout.flush()
    sys.stderr.flush()
    MPI.Finalize()
    os._exit(0)
