"""What the engine takes for granted when it lets messages land early, or acts while they do."""

from __future__ import annotations

from typing import NamedTuple

from pycoll._native import lib
from pycoll._tools.plan.program import Program, Step
from pycoll._tools.plan.symbolic import PlanError

_LINE_BYTES = 256


class _Range(NamedTuple):
    buffer: int
    begin: int
    units: int


def _overlap(some: list[_Range], others: list[_Range]) -> bool:
    return any(
        a.buffer == b.buffer and a.begin < b.begin + b.units and b.begin < a.begin + a.units
        for a in some
        for b in others
    )


def _sent(step: Step) -> list[_Range]:
    return [_Range(send.buffer, send.offset, send.units) for send in step.sends]


def _written(step: Step) -> list[_Range]:
    return [_Range(step.target, receive.offset, receive.units) for receive in step.receives]


def _check_overlap(rank: int, step: Step, following: Step) -> None:
    if step.action != lib.PYCOLL_COPY or any(t.peer == rank for t in step.receives):
        raise PlanError("a step that the next overlaps has work of its own")
    if following.sends or any(t.peer != rank for t in following.receives):
        raise PlanError("a step that overlaps another has messages")
    read = [_Range(t.buffer, t.source, t.units) for t in following.receives]
    if _overlap(_written(step), read + _written(following)):
        raise PlanError("a step uses a message that is still under way")
    if _overlap(_sent(step), _written(following)):
        raise PlanError("a step overwrites a message that is still under way")


def _check_places(program: Program, rank: int, steps: list[Step]) -> None:
    call = program.call.native()
    call.sums = program.sums
    used: list[_Range] = []
    inbox_bytes = 0
    for step in steps:
        units = sum(t.units for t in step.receives if t.peer != rank)
        if step.action == lib.PYCOLL_COMBINE:
            lines = -(-units * lib.pycoll_unit_bytes(call, step.origin) // _LINE_BYTES)
            inbox_bytes += lines * _LINE_BYTES
        elif units and _overlap(_written(step), used):
            raise PlanError("an expected message lands where an earlier step works")
        used += _sent(step) + _written(step)
    if inbox_bytes > program.inbox_bytes[rank]:
        raise PlanError(f"{inbox_bytes} bytes overflow an inbox of {program.inbox_bytes[rank]}")


def check_looking_ahead(program: Program) -> None:
    for slot in program.slots:
        for rank, steps in enumerate(slot):
            if program.looks_ahead:
                _check_places(program, rank, steps)
            elif any(step.overlaps_next for step in steps):
                raise PlanError("steps overlap, though their messages are not expected")
            for step, following in zip(steps, steps[1:]):
                if step.overlaps_next:
                    _check_overlap(rank, step, following)
