"""Where the gradients live: one `pycoll.empty` array for each dtype, filled in ready order.

A bucket is a range of those arrays, so a tensor that is split between buckets stays in one piece,
and a new plan needs no new memory.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

import pycoll
from pycoll.integrations._buckets import BucketPlan, Gradient
from pycoll.integrations._buckets.plan import pieces_by_bucket
from pycoll.integrations.torch._tensors import Array, as_array, as_tensor

_ALIGNMENT = 64  # as torch aligns its own tensors
_UNPLANNED_BUCKET_BYTES = 16 << 20


@dataclass
class Slot:
    """A parameter's place in the buckets."""

    parameter: nn.Parameter
    gradient: Gradient
    view: torch.Tensor = field(init=False)
    flat: torch.Tensor = field(init=False)
    # (bucket, first element, end element) of each piece
    pieces: list[tuple[int, int, int]] = field(init=False)

    def holds_gradient(self) -> bool:
        grad = self.parameter.grad
        return grad is not None and grad.data_ptr() == self.view.data_ptr()


class Layout:
    """`slots` keeps the order of the parameters given. `buckets` holds each one's arrays."""

    def __init__(self, group: pycoll.Group, parameters: Mapping[str, nn.Parameter]) -> None:
        self.slots = [Slot(p, _untimed(name, p)) for name, p in parameters.items()]
        self.buckets: list[list[Array]] = []
        self.piece_counts: list[int] = []
        totals: Counter[str] = Counter()
        for slot in self.slots:
            totals[slot.gradient.dtype] += slot.gradient.nbytes
        self._memory: dict[str, Array] = {}
        for name, nbytes in totals.items():
            dtype = as_array(torch.empty(0, dtype=getattr(torch, name))).dtype
            self._memory[name] = pycoll.empty(group, (nbytes // dtype.itemsize,), dtype)

        # Until there is a plan: the reverse of the parameters' order, in buckets of one size.
        total = sum(totals.values())
        boundaries = [*range(_UNPLANNED_BUCKET_BYTES, total, _UNPLANNED_BUCKET_BYTES), total]
        self._arrange(self.slots[::-1], boundaries if total else [])

    def follow(self, plan: BucketPlan) -> None:
        slots = {slot.gradient.name: slot for slot in self.slots}
        _check_plan(plan, [slot.gradient for slot in self.slots])
        for slot in self.slots:
            if slot.holds_gradient():
                slot.parameter.grad = slot.view.clone()
        self._arrange([slots[gradient.name] for gradient in plan.gradients], plan.boundaries)

    def _arrange(self, slots: Sequence[Slot], boundaries: Sequence[int]) -> None:
        for memory in self._memory.values():
            memory.fill(0)  # the padding is reduced too
        used: Counter[str] = Counter()
        for slot in slots:
            parameter, dtype = slot.parameter, slot.gradient.dtype
            start = used[dtype] // parameter.element_size()
            used[dtype] += slot.gradient.nbytes
            slot.flat = as_tensor(self._memory[dtype][start : start + parameter.numel()])
            # Autograd and the optimizers expect a gradient to have its parameter's strides.
            strides = torch.empty_like(parameter, device="meta").stride()
            slot.view = slot.flat.as_strided(parameter.shape, strides).detach()
            slot.pieces = []

        self.buckets, self.piece_counts = [], []
        used.clear()
        for bucket, pieces in enumerate(pieces_by_bucket([s.gradient for s in slots], boundaries)):
            before = used.copy()
            for index, first, end in pieces:
                slot = slots[index]
                itemsize = slot.parameter.element_size()
                slot.pieces.append((bucket, first // itemsize, end // itemsize))
                used[slot.gradient.dtype] += (end - first) // itemsize
            self.buckets.append([self._memory[d][before[d] : used[d]] for d in used - before])
            self.piece_counts.append(len(pieces))


def _untimed(name: str, parameter: nn.Parameter) -> Gradient:
    nbytes = parameter.numel() * parameter.element_size()
    dtype = str(parameter.dtype).removeprefix("torch.")
    return Gradient(name, -(-nbytes // _ALIGNMENT) * _ALIGNMENT, 0.0, dtype)


def _check_plan(plan: BucketPlan, gradients: Sequence[Gradient]) -> None:
    planned, actual = (
        sorted(f"{g.name} ({g.nbytes} bytes of {g.dtype})" for g in listed)
        for listed in (plan.gradients, gradients)
    )
    remedy = "Record a new plan with save_bucket_plan()."
    for theirs, ours in itertools.zip_longest(planned, actual, fillvalue="nothing"):
        if theirs != ours:
            raise ValueError(
                f"the bucket plan is another model's: it has {theirs} where this one has {ours}. "
                f"{remedy}"
            )
    if any(boundary % _ALIGNMENT for boundary in plan.boundaries):
        raise ValueError(f"bucket boundaries must be multiples of {_ALIGNMENT} bytes. {remedy}")
