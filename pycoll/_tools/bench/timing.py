"""Check and time some ways of making one call, on equal terms."""

from __future__ import annotations

import itertools
import statistics
import timeit
from dataclasses import dataclass

from mpi4py import MPI

from pycoll._tools.bench.cases import Call, Case

ROUNDS = 5
ROUND_S = 0.01
WARMUP_CALLS = 20  # Fujitsu's MPI gives a peer its fast path only after 16 messages
WARMUP_S = 0.5


@dataclass(frozen=True)
class Timing:
    seconds: float
    wrong: int | None  # elements, over all ranks and both checks; a barrier has none


def _seconds_per_call(comm: MPI.Intracomm, turns: list[Call], count: int) -> float:
    """On the slowest rank."""

    def repeat() -> None:
        for call in itertools.islice(itertools.cycle(turns), count):
            call()

    comm.Barrier()
    return float(comm.allreduce(timeit.timeit(repeat, number=1) / count, MPI.MAX))


def _wrong_elements(case: Case, call: Call) -> int:
    case.fill()
    call()
    return int(case.comm.allreduce(case.wrong_elements()))


def compare(
    case: Case, contenders: dict[str, list[Call]], warmup: int | None, iterations: int | None
) -> dict[str, Timing]:
    """The median of rounds in which the contenders take turns, checked before and after."""
    comm = case.comm
    checked = {name: turns[0] for name, turns in contenders.items() if case.count}
    wrong = {name: _wrong_elements(case, call) for name, call in checked.items()}
    repeats = {}
    for name, turns in contenders.items():
        once = _seconds_per_call(comm, turns, 1)
        once = _seconds_per_call(comm, turns, warmup or min(WARMUP_CALLS, int(WARMUP_S / once) + 1))
        repeats[name] = iterations or int(ROUND_S / once) + 1
    rounds = [
        {name: _seconds_per_call(comm, turns, repeats[name]) for name, turns in contenders.items()}
        for _ in range(ROUNDS)
    ]
    for name, call in checked.items():
        wrong[name] += _wrong_elements(case, call)
    trips = 2 if case.collective == "pingpong" else 1
    return {
        name: Timing(statistics.median(times[name] for times in rounds) / trips, wrong.get(name))
        for name in contenders
    }
