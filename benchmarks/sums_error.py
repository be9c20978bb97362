"""Replay an allreduce's real plan on a sample of its elements, and print the relative L2 error.

    python benchmarks/sums_error.py --topology 16x16x16 --most 0.01
    python benchmarks/sums_error.py --topology coords_1d_4608.csv --most 0.015

Every rank takes the planner's steps for the first fragment of each lane, with the engine's kernels.
Only the sampled elements hold data, each a vector of independent trials. The terms are normal, with
a deviation of 1. The exact sum is that of the terms as the dtype holds them.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

from pycoll._native import ffi, lib
from pycoll._output import format_table
from pycoll._tools.cli._common import positive_int, size
from pycoll._tools.plan.planner import Call, Placement, Planner, method_name

MEANS = (0, 1)
Cells = dict[int, bytes]  # the trials of the sampled elements, by their offset


def cut(cells: Cells, offset: int, count: int) -> Cells:
    return {at - offset: cell for at, cell in cells.items() if 0 <= at - offset < count}


class Replay:
    """`terms` has a row of trials for each rank, which each sampled element starts with."""

    def __init__(self, planner: Planner, call: Call, terms: NDArray[Any]) -> None:
        self.schedule, self.terms = planner.select(call), terms
        self.plans = [planner.plan(call, self.schedule, rank) for rank in range(len(terms))]
        native = planner.native(call)
        fields = {"dtype": native.dtype, "op": native.op, "ranks": len(terms), "sums": native.sums}
        self.reduction = ffi.new("pycoll_reduction *", fields)
        self.has_partial_form = lib.pycoll_call_has_partial_form(native)
        self.capacity = lib.pycoll_step_capacity(planner.setup)
        self.sent: dict[tuple[int, int], deque[Cells]] = defaultdict(deque)

    def results(self, samples: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """`samples` elements of each lane, each with its sums."""
        for lane in range(self.schedule.lanes):
            outputs: list[Cells] = [{} for _ in self.plans]
            ranks = [self._run(rank, lane, samples, out) for rank, out in enumerate(outputs)]
            ready, waiting = deque(range(len(ranks))), defaultdict(list)
            while ready:
                rank = ready.popleft()
                awaited = next(ranks[rank], None)
                ready += [peer for peer in waiting[rank] if self.sent[rank, peer]]
                waiting[rank] = [peer for peer in waiting[rank] if not self.sent[rank, peer]]
                if awaited is not None:
                    waiting[awaited].append(rank)
            if len(outputs[0]) != samples or any(out != outputs[0] for out in outputs):
                raise SystemExit(f"on lane {lane}, the ranks do not all end with the same bits.")
            for element, cell in outputs[0].items():
                yield element, np.frombuffer(cell, self.terms.dtype)

    def _run(self, rank: int, lane: int, samples: int, out: Cells) -> Iterator[int]:
        """Take a rank's steps. Yields each peer whose message it must wait for."""
        cursor, (sends, receives) = ffi.new("pycoll_cursor *"), self._transfers()
        step = ffi.new("pycoll_step *", {"send": sends, "receive": receives})
        lib.pycoll_cursor_start(cursor, self.plans[rank], lane)
        more = lib.pycoll_cursor_next(cursor, step)
        begin, count = cursor.current.begin, cursor.current.count
        elements = begin + np.random.default_rng(lane).choice(count, samples, replace=False)
        memory: dict[int, Cells] = defaultdict(dict, {lib.PYCOLL_OUT: out})
        memory[lib.PYCOLL_IN] = dict.fromkeys(elements.tolist(), self.terms[rank].tobytes())

        while more and cursor.current.begin == begin:
            for send in sends[0 : step.sends]:
                self.sent[rank, send.peer].append(cut(memory[send.buffer], send.offset, send.count))
            operands: dict[int, list[tuple[int, bytes]]] = defaultdict(list)
            for receive in receives[0 : step.receives]:
                if receive.peer == rank:
                    buffer = receive.buffer
                    cells = cut(memory[buffer], receive.source, receive.count)
                else:
                    if not self.sent[receive.peer, rank]:
                        yield receive.peer
                    buffer, cells = getattr(step, "from"), self.sent[receive.peer, rank].popleft()
                for at, cell in cells.items():
                    operands[receive.offset + at].append((self._form_of(buffer), cell))
            target = memory[step.to]
            for receive in receives[0 : step.receives]:
                for at in cut(target, receive.offset, receive.count):
                    del target[receive.offset + at]
            for at, cells_in_order in operands.items():
                target[at] = self._result(step, cells_in_order)
            more = lib.pycoll_cursor_next(cursor, step)

    def _transfers(self) -> list[Any]:
        return [ffi.new("pycoll_transfer[]", self.capacity) for _ in ("sends", "receives")]

    def _form_of(self, buffer: int) -> int:
        is_partial = self.has_partial_form and buffer == lib.PYCOLL_STAGE
        return int(lib.PYCOLL_PARTIAL if is_partial else lib.PYCOLL_VALUE)

    def _result(self, step: Any, operands: list[tuple[int, bytes]]) -> bytes:
        forms, cells = zip(*operands)
        if step.action == lib.PYCOLL_COPY:
            return bytes(cells[0])
        trials, form = self.terms.shape[1], self._form_of(step.to)
        out = ffi.new("char[]", trials * lib.pycoll_form_bytes(self.reduction, form))
        inputs = [ffi.from_buffer(cell) for cell in cells]
        if len(set(forms)) > 1:
            value = forms.index(lib.PYCOLL_VALUE)
            lib.pycoll_reduce_mixed(self.reduction, out, inputs, len(inputs), value, trials)
        else:
            lib.pycoll_reduce(self.reduction, out, form, inputs, len(inputs), forms[0], trials)
        return bytes(ffi.buffer(out))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--topology", required=True)
    parser.add_argument("--bytes", type=size, default=512 << 20)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--sums", choices=["narrow", "accurate"], default="narrow")
    parser.add_argument("--samples", type=positive_int, default=4, help="elements of each lane")
    parser.add_argument("--trials", type=positive_int, default=512, help="for each mean")
    parser.add_argument("--most", type=float, help="fail above this error")
    args = parser.parse_args()

    planner = Planner(Placement(args.topology), sums=args.sums)
    call = Call(args.bytes // np.dtype(args.dtype).itemsize, dtype=args.dtype)
    means = np.repeat(MEANS, args.trials)
    terms = np.random.default_rng(0).normal(means, size=(planner.placement.ranks, len(means)))
    replay = Replay(planner, call, terms.astype(args.dtype))
    plan = f"{method_name(replay.schedule)}, {planner.sums_of(call)} sums of {args.dtype}"
    print(f"Replaying {replay.schedule.lanes} lanes on {len(terms)} ranks: {plan}", flush=True)

    exact, squares, elements = replay.terms.astype(np.float64).sum(0), np.zeros(len(means)), 0
    for _, sums in replay.results(args.samples):
        squares += (sums.astype(np.float64) - exact) ** 2
        elements += 1
        print(f"{elements} elements", end="\r", file=sys.stderr)
    errors = [
        np.sqrt(squares[means == mean].sum() / elements) / np.linalg.norm(exact[means == mean])
        for mean in MEANS
    ]
    print(format_table(["mean", "error"], [[m, f"{e:.3%}"] for m, e in zip(MEANS, errors)]))
    return int(planner.sums_of(call) != args.sums or max(errors) > (args.most or np.inf))


if __name__ == "__main__":
    sys.exit(main())
