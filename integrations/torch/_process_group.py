"""A torch process group on a pycoll group: torch's method names and argument layouts."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import pycoll
from pycoll._integration import reject, set_timeout
from pycoll.integrations.torch import _collectives as collectives
from pycoll.integrations.torch import _dispatcher
from pycoll.integrations.torch._collectives import OPS_BY_NUMBER, op_name, user_tag
from pycoll.integrations.torch._dispatcher import (
    IS_RECENT_TORCH,
    hide_from_compiler,
    is_profiling,
    modes_in_force,
)
from pycoll.integrations.torch._patching import BACKEND
from pycoll.integrations.torch._tensors import LazyViews, as_array, tensors_in
from pycoll.integrations.torch._work import Work

T = TypeVar("T")
Tensors = list[Tensor]

_AllgatherOptions = getattr(c10d, "AllgatherOptions", object)
_TORCHS_FUNCTIONS = vars(dist.distributed_c10d)
_ALL_REDUCE_CODE = inspect.unwrap(dist.all_reduce).__code__

# The names that methods had before torch 2.13.
_FORMER_NAMES = {
    "all_gather_single": "_allgather_base",
    "reduce_scatter_single": "_reduce_scatter_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
}


def _call(name: str, default_options: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a torch method of one that takes a `Work`, the operands and torch's options.

    `name` is the call's in errors and profiles, as gloo spells it.
    """

    def decorate(method: Callable[..., Any]) -> Any:
        operand_count = method.__code__.co_argcount - (3 if default_options else 2)
        torch_name = method.__name__
        if not hasattr(dist.ProcessGroup, torch_name):
            torch_name = _FORMER_NAMES.get(torch_name, torch_name)

        def start(self: ProcessGroup, args: Sequence[Any]) -> Work:
            blocking = not getattr(args[-1], "asyncOp", True)
            work = Work(self.group, name, blocking, getattr(args[-1], "timeout", None))
            try:
                views = LazyViews(tensors_in(args))
                if views.pairs:
                    work.outputs = list(method(self, work, *views.replace(list(args))))
                    work.then(functools.partial(views.write_back, work.outputs))
                else:
                    work.outputs = method(self, work, *args)
            except (TypeError, ValueError) as error:
                if default_options and error is not work.refusal:
                    reject(self.group, error)  # so that the other ranks do not wait for this one
                raise
            work.seal()
            if self._batch is not None:
                self._batch.append(work)
            return work

        def carry_out(self: ProcessGroup, args: Sequence[Any]) -> Work:
            if not is_profiling():
                return start(self, args)
            with torch.autograd.profiler.record_function(f"{BACKEND}:{name}") as event:
                work = start(self, args)
                if not work.is_completed():
                    event._call_end_callbacks_on_future(work.get_future())
            return work

        @functools.wraps(method)
        def call(self: ProcessGroup, *args: Any, opts: Any = None) -> Any:
            if opts is not None:
                args = (*args, opts)
            if _dispatcher.is_needed(tensors_in(args)):
                return _dispatcher.dispatch(self, torch_name, args)
            if default_options and len(args) == operand_count:
                args = (*args, default_options())
            work = carry_out(self, args)
            if IS_RECENT_TORCH or sys._getframe(1).f_globals is _TORCHS_FUNCTIONS:
                return work
            return work.for_cpp()

        call.carry_out = carry_out  # type: ignore[attr-defined]
        hide_from_compiler(call)
        return call

    return decorate


def _short_when_plain(general: Any) -> Any:
    """Give `dist.all_reduce` of an ordinary tensor straight to pycoll.

    Making a `Work` takes longer than a small allreduce, and a blocking call would only drop it.
    """

    @functools.wraps(general)
    def allreduce(self: ProcessGroup, tensors: Any, opts: Any = None) -> Any:
        caller = sys._getframe().f_back  # None on a thread of torch's own
        if caller and caller.f_code is _ALL_REDUCE_CODE and not opts.asyncOp:
            tensor = tensors[0]
            op = OPS_BY_NUMBER.get(hash(opts.reduceOp))  # its number, in the fewest steps
            if (
                op
                and type(tensor) is Tensor
                and tensor.is_cpu
                and tensor.layout is torch.strided
                and not (tensor.is_neg() or modes_in_force() or is_profiling())
            ):
                # Tensor-parallel layers reduce activations that require gradients.
                values = tensor.detach() if tensor.requires_grad else tensor
                pycoll.allreduce(self.group, values, op=op)
                return None
        return general(self, tensors, opts=opts)

    hide_from_compiler(allreduce)
    return allreduce if IS_RECENT_TORCH else general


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
        if IS_RECENT_TORCH:
            _dispatcher.install_kernels(ProcessGroup)

    @_short_when_plain
    @_call("all_reduce", c10d.AllreduceOptions)
    def allreduce(self, work: Work, tensors: Tensor | Tensors, opts: Any) -> Tensors:
        return collectives.allreduce(work, [_only(_listed(tensors))], _op(opts))

    @_call("all_reduce", c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, work: Work, tensors: Tensors, opts: Any) -> Tensors:
        return collectives.allreduce(work, tensors, _op(opts))

    @_call("reduce", c10d.ReduceOptions)
    def reduce(self, work: Work, tensors: Tensors, opts: Any) -> Tensors:
        return collectives.reduce(work, _only(tensors), _op(opts), _root(opts))

    @_call("broadcast", c10d.BroadcastOptions)
    def broadcast(self, work: Work, tensors: Tensor | Tensors, opts: Any) -> Tensors:
        return collectives.broadcast(work, _only(_listed(tensors)), _root(opts))

    @_call("all_gather", _AllgatherOptions)
    def allgather(self, work: Work, outputs: Any, inputs: Tensor | Tensors, opts: Any) -> Tensors:
        if isinstance(inputs, Tensor):
            return collectives.allgather_list(work, outputs, inputs)
        return collectives.allgather_list(work, _only(outputs), _only(inputs))

    @_call("all_gather", _AllgatherOptions)
    def allgather_coalesced(
        self, work: Work, outputs: list[Tensors], inputs: Tensors, opts: Any
    ) -> Tensors:
        for rank, row in enumerate(outputs):
            if len(row) != len(inputs):
                raise ValueError(
                    f"the output list of rank {rank} has {len(row)} tensors. "
                    f"Pass one for each of the {len(inputs)} inputs."
                )
        work.expect_calls(len(inputs))
        for index, tensor in enumerate(inputs):
            collectives.allgather_list(work, [row[index] for row in outputs], tensor)
        return [output for row in outputs for output in row]

    @_call("all_gather", _AllgatherOptions)
    def all_gather_single(self, work: Work, output: Tensor, tensor: Tensor, opts: Any) -> Tensors:
        return collectives.allgather(work, [output], [tensor])

    @_call("all_gather", _AllgatherOptions)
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

    @_call("reduce_scatter", c10d.ReduceScatterOptions)
    def reduce_scatter_single_coalesced(
        self, work: Work, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Tensors:
        return collectives.reduce_scatter(work, outputs, inputs, _op(opts))

    @_call("gather", c10d.GatherOptions)
    def gather(self, work: Work, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Tensors:
        return collectives.gather(work, _only(outputs or [[]]), _only(inputs), _root(opts))

    @_call("gather", c10d.GatherOptions)
    def gather_single(self, work: Work, output: Tensor, tensor: Tensor, opts: Any) -> Tensors:
        return collectives.gather_single(work, output, tensor, _root(opts))

    @_call("scatter", c10d.ScatterOptions)
    def scatter(self, work: Work, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Tensors:
        return collectives.scatter(work, _only(outputs), _only(inputs or [[]]), _root(opts))

    @_call("all_to_all", c10d.AllToAllOptions)
    def alltoall(self, work: Work, outputs: Tensors, inputs: Tensors, opts: Any) -> Tensors:
        return collectives.alltoall_list(work, outputs, inputs)

    @_call("all_to_all", c10d.AllToAllOptions)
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
        work.run("barrier")
        return []

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """The group's own timeout names all the late ranks, so it stands in for `timeout`."""
        if not timeout or timeout <= timedelta(0):
            pycoll.barrier(self.group)
            return
        former_s = set_timeout(self.group, timeout.total_seconds())
        try:
            pycoll.barrier(self.group)
        finally:
            set_timeout(self.group, former_s)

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

    def _start_coalescing(self, *_: Any) -> None:
        self._batch = []

    def _end_coalescing(self, *_: Any) -> Work:
        batch, self._batch = self._batch, None
        work = Work(self.group, "a batch of calls", blocking=False)
        work.include(batch or [])
        work.seal()
        return work

    def set_timeout(self, timeout: timedelta) -> None:
        set_timeout(self.group, timeout.total_seconds())

    _set_default_timeout = set_timeout

    def shutdown(self) -> None:
        self._release(self)

    abort = shutdown

    # torch keeps the following in a C++ backend, which a Python group does not have.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    supports_coalescing = supports_splitting = supports_time_estimate = False

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def _get_backend(self, device: torch.device) -> Any:
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"pycoll carries CPU tensors only, and has no backend for {device}")
        return self

    get_backend = _get_backend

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


# A torch that knows the new name turns the former one into it.
for _name, _former_name in _FORMER_NAMES.items():
    if not hasattr(dist.ProcessGroup, _name):
        setattr(ProcessGroup, _former_name, getattr(ProcessGroup, _name))
