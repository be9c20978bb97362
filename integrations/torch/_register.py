"""Make the name "pycoll" known to torch. All else is imported when a script asks for it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

BACKEND = "pycoll"

Arguments = dict[str, Any]


def register() -> None:
    """The `torch.backends` entry point."""
    # Not at the top: importing torch calls this very function.
    try:
        import torch.distributed as dist
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            "pycoll's torch backend needs PyTorch. Install pycoll with its extra: "
            "pip install '.[torch]'",
            name="torch",
        ) from None

    if not dist.is_available() or hasattr(dist.Backend, BACKEND.upper()):
        return
    options: Arguments = {"extended_api": True}
    if "devices" in inspect.signature(dist.Backend.register_backend).parameters:
        options["devices"] = ["cpu"]
    dist.Backend.register_backend(BACKEND, _create_process_group, **options)
    # torch asks for a master address before it looks at the backend, and gives its rendezvous
    # handlers no way to tell which backend they serve.
    intercept("init_process_group", _rendezvous)
    intercept("new_group", _prepare_subgroup)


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


def _rendezvous(arguments: Arguments) -> None:
    if names_pycoll(arguments.get("backend")):
        from pycoll.integrations.torch._backend import rendezvous

        rendezvous(arguments)


def _prepare_subgroup(arguments: Arguments) -> None:
    if names_pycoll(arguments.get("backend")):
        from pycoll.integrations.torch._backend import prepare_subgroup

        prepare_subgroup(arguments)


def _create_process_group(request: Any, pg_options: object) -> Any:
    from pycoll.integrations.torch._backend import create_process_group

    return create_process_group(request, pg_options)
