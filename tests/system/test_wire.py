"""The wire testbed carries what it should, where it should, and leaves nothing behind."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))
import wire  # noqa: E402

pytestmark = pytest.mark.wire

ALLREDUCE = """
import numpy as np, pycoll
from mpi4py import MPI
comm = MPI.COMM_WORLD
ramp = np.arange(1 << 18, dtype=np.int32)
total = pycoll.allreduce(comm, ramp << comm.rank, algorithm="torus")
assert (total == ramp * (2**comm.size - 1)).all()
"""

ROUND_TRIP = """
import time
from mpi4py import MPI
comm = MPI.COMM_WORLD
comm.Barrier()
if comm.rank:
    comm.send(comm.recv(source=0), dest=0)
else:
    start = time.monotonic()
    comm.sendrecv(bytes(10_000), 1, source=1)
    print(time.monotonic() - start)
"""

# Rank 0 says when rank 1 has answered. After the cut, only rank 2 can.
CUT = """
import os, sys, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
if comm.rank:
    while True:
        comm.send(comm.recv(source=0), dest=0)
for peer in (1, 2):
    comm.sendrecv(None, peer, source=peer)
print("connected", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
for peer in (1, 2):
    comm.isend(None, peer)
comm.recv(source=2)
time.sleep(0.5)
print("answered" if any(comm.iprobe(source=1) for _ in range(100)) else "silent", flush=True)
comm.Abort(3)
"""


def namespaces(prefix):
    listed = subprocess.check_output(["ip", "netns", "list"], text=True).split()
    return [name for name in listed if name.startswith(prefix)]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_torus_allreduce_loads_every_link_with_its_share():
    with wire.Testbed("3x3", mbit=400) as testbed:
        testbed.run([sys.executable, "-c", ALLREDUCE], timeout_s=120)
        sent = testbed.sent_bytes()
        for node in (wire.HUB, *range(testbed.nodes)):
            show = ["ip", "-n", testbed.namespace(node), "route", "show", "default"]
            assert subprocess.check_output(show) == b""

    share = 2 * 2**20 * 8 / 36
    assert len(sent) == 36
    assert all(share < nbytes < 1.3 * share for nbytes in sent.values()), sent
    assert not namespaces(testbed.name)


def test_tune_finds_no_more_than_the_links_allow(tmp_path):
    command = [sys.executable, "-m", "pycoll", "tune", "--max-bytes", "256KiB", "--json"]
    with wire.Testbed("3", mbit=200) as testbed:
        result = testbed.run([*command, "-o", tmp_path / "profile"], timeout_s=240)

    figures = json.loads(result.stdout)["figures"]
    assert 0 < figures["link_bytes_per_s"] < 3 * testbed.bytes_per_s
    assert 1 <= figures["links_at_once"] <= 2
    assert figures["chunk_bytes"] <= figures["eager_bytes"] <= 65536


def test_a_cut_link_goes_silent_and_the_launcher_still_hears(tmp_path):
    with wire.Testbed("star:3", faster={0: 2}) as testbed:
        command = ["timeout", "100", sys.executable, "-c", CUT, tmp_path / "cut"]
        with testbed.popen(command, stdout=subprocess.PIPE) as job:
            assert job.stdout.readline() == "connected\n"
            testbed.cut(1)
            (tmp_path / "cut").touch()
            assert job.stdout.readline() == "silent\n"
            assert job.wait(60) != 0  # whichever rank notices the abort first sets the code


def test_nothing_outlives_a_killed_command():
    command = [sys.executable, BENCHMARKS / "wire.py", "--topology", "2x2:mesh", "--"]
    command += ["sh", "-c", "echo $$; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        ranks = [Path("/proc", process.stdout.readline().strip(), "ns/net") for _ in range(4)]
        assert len(namespaces(f"pycoll-{process.pid}-")) == 5
        assert all(rank.exists() for rank in ranks)
        process.kill()

    wait_for(lambda: not namespaces(f"pycoll-{process.pid}-"))
    assert not any(rank.exists() for rank in ranks)


@pytest.mark.parametrize(
    ("topology", "links", "path"),
    [
        ("4x4", 32, [3, 15]),
        ("4x4:mesh", 24, [1, 2, 3, 7, 11, 15]),
        ("2x8", 24, [1, 15]),
        ("star:16", 16, [wire.HUB, 15]),
    ],
)
def test_routes_take_one_axis_after_another(topology, links, path):
    network = wire.Network(topology)
    assert len(network.links) == links
    assert [network.next_hop(node, 15) for node in [0, *path[:-1]]] == path


@pytest.mark.parametrize(
    ("topology", "options"),
    [("4x", {}), ("1", {}), ("16x16", {}), ("4", {"mbit": 0}), ("4", {"faster": {0: 2}})],
)
def test_bad_settings_are_refused(topology, options):
    with pytest.raises(ValueError, match=r"4x|nodes|rate"):
        wire.Testbed(topology, **options)


@pytest.mark.wire(delay=True)
def test_a_delayed_link_delays_every_round_trip():
    with wire.Testbed("2", delay_ms=50) as testbed:
        result = testbed.run([sys.executable, "-c", ROUND_TRIP], timeout_s=120)
    assert float(result.stdout) >= 0.09
    assert not namespaces(testbed.name)


@pytest.mark.wire(delay=True)
def test_a_delayed_link_survives_heavy_traffic_in_both_directions():
    swap = (
        "import numpy as np; from mpi4py import MPI; comm = MPI.COMM_WORLD;"
        "data = np.full(32 << 20, comm.rank, np.uint8);"
        "comm.Sendrecv(data.copy(), 1 - comm.rank, recvbuf=data, source=1 - comm.rank);"
        "assert (data != comm.rank).all()"
    )
    with wire.Testbed("2", mbit=1000, delay_ms=5) as testbed:
        testbed.run([sys.executable, "-c", swap], timeout_s=60)
