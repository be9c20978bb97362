"""Find the "pycoll" block among `deepspeed.initialize`'s arguments."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from typing import Any, Union

from deepspeed.runtime.tensor_parallel.init_utils import load_ds_config

Config = Union[dict[str, Any], str, "os.PathLike[str]"]

_BLOCK = "pycoll"
_REMEDY = 'Write "pycoll": {} at the top level, with any settings inside the braces.'


def find_config(arguments: Mapping[str, Any]) -> Config | None:
    """Return the config that `deepspeed.initialize` will use; it reports none or several itself."""
    command_line = arguments.get("args")
    candidates = (
        arguments.get("config"),
        arguments.get("config_params"),
        getattr(command_line, "deepspeed_config", None),
        getattr(command_line, "deepscale_config", None),
    )
    return next((config for config in candidates if config is not None), None)


def read_settings(config: Config) -> dict[str, Any] | None:
    """Return the "pycoll" block, or None if the config does not ask for pycoll."""
    entries = load_ds_config(os.fspath(config) if isinstance(config, os.PathLike) else config)
    if not isinstance(entries, Mapping):
        raise ValueError(f"the DeepSpeed config {config!r} must hold a JSON object.")
    if _BLOCK not in entries:
        _refuse_near_misses(entries)
        return None
    block = entries[_BLOCK]
    if not isinstance(block, Mapping):
        raise ValueError(f'"pycoll" in the DeepSpeed config is {block!r}, not a block. {_REMEDY}')
    return dict(block)


def _refuse_near_misses(entries: Mapping[str, Any]) -> None:
    """DeepSpeed ignores keys it does not know, so these would train on gloo without a word."""
    for key, value in entries.items():
        misspelt = difflib.get_close_matches(str(key).lower(), [_BLOCK], cutoff=0.8)
        named_as_backend = "backend" in str(key) and value == _BLOCK
        if misspelt or named_as_backend:
            raise ValueError(f'"{key}" in the DeepSpeed config selects no backend. {_REMEDY}')
        if isinstance(value, Mapping) and _BLOCK in value:
            raise ValueError(f'"pycoll" is inside "{key}" in the DeepSpeed config. {_REMEDY}')
