"""The way through torch's dispatcher, which a Python process group otherwise bypasses.

Fake tensors, tensor subclasses, `CommDebugMode` and the profiler all act on the `c10d` operators.
A call that one of them must see goes to torch's base class, which calls the operator, whose kernel
here brings it back. Every other call is spared that detour.
"""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from pycoll.integrations.torch._tensors import is_lazy_view
from pycoll.integrations.torch._work import Work

# torch 2.8 brought `asyncOp`. By then it also kept a Python Work alive while C++ held it, and let
# Python write kernels for these operators.
IS_RECENT_TORCH = hasattr(c10d.AllreduceOptions, "asyncOp")

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
modes_in_force = getattr(torch._C, "_len_torch_dispatch_stack", int)
is_profiling = torch._C._autograd._profiler_enabled

# The method that serves each operator.
_METHODS = {
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "broadcast_": "broadcast",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "gather_": "gather",
    "gather_into_tensor_": "gather_single",
    "scatter_": "scatter",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "barrier": "barrier",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
}
_FURTHER_OPERANDS = ("output_split_sizes", "input_split_sizes", "dst", "src", "tag")

_this_thread = threading.local()


class _Options(NamedTuple):
    """An operator's arguments, under the names that torch's options have for them."""

    reduceOp: int | None
    rootRank: int | None
    asyncOp: bool
    timeout: timedelta


def is_needed(tensors: Sequence[torch.Tensor]) -> bool:
    if not IS_RECENT_TORCH:
        return False
    if any(type(tensor) not in PLAIN_TYPES or tensor.is_meta for tensor in tensors):
        return True
    # The dispatcher would hand us a copy of a lazy view, and drop what we write to it.
    return bool(modes_in_force() or is_profiling()) and not any(map(is_lazy_view, tensors))


def dispatch(process_group: dist.ProcessGroup, method: str, args: Sequence[Any]) -> Any:
    """Make a call through its operator. The work is ours, unless a mode has made up its own."""
    outer = getattr(_this_thread, "works", None)
    _this_thread.works = []  # keeps their Python halves alive while only C++ holds them
    try:
        return _caller_of_base(method)(process_group, *args)
    finally:
        _this_thread.works = outer


@functools.cache
def _caller_of_base(method: str) -> Callable[..., Any]:
    """pybind11 calls an override again, unless it is called from a function of the same name."""
    base = getattr(dist.ProcessGroup, method)

    def call(self: dist.ProcessGroup, *args: Any) -> Any:
        return base(self, *args)

    name = "recvAnysource" if method == "recv_anysource" else method
    code = call.__code__.replace(co_name=name)
    return types.FunctionType(code, globals(), name, None, call.__closure__)


@functools.cache
def install_kernels(our_class: type) -> object:
    """Serve the operators for the groups of `our_class`. The cache keeps the library alive."""
    hide_from_compiler(_kernel)
    library = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call, unused-ignore]
    for name, method in _METHODS.items():
        if hasattr(torch.ops.c10d, name):
            operator = getattr(torch.ops.c10d, name).default
            kernel = functools.partial(_kernel, our_class, operator, method)
            # The last key before the device's own, whose kernel other backends still need.
            library.impl(name, kernel, "BackendSelect", with_keyset=True)  # type: ignore[no-untyped-call]
    return library


def _kernel(our_class: type, operator: Any, method: str, keys: Any, *args: Any) -> Any:
    schema = operator._schema
    names = [argument.name for argument in schema.arguments]
    group_at = names.index("process_group")
    process_group: Any = dist.ProcessGroup.unbox(args[group_at])
    if not isinstance(process_group, our_class) or keys.has(torch._C.DispatchKey.Meta):
        return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args)

    given = dict(zip(names, args))  # torch leaves out those at the end that have their default
    operands = [] if method == "barrier" else list(args[:group_at])
    operands += [given[name] for name in _FURTHER_OPERANDS if name in given]
    if "async_op" in names:
        operands.append(
            _Options(
                given["reduce_op"].op() if "reduce_op" in given else None,
                given.get("root_rank"),
                given.get("async_op", True),
                timedelta(milliseconds=given.get("timeout", -1)),
            )
        )
    work: Work = getattr(type(process_group), method).carry_out(process_group, operands)
    works = getattr(_this_thread, "works", None)
    if works is None:
        boxed = work.for_cpp().boxed()
    else:
        works.append(work)
        boxed = work.boxed()
    return (args[0], boxed) if len(schema.returns) == 2 else boxed


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Keep `torch.compile` out of a function that torch's C++ calls, and of all that it calls.

    `torch.compiler.disable` would import the compiler, for seconds, and slow every call.
    """
    frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
