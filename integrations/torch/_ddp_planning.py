"""From the ranks' recorded times, or from a file, to one plan that all of them hold."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from errno import EIO
from pathlib import Path

import numpy as np
import torch

import pycoll
from pycoll._integration import predict_seconds
from pycoll.integrations._buckets import BucketPlan, Cost, Gradient, plan_buckets
from pycoll.integrations._buckets.plan_file import dump_plan, parse_plan
from pycoll.integrations._buckets.suggest import Suggestion, suggest_settings
from pycoll.integrations.torch._ddp_state import broadcast_bytes
from pycoll.integrations.torch._tensors import Array

RECORDED_STEPS = 4
_CALL_S = 30e-6  # roughly what Python adds to a bucket, which the cost model does not see


def plan_from_times(
    group: pycoll.Group, gradients: Sequence[Gradient], times: Sequence[Array]
) -> BucketPlan:
    """`times` holds, for each recorded step, each gradient's ready time and copy time."""
    typical = np.median(times[1:], axis=0)  # the first step is slowed by page faults
    pycoll.allreduce(group, typical, op="max")  # a bucket waits for its slowest rank
    text = ""
    if group.rank == 0:
        timed = [
            replace(gradient, ready_s=ready_s, copy_s=copy_s)
            for gradient, (ready_s, copy_s) in zip(gradients, typical.tolist())
        ]
        text = dump_plan(plan_buckets(timed, _cost(group)))
    return parse_plan(broadcast_bytes(group, text.encode()), "the plan from rank 0")


def load_plan(group: pycoll.Group, path: str | os.PathLike[str]) -> BucketPlan:
    """Only rank 0 reads the file, and every rank raises what it found wrong."""
    content, errno = b"", np.zeros(1, np.int64)
    if group.rank == 0:
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            errno[0] = error.errno or EIO
    pycoll.broadcast(group, errno)
    if errno.item():
        raise OSError(errno.item(), os.strerror(errno.item()), os.fspath(path))
    return parse_plan(broadcast_bytes(group, content), os.fspath(path))


def suggest(group: pycoll.Group, plan: BucketPlan) -> list[Suggestion]:
    dtypes = {gradient.dtype for gradient in plan.gradients}
    itemsizes = {name: torch.empty(0, dtype=getattr(torch, name)).element_size() for name in dtypes}
    return suggest_settings(plan.gradients, _cost(group), itemsizes)


def _cost(group: pycoll.Group) -> Cost:
    return lambda nbytes, dtype: _CALL_S + predict_seconds(group, nbytes, dtype)
