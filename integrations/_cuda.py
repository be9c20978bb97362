"""A stand-in for CUDA, for programs that name it outright.

Megatron does so in hundreds of places. Here the CPU answers to that name, while
`torch.cuda.is_available()` stays false, so code that asks first still takes its CPU path.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import time
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.jit._builtins
import torch.utils.data

from pycoll.integrations._children import repeat_in_children

_CPU = torch.device("cpu")

_FACTORIES = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "randint"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("tensor", "as_tensor", "arange", "linspace", "eye", "randperm"),
)


@functools.cache
def stand_in_for_cuda() -> None:
    """For the rest of the process, and in the children that it spawns."""
    _let_torch_note_the_originals()
    _answer_device_queries()
    _place_tensors_on_cpu()
    _share_the_cpu_generator()
    _keep_data_loaders_off_the_generator()
    # Some versions of DeepSpeed take any count of devices for a sign of GPUs.
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    repeat_in_children(stand_in_for_cuda)


def _let_torch_note_the_originals() -> None:
    """`with torch.device(...)` and `torch.compile` know torch's functions by identity."""
    if torch.__version__ >= "2.0":
        importlib.import_module("torch.utils._device")._device_constructors()
        importlib.import_module("torch._dynamo")


def replace(owner: object, **replacements: object) -> None:
    """Refuse to set a name that is gone: some workarounds would otherwise fail in silence."""
    for name, replacement in replacements.items():
        if not hasattr(owner, name):
            raise RuntimeError(
                f"{owner!r} has no {name!r}, which pycoll must replace to run Megatron on CPUs. "
                "Install one of the versions in docs/megatron.md."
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
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Megatron asks for CUDA_DEVICE_MAX_CONNECTIONS=1 below generation 10.
    properties = types.SimpleNamespace(
        name="CPU", gcnArchName="CPU", major=10, minor=0, total_memory=memory
    )
    replace(
        torch.cuda,
        current_device=lambda: _CPU,
        device_count=lambda: int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        # A function each, because torch.compile refuses one function under two names.
        set_device=lambda device: None,
        set_stream=lambda stream: None,
        synchronize=lambda device=None: None,
        get_device_properties=lambda device=None: properties,
        get_device_capability=lambda device=None: (properties.major, properties.minor),
        Event=_Event,
        Stream=_Stream,
        current_stream=lambda device=None: stream,
        default_stream=lambda device=None: stream,
        stream=lambda stream: contextlib.nullcontext(),
        is_current_stream_capturing=lambda: False,
    )
    replace(torch.Tensor, record_stream=_do_nothing)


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
    # TorchScript knows factories by identity, so introduce the wrappers to it.
    for name in _FACTORIES:
        factory = _creating_on_cpu(getattr(torch, name))
        torch.jit._builtins._register_builtin(factory, f"aten::{name}")
        replace(torch, **{name: factory})

    move: Callable[..., torch.Tensor] = torch.Tensor.to

    def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if args and _names_cuda(args[0]):
            args = (_CPU, *args[1:])
        elif _names_cuda(kwargs.get("device")):
            kwargs["device"] = _CPU
        return move(tensor, *args, **kwargs)

    def stay(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return tensor

    replace(torch.Tensor, to=to, cuda=stay, pin_memory=stay)
    # Megatron-LM's scripts build small tensors as torch.cuda.LongTensor([...]).
    kinds = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Byte", "Bool")
    replace(torch.cuda, **{f"{kind}Tensor": getattr(torch, f"{kind}Tensor") for kind in kinds})


def set_rng_state(new_state: torch.Tensor, device: object = None, graph_safe: bool = False) -> None:
    torch.default_generator.set_state(new_state)


def _share_the_cpu_generator() -> None:
    """Dropout draws from the CPU's generator, so that is the one to seed and fork."""
    generator = torch.default_generator
    for module in (torch.cuda, torch.cuda.random):
        replace(
            module,
            manual_seed=lambda seed: generator.manual_seed(int(seed)),
            initial_seed=lambda: generator.initial_seed(),
            get_rng_state=lambda device=None: generator.get_state(),
            set_rng_state=lambda new_state, device=None: set_rng_state(new_state),
        )


def _keep_data_loaders_off_the_generator() -> None:
    """A loader draws its seed from the CPU's generator, which on a GPU leaves dropout alone.

    Here that would give other masks to the tensor-parallel ranks that load no data, and to a run
    that resumes.
    """
    iterate = torch.utils.data.DataLoader.__iter__

    @functools.wraps(iterate)
    def iterate_aside(loader: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            return iterate(loader)

    replace(torch.utils.data.DataLoader, __iter__=iterate_aside)
