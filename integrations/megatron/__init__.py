"""Train megatron-core models on CPUs, with pycoll carrying their traffic."""

from __future__ import annotations

import functools
from typing import Any

__all__ = ["enable"]


def enable() -> None:
    """Let megatron-core run on a machine without CUDA. Call it before building a model.

    The backend is still chosen with `torch.distributed.init_process_group("pycoll")`; the gloo
    groups that Megatron makes on the side then use pycoll too. Where CUDA is available, torch is
    left as it is. Further calls do nothing.

    Raises:
        ImportError: torch or megatron-core is not installed.
    """
    try:
        import megatron.core  # noqa: F401
    except ModuleNotFoundError as error:
        raise ImportError(
            f"pycoll's Megatron integration needs the package {error.name!r}. "
            "Install pycoll with its 'megatron' extra."
        ) from error
    _adapt()


@functools.cache
def _adapt() -> None:
    import torch

    _keep_side_groups_on_pycoll()
    if not torch.cuda.is_available():
        from pycoll.integrations.megatron._cpu import stand_in_for_cuda

        stand_in_for_cuda()


def _keep_side_groups_on_pycoll() -> None:
    """Megatron wants gloo for host tensors, which needs TCP addresses that a job may lack."""
    import torch.distributed as dist
    from megatron.core import parallel_state

    create_group = parallel_state.create_group

    @functools.wraps(create_group)
    def create_on_pycoll(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("backend") == "gloo" and dist.get_backend() == "pycoll":
            kwargs["backend"] = None
        return create_group(*args, **kwargs)

    parallel_state.create_group = create_on_pycoll
