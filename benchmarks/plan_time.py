"""Time one rank's plan for the whole of Fugaku, from the topology's text to its first steps.

Target: under 0.2 s.
"""

from __future__ import annotations

import statistics
import sys
import time

from pycoll._native import ffi, lib
from pycoll._output import format_seconds, format_table
from pycoll._tools.plan.planner import Call, Placement, Planner

FUGAKU = "tofu:24x23x24x2x3x2"
TARGET_S = 0.2
RUNS = 9


def plan_once(algorithm: str, rank: int) -> tuple[float, float]:
    """The seconds that a group spends once, and that a call of 1 GiB then adds."""
    start = time.perf_counter()
    planner = Planner(Placement(FUGAKU))
    embedded = time.perf_counter()

    call = Call(2**28, algorithm=algorithm)
    schedule = planner.select(call)
    plan = planner.plan(call, schedule, rank)
    lib.pycoll_plan_scratch(plan)
    room = lib.pycoll_step_capacity(planner.setup)
    transfers = ffi.new("pycoll_transfer[]", 2 * room)
    step = ffi.new("pycoll_step *", {"send": transfers, "receive": transfers + room})
    cursor = ffi.new("pycoll_cursor *")
    for slot in range(schedule.lanes * schedule.window):
        lib.pycoll_cursor_start(cursor, plan, slot)
        lib.pycoll_cursor_next(cursor, step)
    return embedded - start, time.perf_counter() - embedded


def main() -> int:
    rows, slowest = [], 0.0
    for algorithm in ("auto", "ring", "torus"):
        runs = [plan_once(algorithm, rank=17_000 * run) for run in range(RUNS)]
        worst = max(map(sum, runs))
        medians = [statistics.median(column) for column in zip(*runs)]
        rows.append([algorithm, *map(format_seconds, (*medians, worst))])
        slowest = max(slowest, worst)
    print(f"Measured: {FUGAKU}, medians of {RUNS} ranks")
    print(format_table(["algorithm", "group", "call", "slowest total"], rows, left=1))
    print(f"Target of {format_seconds(TARGET_S)}: {'met' if slowest < TARGET_S else 'missed'}")
    return int(slowest >= TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
