"""One rank of a batch: a pytest session that runs the given cases in step with the other ranks."""

import contextlib
import faulthandler
import json
import os
import sys
import time
from pathlib import Path

import pytest
from mpi4py import MPI

from harness.batch import SHOW_STACK, banner
from harness.environment import IN_A_BATCH, seed_hypothesis
from pycoll._mpi import locked


class Rank:
    def __init__(self, folder, cases):
        self.comm = MPI.COMM_WORLD.Dup()
        self.reports = folder / f"{self.comm.rank}.jsonl"
        self.cases = cases
        self.outcome, self.text = "passed", ""

    def report(self, case, **fields):
        with open(self.reports, "a") as file:
            print(json.dumps({"case": case, **fields}), file=file)

    def wait_for_all(self):
        # Under THREAD_SERIALIZED, the torch backend's threads outlive a test and still call MPI.
        with locked():
            request = self.comm.Ibarrier()
        while True:
            with locked():
                if request.Test():
                    return
            time.sleep(0.0002)  # leave the cores to ranks that still work

    def pytest_collectreport(self, report):
        if report.failed:
            print(report.longreprtext, file=sys.stderr)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        sys.stdout = sys.__stdout__  # pytest's own output stays hidden, but not the tests'
        by_id = {item.nodeid: item for item in items}
        missing = [case for case in self.cases if case not in by_id]
        if missing:
            raise pytest.UsageError(f"this rank did not collect {missing}: do their ids vary?")
        items[:] = [by_id[case] for case in self.cases]
        self.report("start", outcome="passed", pid=os.getpid())

    def pytest_runtest_logstart(self, nodeid):
        self.outcome, self.text = "passed", ""
        self.wait_for_all()
        if self.comm.rank == 0:
            for stream in (1, 2):
                os.write(stream, f"\n{banner(nodeid)}".encode())

    def pytest_runtest_logreport(self, report):
        if self.outcome == "failed":
            return
        if report.failed:
            # At once, since the teardown may wait for ranks that wait for this one.
            self.outcome = "failed"
            self.report(report.nodeid, outcome="failed", text=report.longreprtext)
        elif report.skipped and hasattr(report, "wasxfail"):
            self.outcome, self.text = "xfailed", report.wasxfail
        elif report.skipped:
            self.outcome, self.text = "skipped", report.longrepr[2].removeprefix("Skipped: ")
        elif report.when == "teardown":
            self.report(report.nodeid, outcome=self.outcome, text=self.text)


def main():
    folder = Path(os.environ[IN_A_BATCH])
    order = json.loads((folder / "order.json").read_text())
    if order["hypothesis"]:
        seed_hypothesis()
    rank = Rank(folder, order["cases"])
    stack = os.open(folder / f"{rank.comm.rank}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack)
    faulthandler.register(SHOW_STACK, stack)
    options = [
        f"--rootdir={order['root']}",
        f"--basetemp={folder}/tmp{rank.comm.rank}",
        "--capture=no",
        "--tb=short",
        "--no-summary",
        "-pno:cacheprovider",
        "-pno:faulthandler",
    ]
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        code = pytest.main([*options, *order["files"]], plugins=[rank])
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        MPI.COMM_WORLD.Abort(int(code))
    rank.wait_for_all()


if __name__ == "__main__":
    main()
