"""The part of the model that one pipeline stage holds. Without a pipeline, that is all of it."""

from __future__ import annotations

from dataclasses import dataclass

from pycoll._estimate.work import Work


@dataclass(frozen=True)
class Stage:
    index: int
    layers: int
    has_embedding: bool
    has_head: bool
    parameters: int
    tensors: int
    largest_tensor: int


def distinct_stages(work: Work, pp: int) -> list[Stage]:
    """The first stage, the second if it is a middle one, and the last."""
    stages = []
    layers = work.layers // pp
    for index in sorted({0, min(1, pp - 1), pp - 1}):
        first, last = index == 0, index == pp - 1
        ends = (work.embedding.tensors if first else ()) + (work.head.tensors if last else ())
        if last and not first and work.shape and work.shape.tied:
            ends += (work.shape.vocabulary * work.shape.hidden,)  # its own copy of the table
        layer = work.layer.tensors
        parameters, tensors = sum(ends) + layers * sum(layer), len(ends) + layers * len(layer)
        stages.append(Stage(index, layers, first, last, parameters, tensors, max(ends + layer)))
    return stages
