"""Programs under mpiexec, each with a time limit, leaving no process behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from harness.environment import require

TIMEOUT_S = 120  # only a hang should reach it, even on a loaded machine


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str
    seconds: float

    @property
    def output(self):
        return self.stdout + self.stderr


class Job:
    """A running command. Leaving its `with` block ends all the processes that it started.

    `command` is Python source, the path of a Python script, or a list of words. With `ranks=None`
    it runs without mpiexec. `env` adds to the environment, and a value of None removes a variable.
    """

    def __init__(self, ranks, command, *, env=None, cwd=None, mpiexec_args=()):
        launcher = [] if ranks is None else [require("mpiexec"), *mpiexec_args, "-n", ranks]
        self._folder = tempfile.TemporaryDirectory(prefix="pycoll-job-")
        self.folder = Path(self._folder.name)
        self.words = [str(word) for word in [*launcher, *self._words(command)]]
        variables = {**os.environ, **(env or {})}
        self._started = time.monotonic()
        with open(self.folder / "stdout", "wb") as out, open(self.folder / "stderr", "wb") as err:
            self.process = subprocess.Popen(
                self.words,
                env={name: str(value) for name, value in variables.items() if value is not None},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def _words(self, command):
        if isinstance(command, str) and ("\n" in command or not command.endswith(".py")):
            script = self.folder / "script.py"
            script.write_text(textwrap.dedent(command), encoding="utf-8")
            command = script
        words = [command] if isinstance(command, (str, Path)) else list(command)
        return [sys.executable, *words] if str(words[0]).endswith(".py") else words

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text(encoding="utf-8", errors="replace")

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text(encoding="utf-8", errors="replace")

    def descendants(self):
        """The launcher's helpers and the ranks, which both MPIs move to other process groups."""
        if self.process.poll() is not None:
            return []
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait(self, timeout_s=TIMEOUT_S):
        """The job's result. Fails the test if the job outlasts `timeout_s`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
        if self.process.returncode is None:
            self.stop()
            pytest.fail(
                f"still running after {timeout_s} s: {self.words}\n{self.stdout}{self.stderr}",
                pytrace=False,
            )
        seconds = time.monotonic() - self._started
        return Result(self.process.returncode, self.stdout, self.stderr, seconds)

    def stop(self):
        descendants = self.descendants()
        if self.process.returncode is None:
            self.process.terminate()  # first, so that mpiexec can remove its files
            try:
                self.process.wait(3)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def close(self):
        self.stop()
        self._folder.cleanup()


def launch(ranks, command, *, timeout_s=TIMEOUT_S, **options):
    """Run a Job to its end and return its Result, whatever its exit code."""
    with Job(ranks, command, **options) as job:
        return job.wait(timeout_s)
