"""The `ranks` marker and the fixtures."""

import importlib.util
import os
from pathlib import Path

import pytest
from tofu_emulator import emulate

from harness import jobs
from harness.batch import Batch
from harness.environment import IN_A_BATCH, require, seed_hypothesis


def pytest_configure(config):
    for marker in (
        "ranks(n, env=None, timeout_s=120): run on each of n MPI ranks",
        "mpi: set on every test that may start ranks",
        "unsanitized: too large or too slow for `make sanitize`",
    ):
        config.addinivalue_line("markers", marker)
    if IN_A_BATCH not in os.environ and importlib.util.find_spec("hypothesis"):
        seed_hypothesis()


def pytest_itemcollected(item):
    names = {*item.fixturenames, *vars(item.module)}
    if item.get_closest_marker("ranks") or names & {"launch", "Job"}:
        item.add_marker("mpi")


class CaseOnRanks(pytest.Item):
    """Stands in for a test while the ranks of its batch run it."""

    def __init__(self, *, test, batch, timeout_s, **options):
        super().__init__(**options)
        self.test, self.batch, self.timeout_s = test, batch, timeout_s

    def runtest(self):
        outcome, text = self.batch.run(self.test, self.timeout_s)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        if outcome == "skipped":
            raise pytest.skip.Exception(text, _use_item_location=True)
        if outcome == "xfailed":
            pytest.xfail(text)

    def reportinfo(self):
        return self.test.reportinfo()


def _settings(n, env=None, timeout_s=jobs.TIMEOUT_S):
    return n, env or {}, timeout_s


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Once -k and -m have chosen, move the tests on ranks to the end, batch by batch."""
    yield
    if IN_A_BATCH in os.environ:
        return
    local, batches, cases = [], {}, {}
    for test in items:
        marker = test.get_closest_marker("ranks")
        if marker is None:
            local.append(test)
            continue
        ranks, env, timeout_s = _settings(*marker.args, **marker.kwargs)
        # Folders do not mix, so that only the ranks that need a framework import it.
        key = (test.path.parent, ranks, repr(sorted(env.items())))
        if key not in batches:
            batches[key], cases[key] = Batch(config, ranks, env), []
            config.add_cleanup(batches[key].close)
        batches[key].pending.append(test)
        cases[key].append(
            CaseOnRanks.from_parent(
                test.parent, name=test.name, test=test, batch=batches[key], timeout_s=timeout_s
            )
        )
    items[:] = local + [case for batch in cases.values() for case in batch]


@pytest.fixture
def comm():
    """A communicator of all the ranks, for this test alone."""
    if IN_A_BATCH not in os.environ:
        pytest.fail("a test that takes `comm` needs @pytest.mark.ranks(n)", pytrace=False)
    from mpi4py import MPI

    duplicate = MPI.COMM_WORLD.Dup()
    yield duplicate
    duplicate.free()


@pytest.fixture
def shared_path(comm, tmp_path):
    """A folder that is the same on all ranks, where `tmp_path` is each rank's own."""
    return Path(comm.bcast(str(tmp_path)))


@pytest.fixture(scope="session")
def launch():
    return jobs.launch


@pytest.fixture(scope="session")
def tofu_library(tmp_path_factory):
    require("cc")
    return emulate.build(tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def tofu(tofu_library, tmp_path_factory):
    """An emulated Tofu network, for launches with its `variables()`."""
    return emulate.Machine(tofu_library, tmp_path_factory.mktemp("tofu"))
