"""Many cases in one launch. A hang or crash fails its case, and a new launch runs the rest."""

import contextlib
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness.environment import IN_A_BATCH
from harness.jobs import TIMEOUT_S, Job

GRACE_S = 5  # once a rank has failed, the others are probably waiting for it in vain
SHOW_STACK = signal.SIGUSR2


def banner(case):
    return f"=== {case}\n"


class Batch:
    """Cases that share their number of ranks and their environment."""

    def __init__(self, config, ranks, env):
        self.config, self.ranks, self.env = config, ranks, env
        self.pending = []  # pytest items, in the order in which they run
        self.job = None

    def run(self, item, timeout_s):
        """Return the outcome of `item` ("passed", "failed", "skipped", "xfailed"), and why."""
        if self.pending[0] is not item:
            self.close()
            del self.pending[: self.pending.index(item)]
        try:
            fault = None if self.job else self._start()
            fault = fault or self._await_case(item.nodeid, timeout_s)
            reports = self._reports(item.nodeid)
            if not fault and len(self.pending) == 1:
                fault = self._await_exit()
            if fault or any(report["outcome"] == "failed" for report in reports.values()):
                text = self._explain(item.nodeid, fault, reports)
                if fault:
                    self.close()
                return "failed", text
            report = next((r for r in reports.values() if r["outcome"] != "passed"), reports[0])
            return report["outcome"], report["text"]
        finally:
            del self.pending[0]
            if not self.pending:
                self.close()

    def close(self):
        if self.job:
            self.job.close()
            self._folder.cleanup()
            self.job = None

    def _start(self):
        self._folder = tempfile.TemporaryDirectory(prefix="pycoll-batch-")
        self.folder = Path(self._folder.name)
        order = {
            "root": str(self.config.rootpath),
            "files": list(dict.fromkeys(str(item.path) for item in self.pending)),
            "cases": [item.nodeid for item in self.pending],
            "hypothesis": any(hasattr(item.obj, "hypothesis") for item in self.pending),
        }
        (self.folder / "order.json").write_text(json.dumps(order))
        for rank in range(self.ranks):
            (self.folder / f"{rank}.jsonl").touch()
        self._lines = [[] for _ in range(self.ranks)]
        self._offsets = [0] * self.ranks
        env = {name: value() if callable(value) else value for name, value in self.env.items()}
        env |= {IN_A_BATCH: self.folder, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.job = Job(self.ranks, [sys.executable, "-u", "-m", "harness.worker"], env=env)
        fault = self._await_case("start", TIMEOUT_S)
        return fault and f"while starting: {fault}"

    def _reports(self, case):
        for rank, lines in enumerate(self._lines):
            with open(self.folder / f"{rank}.jsonl", "rb") as file:
                file.seek(self._offsets[rank])
                whole, end, _ = file.read().rpartition(b"\n")
            self._offsets[rank] += len(whole + end)
            lines += map(json.loads, whole.splitlines())
        return {
            rank: line
            for rank, lines in enumerate(self._lines)
            for line in lines
            if line["case"] == case
        }

    def _await_case(self, case, timeout_s):
        """Wait for every rank's report. Return what went wrong instead, if anything."""
        deadline = time.monotonic() + timeout_s
        limit = f"after {timeout_s} s"
        while True:
            code = self.job.process.poll()
            reports = self._reports(case)
            silent = [rank for rank in range(self.ranks) if rank not in reports]
            if not silent:
                return None
            if code is not None:
                return f"mpiexec exited with {code} before ranks {silent} had finished"
            failed = any(report["outcome"] == "failed" for report in reports.values())
            if failed and time.monotonic() + GRACE_S < deadline:
                deadline, limit = time.monotonic() + GRACE_S, "after another had failed"
            if time.monotonic() > deadline:
                self._dump_stacks()
                return f"ranks {silent} were still running {limit}"
            time.sleep(0.02)

    def _await_exit(self):
        deadline = time.monotonic() + TIMEOUT_S
        while self.job.process.poll() is None:
            if time.monotonic() > deadline:
                self._dump_stacks()
                return f"the ranks were still running {TIMEOUT_S} s after this, their last case"
            time.sleep(0.02)
        code = self.job.process.returncode
        return f"mpiexec exited with {code} after this, its last case" if code else None

    def _dump_stacks(self):
        started = self._reports("start")
        pids = {report["pid"] for report in started.values()}
        for process in self.job.descendants():
            if process.pid in pids:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(SHOW_STACK)
        deadline = time.monotonic() + 3
        while len(self._stacks()) < len(started) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _stacks(self):
        texts = {int(path.stem): path.read_text() for path in self.folder.glob("*.stack")}
        return {rank: text for rank, text in texts.items() if text}

    def _explain(self, case, fault, reports):
        texts = {rank: r["text"] for rank, r in reports.items() if r["outcome"] == "failed"}
        for rank, stack in self._stacks().items() if fault else ():
            if rank not in reports:
                lines = stack.splitlines()
                texts[rank] = "\n".join(
                    x for x in lines if "pytest/" not in x and "pluggy" not in x
                )
        ranks_by_text = {}
        for rank in sorted(texts):
            ranks_by_text.setdefault(texts[rank], []).append(rank)
        parts = [fault] if fault else []
        parts += [f"--- ranks {ranks} ---\n{text}" for text, ranks in ranks_by_text.items()]
        for name in ("stdout", "stderr"):
            text = getattr(self.job, name).split(banner(case))[-1].split("\n=== ")[0].strip()
            if text:
                parts.append(f"--- {name} ---\n{text[-8000:]}")
        return "\n\n".join(parts)
