"""What each framework adds to the model's own arithmetic: copies, the optimizer and Python.

The passes over memory are counted from the operations that DeepSpeed 0.20 and megatron-core 0.16
dispatch in a step with gradient clipping. Python's share was timed on toy models, and about doubled
for the cold caches that real layers leave behind. The probe supplies the price of each.
"""

from __future__ import annotations

from dataclasses import dataclass

from pycoll._tools.estimate.layout import ZERO_REDUCE_BUCKET, Layout
from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.estimate.stages import HEAP_BLOCK_BYTES, Stage
from pycoll._tools.estimate.work import Work

_TENSORS_PER_LAYER = 12  # GPT-2's. Layers without biases have fewer, in as many modules.
_PYTHON_PER_CALL = 0.15  # toy layers that a tensor-parallel collective takes outside pycoll
_LOCKSTEP_WAIT = 0.04  # of the computation: at each such call, the faster ranks wait


@dataclass(frozen=True)
class _Habits:
    """Passes over a rank's gradients, and Python's time in units of the probe's toy layer."""

    sweeps_per_micro_batch: float
    sweeps_per_reduction: float
    shard_sweeps_per_step: float
    python_per_micro_batch: float
    python_per_tensor: float  # in each micro-batch
    python_per_step: float


_HABITS = {
    "ddp": _Habits(1, 0, 1.5, 1, 0.04, 0),
    "zero1": _Habits(1, 3, 6, 2, 0.08, 2),
    "zero2": _Habits(0, 4.5, 6, 2, 0.1, 2),
    "zero3": _Habits(0, 6, 6, 4, 0.75, 4),
    "megatron": _Habits(1, 1, 3, 1, 0.08, 2),
}


def reductions(layout: Layout) -> int:
    """How often in a step the gradients are reduced."""
    return layout.micro_batches if layout.strategy in ("zero2", "zero3") else 1


def per_micro_batch_s(work: Work, layout: Layout, stage: Stage) -> float:
    habits, rates = _HABITS[layout.strategy], work.rates
    nbytes = stage.parameters * ITEM_BYTES[work.dtype]
    tensors = max(stage.tensors, _TENSORS_PER_LAYER * stage.layers)
    toys = habits.python_per_micro_batch + habits.python_per_tensor * tensors
    sweeps_s = habits.sweeps_per_micro_batch * nbytes * rates.sweep_s_per_byte
    return sweeps_s + toys * rates.toy_layer_s


def lockstep_s(work: Work, calls: int, computation_s: float) -> float:
    """What a micro-batch loses by stopping for `calls` collectives, apart from their own time."""
    return calls * _PYTHON_PER_CALL * work.rates.toy_layer_s + _LOCKSTEP_WAIT * computation_s


def per_step_s(work: Work, layout: Layout, stage: Stage) -> float:
    habits, rates = _HABITS[layout.strategy], work.rates
    nbytes = stage.parameters * ITEM_BYTES[work.dtype]
    shard = stage.parameters / layout.optimizer_shards
    swept = habits.sweeps_per_reduction * reductions(layout) * nbytes
    swept += habits.shard_sweeps_per_step * 4 * shard
    fresh = 0.0
    if layout.strategy.startswith("zero"):
        # Each reduction flattens its bucket, which before stage 3 is itself new. AdamW works on a
        # flat shard.
        bucket = min(stage.parameters, ZERO_REDUCE_BUCKET) * ITEM_BYTES[work.dtype]
        copies = (bucket >= HEAP_BLOCK_BYTES) + (layout.strategy != "zero3")
        fresh = reductions(layout) * copies * nbytes
        if 4 * shard >= HEAP_BLOCK_BYTES:
            fresh += 4 * shard * (1 if 4 * stage.largest_tensor >= HEAP_BLOCK_BYTES else 3)
    return (
        shard * work.optimizer_s_per_parameter
        + swept * rates.sweep_s_per_byte
        + fresh * rates.fault_s_per_byte
        + habits.python_per_step * rates.toy_layer_s
    )
