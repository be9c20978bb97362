"""Turn the folder that first_hour.sh fills into one report. Exits with 1 if anything failed."""

import json
import os
import sys
from pathlib import Path
from typing import Any

STEPS = ("info", "default", "trix6", "decision")
ALGORITHMS = ("auto", "ring", "torus")
LOG_LINES = 30

Rows = list[dict[str, Any]]


def read(folder: Path, name: str) -> str:
    return (folder / name).read_text(errors="replace")


def results_of(folder: Path, step: str) -> Rows:
    """The rows that `pycoll bench --json` printed, among whatever the MPI library printed."""
    for line in read(folder, f"{step}.out").splitlines():
        if line.startswith("{"):
            return json.loads(line)["results"]
    return []


def block(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.strip().splitlines() or ["(nothing)"])


def timing_table(default: Rows, trix6: Rows) -> str:
    ours = {(row["bytes"], row["algorithm"]): row for row in default}
    forced = {row["bytes"]: row for row in trix6}
    header = ["Bytes", *(f"pycoll {name}" for name in ALGORITHMS), "Fujitsu default", "trix6"]
    lines = [[*header, "default / auto", "trix6 / auto"], ["--:"] * (len(header) + 2)]
    for nbytes in sorted({row["bytes"] for row in default + trix6}):
        peers = [ours.get((nbytes, "auto")), forced.get(nbytes)]
        own = [ours.get((nbytes, name)) for name in ALGORITHMS]
        times = [row and row["seconds"] for row in own]
        times += [row and row["mpi_seconds"] for row in peers]
        cells = [f"{seconds * 1e3:.4g}" if seconds else "-" for seconds in times]
        cells += [f"{row['mpi_seconds'] / row['seconds']:.2f}" if row else "-" for row in peers]
        lines.append([f"{nbytes:,}", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def problems_in(folder: Path, results: dict[str, Rows]) -> list[str]:
    problems = []
    for step in STEPS:
        status = read(folder, f"{step}.status").strip()
        if status != "0":
            errors = "\n".join(read(folder, f"{step}.err").splitlines()[-LOG_LINES:])
            problems.append(f"Step `{step}` exited with {status}:\n\n{block(errors)}")
    for step, rows in results.items():
        if not rows:
            problems.append(f"Step `{step}` gave no results.")
        for row in rows:
            for key, who in (("wrong", f"pycoll {row['algorithm']}"), ("mpi_wrong", "MPI")):
                if row[key]:
                    problems.append(f"WRONG RESULT from {who} at {row['bytes']} bytes in `{step}`.")
    return problems


def main(folder: Path) -> int:
    results = {step: results_of(folder, step) for step in ("default", "trix6")}
    problems = problems_in(folder, results)
    prefixes = ("PJM_NODE", "PJM_MPI", "PJM_RSCGRP", "OMPI_MCA_co", "PYCOLL_")
    settings = sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(prefixes))
    decision = (read(folder, "decision.err") + read(folder, "decision.out")).splitlines()
    sections = [
        f"# pycoll beside the MPI library, job {os.environ.get('PJM_JOBID', '?')}",
        "## Checks",
        *(problems or ["All steps ran, and every result was right."]),
        "## Measured float32 allreduce, in milliseconds",
        timing_table(results["default"], results["trix6"]),
        "A ratio above 1 means that pycoll was faster. Each ratio comes from a single launch.",
        "## Machine",
        block(read(folder, "info.out")),
        "## Settings of the trix6 launch (the default one forces no algorithm)",
        block("\n".join(settings)),
        "## What the library logged when forced to use trix6",
        "It falls back to another algorithm where trix6 does not apply.",
        block("\n".join(list(dict.fromkeys(decision))[:LOG_LINES])),
    ]
    report = "\n\n".join(sections) + "\n"
    (folder / "report.md").write_text(report)
    print(report)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
