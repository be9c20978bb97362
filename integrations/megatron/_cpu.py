"""Every workaround that megatron-core needs on a machine without CUDA.

Megatron names CUDA outright in hundreds of places. Here the CPU answers to that name, while
`torch.cuda.is_available()` stays false, so code that asks first still takes its CPU path.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device
from megatron.core.tensor_parallel import random as megatron_random
from megatron.core.transformer.moe import moe_utils, token_dispatcher
from megatron.core.transformer.torch_norm import WrappedTorchNorm

_CPU = torch.device("cpu")

_FACTORIES = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "randint"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("tensor", "as_tensor", "arange", "linspace", "eye", "randperm"),
)


def stand_in_for_cuda() -> None:
    """Apply every workaround, for the rest of the process."""
    _answer_device_queries()
    _place_tensors_on_cpu()
    _share_the_cpu_generator()
    _pass_optimizer_type_checks()
    _allow_sequence_parallel_norms()
    _route_experts_on_cpu()


def _replace(owner: object, **replacements: object) -> None:
    """Refuse to set a name that is gone: some workarounds would otherwise fail in silence."""
    for name, replacement in replacements.items():
        if not hasattr(owner, name):
            raise RuntimeError(
                f"{owner!r} has no {name!r}, which pycoll must replace to run Megatron on CPUs. "
                "Install one of the torch and megatron-core versions in docs/megatron.md."
            )
        setattr(owner, name, replacement)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _Event:
    """CPU work is complete when its call returns, so an event is just a time."""

    wait = synchronize = _do_nothing

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time_s = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: _Event) -> float:
        return 1e3 * (end_event._time_s - self._time_s)


class _Stream:
    """CPU work runs in program order, which meets any order that streams can ask for."""

    __init__ = wait_stream = wait_event = synchronize = _do_nothing

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


def _answer_device_queries() -> None:
    stream = _Stream()
    _replace(
        torch.cuda,
        current_device=lambda: _CPU,
        device_count=lambda: int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        set_device=_do_nothing,
        synchronize=_do_nothing,
        Event=_Event,
        Stream=_Stream,
        current_stream=lambda device=None: stream,
        default_stream=lambda device=None: stream,
        stream=lambda stream: contextlib.nullcontext(),
        is_current_stream_capturing=lambda: False,
    )
    _replace(torch.Tensor, record_stream=_do_nothing)


def _names_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return type(device) is int or (isinstance(device, str) and device.startswith("cuda"))


def _creating_on_cpu(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(factory)
    def create(*args: Any, **kwargs: Any) -> torch.Tensor:
        if _names_cuda(kwargs.get("device")):
            kwargs["device"] = _CPU
        kwargs.pop("pin_memory", None)
        return factory(*args, **kwargs)

    return create


def _place_tensors_on_cpu() -> None:
    # A TorchFunctionMode would be shorter, but it taxes every operator and holds for one thread.
    # `with torch.device(...)` and TorchScript know factories by identity, so let the first note
    # the originals now, and introduce the wrappers to the second.
    torch.utils._device._device_constructors()  # type: ignore[no-untyped-call, unused-ignore]
    for name in _FACTORIES:
        factory = _creating_on_cpu(getattr(torch, name))
        torch.jit._builtins._register_builtin(factory, f"aten::{name}")
        _replace(torch, **{name: factory})

    move: Callable[..., torch.Tensor] = torch.Tensor.to

    def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if args and _names_cuda(args[0]):
            args = (_CPU, *args[1:])
        elif _names_cuda(kwargs.get("device")):
            kwargs["device"] = _CPU
        return move(tensor, *args, **kwargs)

    def stay(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return tensor

    _replace(torch.Tensor, to=to, cuda=stay, pin_memory=stay)
    # Megatron-LM's scripts build small tensors as torch.cuda.LongTensor([...]).
    kinds = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Byte", "Bool")
    _replace(torch.cuda, **{f"{kind}Tensor": getattr(torch, f"{kind}Tensor") for kind in kinds})


def _share_the_cpu_generator() -> None:
    """Dropout draws from the CPU's generator, so that is the one Megatron must seed and fork."""
    generator = torch.default_generator

    def get_state(device: object = None) -> torch.Tensor:
        return generator.get_state()

    def set_state(new_state: torch.Tensor, device: object = None, graph_safe: bool = False) -> None:
        generator.set_state(new_state)

    for module in (torch.cuda, torch.cuda.random):
        _replace(
            module,
            manual_seed=lambda seed: generator.manual_seed(int(seed)),
            initial_seed=generator.initial_seed,
            get_rng_state=get_state,
            set_rng_state=set_state,
        )
    # Megatron's own setter waits for CUDA to start, so without CUDA it does nothing, silently.
    _replace(megatron_random, _set_cuda_rng_state=set_state)
    logging.getLogger(megatron_random.__name__).addFilter(
        lambda record: not record.getMessage().startswith("CPU RNG state changed")
    )


def _pass_optimizer_type_checks() -> None:
    """The optimizers accept only names like "torch.cuda.FloatTensor". Others get the truth."""
    true_type: Callable[..., Any] = torch.Tensor.type

    def type_for_caller(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = true_type(tensor, *args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(result, str) and caller.startswith("megatron.core.optimizer"):
            return result.replace("torch.", "torch.cuda.")
        return result

    _replace(torch.Tensor, type=type_for_caller)


def _allow_sequence_parallel_norms() -> None:
    """Only the CUDA norms mark their parameters as needing a sum over the sequence's shards."""
    build = WrappedTorchNorm.__new__

    def build_marked(cls: type, config: Any, *args: Any, **kwargs: Any) -> Any:
        unsharded = copy.copy(config)
        unsharded.sequence_parallel = False
        norm = build(cls, unsharded, *args, **kwargs)
        for parameter in norm.parameters():
            parameter.sequence_parallel = config.sequence_parallel
        return norm

    _replace(WrappedTorchNorm, __new__=staticmethod(build_marked))


def _route_experts_on_cpu() -> None:
    # The router of 0.16 reads a name that only importing Transformer Engine defines.
    vars(moe_utils).setdefault("te_general_gemm", None)

    # Token counts become the arrays that alltoall accepts only on their way from a GPU.
    def fetch(tensor: Any, as_numpy: bool = False, record_stream: bool = False) -> Any:
        return tensor.numpy() if as_numpy and torch.is_tensor(tensor) else tensor

    _replace(token_dispatcher, maybe_move_tensor_to_cpu=fetch)
