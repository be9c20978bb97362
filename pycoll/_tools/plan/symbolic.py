"""Memory that holds, in place of numbers, the expressions that would have made them.

Neighbouring elements with the same history are stored as one run, so a gibibyte costs no more to
follow than a few elements.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class PlanError(Exception):
    """A plan breaks a promise."""


class Term:
    """Some ranks' inputs, combined in one order. Equal expressions are the same object."""

    __slots__ = ("operands", "ranks")

    def __init__(self, ranks: int, operands: tuple[Term, ...] = ()) -> None:
        self.ranks = ranks  # a bit for each
        self.operands = operands

    def __str__(self) -> str:
        if self.operands:
            first, second = sorted(self.operands, key=lambda term: term.ranks & -term.ranks)
            return f"({first} + {second})"
        return f"r{self.ranks.bit_length() - 1}" if self.ranks else "0"


ZERO = Term(0)
UNWRITTEN = Term(0)


class Run(NamedTuple):
    """`units` results of `term`, the first made from each input's element `first`."""

    units: int
    term: Term
    first: int


def ranks_in(mask: int) -> list[int]:
    return [rank for rank in range(mask.bit_length()) if mask >> rank & 1]


def cut_runs(runs: list[Run], sizes: Iterable[int]) -> Iterator[list[Run]]:
    """Cut a list of runs into lists with so many units each."""
    left = runs[::-1]
    for size in sizes:
        taken = []
        while size > 0:
            run = left.pop()
            if run.units > size:
                left.append(Run(run.units - size, run.term, run.first + size))
            taken.append(run._replace(units=min(run.units, size)))
            size -= run.units
        yield taken


class Algebra:
    """Combines runs. Operands commute, as the kernels' do, but brackets matter."""

    def __init__(self, ranks: int) -> None:
        self.inputs = [Term(1 << rank) for rank in range(ranks)]
        self._sums: dict[frozenset[Term], Term] = {}

    def combine(self, left: list[Run], right: list[Run]) -> list[Run]:
        combined = []
        others = iter(right)
        other, used = next(others), 0
        for run in left:
            done = 0
            while done < run.units:
                if used == other.units:
                    other, used = next(others), 0
                units = min(run.units - done, other.units - used)
                combined.append(
                    self._add(units, run.term, run.first + done, other.term, other.first + used)
                )
                done += units
                used += units
        return combined

    def _add(self, units: int, term: Term, first: int, other: Term, other_first: int) -> Run:
        if term is ZERO:
            return Run(units, other, other_first)
        if other is ZERO:
            return Run(units, term, first)
        if first != other_first:
            raise PlanError(f"element {first} is combined with element {other_first}")
        if term.ranks & other.ranks:
            twice = ranks_in(term.ranks & other.ranks)
            raise PlanError(f"element {first} of ranks {twice} is counted twice")
        key = frozenset((term, other))
        if key not in self._sums:
            self._sums[key] = Term(term.ranks | other.ranks, (term, other))
        return Run(units, self._sums[key], first)


class Memory:
    def __init__(self) -> None:
        self._starts = [0]
        # Each run's term, and how far its elements' indices are ahead of their offsets.
        self._contents = [(UNWRITTEN, 0)]

    def read(self, offset: int, units: int) -> list[Run]:
        runs = []
        end = offset + units
        at = bisect_right(self._starts, offset) - 1
        while offset < end:
            term, lead = self._contents[at]
            if term is UNWRITTEN:
                raise PlanError(f"offset {offset} is read, but was never written")
            at += 1
            stop = min(end, self._starts[at])
            runs.append(Run(stop - offset, term, offset + lead))
            offset = stop
        return runs

    def write(self, offset: int, runs: list[Run]) -> None:
        starts: list[int] = []
        contents: list[tuple[Term, int]] = []
        low = bisect_left(self._starts, offset)
        for run in runs:
            content = (run.term, run.first - offset)
            if not contents or content != contents[-1]:
                starts.append(offset)
                contents.append(content)
            offset += run.units
        high = bisect_right(self._starts, offset)
        self._starts[low:high] = [*starts, offset]
        self._contents[low:high] = [*contents, self._contents[high - 1]]
