"""Warn when DeepSpeed is about to train on another backend although its config names pycoll."""

from __future__ import annotations

import functools
import warnings
from types import ModuleType
from typing import Any

from pycoll.integrations._imports import after_import


def warn_of_unused_block() -> None:
    """Costs nothing until DeepSpeed is imported."""
    after_import("deepspeed.runtime.config", _check_each_config)


def _check_each_config(module: ModuleType) -> None:
    read = module.DeepSpeedConfig.__init__

    @functools.wraps(read)
    def read_and_check(config: Any, *args: Any, **kwargs: Any) -> None:
        import torch.distributed as dist

        read(config, *args, **kwargs)
        if "pycoll" not in config._param_dict or not dist.is_initialized():
            return
        if "pycoll" not in dist.get_backend() and dist.get_rank() == 0:
            warnings.warn(
                f'the DeepSpeed config has a "pycoll" block, but the job runs on '
                f"{dist.get_backend()}. Start it with `mpiexec pycoll run SCRIPT`, or call "
                "pycoll.integrations.deepspeed.initialize in place of deepspeed.initialize.",
                RuntimeWarning,
                stacklevel=1,
            )

    module.DeepSpeedConfig.__init__ = read_and_check
