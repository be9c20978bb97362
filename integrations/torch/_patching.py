"""The backend's name, and how functions of `torch.distributed` are replaced for it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

BACKEND = "pycoll"

Arguments = dict[str, Any]


def names_pycoll(backend: object) -> bool:
    return str(backend).lower() in (BACKEND, f"cpu:{BACKEND}")


def intercept(name: str, adjust: Callable[[Arguments], None]) -> None:
    """Let `adjust` edit the arguments of each call of a function of `torch.distributed`."""
    original = getattr(sys.modules["torch.distributed.distributed_c10d"], name)

    @functools.wraps(original)
    def adjusted(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        adjust(arguments)
        return original(**arguments)

    replace(name, adjusted)


def replace(name: str, function: Callable[..., Any]) -> None:
    """Replace a function of `torch.distributed` in all of its modules that have imported it."""
    original = getattr(sys.modules["torch.distributed.distributed_c10d"], name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, function)
