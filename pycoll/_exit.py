"""Leaving all groups, just before MPI ends."""

from __future__ import annotations

import os
from collections.abc import Callable

from pycoll._native import lib

_process = os.getpid()
_last_actions: list[Callable[[], None]] = []


def is_forked_child() -> bool:
    """A child shares its parent's groups and shared arrays, and must leave them alone."""
    return os.getpid() != _process


def before_finalize(action: Callable[[], None]) -> None:
    """Run `action` once all ranks have left their groups, while MPI still works."""
    _last_actions.append(action)


def leave(how: str) -> None:
    lib.pycoll_leave(how.encode(errors="replace"))
    while _last_actions:
        _last_actions.pop()()
