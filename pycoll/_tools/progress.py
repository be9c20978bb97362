"""Showing that long work is going on."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

_QUIET_S = 2.0


def with_progress(items: Sequence[_Item], label: str) -> Iterator[_Item]:
    """Count the items off on standard error, once they have taken a while, and ever less often."""
    started_s = time.monotonic()
    next_s = _QUIET_S
    for done, item in enumerate(items):
        if (spent_s := time.monotonic() - started_s) >= next_s:
            print(f"{label}: {done:,} of {len(items):,}", file=sys.stderr, flush=True)
            next_s = spent_s + max(_QUIET_S, spent_s / 4)
        yield item
