"""A torch process group on a pycoll group: torch's method names and argument layouts."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import pycoll
from pycoll._integration import reject
from pycoll.integrations.torch import _collectives as collectives
from pycoll.integrations.torch._collectives import op_name, user_tag
from pycoll.integrations.torch._register import BACKEND
from pycoll.integrations.torch._tensors import as_array
from pycoll.integrations.torch._work import Work

T = TypeVar("T")
Tensors = list[Tensor]

# Older versions let a Python Work die while C++ still holds it, and DDP then hangs.
_CPP_KEEPS_PYTHON_WORK = hasattr(c10d.AllreduceOptions, "asyncOp")


def _call(name: str, default_options: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a torch method of one that takes a `Work`, the operands and torch's options."""

    def decorate(method: Callable[..., Any]) -> Any:
        operand_count = method.__code__.co_argcount - (3 if default_options else 2)

        @functools.wraps(method)
        def call(self: ProcessGroup, *args: Any, opts: Any = None) -> Any:
            blocking = False
            if default_options:
                if len(args) == operand_count:
                    args = (*args, opts or default_options())
                blocking = not getattr(args[-1], "asyncOp", True)
            work = Work(self.group, name, blocking)
            try:
                work.outputs = method(self, work, *args)
            except (TypeError, ValueError) as error:
                if default_options and error is not work.refusal:
                    reject(self.group, error)  # so that the other ranks do not wait for this one
                raise
            work.seal()
            if self._batch is not None:
                self._batch.append(work)
            if _CPP_KEEPS_PYTHON_WORK or sys._getframe(1).f_globals is vars(dist.distributed_c10d):
                return work
            return c10d._create_work_from_future(work.get_future())  # type: ignore[attr-defined]

        return call

    return decorate


def _only(items: list[T]) -> T:
    if len(items) != 1:
        raise ValueError(f"pycoll takes one tensor for each rank, not {len(items)}")
    return items[0]


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _op(opts: Any) -> str:
    """torch's methods also take a bare ReduceOp, or root, in place of their options."""
    return op_name(getattr(opts, "reduceOp", opts))


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts))


class ProcessGroup(dist.ProcessGroup):
    def __init__(self, group: pycoll.Group, release: Callable[[ProcessGroup], None]) -> None:
        super().__init__(group.rank, group.size)  # type: ignore[call-arg]
        self.group = group
        self._release = release
        self._batch: list[Work] | None = None
        self._name = ""
        self._description = ""

    @_call("allreduce", c10d.AllreduceOptions)
    def allreduce(self, work: Work, tensors: Tensor | Tensors, opts: Any) -> Tensors:
        return collectives.allreduce(work, [_only(_listed(tensors))], _op(opts))

    @_call("allreduce_coalesced", c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, work: Work, tensors: Tensors, opts: Any) -> Tensors:
        return collectives.allreduce(work, tensors, _op(opts))

    @_call("reduce", c10d.ReduceOptions)
    def reduce(self, work: Work, tensors: Tensors, opts: Any) -> Tensors:
        return collectives.reduce(work, _only(tensors), _op(opts), _root(opts))

    @_call("broadcast", c10d.BroadcastOptions)
    def broadcast(self, work: Work, tensors: Tensor | Tensors, opts: Any) -> Tensors:
        return collectives.broadcast(work, _only(_listed(tensors)), _root(opts))

    @_call("allgather", object)
    def allgather(self, work: Work, outputs: Any, inputs: Tensor | Tensors, opts: Any) -> Tensors:
        if isinstance(inputs, Tensor):
            return collectives.allgather_list(work, outputs, inputs)
        return collectives.allgather_list(work, _only(outputs), _only(inputs))

    @_call("allgather_coalesced", object)
    def allgather_coalesced(
        self, work: Work, outputs: list[Tensors], inputs: Tensors, opts: Any
    ) -> Tensors:
        for rank, row in enumerate(outputs):
            if len(row) != len(inputs):
                raise ValueError(
                    f"the output list of rank {rank} has {len(row)} tensors. "
                    f"Pass one for each of the {len(inputs)} inputs."
                )
        for index, tensor in enumerate(inputs):
            collectives.allgather_list(work, [row[index] for row in outputs], tensor)
        return [output for row in outputs for output in row]

    @_call("allgather", object)
    def all_gather_single(self, work: Work, output: Tensor, tensor: Tensor, opts: Any) -> Tensors:
        return collectives.allgather(work, [output], [tensor])

    @_call("allgather_coalesced", object)
    def all_gather_single_coalesced(
        self, work: Work, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Tensors:
        return collectives.allgather(work, outputs, inputs)

    @_call("reduce_scatter", c10d.ReduceScatterOptions)
    def reduce_scatter(self, work: Work, outputs: Any, inputs: Any, opts: Any) -> Tensors:
        if isinstance(outputs, Tensor):
            return collectives.reduce_scatter_list(work, outputs, inputs, _op(opts))
        return collectives.reduce_scatter_list(work, _only(outputs), _only(inputs), _op(opts))

    @_call("reduce_scatter", c10d.ReduceScatterOptions)
    def reduce_scatter_single(
        self, work: Work, output: Tensor, tensor: Tensor, opts: Any
    ) -> Tensors:
        return collectives.reduce_scatter(work, [output], [tensor], _op(opts))

    @_call("reduce_scatter_coalesced", c10d.ReduceScatterOptions)
    def reduce_scatter_single_coalesced(
        self, work: Work, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Tensors:
        return collectives.reduce_scatter(work, outputs, inputs, _op(opts))

    @_call("gather", c10d.GatherOptions)
    def gather(self, work: Work, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Tensors:
        return collectives.gather(work, _only(outputs or [[]]), _only(inputs), _root(opts))

    @_call("scatter", c10d.ScatterOptions)
    def scatter(self, work: Work, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Tensors:
        return collectives.scatter(work, _only(outputs), _only(inputs or [[]]), _root(opts))

    @_call("alltoall", c10d.AllToAllOptions)
    def alltoall(self, work: Work, outputs: Tensors, inputs: Tensors, opts: Any) -> Tensors:
        return collectives.alltoall_list(work, outputs, inputs)

    @_call("alltoall", c10d.AllToAllOptions)
    def all_to_all_single(
        self,
        work: Work,
        output: Tensor,
        tensor: Tensor,
        out_splits: list[int],
        splits: list[int],
        opts: Any,
    ) -> Tensors:
        return collectives.alltoall(work, output, tensor, out_splits, splits)

    @_call("barrier", c10d.BarrierOptions)
    def barrier(self, work: Work, opts: Any) -> Tensors:
        if opts.timeout > timedelta(0) and not getattr(opts, "asyncOp", True):
            self.monitored_barrier(opts.timeout)
        else:
            work.run("barrier")
        return []

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        work = Work(self.group, "barrier", blocking=False)
        work.run("barrier")
        work.wait(timeout)

    @_call("send")
    def send(self, work: Work, tensors: Tensors, dest: int, tag: int) -> Tensors:
        work.run("send", as_array(_only(tensors), opaque=True), dest, tag=user_tag(tag))
        return tensors

    @_call("recv")
    def recv(self, work: Work, tensors: Tensors, source: int, tag: int) -> Tensors:
        work.run("recv", as_array(_only(tensors), opaque=True), source, tag=user_tag(tag))
        return tensors

    @_call("recv")
    def recv_anysource(self, work: Work, tensors: Tensors, tag: int) -> Tensors:
        work.run("recv", as_array(_only(tensors), opaque=True), None, tag=user_tag(tag))
        return tensors

    # The names of earlier versions.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _start_coalescing(self, *_: Any) -> None:
        self._batch = []

    def _end_coalescing(self, *_: Any) -> Work:
        batch, self._batch = self._batch, None
        work = Work(self.group, "a batch of calls", blocking=False)
        work.include(batch or [])
        work.seal()
        return work

    def shutdown(self) -> None:
        self._release(self)

    abort = shutdown

    # torch keeps the following in a C++ backend, which a Python group does not have.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, desc: str) -> None:
        self._description = desc

    _get_backend_name = getBackendName
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)
