"""Run a script as `python` would, with torch, DeepSpeed and Megatron switched to pycoll."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from typing import Any

from pycoll._errors import Error
from pycoll.integrations._imports import after_import, before_import

_DEEPSPEED_INTEGRATION = "pycoll.integrations.deepspeed"


def check_target(words: list[str], is_module: bool) -> str | None:
    """What is wrong with the command, found before the seconds that importing torch takes."""
    if not words:
        return "name the script to run, as in `pycoll run train.py`"
    if is_module or os.path.exists(words[0]):
        return None
    if os.path.basename(words[0]).startswith("python"):
        return f"leave out {words[0]!r}, as in `pycoll run train.py`"
    return f"there is no script {words[0]!r} in {os.getcwd()}"


def run_script(
    words: list[str], is_module: bool, settings: dict[str, Any], cuda_stand_in: str
) -> int:
    try:
        _switch_to_pycoll(settings)
        _arrange_stand_in(cuda_stand_in)
    except (Error, ValueError, ModuleNotFoundError) as error:
        print(f"pycoll run: {error}", file=sys.stderr)
        return 1
    sys.argv = list(words)
    if is_module:
        sys.path[0] = os.getcwd()
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
        runpy.run_path(words[0], run_name="__main__")
    return 0


def _switch_to_pycoll(given: dict[str, Any]) -> None:
    from pycoll.integrations._accelerate import show_ranks_to_accelerate
    from pycoll.integrations.torch import _redirect, _world
    from pycoll.integrations.torch._settings import Settings

    world = _world.join(Settings.parse(given))
    world.become_the_job()
    if world.aggregators:
        _redirect.announce(
            f"the script runs on {world.size} ranks; {world.aggregators} more aggregate for them"
        )
    _redirect.redirect()
    show_ranks_to_accelerate()

    def patch_deepspeed(_: object) -> None:
        integration = importlib.import_module(_DEEPSPEED_INTEGRATION)
        # If the script's own import of the integration has brought in DeepSpeed, it is only half
        # loaded. We are called again when it is whole.
        if hasattr(integration, "_patch"):
            integration._patch()
            _redirect.announce("replacing deepspeed.initialize with pycoll's")

    after_import("deepspeed", patch_deepspeed)
    after_import(_DEEPSPEED_INTEGRATION, patch_deepspeed)


def _arrange_stand_in(choice: str) -> None:
    import torch

    from pycoll.integrations.torch._redirect import announce

    def adapt_megatron() -> None:
        from pycoll.integrations.megatron._cpu import adapt_to_cpus

        announce("standing in for CUDA, so that Megatron runs on CPUs")
        adapt_to_cpus()

    if choice == "off" or (choice == "auto" and torch.cuda.is_available()):
        return
    if choice == "on":
        from pycoll.integrations._cuda import stand_in_for_cuda

        announce("standing in for CUDA")
        stand_in_for_cuda()
    # In Megatron-LM the outer package runs no code, and a script may start with any inner one.
    for package in ("megatron", "megatron.core", "megatron.legacy", "megatron.training"):
        before_import(package, adapt_megatron)
