"""The stall clock counts only a call's own time without progress. These tests wait for it."""

import os
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import pycoll
from harness import Job

PRELUDE = """
import os, sys, time, numpy as np, pycoll
from mpi4py import MPI
comm, rank, one = MPI.COMM_WORLD, MPI.COMM_WORLD.rank, np.ones(1)
"""


@pytest.mark.ranks(2)
@pytest.mark.parametrize("error", [pycoll.MismatchError, pycoll.CollectiveTimeout])
def test_messages_that_keep_flowing_do_not_hide_a_stalled_collective(comm, error):
    group = pycoll.Group(comm, "2", timeout_s=60 if error is pycoll.MismatchError else 2)
    if error is pycoll.MismatchError or comm.rank == 0:
        pycoll.iallreduce(group, np.ones(8 + comm.rank))

    with pytest.raises(error, match="collective 1") as raised:
        for _ in range(1000):
            pycoll.isend(group, np.ones(1), 1 - comm.rank)
            pycoll.recv(group, np.ones(1), 1 - comm.rank)
            time.sleep(0.02)

    assert 1 in raised.value.ranks


def test_a_job_that_is_suspended_for_longer_than_the_timeout_goes_on(tmp_path):
    script = """
group = pycoll.Group(comm, timeout_s=4)
request = pycoll.iallreduce(group, one) if rank == 0 else None
os.write(1, f"{os.getpid()}\\n".encode())
if rank == 1:
    while not os.path.exists("resumed"):
        time.sleep(0.01)
    time.sleep(1.5)
    request = pycoll.iallreduce(group, one)
assert request.wait() == 2
"""
    with Job(2, PRELUDE + script, cwd=tmp_path) as job:
        while job.stdout.count("\n") < 2 and job.process.poll() is None:
            time.sleep(0.01)
        ranks = [psutil.Process(int(pid)) for pid in job.stdout.split()]
        for rank in ranks:
            rank.suspend()
        time.sleep(4.2)
        (tmp_path / "resumed").touch()
        for rank in ranks:
            rank.resume()
        ended = job.wait()

    assert ended.returncode == 0, ended.output


def test_a_rank_that_has_finished_harms_only_those_who_wait_for_it(launch):
    script = """
short, endless = pycoll.Group(comm, timeout_s=2), pycoll.Group(comm, timeout_s=1e6)
for step in range(35 if rank < 2 else 0):
    pycoll.isend(short, np.full(1, step), 1 - rank)
    assert pycoll.recv(short, np.zeros(1, int), 1 - rank) == step
    time.sleep(0.1)
if rank == 0:
    try:
        pycoll.recv(endless, one)
    except pycoll.PeerError as error:
        print(error.ranks)
"""
    job = launch(3, PRELUDE + script)

    assert (job.returncode, job.stdout) == (0, "(1, 2)\n"), job.output


def test_many_receives_that_wait_long_cause_one_warning(launch):
    script = """
group, rows = pycoll.Group(comm, timeout_s=60), np.zeros((20_000, 1), int)
if rank == 0:
    group._set_timeout(6)
    requests = [pycoll.irecv(group, row, 1) for row in rows]
    time.sleep(4)
    group._set_timeout(60)
comm.Barrier()
for number in range(len(rows)):
    if rank == 0:
        assert requests[number].wait() == number
    else:
        pycoll.send(group, np.full(1, number), 0)
"""
    job = launch(2, PRELUDE + script)

    assert job.returncode == 0 and job.stderr.count("has waited") == 1, job.output


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("late", "tries"), [(0, 1), (1, 2)])
def test_ranks_may_try_again_after_one_was_too_late_to_make_a_group(comm, late, tries):
    side = pycoll.Group(comm, timeout_s=60)
    if comm.rank == late:
        pycoll.barrier(side)
    for _ in range(tries):
        with pytest.raises(pycoll.CollectiveTimeout, match="making of group") as raised:
            pycoll.Group(comm, timeout_s=30 if comm.rank == late else 0.5)
        assert raised.value.ranks == (late,)
    if comm.rank != late:
        pycoll.barrier(side)

    for _ in range(3):
        assert pycoll.allreduce(pycoll.Group(comm, timeout_s=30), np.ones(1)) == 2


@pytest.mark.ranks(2)
def test_a_member_that_never_makes_the_subgroup_is_named(comm):
    group = pycoll.Group(comm, timeout_s=2)
    if comm.rank == 0:
        with pytest.raises(pycoll.CollectiveTimeout, match="to make a subgroup") as raised:
            group.subgroup([0, 1])
        assert raised.value.ranks == (1,)
    comm.Barrier()


@pytest.mark.ranks(2)
def test_a_peer_that_resumes_after_the_timeout_writes_nothing(comm):
    group, pids = pycoll.Group(comm, timeout_s=2), comm.allgather(os.getpid())
    arr = pycoll.empty(group, 1 << 26, np.float32)
    arr[:] = 1

    def stop_the_peer_within_its_half():
        while arr[arr.size // 2 + 1024] == 1:
            pass
        os.kill(pids[1], signal.SIGSTOP)

    if comm.rank == 0:
        threading.Thread(target=stop_the_peer_within_its_half, daemon=True).start()
    comm.Barrier()
    try:
        pycoll.allreduce(group, arr)
        restored = 2  # the stop came too late
    except pycoll.Error:
        arr[:] = restored = 5
    finally:
        if comm.rank == 0:
            time.sleep(0.05)
            os.kill(pids[1], signal.SIGCONT)
    comm.Barrier()

    assert (arr == restored).all()


def test_a_spawned_rank_that_cannot_use_the_topology_tells_its_parents(launch):
    script = """
link = MPI.Comm.Get_parent()
is_child = link != MPI.COMM_NULL
if not is_child:
    link = comm.Spawn(sys.executable, [__file__], 1)
merged = link.Merge(is_child)
try:
    pycoll.barrier(merged)
except (pycoll.TopologyError, pycoll.PeerError) as error:
    assert "PYCOLL_TOPOLOGY" in str(error), error
else:
    sys.exit("a topology of two ranks was taken for three")
assert pycoll.allreduce(pycoll.Group(merged, "3"), one) == 3
"""
    job = launch(2, PRELUDE + script, env={"PYCOLL_TOPOLOGY": "2"})

    assert job.returncode == 0, job.output
