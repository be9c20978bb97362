"""Every rank's steps for one call, copied out of the C planner as plain data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pycoll._native import ffi, lib
from pycoll._tools.plan.planner import Call, Planner


class Block(NamedTuple):
    offset: int
    units: int


class Transfer(NamedTuple):
    """A pycoll_transfer, whose `count` is called `units`."""

    peer: int
    buffer: int
    offset: int
    units: int
    source: int
    pushed: bool = False
    gathered: tuple[Block, ...] = ()  # where `source` really lies, if it is in a layout
    scattered: tuple[Block, ...] = ()  # and `offset`

    def sources(self) -> tuple[Block, ...]:
        return self.gathered or (Block(self.source, self.units),)

    def targets(self) -> tuple[Block, ...]:
        return self.scattered or (Block(self.offset, self.units),)


class Step(NamedTuple):
    """A pycoll_step."""

    action: int
    origin: int
    target: int
    within_node: bool
    overwrites_sends: bool
    returns_result: bool
    sends: list[Transfer]
    receives: list[Transfer]
    zero_copy: bool = False
    scales_origin: int = 0
    overlaps_next: bool = False


@dataclass
class Program:
    call: Call
    workers: int  # any further ranks are aggregators
    node_of: list[int]  # by worker
    hops: Callable[[int, int], int]  # between workers
    slots: list[list[list[Step]]]  # by slot, then by rank
    stage_bytes: list[int]  # by rank, for each slot
    inbox_bytes: list[int]
    mailbox_buffer_bytes: int
    step_capacity: int
    splits: Sequence[Sequence[int]] | None  # uneven parts' units, by sender and receiver
    sums: int = lib.PYCOLL_ACCURATE
    scales_bytes: int = 0
    short_sums_bytes: int = 0
    results_bytes: int = 0
    looks_ahead: bool = False


def extract(
    planner: Planner, call: Call, schedule: Any, splits: Sequence[Sequence[int]] | None = None
) -> Program:
    program = Program(
        call=call,
        workers=planner.placement.ranks,
        node_of=planner.placement.node_of().tolist(),
        hops=planner.placement.hops,
        slots=[[] for _ in range(schedule.lanes * schedule.window)],
        stage_bytes=[],
        inbox_bytes=[],
        mailbox_buffer_bytes=lib.pycoll_mailbox_buffer_bytes(planner.setup),
        step_capacity=lib.pycoll_step_capacity(planner.setup),
        splits=splits,
        sums=planner.native(call).sums,
        looks_ahead=schedule.looks_ahead,
    )
    # With room to spare, a step that exceeds its capacity is reported and corrupts nothing.
    room = 2 * (program.step_capacity + planner.ranks_in(schedule))
    sends, receives = ffi.new("pycoll_transfer[]", room), ffi.new("pycoll_transfer[]", room)
    step = ffi.new("pycoll_step *", {"send": sends, "receive": receives})
    cursor = ffi.new("pycoll_cursor *")

    for rank in range(planner.ranks_in(schedule)):
        plan = planner.plan(call, schedule, rank)
        if splits is not None:
            unit_bytes = lib.pycoll_unit_bytes(call.native(), lib.PYCOLL_IN)
            _in_offsets = _offsets(splits[rank], unit_bytes)
            _out_offsets = _offsets([row[rank] for row in splits], unit_bytes)
            plan.in_offsets = ffi.NULL if call.collective == "allgather" else _in_offsets
            plan.out_offsets = ffi.NULL if call.collective == "reduce_scatter" else _out_offsets
        scratch = lib.pycoll_plan_scratch(plan)
        program.stage_bytes.append(scratch.stage_bytes)
        program.inbox_bytes.append(scratch.inbox_bytes)
        program.scales_bytes = scratch.scales_bytes
        program.short_sums_bytes = scratch.short_sums_bytes
        program.results_bytes = scratch.results_bytes
        for index, slot in enumerate(program.slots):
            lib.pycoll_cursor_start(cursor, plan, index)
            slot.append([])
            while lib.pycoll_cursor_next(cursor, step):
                slot[rank].append(_copy_step(step, rank))
    return program


def _offsets(sizes: Sequence[int], unit_bytes: int) -> Any:
    return ffi.new("size_t[]", [0, *(end * unit_bytes for end in itertools.accumulate(sizes))])


def _blocks(step: Any, offset: int, units: int) -> tuple[Block, ...]:
    layout, blocks = ffi.new("pycoll_layout *", step.layout), []
    while units > 0:
        block = layout.locate(layout, offset)
        blocks.append(Block(block.begin, min(block.count, units)))
        offset, units = offset + block.count, units - block.count
    return tuple(blocks)


def _copy_step(step: Any, rank: int) -> Step:
    sends, receives = (
        [Transfer(t.peer, t.buffer, t.offset, t.count, t.source, t.pushed) for t in transfers]
        for transfers in (step.send[0 : step.sends], step.receive[0 : step.receives])
    )
    for index, t in enumerate(receives):
        if step.addressing == lib.PYCOLL_SCATTERED:
            receives[index] = t._replace(scattered=_blocks(step, t.offset, t.units))
        elif step.addressing == lib.PYCOLL_GATHERED and t.peer == rank:
            receives[index] = t._replace(gathered=_blocks(step, t.source, t.units))
    flags = step.within_node, step.overwrites_sends, step.returns_result
    return Step(
        step.action,
        getattr(step, "from"),
        step.to,
        *flags,
        sends,
        receives,
        step.zero_copy,
        step.scales_origin,
        step.overlaps_next,
    )
