"""The time of one training step."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from pycoll._tools.estimate import overhead
from pycoll._tools.estimate.layout import (
    MEGATRON_BUCKET,
    MEGATRON_BUCKET_PER_RANK,
    ZERO_KEPT_FOR_BACKWARD,
    ZERO_PREFETCH_BUCKET,
    ZERO_REDUCE_BUCKET,
    Layout,
)
from pycoll._tools.estimate.network import Groups, Links
from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.estimate.stages import Stage, distinct_stages
from pycoll._tools.estimate.work import Work
from pycoll.integrations._buckets import Gradient, plan_buckets, schedule

_DDP_PIECES = 64  # that the bucket planner may cut between; more would change little
_SCALAR_BYTES = 4


@dataclass(frozen=True)
class StepTime:
    computation_s: float  # on the busiest stage
    communication_s: float  # that no computation hides
    bubble_s: float  # that the busiest stage waits while the pipeline fills and drains

    @property
    def total_s(self) -> float:
        return self.computation_s + self.communication_s + self.bubble_s


def predict_step(work: Work, layout: Layout, groups: Groups) -> StepTime:
    stages = distinct_stages(work, layout.pp)
    micro = [
        (_forward_s(work, stage) + _backward_s(work, layout, stage), talk_s)
        for stage in stages
        for talk_s in [_tensor_parallel_s(work, layout, stage, groups.tensor)]
    ]
    busy_s, talk_s = max(micro, key=sum)
    computation_s = layout.micro_batches * busy_s
    computation_s += max(overhead.per_step_s(work, layout, stage) for stage in stages)
    communication_s = layout.micro_batches * talk_s
    bubble_s = 0.0
    if layout.pp > 1:
        # One forward, one backward: the first micro-batch passes through every stage, and the
        # rest follow at the busiest stage's pace.
        turns_s = [sum(pair) for pair in micro]
        bubble_s = turns_s[0] + (layout.pp - 2) * turns_s[1] + turns_s[-1] - max(turns_s)
        communication_s += _pipeline_s(work, layout, groups.neighbour_stages)
    if layout.strategy == "megatron":
        communication_s += _megatron_data_s(work, layout, stages, groups.data)
    elif layout.strategy == "ddp":
        communication_s += _ddp_s(work, layout, stages[0], groups.data)
    else:
        communication_s += _zero_s(work, layout, stages[0], groups.data)
    return StepTime(computation_s, communication_s, bubble_s)


def _forward_s(work: Work, stage: Stage) -> float:
    ends_s = stage.has_embedding * work.embedding.forward_s + stage.has_head * work.head.forward_s
    return ends_s + stage.layers * work.layer.forward_s


def _backward_s(work: Work, layout: Layout, stage: Stage) -> float:
    ends_s = stage.has_embedding * work.embedding.backward_s + stage.has_head * work.head.backward_s
    layer_s = work.layer.backward_s + layout.recompute * work.layer.forward_s
    return ends_s + stage.layers * layer_s + overhead.per_micro_batch_s(work, layout, stage)


def _tensor_parallel_s(work: Work, layout: Layout, stage: Stage, links: Links) -> float:
    """Exposed in one micro-batch. Each backward allreduce runs beside one weight gradient."""
    if work.shape is None or layout.tp == 1:
        return 0.0
    shape = work.shape
    call_s = links.seconds("allreduce", shape.boundary_bytes, work.dtype)

    def beside(seconds: float) -> float:
        if not links.crosses_nodes:
            return call_s
        return max(call_s, links.slowed_s(seconds, call_s)) - seconds

    weight_s = work.layer.backward_s * shape.tokens / shape.forward_flops("layer")
    qkv, _, up, _ = (math.prod(matrix) for matrix in shape.matrices())
    layer_s = 2 * (1 + layout.recompute) * call_s + beside(qkv * weight_s) + beside(up * weight_s)
    loss_s = 3 * links.seconds("allreduce", shape.tokens * _SCALAR_BYTES, "float32")
    head_s = beside(work.head.backward_s / 2) + loss_s
    calls = stage.layers * (4 + 2 * layout.recompute) + stage.has_embedding + 4 * stage.has_head
    lost_s = overhead.lockstep_s(
        work, calls, _forward_s(work, stage) + _backward_s(work, layout, stage)
    )
    return stage.layers * layer_s + stage.has_embedding * call_s + stage.has_head * head_s + lost_s


def _pipeline_s(work: Work, layout: Layout, links: Links) -> float:
    """Stages stop to swap activations and gradients with each neighbour."""
    assert work.shape is not None
    pass_s = links.seconds("broadcast", work.shape.boundary_bytes, work.dtype)
    passes = 2 * (layout.pp - 1) + (layout.micro_batches - 1) * min(2, layout.pp - 1)
    table_bytes = work.shape.tied * work.shape.table
    table_bytes *= ITEM_BYTES[work.dtype]
    return passes * pass_s + links.seconds("allreduce", table_bytes, work.dtype)


def _ddp_s(work: Work, layout: Layout, stage: Stage, links: Links) -> float:
    item = ITEM_BYTES[work.dtype]
    nbytes = stage.parameters * item
    if not links.crosses_nodes:  # the cores do the reducing, so nothing is hidden
        return links.seconds("allreduce", nbytes, work.dtype)
    piece_bytes = max(1, nbytes // _DDP_PIECES)
    gradients = []
    clock_s, held = 0.0, 0
    for block in (work.head, *[work.layer] * work.layers, work.embedding):
        clock_s += block.forward_s * (layout.recompute and block is work.layer)
        for elements, ready_s in zip(block.tensors, block.ready_s):
            held += elements * item
            if held >= piece_bytes:
                gradients.append(Gradient("", held, clock_s + ready_s, work.dtype))
                held = 0
        clock_s += block.backward_s
    gradients.append(Gradient("", held, clock_s, work.dtype))
    cost = functools.partial(links.seconds, "allreduce")
    early_s = cost(nbytes - sum(work.embedding.tensors) * item, work.dtype)
    slowed_s = links.slowed_s(clock_s, early_s)
    stretch = slowed_s / clock_s if clock_s else 1.0
    gradients = [replace(gradient, ready_s=gradient.ready_s * stretch) for gradient in gradients]
    return slowed_s - clock_s + plan_buckets(gradients, cost, piece_bytes=nbytes).exposed_s


@functools.lru_cache(maxsize=1 << 12)
def _exposed_s(
    links: Links, collective: str, dtype: str, elements: int, bucket: int, during_s: float
) -> float:
    """For equal buckets of `bucket` elements, which become ready at a steady pace."""
    item = ITEM_BYTES[dtype]
    if not links.crosses_nodes:
        return links.seconds(collective, elements * item, dtype)
    count = max(1, round(elements / bucket))
    nbytes = math.ceil(elements / count) * item
    cost = functools.partial(links.seconds, collective)
    slowed_s = links.slowed_s(during_s, (count - 1) * cost(nbytes, dtype))
    # Later buckets repeat the pattern, so two give the backlog that each of them adds.
    ready_s = [slowed_s * (index + 1) / count for index in range(min(2, count))]
    gradients = [Gradient("", nbytes, seconds, dtype) for seconds in ready_s]
    plan = schedule(gradients, [nbytes, 2 * nbytes][:count], cost)
    first, last = (b.end_s - b.ready_s for b in (plan.buckets[0], plan.buckets[-1]))
    return slowed_s - during_s + first + (count - 1) * (last - first)


def _megatron_data_s(work: Work, layout: Layout, stages: list[Stage], links: Links) -> float:
    if layout.dp == 1:
        return 0.0
    item = ITEM_BYTES[work.dtype]
    collective = "reduce_scatter" if layout.distributed_optimizer else "allreduce"
    backward_s = _backward_s(work, layout, stages[0])
    bucket = max(MEGATRON_BUCKET, MEGATRON_BUCKET_PER_RANK * layout.dp)
    exposed_s = _exposed_s(links, collective, work.dtype, stages[0].parameters, bucket, backward_s)
    for stage in stages[1:]:  # these have one bucket, but end their backward passes earlier
        whole_s = links.seconds(collective, stage.parameters * item, work.dtype)
        exposed_s = max(exposed_s, whole_s - stage.index * backward_s)
    if layout.distributed_optimizer:
        largest = max(stage.parameters for stage in stages)
        exposed_s += links.seconds("allgather", largest * item, work.dtype)
    return exposed_s


def _zero_s(work: Work, layout: Layout, stage: Stage, links: Links) -> float:
    """DeepSpeed overlaps reductions through GPU streams, so on CPUs it waits for each one."""
    item, parameters = ITEM_BYTES[work.dtype], stage.parameters

    def in_buckets(collective: str) -> float:
        count = math.ceil(parameters / ZERO_REDUCE_BUCKET)
        return count * links.seconds(collective, parameters * item / count, work.dtype)

    if layout.strategy != "zero3":
        return overhead.reductions(layout) * in_buckets("allreduce") + in_buckets("allgather")

    def prefetched(elements: int, during_s: float) -> float:
        # Gathering ahead of use is reducing behind the backward pass, with time reversed.
        return _exposed_s(links, "allgather", work.dtype, elements, ZERO_PREFETCH_BUCKET, during_s)

    micro_batch_s = prefetched(parameters, _forward_s(work, stage)) + in_buckets("reduce_scatter")
    if (released := parameters - ZERO_KEPT_FOR_BACKWARD) > 0:
        micro_batch_s += prefetched(released, _backward_s(work, layout, stage))
    return layout.micro_batches * micro_batch_s
