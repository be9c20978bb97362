"""Train megatron-core models on CPUs, with pycoll carrying their traffic."""

from __future__ import annotations

import functools
import importlib.util
from types import ModuleType
from typing import Any

from pycoll.integrations._imports import after_import

__all__ = ["enable"]


def enable() -> None:
    """Let megatron-core run on a machine without CUDA. Call it before building a model.

    The backend is still chosen with `torch.distributed.init_process_group("pycoll")`; the gloo
    groups that Megatron makes on the side then use pycoll too. Where CUDA is available, torch is
    left as it is. Further calls do nothing.

    Raises:
        ImportError: torch or megatron-core is not installed.
    """
    for package in ("torch", "megatron"):
        if importlib.util.find_spec(package) is None:
            raise ImportError(
                f"pycoll's Megatron integration needs the package {package!r}. "
                "Install pycoll with its 'megatron' extra."
            )
    _adapt()


@functools.cache
def _adapt() -> None:
    import torch

    after_import("megatron.core.parallel_state", _keep_side_groups_on_pycoll)
    if not torch.cuda.is_available():
        from pycoll.integrations.megatron._cpu import adapt_to_cpus

        adapt_to_cpus()


def _keep_side_groups_on_pycoll(parallel_state: ModuleType) -> None:
    """Megatron wants gloo for host tensors, which needs TCP addresses that a job may lack."""
    import torch.distributed as dist

    create_group: Any = getattr(parallel_state, "create_group", None)
    if create_group is None:  # older copies call torch's, which `pycoll run` redirects
        return

    @functools.wraps(create_group)
    def create_on_pycoll(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("backend") == "gloo" and dist.get_backend() == "pycoll":
            kwargs["backend"] = None
        return create_group(*args, **kwargs)

    vars(parallel_state)["create_group"] = create_on_pycoll
