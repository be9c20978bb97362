"""The little that the backend needs from the engine beyond its public interface."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

import pycoll

_lock = threading.RLock()


def mpi_lock() -> AbstractContextManager[object]:
    return _lock


def own_all_mpi_calls() -> None:
    pass


def reject(group: pycoll.Group, error: Exception) -> None:
    pass


def before_finalize(function: Callable[[], None]) -> None:
    atexit.register(function)
