"""Let Hugging Face Accelerate, and so Trainer, see that CPU ranks are several.

Without a GPU it takes every rank for the only one, unless it is given `cpu=True`, which turns
DeepSpeed off. All ranks would then train on the same samples and write the same files.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from pycoll.integrations._imports import after_import


@functools.cache
def show_ranks_to_accelerate() -> None:
    """Takes effect when Accelerate is imported, if it ever is."""
    after_import("accelerate.state", _fall_back_on_cpu_ranks)


def _fall_back_on_cpu_ranks(state: ModuleType) -> None:
    import torch.distributed as dist

    prepare_backend = state.PartialState._prepare_backend

    @functools.wraps(prepare_backend)
    def prepare_cpu_backend(*args: Any, **kwargs: Any) -> Any:
        backend, kind = prepare_backend(*args, **kwargs)
        if kind != state.DistributedType.NO:
            return backend, kind
        running = dist.get_backend() if dist.is_initialized() else "pycoll"
        return backend or running, state.DistributedType.MULTI_CPU

    state.PartialState._prepare_backend = prepare_cpu_backend
