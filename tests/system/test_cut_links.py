"""A link that goes silent in mid-call ends in a named error on every rank, and the job ends."""

import itertools
import re
import subprocess
import sys
import time

import pytest

from harness import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))
import wire

pytestmark = pytest.mark.wire

# The call needs over ten seconds of the links, and the cut comes after about one.
ALLREDUCE = """
import pathlib, sys
import numpy as np, pycoll
from mpi4py import MPI
comm, folder, aggregators = MPI.COMM_WORLD, pathlib.Path(sys.argv[1]), int(sys.argv[2])
settings = {"timeout_s": 3}
comm.Barrier()
try:
    if aggregators:
        group = pycoll.with_aggregators(comm, aggregators, **settings)
    else:
        group = pycoll.Group(comm, **settings)
    pycoll.allreduce(group, np.zeros(16 << 20, np.uint8))
except pycoll.Error as error:
    (folder / str(comm.rank)).write_text(f"{type(error).__name__}: {error}")
    raise
"""


def errors_after_cutting(topology, link, folder, aggregators=0):
    command = [sys.executable, "-c", ALLREDUCE, folder, str(aggregators)]
    with wire.Testbed(topology, mbit=4) as testbed:
        job = testbed.popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        deadline = time.monotonic() + 120
        while max(testbed.sent_bytes().values()) < 500_000:
            assert job.poll() is None, job.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        testbed.cut(*link)
        output, _ = job.communicate(timeout=120)

    assert job.returncode != 0
    files = [folder / str(rank) for rank in range(testbed.nodes)]
    assert all(file.exists() for file in files), output
    errors = [file.read_text() for file in files]
    for error in errors:
        assert error.startswith("CollectiveTimeout: collective 1 ")
    return errors


def broken_routes(error):
    """The pairs of ranks that, by this error, could not reach each other."""
    pairs = re.findall(r"rank (\d+) could not reach rank (\d+)", error)
    if silent := re.search(r"out of reach:(.*)", error):
        caller = re.search(r"called by rank (\d+)", error)[1]
        pairs += [(caller, rank) for rank in re.findall(r"rank (\d+)", silent[1])]
    return [{int(rank) for rank in pair} for pair in pairs]


def crosses(network, pair, link):
    for node, target in itertools.permutations(pair):
        while node != target:
            before, node = node, network.next_hop(node, target)
            if {before, node} == set(link):
                return True
    return False


@pytest.mark.parametrize("link", [(0, 1), (4, 5)], ids=["at-rank-0", "far-from-rank-0"])
def test_every_rank_of_a_torus_names_a_route_over_the_cut_link(link, tmp_path):
    network = wire.Network("3x2")

    for error in errors_after_cutting("3x2", link, tmp_path):
        assert any(crosses(network, pair, link) for pair in broken_routes(error)), error


def test_workers_name_an_aggregator_that_is_cut_off_and_it_names_them(tmp_path):
    *workers, aggregator = errors_after_cutting("star:4", [3], tmp_path, aggregators=1)

    for error in workers:
        assert re.search(r"out of reach:.* rank 3 \(an aggregator\)", error), error
    assert broken_routes(aggregator) == [{3, 0}, {3, 1}, {3, 2}]
