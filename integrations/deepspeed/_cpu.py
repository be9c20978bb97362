"""What DeepSpeed must be told before it runs on pycoll."""

from __future__ import annotations

import functools
import importlib
import os

import torch.distributed as dist
from deepspeed.accelerator import get_accelerator

from pycoll import Error
from pycoll.integrations._accelerate import show_ranks_to_accelerate
from pycoll.integrations.torch._world import has_aggregators


@functools.cache
def prefer_pycoll() -> None:
    """Make pycoll the backend that DeepSpeed picks by itself, for the rest of the process."""
    accelerator = get_accelerator()
    if accelerator.device_name() != "cpu":
        raise Error(
            f"DeepSpeed trains on {accelerator.device_name()!r}, but pycoll carries only CPU "
            "tensors. Set DS_ACCELERATOR=cpu."
        )
    # With oneCCL's bindings installed, DeepSpeed would use them beside any running group.
    accelerator._communication_backend_name = "pycoll"
    # Otherwise every first start compiles an allreduce of DeepSpeed's own, for inference only.
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    _keep_gradients_on_the_aggregators()
    show_ranks_to_accelerate()


def _keep_gradients_on_the_aggregators() -> None:
    """DeepSpeed reduces on a copy of the default group, and aggregators serve only the original."""
    groups = vars(importlib.import_module("deepspeed.utils.groups"))
    clone = groups["_clone_world_group"]
    groups["_clone_world_group"] = lambda: dist.group.WORLD if has_aggregators() else clone()


def reconcile_local_rank() -> None:
    """DeepSpeed refuses two local ranks, and Open MPI's need not follow the order of ranks."""
    if "OMPI_COMM_WORLD_LOCAL_RANK" in os.environ:
        os.environ["OMPI_COMM_WORLD_LOCAL_RANK"] = os.environ["LOCAL_RANK"]
