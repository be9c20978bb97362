"""The autograd hooks that move gradients into buckets and average them during backward.

Buckets start in plan order whatever the order of the hooks, so all ranks make the same calls.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn

import pycoll
from pycoll.integrations._buckets import BucketPlan
from pycoll.integrations._buckets.report import Step
from pycoll.integrations.torch._backend import group_of
from pycoll.integrations.torch._ddp_layout import Layout, Slot
from pycoll.integrations.torch._ddp_planning import RECORDED_STEPS, plan_from_times
from pycoll.integrations.torch._tensors import Array


class _Round:
    """The reduction of one backward pass."""

    def __init__(self, group: pycoll.Group, layout: Layout, began: float) -> None:
        self.group = group
        self.layout = layout
        self.times: dict[int, tuple[float, float]] = {}  # by slot: ready and copy time
        self._began = began
        self._missing_pieces = list(layout.piece_counts)
        self._requests: list[list[pycoll.Request]] = []
        self._starts: list[float] = []
        self._ends: list[float] = []
        self._pauses: list[tuple[float, float]] = []
        self._paused_s = 0.0

    def take(self, index: int) -> None:
        """Put a parameter's gradient, or zeros, in its buckets, and start those that are full."""
        slot = self.layout.slots[index]
        arrived_s = self._computing_s()
        for bucket in _copy_in(slot):
            self._missing_pieces[bucket] -= 1
            self._advance()
        ready_s = self._computing_s()
        self.times[index] = (ready_s, max(0.0, ready_s - arrived_s))

    def finish(self) -> Step:
        backward_s = self._now()
        for requests in self._requests[len(self._ends) :]:
            for request in requests:
                request.wait()
            self._ends.append(self._now())
        return Step(list(zip(self._starts, self._ends)), self._pauses, backward_s, self._now())

    def _advance(self) -> None:
        """Also the only source of progress where pycoll has no thread of its own."""
        entered = self._now()
        buckets, requests = self.layout.buckets, self._requests
        while len(requests) < len(buckets) and not self._missing_pieces[len(requests)]:
            self._starts.append(entered)
            arrays = buckets[len(requests)]
            requests.append([pycoll.iallreduce(self.group, array, op="avg") for array in arrays])
        if len(self._ends) == len(requests):
            return
        while len(self._ends) < len(requests) and all(r.test() for r in requests[len(self._ends)]):
            self._ends.append(self._now())
        left = self._now()
        self._pauses.append((entered, left))
        self._paused_s += left - entered

    def _now(self) -> float:
        return perf_counter() - self._began

    def _computing_s(self) -> float:
        """The clock of a backward pass that no communication interrupts."""
        return self._now() - self._paused_s


def _copy_in(slot: Slot) -> Iterator[int]:
    """Yield each of the slot's buckets as soon as its piece is in place."""
    grad = slot.parameter.grad
    source = None
    if grad is None:
        slot.view.zero_()
    elif not slot.holds_gradient():
        if len(slot.pieces) > 1 and grad.is_contiguous() and slot.view.is_contiguous():
            source = grad.view(-1)
        else:
            slot.view.copy_(grad)
        slot.parameter.grad = slot.view.detach()  # a user may rebind this tensor's .data
    for bucket, first, end in slot.pieces:
        if source is not None:
            slot.flat[first:end].copy_(source[first:end])
        yield bucket


class Reducer:
    def __init__(
        self,
        process_group: Any,
        parameters: Mapping[str, nn.Parameter],
        allow_unused: bool,
        plan: BucketPlan | None,
    ) -> None:
        trained = {name: p for name, p in parameters.items() if p.requires_grad}
        self._frozen = {name: p for name, p in parameters.items() if not p.requires_grad}
        self._process_group = process_group
        self._allow_unused = allow_unused
        self._layout = Layout(group_of(process_group), trained)
        self.plan = plan
        self.last_step: Step | None = None
        self._recorded: list[Array] = []
        self._plan_is_new = False
        if plan is not None:
            self._layout.follow(plan)

        self._expecting = False  # a forward pass asked for a reduction that has not happened
        self._began: float | None = None
        self._reached_output = False
        self._round: _Round | None = None

        # A parameter holds its accumulator only weakly. The hooks must not keep us alive.
        with torch.enable_grad():
            self._accumulators = [_accumulator(parameter) for parameter in trained.values()]
        handles = [
            accumulator.register_hook(functools.partial(_gradient_hook, weakref.ref(self), index))
            for index, accumulator in enumerate(self._accumulators)
        ]
        weakref.finalize(self, lambda: [handle.remove() for handle in handles])

    def expect_backward(self, output: object, syncing: bool) -> None:
        if self._round is not None:
            raise pycoll.Error(
                "an earlier backward pass stopped halfway through its reduction, so the ranks may "
                "be out of step. Restart from a checkpoint."
            )
        self._check_parameters()
        self._began = None
        self._expecting = syncing
        if syncing:
            for tensor in _tensors_in(output):
                if tensor.grad_fn is not None:
                    tensor.register_hook(self._on_output)  # type: ignore[no-untyped-call]

    def on_gradient(self, index: int) -> None:
        if self._began is None and not self._expecting:
            return
        began = self._begin()
        if self._round is None:
            if self._plan_is_new and self.plan is not None:
                self._layout.follow(self.plan)
                self._plan_is_new = False
            self._round = _Round(group_of(self._process_group), self._layout, began)
        slot = self._layout.slots[index]
        if index in self._round.times:
            raise pycoll.Error(
                f"{slot.gradient.name} got two gradients in one backward pass. If it is shared "
                "between checkpointed parts, pass use_reentrant=False to checkpoint()."
            )
        grad = slot.parameter.grad
        if grad is not None and (grad.requires_grad or grad.is_sparse):
            raise ValueError(
                f"{slot.gradient.name} got a sparse gradient, or one made with create_graph=True. "
                "Use torch's DistributedDataParallel on this backend for those."
            )
        self._round.take(index)

    def _on_output(self, _: torch.Tensor) -> None:
        self._begin()
        self._reached_output = True

    def _begin(self) -> float:
        # Called from an output, this ties the end to the outermost backward pass. A gradient's
        # hook may run in an inner one, under reentrant checkpointing.
        if self._began is None:
            self._began = perf_counter()
            self._reached_output = False
            torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        return self._began

    def _finish(self) -> None:
        self._began = None
        current = self._round
        if current is None:
            return  # torch.autograd.grad(), which touches no .grad
        slots = self._layout.slots
        unused = [index for index in reversed(range(len(slots))) if index not in current.times]
        for index in unused:
            current.take(index)
        if self._allow_unused:
            has_gradient = np.array([slot.parameter.grad is not None for slot in slots], np.uint8)
            agreement = pycoll.iallreduce(current.group, has_gradient, op="max")
        step = current.finish()
        if self._allow_unused:
            agreement.wait()
            for index in np.flatnonzero(has_gradient).tolist():
                if slots[index].parameter.grad is None:
                    slots[index].parameter.grad = slots[index].view.detach()
        self._round = None
        # Otherwise this may have been an inner pass, with more gradients to come.
        self._expecting = bool(unused) and not self._reached_output

        if self.plan is not None:
            self.last_step = step
        else:
            self._record(current)
        if unused and not self._allow_unused:  # only now, so that no peer is left waiting
            names = [slots[index].gradient.name for index in reversed(unused)]
            raise pycoll.Error(
                f"{len(names)} parameters got no gradient on rank {current.group.rank}: "
                f"{', '.join(names[:5])}{', ...' if len(names) > 5 else ''}. "
                "Pass find_unused_parameters=True."
            )

    def _record(self, finished: _Round) -> None:
        slots = self._layout.slots
        self._recorded.append(np.array([finished.times[index] for index in range(len(slots))]))
        if len(self._recorded) == RECORDED_STEPS:
            gradients = [slot.gradient for slot in slots]
            self.plan = plan_from_times(finished.group, gradients, self._recorded)
            # Moving waits for the next pass, when zero_grad() has usually left nothing to move.
            self._plan_is_new = True

    def _check_parameters(self) -> None:
        """No hook would see the gradients of these, and the ranks would drift apart."""
        changed = [name for name, parameter in self._frozen.items() if parameter.requires_grad]
        changed += [
            slot.gradient.name
            for slot in self._layout.slots
            if (slot.parameter.dtype, slot.parameter.shape) != (slot.view.dtype, slot.view.shape)
        ]
        if changed:
            raise pycoll.Error(
                f"{changed[0]} was unfrozen, converted or resized after the model was wrapped. "
                "Wrap .module in a new DistributedDataParallel."
            )


def _accumulator(parameter: nn.Parameter) -> Any:
    view_node: Any = parameter.expand_as(parameter).grad_fn
    return view_node.next_functions[0][0]


def _gradient_hook(reference: weakref.ref[Reducer], index: int, *_: object) -> None:
    reducer = reference()
    if reducer is not None:
        reducer.on_gradient(index)


def _tensors_in(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping):
        yield from _tensors_in(list(output.values()))
    elif isinstance(output, (list, tuple)):
        for item in output:
            yield from _tensors_in(item)
    elif dataclasses.is_dataclass(output):
        yield from _tensors_in([getattr(output, f.name) for f in dataclasses.fields(output)])
