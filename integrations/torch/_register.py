"""Make the name "pycoll" known to torch. All else is imported when a script asks for it."""

from __future__ import annotations

import inspect
from typing import Any

from pycoll.integrations._unused_block import warn_of_unused_block
from pycoll.integrations.torch._patching import BACKEND, Arguments, intercept, names_pycoll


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
    warn_of_unused_block()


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
