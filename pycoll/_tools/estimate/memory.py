"""The peak memory of one rank, apart from Python and the libraries themselves."""

from __future__ import annotations

from pycoll._tools.estimate.layout import (
    ZERO_KEPT_FOR_BACKWARD,
    ZERO_PREFETCH_BUCKET,
    ZERO_REDUCE_BUCKET,
    Layout,
)
from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.estimate.stages import HEAP_BLOCK_BYTES, Stage, distinct_stages
from pycoll._tools.estimate.work import Work

FRAMEWORK_BYTES = 130 << 20  # DeepSpeed, Megatron and transformers, which the probe does not load

# Freed heap blocks leave holes that stay resident. These shares were measured with glibc 2.36.
_HOLES_PER_ACTIVATION = 0.5
_HOLES_PER_GRADIENT = {"ddp": 0.8, "zero1": 1.3, "zero2": 2.0, "zero3": 1.3, "megatron": 0.3}
_HOLES_PER_LARGEST_BLOCK = 4
_WORKSPACE_BYTES = 6 << 20  # of the BLAS and of pycoll


def peak_bytes(work: Work, layout: Layout) -> float:
    stages = distinct_stages(work, layout.pp)
    busiest = max(_live_bytes(work, layout, s) + _hole_bytes(work, layout, s) for s in stages)
    return busiest + work.frozen_bytes + _WORKSPACE_BYTES


def _hole_bytes(work: Work, layout: Layout, stage: Stage) -> float:
    item = ITEM_BYTES[work.dtype]
    holes = _HOLES_PER_GRADIENT[layout.strategy] * stage.heap_parameters * item
    holes += _HOLES_PER_LARGEST_BLOCK * min(stage.largest_tensor * item, HEAP_BLOCK_BYTES)
    if work.layer.scratch_bytes < 2 * HEAP_BLOCK_BYTES:  # which is two of its widest arrays
        holes += _HOLES_PER_ACTIVATION * _activation_bytes(work, layout, stage)
    return holes


def _activation_bytes(work: Work, layout: Layout, stage: Stage) -> float:
    in_flight = min(layout.micro_batches, layout.pp - stage.index)
    saved = stage.has_embedding * work.embedding.saved_bytes
    saved += stage.has_head * work.head.saved_bytes
    scratch = work.layer.scratch_bytes
    if layout.recompute and work.shape:
        saved += stage.layers * work.shape.boundary_bytes
        scratch += work.layer.saved_bytes
    else:
        saved += stage.layers * work.layer.saved_bytes
    return in_flight * saved + max(scratch, stage.has_head * work.head.scratch_bytes)


def _live_bytes(work: Work, layout: Layout, stage: Stage) -> float:
    item = ITEM_BYTES[work.dtype]
    weights, largest = stage.parameters * item, stage.largest_tensor * item
    shard = 4 * stage.parameters / layout.optimizer_shards  # in float32
    activations = _activation_bytes(work, layout, stage)
    bucket = min(stage.parameters, ZERO_REDUCE_BUCKET) * item

    # What stays between steps, and what each phase of a step allocates on top of that.
    if layout.strategy == "ddp":  # AdamW's two moments have the weights' own type
        lasting = 4.0 * weights
        apart = weights if layout.micro_batches > 1 else largest  # gradients not yet in buckets
        phases = [activations + apart, 2 * largest]
    elif layout.strategy == "megatron":
        lasting = 2 * weights + (2 if item == 4 else 4) * shard
        phases = [activations + largest, 2 * 4 * stage.largest_tensor]
    elif layout.strategy == "zero3":
        lasting = 2 * weights / layout.dp + 3 * shard + bucket
        gathered = min(stage.parameters, ZERO_KEPT_FOR_BACKWARD + 2 * ZERO_PREFETCH_BUCKET) * item
        phases = [activations + gathered + largest, 3 * bucket, 3 * shard]
    else:
        lasting = weights + 3 * shard
        kept = weights if layout.strategy == "zero1" else weights / layout.dp
        phases = [activations + kept + largest, kept + 2 * bucket, 3 * shard]
    return lasting + max(phases)
