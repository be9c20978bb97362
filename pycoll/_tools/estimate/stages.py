"""The part of the model that one pipeline stage holds. Without a pipeline, that is all of it."""

from __future__ import annotations

from dataclasses import dataclass

from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.estimate.work import Work

# glibc maps larger blocks afresh for each allocation, and keeps smaller ones in its heap.
HEAP_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Stage:
    index: int
    layers: int
    has_embedding: bool
    has_head: bool
    parameters: int
    tensors: int
    largest_tensor: int
    heap_parameters: int  # in tensors that the allocator keeps in its heap


def distinct_stages(work: Work, pp: int) -> list[Stage]:
    """The first stage, the second if it is a middle one, and the last."""
    stages = []
    layers = work.layers // pp
    for index in sorted({0, min(1, pp - 1), pp - 1}):
        first, last = index == 0, index == pp - 1
        ends = (work.embedding.tensors if first else ()) + (work.head.tensors if last else ())
        if last and not first and work.shape and work.shape.tied:
            ends += (work.shape.table,)  # its own copy of the table
        layer = work.layer.tensors
        small = HEAP_BLOCK_BYTES // ITEM_BYTES[work.dtype]
        in_heap = [sum(n for n in tensors if n < small) for tensors in (ends, layer)]
        stage = Stage(
            *(index, layers, first, last),
            parameters=sum(ends) + layers * sum(layer),
            tensors=len(ends) + layers * len(layer),
            largest_tensor=max(ends + layer),
            heap_parameters=in_heap[0] + layers * in_heap[1],
        )
        stages.append(stage)
    return stages
