"""Turn the folder that first_hour.sh fills into a report and a profile, at any point of the job.

Exits with 1 if anything failed. It needs no package, since the build may have failed.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
from pathlib import Path
from typing import Any

MPI_STEPS = ("info", "mpi-check", "default", "trix6", "decision", "tune", "mpi-threads")
UTOFU_STEPS = ("utofu-check", "registration", "utofu", "utofu-threads")
RACES = ("default", "trix6", "utofu")
TIMED_OUT = ("124", "137")  # from timeout(1)
LOG_LINES = 30


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def text(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def status(self, step: str) -> str:
        """Its exit status, "running", or nothing if it has not begun."""
        return self.text(f"{step}.status").strip()

    def printed(self, step: str) -> dict[str, Any]:
        """The JSON that it printed, among whatever the MPI library printed."""
        for line in self.text(f"{step}.out").splitlines():
            if line.startswith("{") and line.rstrip().endswith("}"):
                return dict(json.loads(line))
        return {}

    def times(self, step: str, algorithm: str = "auto", key: str = "seconds") -> dict[int, float]:
        rows = self.printed(step).get("results", [])
        return {row["bytes"]: row[key] for row in rows if row["algorithm"] == algorithm}


def block(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.strip().splitlines() or ["(nothing)"])


def table(first: str, columns: dict[str, dict[Any, float]]) -> str:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    lines = [[first, *columns], ["--:"] * (1 + len(columns))]
    for key in keys:
        cells = [f"{column[key]:.4g}" if key in column else "-" for column in columns.values()]
        lines.append([f"{int(key):,}", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def scaled(column: dict[Any, float], factor: float) -> dict[Any, float]:
    return {key: value * factor for key, value in column.items()}


def ratios(above: dict[int, float], below: dict[int, float]) -> dict[int, float]:
    return {key: above[key] / below[key] for key in above if key in below}


def problems_in(results: Results, step: str) -> list[str]:
    status = results.status(step)
    if status == "running":
        return [f"Step `{step}` has not finished. If the job is over, it ended in this step."]
    problems = []
    if status not in ("", "0"):
        fate = "ran out of time" if status in TIMED_OUT else f"exited with {status}"
        errors = "\n".join(results.text(f"{step}.err").splitlines()[-LOG_LINES:])
        problems.append(f"Step `{step}` {fate}:\n\n{block(errors)}")
    elif status and step in RACES and not results.times(step):
        problems.append(f"Step `{step}` gave no results.")
    for row in results.printed(step).get("results", []):
        for key, who in (("wrong", f"pycoll {row['algorithm']}"), ("mpi_wrong", "MPI")):
            if row[key]:
                problems.append(f"WRONG RESULT from {who} at {row['bytes']} bytes in `{step}`.")
    return problems


def verdict(results: Results, steps: tuple[str, ...]) -> tuple[bool, list[str]]:
    """Whether all the steps ran and passed, and what to say of them."""
    problems = [problem for step in steps for problem in problems_in(results, step)]
    missing = [f"`{step}`" for step in steps if not results.status(step)]
    problems += [f"Not run: {', '.join(missing)}."] if missing else []
    return not problems, problems or ["All steps ran, and every result was right."]


def utofu_speedup(results: Results) -> float:
    """The mean gain over all sizes, but no more than at the largest, which training uses.

    On one node no Put is made, so nothing is shown.
    """
    gains = ratios(results.times("default"), results.times("utofu"))
    if not (gains and verdict(results, UTOFU_STEPS)[0] and results.printed("utofu")["nodes"] > 1):
        return 0
    return min(statistics.geometric_mean(gains.values()), gains[max(gains)])


def write_profiles(results: Results) -> None:
    # The smallest size is nearest to where the transport chooses between copying and registering.
    registration = next(iter(results.printed("registration").values()), None)
    line = "" if registration is None else f"register_s = {registration:.3g}\n"
    (results.folder / "registration.txt").write_text(f"version = 1\n{line}")
    tuned = results.text("tuned.txt") or "version = 1\n"
    if results.status("tune"):
        speedup = f"utofu_speedup = {utofu_speedup(results):.4g}\n"
        (results.folder / "profile.txt").write_text(tuned + line + speedup)


def race_tables(results: Results) -> list[str]:
    default, trix6 = (results.times(step, key="mpi_seconds") for step in ("default", "trix6"))
    times = {f"MPI {name}": results.times("default", name) for name in ("auto", "ring", "torus")}
    times |= {f"uTofu {name}": results.times("utofu", name) for name in ("auto", "torus")}
    times |= {"Fujitsu default": default, "trix6": trix6}
    gains = {
        "default / MPI": ratios(default, times["MPI auto"]),
        "trix6 / MPI": ratios(trix6, results.times("trix6")),
        "default / uTofu": ratios(results.times("utofu", key="mpi_seconds"), times["uTofu auto"]),
        "trix6 / uTofu": ratios(trix6, times["uTofu auto"]),
    }
    return [
        "## Measured float32 allreduce, in milliseconds",
        "The first five columns are pycoll's, by transport and algorithm.",
        table("Bytes", {name: scaled(column, 1e3) for name, column in times.items()}),
        "A ratio above 1 means that pycoll was faster. All but the last come from a single launch.",
        table("Bytes", gains),
    ]


def links_at_once(results: Results) -> list[str]:
    figures = results.printed("tune").get("figures", {})
    rate = figures.get("link_bytes_per_s")
    if not rate:
        return ["The links were not measured."]
    lines = [f"One link carried {rate / 1e9:.3g} GB/s."]
    if "links_at_once" in figures:
        lines.append(f"MPI's messages drove {figures['links_at_once']:.1f} links at once.")
    for name, step in (("MPI", "default"), ("uTofu", "utofu")):
        if rates := results.times(step, "torus", "bus_bytes_per_s"):
            links = rates[max(rates)] / rate
            lines.append(f"The largest `torus` allreduce over {name} filled {links:.1f} links.")
    return [" ".join(lines)]


def machine_figures(results: Results) -> list[str]:
    threads = {
        f"over {name}, ms": scaled(results.printed(f"{name.lower()}-threads"), 1e3)
        for name in ("MPI", "uTofu")
    }
    registration = {"register and release, us": scaled(results.printed("registration"), 1e6)}
    return [
        "## Links at once, threads and registration",
        *links_at_once(results),
        table("Threads in the largest allreduce", threads),
        table("Bytes", registration),
    ]


def main(folder: Path) -> int:
    results = Results(folder)
    write_profiles(results)
    mpi_passed, of_mpi = verdict(results, MPI_STEPS)
    utofu_passed, of_utofu = verdict(results, UTOFU_STEPS)
    has_no_utofu = "cannot use it" in results.text("utofu-check.err")
    speedup = utofu_speedup(results)
    prefixes = ("PJM_NODE", "PJM_MPI", "PJM_RSCGRP", "OMPI_MCA_co", "UTOFU_")
    settings = sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(prefixes))
    decision = (results.text("decision.err") + results.text("decision.out")).splitlines()
    sections = [
        f"# pycoll beside the MPI library, job {os.environ.get('PJM_JOBID', '?')}",
        *problems_in(results, "build"),
        "## Checks over MPI",
        *of_mpi,
        "## Checks over uTofu",
        *(["This job cannot use uTofu."] if has_no_utofu else []),
        *of_utofu,
        (f"uTofu was {speedup:.2f} times as fast as MPI. " if speedup else "")
        + f"With this job's profile, `transport=auto` takes {'uTofu' if speedup > 1 else 'MPI'}.",
        *race_tables(results),
        *machine_figures(results),
        "## Machine",
        block(results.text("info.out") + "\n".join(settings)),
        "## What the library logged when forced to use trix6",
        "It falls back to another algorithm where trix6 does not apply.",
        block("\n".join(list(dict.fromkeys(decision))[:LOG_LINES])),
    ]
    report = "\n\n".join(sections) + "\n"
    draft = folder / "report.new"
    draft.write_text(report)
    draft.replace(folder / "report.md")
    print(report)
    return 0 if mpi_passed and (utofu_passed or has_no_utofu) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
