"""Run DeepSpeed on pycoll, chosen by a `"pycoll": {...}` block in its JSON config."""

from __future__ import annotations

import functools
import inspect
import os
from typing import Any

try:
    import deepspeed
except ModuleNotFoundError as error:
    raise ImportError(
        f"pycoll's DeepSpeed integration needs the package {error.name!r}. "
        "Install pycoll with its 'deepspeed' extra."
    ) from error

from pycoll.integrations.deepspeed._config import Config, find_config, read_settings
from pycoll.integrations.deepspeed._cpu import prefer_pycoll, reconcile_local_rank
from pycoll.integrations.torch._backend import start

__all__ = ["init_distributed", "initialize"]

_deepspeed_initialize = deepspeed.initialize


def initialize(*args: Any, **kwargs: Any) -> Any:
    """Start pycoll if the config has a "pycoll" block, then call `deepspeed.initialize`.

    Takes and returns what `deepspeed.initialize` does. Without the block, DeepSpeed chooses the
    backend as usual.

    Raises:
        ValueError: the block has an unknown key or a bad value.
        pycoll.Error: the config asks for pycoll, but another backend is already running.
    """
    call = inspect.signature(_deepspeed_initialize).bind(*args, **kwargs)
    if isinstance(call.arguments.get("config"), os.PathLike):
        call.arguments["config"] = os.fspath(call.arguments["config"])
    config = find_config(call.arguments)
    if config is not None:
        _start_if_chosen(config)
    return _deepspeed_initialize(*call.args, **call.kwargs)


def init_distributed(config: Config) -> None:
    """Start the backend that `config` (a dict or a path) chooses, ahead of `initialize`.

    Call it in place of `deepspeed.init_distributed()` before anything that communicates earlier:
    a `PipelineModule`, `zero.Init`, or Hugging Face's `TrainingArguments` or `Accelerator`.
    Raises as `initialize` does.
    """
    _start_if_chosen(config)
    deepspeed.init_distributed()


def _start_if_chosen(config: Config) -> None:
    # DeepSpeed starts communicating before it reads its config, but adopts a running group.
    settings = read_settings(config)
    if settings is not None:
        start(**settings)
        prefer_pycoll()
        reconcile_local_rank()


@functools.cache
def _patch() -> None:
    """For `pycoll run`: put a script that knows only DeepSpeed on pycoll, block or no block."""
    prefer_pycoll()
    reconcile_local_rank()
    deepspeed.initialize = initialize
