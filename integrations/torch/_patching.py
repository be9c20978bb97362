"""The backend's name, and how functions of `torch.distributed` are replaced for it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

BACKEND = "pycoll"

Arguments = dict[str, Any]

# The leading parameters, which are the same in every torch. The functions cannot be asked, since
# another library may have wrapped them in one of `*args`, as DeepSpeed does.
_PARAMETERS = {
    "init_process_group": "backend init_method timeout world_size rank store group_name pg_options",
    "new_group": "ranks timeout backend pg_options",
    "_new_process_group_helper": "group_size group_rank global_ranks_in_group backend",
}
_UNKNOWN = ("rank", "world_size")  # -1 if left out, where the others are None


def names_pycoll(backend: object) -> bool:
    return str(backend).lower() in (BACKEND, f"cpu:{BACKEND}")


def intercept(name: str, adjust: Callable[[Arguments], None]) -> None:
    """Let `adjust` edit the arguments of each call of a function of `torch.distributed`."""
    original = getattr(sys.modules["torch.distributed.distributed_c10d"], name)

    @functools.wraps(original)
    def adjusted(*args: Any, **kwargs: Any) -> Any:
        names = _PARAMETERS[name].split()[: len(args)]
        arguments = dict(zip(names, args), **kwargs)
        adjust(arguments)
        leading = [arguments.pop(each, -1 if each in _UNKNOWN else None) for each in names]
        return original(*leading, *args[len(names) :], **arguments)

    replace(name, adjusted)


def replace(name: str, function: Callable[..., Any]) -> None:
    """Replace a function of `torch.distributed` in all of its modules that have imported it."""
    original = getattr(sys.modules["torch.distributed.distributed_c10d"], name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, function)
