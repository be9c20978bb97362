"""The functions of `torch.distributed` that serve only the backends that they know by name."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from pycoll.integrations.torch._patching import replace
from pycoll.integrations.torch._process_group import ProcessGroup


@functools.cache
def extend_to_pycoll() -> None:
    _extend_monitored_barrier()
    if hasattr(dist.distributed_c10d, "_set_pg_timeout"):
        _extend_set_timeout()


def _extend_monitored_barrier() -> None:
    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> None:
        process_group = group or dist.group.WORLD
        if not isinstance(process_group, ProcessGroup):
            original(group, timeout, wait_all_ranks)
            return
        if isinstance(timeout, (int, float)):
            timeout = timedelta(seconds=timeout)
        process_group.monitored_barrier(timeout, wait_all_ranks)

    replace("monitored_barrier", monitored_barrier)


def _extend_set_timeout() -> None:
    original = dist.distributed_c10d._set_pg_timeout

    @functools.wraps(original)
    def set_timeout(timeout: timedelta, group: Any = None) -> None:
        process_group = group or dist.group.WORLD
        if isinstance(process_group, ProcessGroup):
            process_group.set_timeout(timeout)
        else:
            original(timeout, group)

    replace("_set_pg_timeout", set_timeout)
