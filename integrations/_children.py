"""Carry changes to a process into the children that `multiprocessing` spawns, which start anew."""

from __future__ import annotations

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any


class _CallWhenUnpickled:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, ()


def repeat_in_children(function: Callable[[], None]) -> None:
    """Have each child call `function`, which must be importable, before it imports the script."""
    get_data = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        key = f"{function.__module__}.{function.__name__}"  # the child ignores unknown keys
        return {**get_data(name), key: _CallWhenUnpickled(function)}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
