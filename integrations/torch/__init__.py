"""pycoll as a `torch.distributed` backend.

torch 2.5 and later import this package by themselves, on every `import torch`, so it loads nothing
heavy and starts no MPI. With an older torch, import it before `init_process_group("pycoll")`.
"""

from __future__ import annotations

import importlib
from typing import Any

from pycoll.integrations.torch._register import register as _register_backend

__all__ = ["DistributedDataParallel"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}._ddp"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_register_backend()
