"""What the ranks of a program share: its groups, its calls, and at most one fault."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

REDUCING = ("allreduce", "reduce_scatter", "reduce")
ROOTED = ("broadcast", "reduce", "gather", "scatter")
NAMES = (*REDUCING, *ROOTED, "allreduce", "allgather", "alltoall", "barrier", "message", "message")
UNEVEN = ("alltoall", "allgather", "reduce_scatter")
ALGORITHMS = ("auto", "auto", "auto", "ring", "torus", "swing", "mpi")
SUMS = ("accurate",) * 4 + ("reproducible", "narrow")

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)] + [np.dtype(bool)]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(each) for each in ("f2", BFLOAT16, "f4", "f4", "f4", "f8", "f8")]
COMPLEX = [np.dtype("c8"), np.dtype("c16")]
REDUCIBLE = INTEGERS + FLOATS + COMPLEX
OPAQUE = [np.dtype(each) for each in ("M8[s]", "M8[ns]", "S8", "i4,f4", "f4,i4", "S3")]
INTEGER_OPS = ("sum", "sum", "prod", "min", "max", "band", "bor", "bxor", "land", "lor")
FLOAT_OPS = ("sum", "sum", "sum", "avg", "prod", "min", "max")

# The fault follows from the seed alone, so that any range of seeds has its share of each. A stall
# waits out a timeout, which makes it far the slowest.
FAULT_PERIODS = {"stall": 997, "leave": 53, "reject": 37, "mismatch": 13}
STALL_TIMEOUT_S = 1.0
TIMEOUT_S = 60.0  # only a hang should reach it


class Chooser(random.Random):
    """Three times as fast as Random, whose care for perfect evenness is lost on so few options."""

    def choice(self, options):
        return options[int(self.random() * len(options))]

    def below(self, limit):
        return int(self.random() * limit)


@dataclass(eq=False)
class Group:
    members: list[int]  # their world ranks
    parent: Group | None = field(default=None, repr=False)
    topology: str | None = None
    chunk_bytes: int | None = None
    sums: str = "accurate"
    timeout_s: float = TIMEOUT_S


@dataclass(eq=False)
class Make:
    group: Group


@dataclass(eq=False)
class Close:
    group: Group


@dataclass(eq=False)
class Call:
    name: str
    group: Group
    dtype: np.dtype = INTEGERS[0]
    rows: int = 0  # in one rank's part
    columns: int = 1
    op: str = "sum"
    root: int = 0  # of a message, its sender
    algorithm: str = "auto"
    values: str = "small"  # see model.py
    pick: int = 0  # which values
    splits: list[list[int]] | None = None  # what each rank passes as `splits`
    asks_splits: bool = False  # no rank gives out_splits
    dest: int = 0
    tag: int = 0
    twice: bool = False  # it follows an unfinished one on the same array, by another algorithm
    shared: bool = False  # its memory may come from pycoll.empty
    plain: bool = False  # all ranks keep to the simplest layout, which has paths of its own
    blocking: bool = False  # on all ranks


@dataclass
class Fault:
    kind: str
    call: Call  # what the other ranks do
    culprit: int  # a rank of that call's group
    instead: Call | None = None  # what the culprit does in a mismatch


@dataclass
class Program:
    seed: int
    size: int
    steps: list[Make | Close | Call]
    fault: Fault | None


def _world_group(choose, size):
    """Ranks on one node, on a node each, or on nodes of several."""
    shapes = [None, None, "switch", str(size), f"{size}:mesh"]
    shapes += [f"2x{size // 2}", "2", "2"] if size % 2 == 0 and size > 2 else []
    chunk_bytes = choose.choice([None, None, None, 256, 4096])
    return Group(list(range(size)), None, choose.choice(shapes), chunk_bytes, choose.choice(SUMS))


def _new_group(choose, size, groups):
    if choose.random() < 0.4:
        return _world_group(choose, size)
    parent = choose.choice(groups)
    members = choose.sample(parent.members, choose.randint(1, len(parent.members)))
    return Group(members, parent, chunk_bytes=parent.chunk_bytes, sums=parent.sums)


def _bytes_in_a_part(choose, group):
    """Mostly few, since those run fastest, but on both sides of every threshold."""
    luck = choose.random()
    most = 300 if luck < 0.8 else 20_000 if luck < 0.98 else 600_000
    return min(int(most * choose.random() ** 2), 100 * (group.chunk_bytes or most))


def _new_call(choose, group, names=NAMES):
    ranks, name = len(group.members), choose.choice(names)
    call = Call(name, group, pick=choose.getrandbits(16), plain=choose.random() < 0.3)
    if name == "barrier":
        return call
    if name in REDUCING:
        call.dtype = dtype = choose.choice(REDUCIBLE)
        integral = dtype.kind in "iub"
        ops = INTEGER_OPS if integral else ("sum", "avg") if dtype.kind == "c" else FLOAT_OPS
        call.op = choose.choice(ops)
        if call.op == "prod" and not integral and group.sums == "reproducible":
            call.op = "sum"
        if integral and dtype.kind != "b" and call.op not in ("land", "lor"):
            call.values = "any"
        elif call.op == "sum" and dtype.char in "fd" and group.sums != "narrow":
            call.values = choose.choice(["small", "subnormal", "inexact"])
    else:
        call.dtype = choose.choice(OPAQUE if choose.random() < 0.2 else REDUCIBLE)
        call.values = "small" if call.dtype.kind == "b" else "any"
    call.columns = choose.choice([1, 1, 2, 3])
    call.rows = _bytes_in_a_part(choose, group) // (call.columns * call.dtype.itemsize)
    call.shared = choose.random() < 0.02 and name != "message"
    if name in ROOTED or name == "message":
        call.root = choose.below(ranks)
    if name == "message":
        call.dest, call.tag = choose.below(ranks), choose.choice([0, 0, 1, 2**31 + 1])
    elif name == "allreduce":
        call.algorithm = choose.choice(ALGORITHMS)
        call.twice = call.op == "sum" and call.values != "inexact" and choose.random() < 0.5
    elif name in UNEVEN and choose.random() < 0.5:
        lengths = [0, call.rows, call.rows // 2, min(call.rows, 1)]
        call.splits = [choose.choices(lengths, k=ranks) for _ in range(ranks)]
        if name != "alltoall":
            call.splits = call.splits[:1] * ranks
        call.asks_splits = choose.random() < 0.5
    return call


def _mismatched(choose, call):
    """A call that differs from `call` in one thing that ranks must agree on."""
    ranks = len(call.group.members)
    if call.name == "barrier":
        return replace(call, name=choose.choice(["allreduce", "broadcast", "alltoall"]))
    twins = [
        dtype
        for dtype in (OPAQUE if call.dtype in OPAQUE else INTEGERS[:-1])
        if dtype.itemsize == call.dtype.itemsize and dtype != call.dtype
    ]
    others = (
        [{"dtype": choose.choice(twins), "values": "any"}] if twins and call.op != "avg" else []
    )
    if call.splits and call.name == "alltoall":
        others.append({"splits": None})
    elif call.splits:
        longer = choose.below(ranks)
        rows = [each + (rank == longer) for rank, each in enumerate(call.splits[0])]
        others.append({"splits": [rows] * ranks})
    else:
        others += [{"rows": call.rows + 1}, {"rows": 0 if call.rows else 5000}]
    if call.name in REDUCING and call.dtype.kind != "c":
        others.append({"op": "min" if call.op == "max" else "max"})
    if call.name in ROOTED:
        others.append({"root": (call.root + 1 + choose.below(ranks - 1)) % ranks})
    if call.name == "allreduce":
        others.append({"algorithm": "ring" if call.algorithm == "torus" else "torus"})
    if call.name != "message":
        name = choose.choice([name for name in ("barrier", "allgather") if name != call.name])
        others.append({"name": name, "splits": None, "algorithm": "auto"})
    return replace(call, **choose.choice(others))


def _meeting(size):
    everyone = Group(list(range(size)))
    return [Make(everyone), Call("barrier", everyone, blocking=True), Close(everyone)]


def _new_fault(choose, kind, size, groups, steps):
    collectives = [name for name in NAMES if name != "message"]
    candidates = [group for group in groups if len(group.members) > 1]
    if kind == "stall" or not candidates:
        group = _world_group(choose, size)
        if kind == "stall":  # no earlier call, which a busy machine could delay as long
            group.timeout_s = STALL_TIMEOUT_S
            steps += _meeting(size)
        groups.append(group)
        steps.append(Make(group))
    else:
        group = choose.choice(candidates)
    names = {"mismatch": NAMES, "reject": [name for name in collectives if name != "barrier"]}
    call = _new_call(choose, group, names.get(kind, collectives))
    call.shared = call.twice = False
    culprit = choose.below(len(group.members))
    if call.name == "message":  # later calls could complete before a receive finds its message
        call.root, call.dest, call.blocking = (culprit + 1) % len(group.members), culprit, True
    steps.append(call)
    return Fault(kind, call, culprit, _mismatched(choose, call) if kind == "mismatch" else None)


def _spare_the_making(program):
    """A failure may overtake earlier calls, but must leave no rank without a group or an array."""
    doomed, steps = program.fault.call.group, []
    for step in program.steps:
        steps.append(step)
        if isinstance(step, Make) and doomed in (step.group, step.group.parent):
            steps.append(Call("barrier", doomed, blocking=True))
        elif isinstance(step, Call) and step.group is doomed:
            step.shared = step.twice = False
    program.steps = steps


def write(seed: int, size: int) -> Program:
    """The program with this seed for `size` ranks, which are at least two."""
    choose = Chooser(seed)
    groups = [_world_group(choose, size)]
    program = Program(seed, size, [Make(groups[0])], None)
    steps, length = program.steps, choose.randint(14, 26)
    kind = next((kind for kind, period in FAULT_PERIODS.items() if seed % period == 0), None)
    fault_at = choose.below(length) if kind else None
    for number in range(length):
        luck = choose.random()
        doomed = program.fault and program.fault.call.group
        sound = [group for group in groups if group is not doomed]
        if number == fault_at:
            program.fault = _new_fault(choose, kind, size, groups, steps)
        elif luck < 0.04 and sound:
            groups.append(_new_group(choose, size, sound))
            steps.append(Make(groups[-1]))
        elif luck < 0.06 and len(sound) > 1:
            steps.append(Close(choose.choice(sound)))
            groups.remove(steps[-1].group)
        else:
            call = _new_call(choose, choose.choice(groups))
            if call.name != "message" or call.group is not doomed:
                steps.append(call)
    if kind == "stall":  # the rank must not leave before the others have given up on it
        steps += [Call("barrier", program.fault.call.group, blocking=True), *_meeting(size)]
    steps += [Close(group) for group in groups]
    if program.fault:
        _spare_the_making(program)
    return program
