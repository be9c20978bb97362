"""Give pycoll to a script that asks for another backend."""

from __future__ import annotations

import functools
import os
import sys

import torch.distributed as dist

from pycoll.integrations.torch._gloo_only import extend_to_pycoll
from pycoll.integrations.torch._patching import BACKEND, Arguments, intercept

_REPLACED = {"gloo", "mpi", "nccl"}


@functools.cache
def redirect() -> None:
    """From now on, groups that name gloo, mpi, nccl or no backend at all run on pycoll."""
    intercept("init_process_group", _redirect_default_group)
    intercept("_new_process_group_helper", _redirect_subgroup)  # every kind of sub-group ends here
    extend_to_pycoll()  # before the script can import them by name


@functools.cache
def announce(text: str) -> None:
    """Tell the user of a replacement, once, from rank 0."""
    rank = dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", "0"))
    if rank == 0:
        print(f"pycoll: {text}", file=sys.stderr, flush=True)


def _take_over(arguments: Arguments) -> bool:
    asked = str(arguments.get("backend") or "undefined").lower()
    names = {pair.rpartition(":")[2] for pair in asked.split(",")}  # "cpu:gloo,cuda:nccl"
    if asked != "undefined" and not names <= _REPLACED:
        return False
    replaced = "torch's default backend" if asked == "undefined" else f'the backend "{asked}"'
    announce(f"replacing {replaced} with pycoll")
    arguments["backend"] = dist.Backend(BACKEND)
    for name in ("pg_options", "backend_options", "device_id"):  # they describe NCCL and its GPU
        arguments.pop(name, None)
    return True


def _redirect_default_group(arguments: Arguments) -> None:
    ranks_from_mpi = str(arguments.get("backend")).lower() == "mpi"
    if not _take_over(arguments):
        return
    arguments.pop("init_method", None)  # the script's master address may not exist here
    if ranks_from_mpi:  # torch ignores these for its MPI backend, so scripts pass anything
        for name in ("rank", "world_size", "store"):
            arguments.pop(name, None)


def _redirect_subgroup(arguments: Arguments) -> None:
    if arguments["global_ranks_in_group"]:
        _take_over(arguments)
