"""Find the "pycoll" block among `deepspeed.initialize`'s arguments."""

from __future__ import annotations

import base64
import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Union

import hjson
from deepspeed.runtime.config_utils import dict_raise_error_on_duplicate_keys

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
    entries = _load(os.fspath(config)) if isinstance(config, (str, os.PathLike)) else config
    if not isinstance(entries, Mapping):
        raise ValueError(f"the DeepSpeed config {config!r} must hold a JSON object.")
    if _BLOCK not in entries:
        _refuse_near_misses(entries)
        return None
    block = entries[_BLOCK]
    if not isinstance(block, Mapping):
        raise ValueError(f'"pycoll" in the DeepSpeed config is {block!r}, not a block. {_REMEDY}')
    return dict(block)


def _load(config: str) -> Any:
    """A file, or else its content in base64, as DeepSpeed reads them."""
    is_file = os.path.exists(config)
    try:
        content = Path(config).read_bytes() if is_file else base64.urlsafe_b64decode(config)
        text = content.decode("utf-8-sig")
        return hjson.loads(text, object_pairs_hook=dict_raise_error_on_duplicate_keys)
    except ValueError as error:
        if is_file:
            raise ValueError(
                f"cannot read the DeepSpeed config {config!r}: {error}. Save it as JSON in UTF-8."
            ) from None
        raise ValueError(f"there is no DeepSpeed config {config!r} in {os.getcwd()}.") from None


def _refuse_near_misses(entries: Mapping[str, Any]) -> None:
    """DeepSpeed ignores keys it does not know, so these would train on gloo without a word."""
    for key, value in entries.items():
        misspelt = difflib.get_close_matches(str(key).lower(), [_BLOCK], cutoff=0.8)
        named_as_backend = "backend" in str(key) and value == _BLOCK
        if misspelt or named_as_backend:
            raise ValueError(f'"{key}" in the DeepSpeed config selects no backend. {_REMEDY}')
        if isinstance(value, Mapping) and _BLOCK in value:
            raise ValueError(f'"pycoll" is inside "{key}" in the DeepSpeed config. {_REMEDY}')
