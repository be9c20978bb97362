"""Check and time some ways of making one call, on equal terms."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass

from mpi4py import MPI

from pycoll._tools.bench.cases import Case

ROUNDS = 5
ROUND_S = 0.01
WARMUP_CALLS = 20  # Fujitsu's MPI gives a peer its fast path only after 16 messages
WARMUP_S = 0.5


@dataclass(frozen=True)
class Timing:
    seconds: float
    wrong: int  # elements, over all ranks and both checks


def _seconds_per_call(comm: MPI.Intracomm, call: Callable[[], object], calls: int) -> float:
    """On the slowest rank."""
    comm.Barrier()
    return float(comm.allreduce(timeit.timeit(call, number=calls) / calls, MPI.MAX))


def _wrong_elements(case: Case, call: Callable[[], object]) -> int:
    case.fill()
    call()
    return int(case.comm.allreduce(case.wrong_elements()))


def compare(
    case: Case, calls: dict[str, Callable[[], object]], warmup: int | None, iterations: int | None
) -> dict[str, Timing]:
    """The median of rounds in which the calls take turns. Results are checked before and after."""
    comm = case.comm
    wrong = {name: _wrong_elements(case, call) for name, call in calls.items()}
    repeats = {}
    for name, call in calls.items():
        once = _seconds_per_call(comm, call, 1)
        once = _seconds_per_call(comm, call, warmup or min(WARMUP_CALLS, int(WARMUP_S / once) + 1))
        repeats[name] = iterations or int(ROUND_S / once) + 1
    rounds = [
        {name: _seconds_per_call(comm, call, repeats[name]) for name, call in calls.items()}
        for _ in range(ROUNDS)
    ]
    return {
        name: Timing(
            statistics.median(times[name] for times in rounds),
            wrong[name] + _wrong_elements(case, call),
        )
        for name, call in calls.items()
    }
