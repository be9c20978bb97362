"""What DeepSpeed and Accelerate must be told before they run on pycoll."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import Any

import torch.distributed as dist
from deepspeed.accelerator import get_accelerator

from pycoll._errors import Error
from pycoll._run.imports import after_import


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
    after_import("accelerate.state", _let_accelerate_see_all_ranks)


def _let_accelerate_see_all_ranks() -> None:
    """Under DeepSpeed without a GPU, Accelerate takes every rank for the only one.

    All ranks would then train on the same samples and write the same files.
    """
    state = sys.modules["accelerate.state"]
    prepare_backend = state.PartialState._prepare_backend

    @functools.wraps(prepare_backend)
    def prepare_cpu_backend(self: Any, *args: Any, **kwargs: Any) -> Any:
        backend, kind = prepare_backend(self, *args, **kwargs)
        under_deepspeed = os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
        if under_deepspeed and kind == state.DistributedType.NO:
            running = dist.get_backend() if dist.is_initialized() else "pycoll"
            return backend or running, state.DistributedType.MULTI_CPU
        return backend, kind

    state.PartialState._prepare_backend = prepare_cpu_backend
