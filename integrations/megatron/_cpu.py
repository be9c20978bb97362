"""What Megatron's own modules need on a machine without CUDA, beside the stand-in for it.

Each is adapted when it is imported. Megatron-LM, megatron-core and the forks each have only some.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import logging
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch

from pycoll.integrations._children import repeat_in_children
from pycoll.integrations._cuda import replace, set_rng_state, stand_in_for_cuda
from pycoll.integrations._imports import after_import, around_import
from pycoll.integrations.megatron._flags import check_flags

# Every script imports these modules, but a language model on CPUs never uses their packages.
_TRITON = ("triton", "triton.language")
_TORCHVISION = ("torchvision", "torchvision.datasets", "torchvision.transforms")
_NEEDLESS_IMPORTS = {
    "megatron.core.transformer.custom_layers.batch_invariant_kernels": _TRITON,
    "megatron.core.inference.contexts.attention_context.triton.tensor_ops": _TRITON,
    "megatron.model.vision.knn_monitor": _TORCHVISION,
}


@functools.cache
def adapt_to_cpus() -> None:
    """Apply every workaround, for the rest of the process and in the children that it spawns."""
    stand_in_for_cuda()
    repeat_in_children(adapt_to_cpus)
    _pass_type_checks()
    for name, packages in _NEEDLESS_IMPORTS.items():
        around_import(name, functools.partial(_doing_without, packages))
    for name, adapt in {
        "megatron.arguments": check_flags,
        "megatron.core.optimizer.distrib_optimizer": _resume_on_torchs_adam,
        "megatron.core.tensor_parallel.random": _fork_the_cpu_generator,
        "megatron.core.transformer.moe.moe_utils": _define_missing_gemm,
        "megatron.core.transformer.moe.token_dispatcher": _convert_token_counts,
        "megatron.core.transformer.torch_norm": _allow_sequence_parallel_norms,
        "megatron.legacy.fused_kernels": _build_no_kernels,
        "megatron.mpu.random": _fork_the_cpu_generator,
        "megatron.training.arguments": check_flags,
        "megatron.training.initialize": _start_without_cuda,
    }.items():
        after_import(name, adapt)


class _Absent(ModuleType):
    """A missing package, and all that is in it. It serves for definitions, and fails when used."""

    is_being_imported = True

    def __getattr__(self, name: str) -> _Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        return self()

    def __call__(self, *args: Any, **kwargs: Any) -> _Absent:
        if not self.is_being_imported:
            raise ModuleNotFoundError(f"this part of Megatron needs {self.__name__}. Install it.")
        return self

    __getitem__ = __call__  # how a Triton kernel is launched

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type(self.__name__, (), {"__new__": self}),)


@contextlib.contextmanager
def _doing_without(modules: Sequence[str]) -> Iterator[None]:
    """Only for the moment: torch would use a Triton that it could import."""
    if importlib.util.find_spec(modules[0]):
        yield
        return
    absent = _Absent(modules[0])
    sys.modules.update(dict.fromkeys(modules, absent))
    try:
        yield
    finally:
        absent.is_being_imported = False
        for name in modules:
            del sys.modules[name]


class _TypeName(str):
    """Such as "torch.FloatTensor", which also answers to the same with a device in it."""

    def __eq__(self, other: object) -> bool:
        devices = ("torch.", "torch.cuda.", "torch.cpu.")
        return other in [self.replace("torch.", device) for device in devices]

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _pass_type_checks() -> None:
    """The optimizers accept only names like "torch.cuda.FloatTensor"."""
    true_type: Any = torch.Tensor.type

    def type_for_caller(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = true_type(tensor, *args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(result, str) and caller.startswith("megatron."):
            return _TypeName(result)
        return result

    replace(torch.Tensor, type=type_for_caller)


def _fork_the_cpu_generator(random: ModuleType) -> None:
    # Megatron's own setter waits for CUDA to start, so without CUDA it does nothing, silently.
    replace(random, _set_cuda_rng_state=set_rng_state)
    logging.getLogger(random.__name__).addFilter(
        lambda record: not record.getMessage().startswith("CPU RNG state changed")
    )


def _allow_sequence_parallel_norms(torch_norm: ModuleType) -> None:
    """Only the CUDA norms mark their parameters as needing a sum over the sequence's shards."""
    build = torch_norm.WrappedTorchNorm.__new__

    def build_marked(cls: type, config: Any, *args: Any, **kwargs: Any) -> Any:
        unsharded = copy.copy(config)
        unsharded.sequence_parallel = False
        norm = build(cls, unsharded, *args, **kwargs)
        for parameter in norm.parameters():
            parameter.sequence_parallel = config.sequence_parallel
        return norm

    replace(torch_norm.WrappedTorchNorm, __new__=staticmethod(build_marked))


def _resume_on_torchs_adam(distrib_optimizer: ModuleType) -> None:
    """Unlike Apex's, torch's Adam counts the steps of each parameter, and only from the first.

    The sharded optimizer reads those counters before it loads a checkpoint. It then gives all
    parameters the same one, and overwrites that with what it has read.
    """
    sharded = distrib_optimizer.DistributedOptimizer
    state_dict, load_state_dict = sharded.state_dict, sharded.load_state_dict

    def parameters_of(adam: Any) -> list[tuple[dict[str, Any], torch.Tensor]]:
        is_torchs = isinstance(adam, (torch.optim.Adam, torch.optim.AdamW))
        return [
            (group, each) for group in adam.param_groups if is_torchs for each in group["params"]
        ]

    @functools.wraps(state_dict)
    def state_dict_from_the_start(self: Any) -> Any:
        for _, parameter in parameters_of(self.optimizer):
            if not (state := self.optimizer.state[parameter]):
                state.update(
                    {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
                )
                state["step"] = torch.tensor(0.0)
        return state_dict(self)

    @functools.wraps(load_state_dict)
    def load_with_own_counters(self: Any, *args: Any, **kwargs: Any) -> None:
        with torch.no_grad():  # in float32, it writes to views of the model's own parameters
            load_state_dict(self, *args, **kwargs)
        for group, parameter in parameters_of(self.optimizer):
            if "step" in group:
                self.optimizer.state[parameter]["step"] = torch.tensor(float(group["step"]))

    replace(sharded, state_dict=state_dict_from_the_start, load_state_dict=load_with_own_counters)


def _define_missing_gemm(moe_utils: ModuleType) -> None:
    """The router of 0.16 reads a name that only importing Transformer Engine defines."""
    vars(moe_utils).setdefault("te_general_gemm", None)


def _convert_token_counts(token_dispatcher: ModuleType) -> None:
    """They become the arrays that alltoall accepts only on their way from a GPU."""

    def fetch(tensor: Any, as_numpy: bool = False, record_stream: bool = False) -> Any:
        return tensor.numpy() if as_numpy and torch.is_tensor(tensor) else tensor

    vars(token_dispatcher)["maybe_move_tensor_to_cpu"] = fetch


def _build_no_kernels(fused_kernels: ModuleType) -> None:
    replace(fused_kernels, load=lambda args: None)


def _start_without_cuda(initialize: ModuleType) -> None:
    starting = functools.partial(initialize.initialize_megatron, allow_no_cuda=True)
    replace(initialize, initialize_megatron=starting)
