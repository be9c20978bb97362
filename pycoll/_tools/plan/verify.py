"""Run the planner's own steps on symbols, and check everything that the engine relies on.

Sends are rendezvous: none finishes before its receive is posted. Slots run one after another,
which stands for every interleaving once no two of them are found to share memory.
"""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pycoll._native import lib
from pycoll._tools.plan.ahead import check_looking_ahead
from pycoll._tools.plan.fan_in import check_fan_in
from pycoll._tools.plan.program import Program, Step, Transfer
from pycoll._tools.plan.rules import check_limits, check_return, route_of
from pycoll._tools.plan.symbolic import (
    ZERO,
    Algebra,
    Memory,
    PlanError,
    Run,
    Term,
    cut_runs,
    ranks_in,
)

IN, OUT, STAGE, SCALES = lib.PYCOLL_IN, lib.PYCOLL_OUT, lib.PYCOLL_STAGE, lib.PYCOLL_SCALES
SHORT_SUMS, RESULTS = lib.PYCOLL_SHORT_SUMS, lib.PYCOLL_RESULTS
VALUE, PARTIAL, SCALE = lib.PYCOLL_VALUE, lib.PYCOLL_PARTIAL, lib.PYCOLL_SCALE
SHORT, MOST_SHORT_TERMS = lib.PYCOLL_SHORT, lib.PYCOLL_MOST_SHORT_TERMS
_BUFFER_NAMES = {
    IN: "input",
    OUT: "output",
    STAGE: "stage",
    SCALES: "scales",
    SHORT_SUMS: "short sums",
    RESULTS: "results",
}


def verify(program: Program, *, in_place: bool, one_hop: bool) -> list[list[Run]]:
    """Raise PlanError unless the program computes its collective. Return each worker's output."""
    check_fan_in(program)
    check_looking_ahead(program)
    return _Execution(program, in_place, one_hop).run()


class _View(NamedTuple):
    """A buffer: `units` of a memory, from `start` on."""

    memory: Memory
    start: int
    units: int


class _Span(NamedTuple):
    memory: Memory
    begin: int
    end: int

    def overlaps(self, other: _Span) -> bool:
        return self.memory is other.memory and self.begin < other.end and other.begin < self.end


class _Message(NamedTuple):
    transfer: Transfer
    form: int
    runs: list[Run]


@dataclass
class _Rank:
    views: dict[int, _View]
    # Within the current slot:
    steps: list[Step] = field(default_factory=list)
    at: int = 0
    unmatched: int = 0
    arrived: dict[int, _Message] = field(default_factory=dict)  # by index among the receives


def _check_short_sum(runs: list[Run], *, has_own_values: bool) -> None:
    if not has_own_values:
        raise PlanError("short sums are added by a rank that cannot tell where their scales are")
    if any(len(ranks_in(run.term.ranks)) > MOST_SHORT_TERMS for run in runs):
        raise PlanError("a short sum has more terms than it has room for")


class _Execution:
    def __init__(self, program: Program, in_place: bool, one_hop: bool) -> None:
        self.program, self.one_hop = program, one_hop
        call = program.call.native()
        call.sums = program.sums
        self.two_forms = lib.pycoll_call_has_partial_form(call)
        self.associative = lib.pycoll_op_is_associative(call.dtype, call.op)
        self.unit_bytes = {buffer: lib.pycoll_unit_bytes(call, buffer) for buffer in _BUFFER_NAMES}
        self.part = call.count * lib.pycoll_dtype_bytes(call.dtype) // self.unit_bytes[IN]
        self.algebra = Algebra(program.workers)
        self.ranks = [_Rank(self._buffers(r, in_place)) for r in range(len(program.stage_bytes))]
        self.mates: dict[int, list[int]] = defaultdict(list)
        for rank, node in enumerate(program.node_of):
            self.mates[node].append(rank)

        self.slot = 0
        self.touched: dict[Memory, set[tuple[int, int, int, bool]]] = defaultdict(set)
        self.ready: deque[int] = deque()
        self.sent: dict[tuple[int, int], deque[_Message]] = defaultdict(deque)
        self.posted: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        self.gathered: dict[int, int] = defaultdict(int)  # ranks at a step within each node

    # ---- What the collective means

    def _wanted(self, rank: int) -> list[tuple[int, int, int]]:
        """A rank's output, as runs of (units, mask of contributing ranks, first element)."""
        program, part, root = self.program, self.part, self.program.call.root
        everyone = (1 << program.workers) - 1
        peers = range(program.workers)
        if program.splits is not None:
            sizes, collective = [row[rank] for row in program.splits], program.call.collective
            if collective == "reduce_scatter":
                return [(sizes[0], everyone, sum(program.splits[0][:rank]))]
            if collective == "allgather":
                return [(sizes[peer], 1 << peer, 0) for peer in peers]
            return [(sizes[p], 1 << p, sum(program.splits[p][:rank])) for p in peers]
        return {
            "allreduce": [(part, everyone, 0)],
            "reduce": [(part, everyone, 0)] * (rank == root),
            "reduce_scatter": [(part, everyone, rank * part)],
            "broadcast": [(part, 1 << root, 0)],
            "scatter": [(part, 1 << root, rank * part)],
            "allgather": [(part, 1 << peer, 0) for peer in peers],
            "gather": [(part, 1 << peer, 0) for peer in peers] * (rank == root),
            "alltoall": [(part, 1 << peer, rank * part) for peer in peers],
        }[program.call.collective]

    def _input_units(self, rank: int) -> int:
        program, collective = self.program, self.program.call.collective
        if program.splits is not None:
            return (
                program.splits[rank][0] if collective == "allgather" else sum(program.splits[rank])
            )
        if collective == "scatter" and rank != program.call.root:
            return 0
        parts = program.workers if collective in ("reduce_scatter", "scatter", "alltoall") else 1
        return int(parts * self.part)

    def _start_of_part(self, rank: int) -> int:
        splits = self.program.splits
        return rank * self.part if splits is None else sum(splits[p][p] for p in range(rank))

    def _buffers(self, rank: int, in_place: bool) -> dict[int, _View]:
        if rank >= self.program.workers:
            return {IN: _View(Memory(), 0, 0)}
        collective = self.program.call.collective
        given, wanted = self._input_units(rank), sum(run[0] for run in self._wanted(rank))
        source, result = _View(Memory(), 0, given), _View(Memory(), 0, wanted)
        if collective == "broadcast" or (in_place and collective != "alltoall" and given * wanted):
            # The smaller buffer is this rank's part of the larger.
            start = self._start_of_part(rank)
            source = source._replace(start=start if given < wanted else 0)
            result = _View(source.memory, start if wanted < given else 0, wanted)
        if given:
            source.memory.write(source.start, [Run(given, self.algebra.inputs[rank], 0)])
        return {IN: source, OUT: result}

    def _check_output(self, rank: int) -> list[Run]:
        memory, offset, _ = self.ranks[rank].views[OUT]
        output: list[Run] = []
        for units, mask, first in self._wanted(rank):
            for run in memory.read(offset, units):
                if run.term.ranks != mask or run.first != first:
                    raise PlanError(
                        f"offset {offset} holds element {run.first} of ranks "
                        f"{ranks_in(run.term.ranks)}, not element {first} of ranks {ranks_in(mask)}"
                    )
                if output and output[-1].term is run.term:
                    output[-1] = output[-1]._replace(units=output[-1].units + run.units)
                else:
                    output.append(run)
                offset += run.units
                first += run.units
        return output

    # ---- Memory

    def _form_of(self, buffer: int) -> int:
        forms = {STAGE: PARTIAL if self.two_forms else VALUE, SCALES: SCALE, SHORT_SUMS: SHORT}
        return int(forms.get(buffer, VALUE))

    def _span(self, rank: int, buffer: int, offset: int, units: int, *, write: bool) -> _Span:
        view = self.ranks[rank].views[buffer]
        if units == 0 or offset + units > view.units:
            raise PlanError(
                f"{units} units at {offset} are out of the bounds of the "
                f"{_BUFFER_NAMES[buffer]}, which has {view.units}"
            )
        if write and buffer == IN:
            raise PlanError("the input is written to")
        span = _Span(view.memory, view.start + offset, view.start + offset + units)
        if buffer in (IN, OUT):
            self.touched[span.memory].add((span.begin, span.end, self.slot, write))
        return span

    def _check_slots_apart(self) -> None:
        for accesses in self.touched.values():
            unfinished: dict[tuple[int, bool], int] = {}
            for begin, end, slot, write in sorted(accesses):
                for (other, other_write), other_end in unfinished.items():
                    if other != slot and (write or other_write) and other_end > begin:
                        raise PlanError(f"slots {other} and {slot} race for offset {begin}")
                unfinished[slot, write] = max(end, unfinished.get((slot, write), 0))

    # ---- Starting a step

    def _check_hazards(self, rank: int, step: Step, read: list[_Span]) -> None:
        targets = {target for receive in step.receives for target in receive.targets()}
        written = [self._span(rank, step.target, *target, write=True) for target in sorted(targets)]
        if any(span.overlaps(later) for span, later in zip(written, written[1:])):
            raise PlanError("two results overlap")
        if step.action == lib.PYCOLL_COMBINE and step.overwrites_sends:
            return
        # Own data that is already in its place is not written.
        for receive in step.receives:
            spans = (self._span(rank, step.target, *t, write=True) for t in receive.targets())
            if receive.peer != rank and any(span.overlaps(sent) for span in spans for sent in read):
                raise PlanError("a receive overwrites data that is being sent")

    def _check_result_replaces_operands(self, rank: int, step: Step) -> None:
        """With zero copy, an owner writes its result where it read each operand."""
        views = self.ranks[rank].views
        if any(views[send.buffer] != views[step.target] for send in step.sends):
            raise PlanError("the result would be returned into the input")

    def _start(self, rank: int) -> None:
        state = self.ranks[rank]
        step = state.steps[state.at]
        check_limits(self.program, rank, step, self.unit_bytes[step.origin], self.one_hop)
        read = [self._span(rank, t.buffer, t.offset, t.units, write=False) for t in step.sends]
        self._check_hazards(rank, step, read)
        if step.returns_result:
            check_return(rank, step, state.steps[state.at + 1 : state.at + 2])
            if step.zero_copy:
                self._check_result_replaces_operands(rank, step)

        state.arrived = {}
        state.unmatched = 1  # so that the step cannot finish while it is being posted
        for send, span in zip(step.sends, read):
            form = self._form_of(send.buffer)
            if form != self._form_of(step.origin):
                raise PlanError("a send is read in another form than the step's")
            state.unmatched += 1
            runs = span.memory.read(span.begin, send.units)
            self.sent[rank, send.peer].append(_Message(send, form, runs))
            self._match(rank, send.peer)
        for index, receive in enumerate(step.receives):
            if receive.peer != rank:
                state.unmatched += 1
                self.posted[receive.peer, rank].append(index)
                self._match(receive.peer, rank)

        if not step.within_node:
            self._release(rank)
            return
        node = self.program.node_of[rank]
        self.gathered[node] += 1
        if self.gathered[node] == len(self.mates[node]):
            self.gathered[node] = 0
            for mate in self.mates[node]:
                self._release(mate)

    def _match(self, sender: int, receiver: int) -> None:
        if not (self.sent[sender, receiver] and self.posted[sender, receiver]):
            return
        message = self.sent[sender, receiver].popleft()
        index = self.posted[sender, receiver].popleft()
        state, other = self.ranks[receiver], self.ranks[sender]
        step = state.steps[state.at]
        receive, pair = step.receives[index], f"from rank {sender} to rank {receiver}"
        if message.transfer.units != receive.units:
            raise PlanError(
                f"{message.transfer.units} units {pair} meet a receive of {receive.units}"
            )
        if message.form != self._form_of(step.origin):
            raise PlanError(f"a message {pair} is received in another form")
        if route_of(step, receive) != route_of(other.steps[other.at], message.transfer):
            raise PlanError(f"a message {pair} is looked for in the wrong place")
        state.arrived[index] = message
        self._release(sender)
        self._release(receiver)

    def _release(self, rank: int) -> None:
        self.ranks[rank].unmatched -= 1
        if self.ranks[rank].unmatched == 0:
            self.ready.append(rank)

    # ---- Finishing a step

    def _operands(self, rank: int, step: Step) -> Iterator[_Message]:
        """Lazily, since the engine too reads a rank's own data only when it gets to it."""
        for index, receive in enumerate(step.receives):
            if receive.peer != rank:
                yield self.ranks[rank].arrived[index]._replace(transfer=receive)
            elif step.action == lib.PYCOLL_CLEAR:
                yield _Message(receive, VALUE, [Run(receive.units, ZERO, 0)])
            else:
                yield _Message(
                    receive, self._form_of(receive.buffer), self._own(rank, step, receive)
                )

    def _own(self, rank: int, step: Step, receive: Transfer) -> list[Run]:
        sources = [self._span(rank, receive.buffer, *b, write=False) for b in receive.sources()]
        targets = [self._span(rank, step.target, *b, write=True) for b in receive.targets()]
        if sources != targets and any(s.overlaps(t) for s in sources for t in targets):
            raise PlanError("a result overlaps its operand at an offset")
        return [run for s in sources for run in s.memory.read(s.begin, s.end - s.begin)]

    def _check_kind_of_sum(self, rank: int, step: Step, operands: list[_Message]) -> None:
        """What narrow and reproducible sums ask of a result that is made from values."""
        program, form = self.program, self._form_of(step.target)
        mixed = any(operand.form == PARTIAL for operand in operands)
        if program.sums == lib.PYCOLL_NARROW and mixed and step.overwrites_sends:
            raise PlanError("two ranks make one result, and each rounds the other's operand")
        if program.sums != lib.PYCOLL_REPRODUCIBLE or form == SCALE:
            return
        if form == VALUE:
            if len(operands) != program.workers:
                raise PlanError("a reproducible sum is rounded before it has all its terms")
            return
        own = [each for each in operands if each.transfer.peer == rank and each.form == VALUE]
        if not own:
            raise PlanError("terms are added by a rank that cannot tell where their scales are")
        place = own[0].transfer.source - step.scales_origin, own[0].transfer.units
        span = self._span(rank, SCALES, *place, write=False)
        scales = span.memory.read(span.begin, span.end - span.begin)
        if any(run.term.ranks != (1 << program.workers) - 1 for run in scales):
            raise PlanError("a scale leaves out some ranks' terms")
        # Combining fails where the elements differ.
        self.algebra.combine([run._replace(term=Term(0)) for run in scales], own[0].runs)

    def _finish(self, rank: int) -> None:
        state = self.ranks[rank]
        step = state.steps[state.at]
        view = state.views[step.target]
        combines = step.action == lib.PYCOLL_COMBINE
        for _, group in itertools.groupby(
            self._operands(rank, step), lambda operand: operand.transfer.offset
        ):
            first, *others = operands = list(group)
            changes_form = first.form != self._form_of(step.target)
            if not combines and (others or changes_form):
                raise PlanError("a copy would have to add, or to change form")
            values = [operand for operand in operands if operand.form == VALUE]
            if 0 < len(values) < len(operands) and [v.transfer.peer for v in values] != [rank]:
                raise PlanError("the operands of a reduction differ in form")
            reads_values = self.two_forms and (others or changes_form)
            if reads_values and any(run.term.operands for value in values for run in value.runs):
                raise PlanError("a result that was already rounded is combined again")
            if combines and values:
                self._check_kind_of_sum(rank, step, operands)
            runs = first.runs
            for other in others:
                runs = self.algebra.combine(runs, other.runs)
            if step.target == SHORT_SUMS or step.origin == SHORT_SUMS:
                _check_short_sum(runs, has_own_values=bool(values))
            targets = first.transfer.targets()
            for target, part in zip(targets, cut_runs(runs, (t.units for t in targets))):
                view.memory.write(view.start + target.offset, part)
        state.at += 1

    # ---- The whole call

    def _advance(self, rank: int, *, finish: bool) -> None:
        state = self.ranks[rank]
        try:
            if finish:
                self._finish(rank)
            if state.at < len(state.steps):
                self._start(rank)
        except PlanError as error:
            raise PlanError(f"rank {rank}, slot {self.slot}, step {state.at}: {error}") from None

    def _run_slot(self) -> None:
        for rank, state in enumerate(self.ranks):
            state.steps, state.at = self.program.slots[self.slot][rank], 0
            room = self.program.stage_bytes[rank]
            state.views[STAGE] = _View(Memory(), 0, room // self.unit_bytes[STAGE])
            for buffer, size in [
                (SCALES, self.program.scales_bytes),
                (SHORT_SUMS, self.program.short_sums_bytes),
                (RESULTS, self.program.results_bytes),
            ]:
                if size:
                    state.views[buffer] = _View(Memory(), 0, size // self.unit_bytes[buffer])
            if rank >= self.program.workers:
                state.views[OUT] = _View(Memory(), 0, room // self.unit_bytes[OUT])
        for rank in range(len(self.ranks)):
            self._advance(rank, finish=False)
        while self.ready:
            self._advance(self.ready.popleft(), finish=True)
        stuck = {rank: s.at for rank, s in enumerate(self.ranks) if s.at < len(s.steps)}
        if stuck:
            raise PlanError(f"slot {self.slot} deadlocks, with ranks at these steps: {stuck}")

    def run(self) -> list[list[Run]]:
        for slot in range(len(self.program.slots)):
            self.slot = slot
            self._run_slot()
        self._check_slots_apart()
        outputs = []
        for rank in range(self.program.workers):
            try:
                outputs.append(self._check_output(rank))
            except PlanError as error:
                raise PlanError(f"rank {rank}'s output is wrong: {error}") from None
        if self.program.call.collective == "allreduce" and not self.associative:
            for rank, output in enumerate(outputs):
                if output != outputs[0]:
                    raise PlanError(f"ranks 0 and {rank} add in different orders")
        return outputs
