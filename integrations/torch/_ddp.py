"""Data-parallel training with gradient buckets planned from measurements."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import pycoll
from pycoll._integration import write_atomically
from pycoll.integrations._buckets import BucketPlan
from pycoll.integrations._buckets.plan_file import dump_plan
from pycoll.integrations._buckets.report import describe, draw
from pycoll.integrations.torch._backend import group_of
from pycoll.integrations.torch._ddp_planning import RECORDED_STEPS, load_plan, suggest
from pycoll.integrations.torch._ddp_reducer import Reducer
from pycoll.integrations.torch._ddp_state import broadcast_tensors, check_same_model

_REMEDIES = {
    "bucket_cap_mb": "Leave it out: bucket sizes are planned from measurements.",
    "device_ids": "Leave it out: pycoll trains on CPUs.",
    "output_device": "Leave it out: pycoll trains on CPUs.",
    "device_mesh": "Pass process_group=device_mesh.get_group().",
    "gradient_as_bucket_view": "Leave it out: gradients always live in their buckets.",
    "static_graph": "Leave it out, and pass find_unused_parameters=True if some are unused.",
}


class DistributedDataParallel(nn.Module):
    """A replacement for torch's class of this name, on a pycoll process group.

    The first steps record when each gradient is ready. The buckets that end a step earliest are
    used from then on. `bucket_plan` names a file from `save_bucket_plan` to use from the start.

    Gradients are views of the buckets, as with torch's `gradient_as_bucket_view=True`. torch's
    other arguments are accepted at their default values only.

    Raises:
        ValueError: an argument or a parameter is not supported, or the plan is another model's.
        MismatchError: the ranks' models or arguments differ.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        process_group: Any = None,
        find_unused_parameters: bool = False,
        broadcast_buffers: bool | None = None,
        forward_sync_buffers: bool | None = None,
        init_sync: bool = True,
        bucket_plan: str | os.PathLike[str] | None = None,
        **torch_arguments: Any,
    ) -> None:
        super().__init__()
        _refuse_unsupported(torch_arguments)
        self.module = module
        self.process_group = dist.group.WORLD if process_group is None else process_group
        self.find_unused_parameters = find_unused_parameters
        buffer_flags = (forward_sync_buffers, broadcast_buffers, True)
        self.broadcast_buffers = next(flag for flag in buffer_flags if flag is not None)
        self.require_backward_grad_sync = True
        self._buffers_are_due = True
        self._ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))

        group = group_of(self.process_group)
        _check_parameters(module, self._shared_parameters())
        state: dict[str, torch.Tensor] = dict(self._shared_parameters())
        if self.broadcast_buffers or forward_sync_buffers is not None:
            state.update(self._shared_buffers())
        arguments = {
            "find_unused_parameters": find_unused_parameters,
            "broadcast_buffers": self.broadcast_buffers,
            "init_sync": init_sync,
            "bucket_plan given": bucket_plan is not None,
        }
        check_same_model(group, state, arguments)
        if init_sync:
            broadcast_tensors(group, state.values())
        self._reducer: Reducer | None = self._new_reducer(
            None if bucket_plan is None else load_plan(group, bucket_plan)
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        syncing = torch.is_grad_enabled() and self.require_backward_grad_sync
        if self.broadcast_buffers and self._buffers_are_due:
            broadcast_tensors(group_of(self.process_group), self._shared_buffers().values())
        output = self.module(*args, **kwargs)
        self._buffers_are_due = syncing
        if torch.is_grad_enabled():
            if self._reducer is None:
                self._reducer = self._new_reducer(None)
            self._reducer.expect_backward(output, syncing)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Only accumulate the gradients of the forward passes made inside."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def save_bucket_plan(self, path: str | os.PathLike[str]) -> None:
        """Write the plan for `bucket_plan=`. Not collective: call it on one rank."""
        write_atomically(path, dump_plan(self._planned()[1]))

    def bucket_report(self, plot: str | os.PathLike[str] | None = None) -> str:
        """Describe the buckets and this rank's last step, and draw them to the file `plot`.

        Not collective. The text ends with bucket sizes for DeepSpeed and Megatron.
        """
        reducer, plan = self._planned()
        if plot is not None:
            draw(plan, reducer.last_step, Path(plot))
        return describe(plan, reducer.last_step, suggest(group_of(self.process_group), plan))

    def __getstate__(self) -> dict[str, Any]:
        """A copy joins the default group, and plans its own buckets if it is ever trained."""
        if self.process_group is not dist.group.WORLD:
            raise TypeError("only a model on the default group can be copied; copy its .module")
        return {**self.__dict__, "process_group": None, "_reducer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "process_group": dist.group.WORLD})  # type: ignore[no-untyped-call]

    def _new_reducer(self, plan: BucketPlan | None) -> Reducer:
        parameters = self._shared_parameters()
        return Reducer(self.process_group, parameters, self.find_unused_parameters, plan)

    def _planned(self) -> tuple[Reducer, BucketPlan]:
        if self._reducer is None or self._reducer.plan is None:
            raise pycoll.Error(
                f"there is no bucket plan yet. Train for {RECORDED_STEPS} synchronised steps first."
            )
        return self._reducer, self._reducer.plan

    def _shared_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.module.named_parameters() if name not in self._ignored}

    def _shared_buffers(self) -> dict[str, torch.Tensor]:
        return {name: b for name, b in self.module.named_buffers() if name not in self._ignored}


def _refuse_unsupported(arguments: Mapping[str, Any]) -> None:
    known = inspect.signature(nn.parallel.DistributedDataParallel).parameters
    for name, value in arguments.items():
        if name not in known:
            raise TypeError(f"DistributedDataParallel has no argument {name!r}")
        supported = True if name == "gradient_as_bucket_view" else known[name].default
        if type(value) is not type(supported) or value != supported:
            remedy = _REMEDIES.get(name, "Leave it out, or use torch's class on this backend.")
            raise ValueError(
                f"pycoll's DistributedDataParallel does not support {name}={value!r}. {remedy}"
            )


def _check_parameters(module: nn.Module, parameters: Mapping[str, nn.Parameter]) -> None:
    for name, parameter in parameters.items():
        if isinstance(parameter, nn.UninitializedParameter):
            raise ValueError(f"{name} is not initialised. Run one forward pass before wrapping.")
        if parameter.device.type != "cpu" or parameter.layout is not torch.strided:
            raise ValueError(
                f"{name} is {parameter.layout} on {parameter.device}. Use dense CPU parameters."
            )
    trained = {id(parameter) for parameter in parameters.values() if parameter.requires_grad}
    if not trained:
        raise ValueError("no parameter requires a gradient, so the model needs no wrapping")
    for name, layer in module.named_modules():
        is_embedding = isinstance(layer, (nn.Embedding, nn.EmbeddingBag))
        if is_embedding and layer.sparse and id(layer.weight) in trained:
            raise ValueError(f"the embedding {name!r} has sparse gradients. Pass sparse=False.")
