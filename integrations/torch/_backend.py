"""Start the backend, and make a pycoll group for each of torch's."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import os
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlparse

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.constants import default_pg_timeout

import pycoll
from pycoll.integrations.torch import _world
from pycoll.integrations.torch._gloo_only import extend_to_pycoll
from pycoll.integrations.torch._patching import BACKEND, Arguments, intercept, replace
from pycoll.integrations.torch._process_group import ProcessGroup
from pycoll.integrations.torch._settings import Settings


class _Subgroup(NamedTuple):
    ranks: list[int]
    name: str
    timeout_s: float | None


_subgroups: dict[ProcessGroup, _Subgroup] = {}  # in the order of their making
_starts = itertools.count()
_description: str | None = None  # of the group that torch is making


def start(**given: Any) -> None:
    """Run torch's default group on pycoll, and set the variables that torchrun would.

    Collective. If pycoll runs already, its process groups take on the settings that differ.
    Aggregator ranks do not return.
    """
    settings = Settings.parse(given)
    if not dist.is_initialized():
        dist.init_process_group(BACKEND, pg_options=given)
    default = dist.group.WORLD
    if not isinstance(default, ProcessGroup):
        raise pycoll.Error(
            f"torch.distributed is already running on {dist.get_backend()}. Remove the earlier "
            f'init_process_group call, name "{BACKEND}" in it, or start the script with '
            "`pycoll run`."
        )
    world = _world.join(settings)
    group = world.change_group(settings)
    if group is not default.group:
        default.group = group
        for process_group, subgroup in _subgroups.items():
            process_group.group = _make_subgroup(group, subgroup)
    world.export_variables()


def group_of(process_group: object = None) -> pycoll.Group:
    """The pycoll group that carries a torch process group, by default the world's."""
    if process_group is None:
        process_group = dist.group.WORLD
    if not isinstance(process_group, ProcessGroup):
        raise ValueError(
            f"{process_group!r} is not a process group of pycoll's that this rank belongs to. "
            f'Call torch.distributed.init_process_group("{BACKEND}") first.'
        )
    return process_group.group


def rendezvous(arguments: Arguments) -> None:
    """Complete the arguments of `init_process_group` with what MPI knows."""
    if dist.is_initialized():
        return  # torch reports it
    timeout = arguments.get("timeout")
    world = _world.join(_settings(arguments.get("pg_options"), timeout))
    url = urlparse(arguments.get("init_method") or "env://")
    in_url = parse_qs(url.query)
    for name, value in (("rank", world.rank), ("world_size", world.size)):
        if arguments.get(name, -1) == -1 and (url.scheme == "env" or name not in in_url):
            arguments[name] = value
    # Before the store: ranks that wait there for a wrong number of others would only time out.
    _check_place(
        arguments.get("rank", world.rank),
        arguments.get("world_size", world.size),
        world.rank,
        world.size,
    )
    if url.scheme == "env" and arguments.get("store") is None:
        world.store.set_timeout(timeout if isinstance(timeout, timedelta) else default_pg_timeout)
        arguments["store"] = PrefixStore(f"start-{next(_starts)}", world.store)
        arguments["init_method"] = None


def create_process_group(request: Any, pg_options: object) -> ProcessGroup:
    """Called by torch on the members of a new group only."""
    extend_to_pycoll()
    settings = _settings(pg_options, request.timeout)
    ranks = list(request.global_ranks_in_group)
    if not ranks:
        return _create_default(settings, request.group_rank, request.group_size)
    subgroup = _Subgroup(ranks, _name(request.group_id, ranks), settings.timeout)
    default = dist.group.WORLD
    if not isinstance(default, ProcessGroup):
        return _create_beside_other_backend(subgroup, settings)
    if settings.given().keys() - {"timeout"}:
        raise ValueError(
            f"a sub-group takes its settings from the default group, so it cannot have "
            f"{pg_options!r}. Give them to init_process_group."
        )
    process_group = ProcessGroup(_make_subgroup(default.group, subgroup), _release_subgroup)
    _subgroups[process_group] = subgroup
    return process_group


def _name(group_id: str, ranks: list[int]) -> str:
    """What errors and PYCOLL_LOG call a sub-group. torch's own name is only a number."""
    shown = ranks if len(ranks) <= 3 else [*ranks[:2], "...", ranks[-1]]
    return _description or f"torch-{group_id[:8]}: {','.join(map(str, shown))}"


@functools.cache
def _note_descriptions() -> None:
    """torch tells a group its `group_desc` only after making it."""

    def note(arguments: Arguments) -> None:
        global _description
        _description = arguments.get("group_desc")

    intercept("_new_process_group_helper", note)


def _create_default(settings: Settings, rank: int, size: int) -> ProcessGroup:
    world = _world.join(settings)
    _check_place(rank, size, world.rank, world.size)
    _replace_store_barrier()
    _note_descriptions()
    _subgroups.clear()  # an older torch does not tell a group that it is destroyed
    return ProcessGroup(world.open_group(settings), lambda _: world.close_group())


@functools.cache
def _replace_store_barrier() -> None:
    """torch 1.13 ends every `new_group` with a barrier in which all ranks poll one key.

    As in later versions, there is then one only on request.
    """
    through_store = dist.distributed_c10d._store_based_barrier
    signature = inspect.signature(through_store)

    @functools.wraps(through_store)
    def barrier(*args: Any, **kwargs: Any) -> None:
        world = _world.join(Settings())
        count = signature.bind(*args, **kwargs).arguments.get("rendezvous_count", world.size)
        if not isinstance(dist.group.WORLD, ProcessGroup) or count != world.size:
            through_store(*args, **kwargs)
        elif os.environ.get("TORCH_DIST_INIT_BARRIER") == "1":
            pycoll.barrier(world.meeting_group)

    replace("_store_based_barrier", barrier)


def prepare_subgroup(arguments: Arguments) -> None:
    """All ranks call `new_group`, so those of another backend's world can make pycoll's here."""
    if not dist.is_initialized() or isinstance(dist.group.WORLD, ProcessGroup):
        return
    if not arguments.get("use_local_synchronization"):
        world = _world.join(Settings())
        _check_place(dist.get_rank(), dist.get_world_size(), world.rank, world.size)
        world.current_group()
        _note_descriptions()


def _create_beside_other_backend(subgroup: _Subgroup, settings: Settings) -> ProcessGroup:
    if settings.aggregators:
        raise ValueError(f'aggregators need init_process_group("{BACKEND}"), not only a sub-group')
    if not _world.has_started():
        raise pycoll.Error(
            "all ranks must take part in making pycoll's first group. Call "
            f'new_group(backend="{BACKEND}") once without use_local_synchronization.'
        )
    members = _make_subgroup(_world.join(Settings()).current_group(), subgroup)
    group = members
    if settings.given().keys() - {"timeout"}:
        group = pycoll.Group(members.comm, name=subgroup.name, **settings.group_options())

    def release(_: ProcessGroup) -> None:
        group.close()
        members.close()

    return ProcessGroup(group, release)


def _make_subgroup(parent: pycoll.Group, subgroup: _Subgroup) -> pycoll.Group:
    return parent.subgroup(subgroup.ranks, name=subgroup.name, timeout_s=subgroup.timeout_s)


def _release_subgroup(process_group: ProcessGroup) -> None:
    _subgroups.pop(process_group, None)
    process_group.group.close()


def _settings(pg_options: object, timeout: object) -> Settings:
    """torch fills in its default timeout, which must not hide PYCOLL_TIMEOUT."""
    settings = Settings.parse(pg_options)
    if settings.timeout or not isinstance(timeout, timedelta) or timeout == default_pg_timeout:
        return settings
    return dataclasses.replace(settings, timeout=timeout.total_seconds())


def _check_place(rank: int, size: int, mpi_rank: int, mpi_size: int) -> None:
    if (rank, size) != (mpi_rank, mpi_size):
        remedy = "Leave out rank and world_size." if mpi_size > 1 else _world.USE_MPIEXEC
        raise pycoll.Error(
            f"torch takes this process for rank {rank} of {size}, but in the MPI job it is rank "
            f"{mpi_rank} of {mpi_size}. {remedy}"
        )
