"""Time `pycoll map` on Fugaku-LLM's job, and simulate a smaller job before and after placing.

Targets: under 30 s, with one-hop tensor and data groups that share no link; a simulated gain.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from pycoll import Topology
from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.map import Allocation, Job, Scorer, place
from pycoll._tools.map.job import groups
from pycoll._tools.simulate import Call, simulate

TARGET_S = 30
LARGE_JOB = ["--tp", "6", "--pp", "8", "--dp", "288"]
LARGE_TOPOLOGIES = ("48x6x48", "tofu:24x2x24x2x3x2")
SMALL_TOPOLOGY = "12x6x2"
SMALL_JOB = Job(tp=6, dp=12, pp=2, activation_bytes=4 << 20, gradient_bytes=32 << 20)


def time_the_command() -> bool:
    rows, met = [], True
    for topology in LARGE_TOPOLOGIES:
        with tempfile.TemporaryDirectory() as folder:  # an empty cache: numba compiles afresh
            command = [sys.executable, "-m", "pycoll", "map", "--topology", topology, *LARGE_JOB]
            command += ["--json", "-o", os.path.join(folder, "vcoordfile")]
            environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
            start = time.perf_counter()
            output = subprocess.run(command, env=environment, capture_output=True, check=True)
            seconds = time.perf_counter() - start
        report = json.loads(output.stdout)
        for order in ("default", "placed"):
            tensor, data = report[order]["tensor"], report[order]["data"]
            counts = [tensor["most_hops"], data["most_hops"], data["shared_links"]]
            counts += [report[order]["pipeline"]["most_hops"]]
            took = format_seconds(seconds) if order == "placed" else ""
            step = format_seconds(report[order]["step_seconds"])
            rows.append([topology, order, *counts, step, took])
        met &= seconds < TARGET_S and counts[:3] == [1, 1, 0]
    header = ["tensor hops", "data hops", "shared links", "pipeline hops", "step (modelled)"]
    print(format_table(["topology", "order", *header, "run (measured)"], rows, left=2))
    return met


def simulate_the_gain() -> bool:
    job = SMALL_JOB
    scorer = Scorer(Allocation(Topology.parse(SMALL_TOPOLOGY), job.ranks), job)
    orders = {"default": job.default_order(), "placed": place(scorer)[0]}
    rows, met = [], True
    for kind in ("tensor", "data"):
        simulated, modelled = [], []
        for placement in orders.values():
            calls = [Call(ranks.tolist(), job.nbytes(kind)) for ranks in groups(placement, kind)]
            simulated.append(max(simulate(SMALL_TOPOLOGY, calls)))
            modelled.append(scorer.score(placement).kinds[kind].seconds)
        gain = simulated[0] / simulated[1]
        times = map(format_seconds, (*simulated, *modelled))
        rows.append([kind, format_bytes(job.nbytes(kind)), f"{gain:.2f}x", *times])
        met &= gain > 1
    print(f"\nSimulated: {SMALL_TOPOLOGY}, tensor {job.tp} x data {job.dp} x pipeline {job.pp}")
    header = ["groups", "size", "gain", *orders, *(f"{order} (modelled)" for order in orders)]
    print(format_table(header, rows, left=1))
    return met


def main() -> int:
    parts = {"time": time_the_command, "simulate": simulate_the_gain}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    results = [part() for name, part in parts.items() if only in (None, name)]
    print(f"Targets: {'met' if all(results) else 'missed'}")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
