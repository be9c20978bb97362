"""One rank's way through a program, with all that is its own to choose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.float_mode import FLUSH, UPWARD
from random_programs import model
from random_programs.program import BFLOAT16, Call, Chooser, Close, Group, Make, Program

GUARD_BYTES = 64
GUARD, POISON = 0xA5, 0x5A
MANNERS = ("block",) * 6 + ("wait",) * 6 + ("poll", "drop", "drop", "thread")
LAYOUTS = ("plain",) * 3 + ("unaligned", "gaps", "reversed", "fortran", "swapped")


class Place(NamedTuple):
    """Where an array lies in a block of memory."""

    shape: tuple[int, int]
    dtype: np.dtype
    offset: int
    strides: tuple[int, int]

    def view(self, block):
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)

    def only(self, rows):
        count = rows.stop - rows.start
        offset = self.offset + rows.start * self.strides[0] if count else self.offset
        return Place((count, self.shape[1]), self.dtype, offset, self.strides)


@dataclass(eq=False)
class Part:
    """One rank's part in a call, and what came of it."""

    call: Call
    name: str  # "send" or "recv" for a message
    rank: int  # in the call's group
    manner: str
    may_fail: bool = False
    must_fail: bool = False
    wrong: bool = False  # it has an argument that is refused
    any_source: bool = False
    arr: Place | None = None
    out: Place | None = None  # where the result lands, unless in a new array
    passes_out: bool = False
    disguise: str | None = None  # "dlpack" or "buffer"
    block: np.ndarray | None = None  # both places, among guard bytes
    initial: np.ndarray | None = None
    result: np.ndarray | None = None  # the right one

    seen: np.ndarray | None = None  # the block as soon as the call was over; it is then poisoned
    returned: np.ndarray | None = None
    source: int | None = None
    error: tuple[str, tuple[int, ...], str] | None = None  # its type's name, ranks and text


class Action(NamedTuple):
    verb: str  # "make", "close", "start", "finish" or "dawdle"
    subject: Group | Part | float


@dataclass
class Script:
    rank: int
    actions: list[Action]
    parts: list[Part]
    mode: int  # the bits of its floating-point mode
    threads: int
    mode_after: int | None = None


def _place(layout, shape, dtype, start):
    """A place from `start` on, and its end."""
    (rows, columns), size = shape, dtype.itemsize
    strides, extent = (columns * size, size), rows * columns * size
    offset = start + (layout == "unaligned")
    if layout == "gaps":
        strides, extent = (2 * columns * size, size * (2 - columns % 2)), 2 * extent
    elif layout == "reversed" and rows:
        strides, offset = (-columns * size, size), start + extent - columns * size
    elif layout == "fortran":
        strides = (size, rows * size)
    elif layout == "swapped" and dtype != BFLOAT16:
        dtype = dtype.newbyteorder()
    return Place(shape, dtype, offset, strides), (start + extent + 2 * GUARD_BYTES) & -GUARD_BYTES


def most_block_bytes(call):
    """At least the size of any rank's block."""
    whole = len(call.group.members) * call.rows * call.columns * call.dtype.itemsize
    return 4 * whole + 6 * GUARD_BYTES


def _arrange(choose, part, given, in_c):
    """Choose the places of the input and the output, and return the size of the block."""
    call, name, result = part.call, part.name, part.result
    layouts = LAYOUTS[:1] if call.plain else LAYOUTS[:4] if in_c else LAYOUTS
    ways = ["apart", "in place"] + ([] if in_c or call.plain else ["new", "overlapping"])
    way = "in place" if call.twice else choose.choice(ways)

    def place(like, start=GUARD_BYTES):
        return _place(choose.choice(layouts), like.shape, call.dtype, start)

    if result is None:
        part.arr, end = place(given)
    elif name in ("broadcast", "recv") or (name in ("allreduce", "reduce") and way == "in place"):
        part.arr, end = place(result)
        part.out = part.arr
    elif name == "scatter" and part.rank != call.root and way != "new":
        part.out, end = place(result)
    elif way == "in place" and name in ("allgather", "gather"):
        part.out, end = place(result)
        part.arr = part.out.only(model.own_rows(call, part.rank))
    elif way == "in place" and name in ("reduce_scatter", "scatter"):
        part.arr, end = place(given)
        part.out = part.arr.only(model.own_rows(call, part.rank))
    elif way == "new" and name not in ("allreduce", "reduce"):
        part.arr, end = place(given)
    else:
        part.arr, end = place(given)
        shift = choose.below(3) * call.dtype.itemsize
        part.out, out_end = place(result, GUARD_BYTES + shift if way == "overlapping" else end)
        end = max(end, out_end)
    part.passes_out = part.out is not None and part.out is not part.arr
    return end


def _guards(size):
    block = np.empty(size, np.uint8)
    block.fill(GUARD)
    return block


def _lay_out(choose, part, in_c):
    call = part.call
    if part.name == "barrier":
        part.block = _guards(GUARD_BYTES)
    else:
        given = model.input_of(call, part.rank)
        part.result = None if part.name == "send" else model.result_of(call, part.rank)
        part.block = _guards(_arrange(choose, part, given, in_c))
        if part.arr and part.name != "recv":
            part.arr.view(part.block)[...] = given
        if call.dtype.kind in "iuf" and given.size and not in_c and choose.random() < 0.1:
            part.disguise = choose.choice(["dlpack", "buffer"])
    part.initial = part.block.copy()


def _parts(choose, program, call, rank, after_fault):
    """This rank's parts in `call`: none, one, or both ends of a message to itself."""
    fault, names = program.fault, [call.name]
    doomed = fault is not None and fault.call.group is call.group
    culprit = doomed and rank == fault.culprit
    if culprit and after_fault and fault.kind in ("stall", "leave"):
        return []
    if call.name == "message":
        names = ["send"] * (rank == call.root) + ["recv"] * (rank == call.dest)
    parts = []
    for name in names:
        manner = "block" if call.blocking else choose.choice(MANNERS)
        if (name == "send" and len(names) == 2) or (
            manner == "drop" and (doomed or call.name == "message")
        ):
            manner = "wait"
        part = Part(call, name, rank, manner, doomed, doomed and after_fault and name != "send")
        if culprit and call is fault.call:
            part.wrong = fault.kind == "reject"
            part.call = fault.instead or call
            part.name = name if call.name == "message" else part.call.name
        parts.append(part)
    return parts


def _is_only_message(program, call):
    """Whether a receive from anyone can meet no other message."""
    return not any(
        isinstance(other, Call)
        and other is not call
        and (other.name, other.group, other.dest, other.tag)
        == ("message", call.group, call.dest, call.tag)
        for other in program.steps
    )


def _finish_dropped(actions):
    """A dropped call must have landed once a later collective of its group has been seen to end."""
    placed, dropped, earlier = [], {}, {}
    for action in actions:
        placed.append(action)
        part = action.subject
        if not isinstance(part, Part) or part.call.name == "message":
            continue
        waiting = dropped.setdefault(part.call.group, [])
        if action.verb == "start" and part.manner == "drop":
            waiting.append(part)
        elif action.verb == "start":
            earlier[part] = list(waiting)
        else:
            placed += [Action("finish", each) for each in earlier[part] if each in waiting]
            waiting[:] = [each for each in waiting if each not in earlier[part]]
    for waiting in dropped.values():
        for part in waiting:
            part.manner = "wait"
            placed.append(Action("finish", part))
    return placed


def write(program: Program, rank: int, *, in_c: bool = False) -> Script:
    """The script of world rank `rank`. With `in_c`, its arrays are such as the C API takes.

    A rank waits only for calls that it has started, and all start them in one order, so no choice
    here can deadlock.
    """
    choose = Chooser(program.seed * 1024 + rank + 1 << 32)
    fault, after_fault, left = program.fault, False, None
    actions, all_parts, due = [], [], {}
    for number, step in enumerate(program.steps):
        after_fault |= fault is not None and step is fault.call
        members = step.group.members
        if rank in members and isinstance(step, (Make, Close)):
            if step.group is not left:
                actions.append(Action("make" if isinstance(step, Make) else "close", step.group))
        elif rank in members:
            own = members.index(rank)
            if fault and step is fault.call and (fault.kind, fault.culprit) == ("leave", own):
                left = step.group
                actions.append(Action("close", left))
            if choose.random() < 0.01:
                actions.append(Action("dawdle", choose.uniform(0, 5e-4)))
            for part in _parts(choose, program, step, own, after_fault):
                if part.name == "recv" and choose.random() < 0.5:
                    part.any_source = _is_only_message(program, step)
                _lay_out(choose, part, in_c)
                all_parts.append(part)
                actions.append(Action("start", part))
                delay = 0 if part.manner == "block" else int(8 * choose.random() ** 2)
                if part.manner != "drop":
                    due.setdefault(min(number + delay, len(program.steps) - 1), []).append(part)
        finishing = due.pop(number, [])
        choose.shuffle(finishing)
        actions += [Action("finish", part) for part in finishing]
    mode = choose.choice([0, 0, FLUSH, UPWARD, FLUSH | UPWARD])
    return Script(rank, _finish_dropped(actions), all_parts, mode, threads=choose.choice([1, 1, 3]))
