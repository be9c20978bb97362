"""Waiting for something that can only be polled."""

from __future__ import annotations

import time
from collections.abc import Callable

SHORTEST_PAUSE_S = 50e-6


def poll(ready: Callable[[], object], timeout_s: float, longest_pause_s: float = 1e-3) -> bool:
    """Call `ready` at growing intervals until it is true. False if `timeout_s` passes first."""
    deadline = time.monotonic() + timeout_s
    pause_s = SHORTEST_PAUSE_S
    while not ready():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_s)
        pause_s = min(1.5 * pause_s, longest_pause_s)
    return True
