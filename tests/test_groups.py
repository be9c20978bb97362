"""Making and ending groups, their settings, and what they leave behind."""

import gc
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import pycoll
from harness import Job, mpi_name, require


def segments():
    """The nameless shared memory that this process maps."""
    return Path("/proc/self/maps").read_text().count("/dev/shm/#")


@pytest.mark.ranks(6)
def test_sub_communicators_inherit_coordinates_from_the_variable(comm, monkeypatch):
    monkeypatch.setenv("PYCOLL_TOPOLOGY", "6:mesh")
    neighbours, alternate = comm.Split(comm.rank // 3, -comm.rank), comm.Split(comm.rank % 2)

    assert pycoll.allreduce(pycoll.Group(neighbours, strict=True), np.ones(1)) == 3
    assert pycoll.allreduce(alternate, np.ones(1), algorithm="ring") == 3
    with pytest.raises(pycoll.TopologyError, match=r"rank \d.* and rank \d.* are 2 hops apart"):
        pycoll.Group(alternate, strict=True)
    neighbours.Free()
    alternate.Free()


@pytest.mark.ranks(6)
def test_a_subgroup_inherits_coordinates_and_settings(comm):
    line = pycoll.Group(comm, "6:mesh", strict=True)

    half = line.subgroup([2, 1, 0] if comm.rank < 3 else [5, 4, 3])

    assert (half.rank, half.size) == (2 - comm.rank % 3, 3)
    with pytest.raises(pycoll.TopologyError, match="2 hops"):
        line.subgroup(range(comm.rank % 2, 6, 2))


@pytest.mark.ranks(6)
@pytest.mark.parametrize("algorithm", ["swing", "mpi"])
def test_strict_refuses_an_algorithm_with_longer_hops(comm, algorithm):
    group = pycoll.Group(comm, "6", strict=True)

    with pytest.raises(pycoll.TopologyError, match=f"'{algorithm}'.*strict"):
        pycoll.allreduce(group, np.ones(8), algorithm=algorithm)

    assert pycoll.allreduce(group, np.ones(1)) == 6


@pytest.mark.ranks(3)
def test_a_group_of_one_rank_copies(comm):
    from mpi4py import MPI

    arr = np.arange(6.0)
    for call in (pycoll.allgather, pycoll.reduce_scatter, pycoll.alltoall, pycoll.gather):
        np.testing.assert_array_equal(call(MPI.COMM_SELF, arr), arr)
    np.testing.assert_array_equal(pycoll.allreduce(MPI.COMM_SELF, arr, op="avg", out=arr * 0), arr)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "setting",
    [
        {"topology": "3"},
        {"timeout_s": 7},
        {"strict": True},
        {"chunk_bytes": 64},
        {"algorithm": "ring"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_ranks_that_disagree_on_a_setting_find_out_at_once(comm, setting):
    with pytest.raises(pycoll.MismatchError, match=f"rank 2: {next(iter(setting))}"):
        pycoll.Group(comm, **(setting if comm.rank == 2 else {}))


@pytest.mark.ranks(3)
def test_ranks_that_disagree_on_the_profile_find_out_at_once(comm, tmp_path):
    profile = tmp_path / "profile"
    profile.write_text(f"version = 1\nlatency_s = {1 + (comm.rank == 1)}e-5\n")

    with pytest.raises(pycoll.MismatchError, match="rank 1: a profile"):
        pycoll.Group(comm, profile=profile)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("wrong", [{"topology": "3y"}, {"timeout_s": -1}], ids=str)
def test_one_rank_with_a_wrong_setting_keeps_nobody_waiting(comm, wrong):
    error, message = (ValueError, "3y|-1") if comm.rank == 1 else (pycoll.PeerError, "rank 1")
    with pytest.raises(error, match=message):
        pycoll.Group(comm, **(wrong if comm.rank == 1 else {}))


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PYCOLL_TOPOLGY", "3", "PYCOLL_TOPOLGY.*mean PYCOLL_TOPOLOGY"),
        ("PYCOLL_TIMEOUT_S", "3", "PYCOLL_TIMEOUT_S.*mean PYCOLL_TIMEOUT"),
        ("pycoll_algorithm", "ring", "mean PYCOLL_ALGORITHM"),
        ("PYCOLL_TIMEOUT", "soon", "PYCOLL_TIMEOUT is 'soon'.*seconds"),
        ("PYCOLL_ALGORITHM", "rings", "PYCOLL_ALGORITHM is 'rings'.*torus"),
        ("PYCOLL_LOG", "verbose", "PYCOLL_LOG: 'verbose'.*summary"),
        ("PYCOLL_TOPOLOGY", "2x2", "PYCOLL_TOPOLOGY: .*3"),
        ("PYCOLL_PROFILE", "absent.txt", "PYCOLL_PROFILE: .*absent.txt"),
    ],
)
def test_a_wrong_variable_is_named(comm, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=message):
        pycoll.allreduce(comm, np.ones(1))


@pytest.mark.ranks(3)
def test_arguments_win_over_variables(comm, monkeypatch):
    monkeypatch.setenv("PYCOLL_TOPOLOGY", "2x2")
    monkeypatch.setenv("PYCOLL_ALGORITHM", "mpi")
    group = pycoll.Group(comm, "3:mesh", strict=True)

    assert pycoll.allreduce(group, np.ones(1), algorithm="ring") == 3
    with pytest.raises(pycoll.TopologyError, match="'mpi'"):
        pycoll.allreduce(group, np.ones(1))


@pytest.mark.ranks(1, env={"PYCOLL_" + "Z" * 300: "1"})
def test_a_variable_of_any_length_that_resembles_none_is_only_warned_of(comm, capfd):
    for _ in range(2):
        assert pycoll.allreduce(pycoll.Group(comm), np.ones(1)) == 1

    assert capfd.readouterr().err.count("is unknown, and has no effect") == 1


@pytest.mark.ranks(3)
def test_a_pending_wildcard_receive_gets_nothing_of_ours(comm):
    landed = np.zeros(1)
    wildcard = comm.Irecv(landed)

    assert pycoll.allreduce(comm, np.ones(1)) == 3
    assert pycoll.allreduce(pycoll.Group(comm, "3"), np.ones(1)) == 3

    assert not wildcard.Test()
    comm.Send(np.full(1, 7.0), comm.rank)
    wildcard.Wait()
    assert landed == 7


@pytest.mark.ranks(2)
def test_the_programs_own_messages_outlast_the_making_of_a_group(comm):
    from mpi4py import MPI

    tags = [0, *[MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) - below for below in range(3)]]
    sent = [(tag, np.full(size, 7, np.uint8)) for tag in tags for size in (1, 1024, 4096)]
    requests = [comm.Isend(arr, 1 - comm.rank, tag) for tag, arr in sent]
    time.sleep(0.05 * comm.rank)

    pycoll.barrier(pycoll.Group(comm, timeout_s=60))

    for tag, arr in sent:
        landed = np.zeros_like(arr)
        comm.Recv(landed, 1 - comm.rank, tag)
        np.testing.assert_array_equal(landed, arr)
    MPI.Request.Waitall(requests)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("user_frees_it", [False, True])
def test_a_subgroups_communicator_belongs_to_whoever_holds_it(comm, user_frees_it):
    group = pycoll.Group(comm, timeout_s=60)
    held = group.subgroup([1, 0]).comm
    gc.collect(1)
    pycoll.barrier(pycoll.Group(comm))  # making a group frees the communicators that are spent

    assert held.allgather(comm.rank) == [1, 0]

    if user_frees_it:
        held.Free()
    del held
    assert pycoll.allreduce(group.subgroup([0, 1]), np.ones(1)) == 2


def test_running_out_of_communicators_is_named_and_can_be_cured(launch):
    if mpi_name() != "mpich":
        pytest.skip("only MPICH has so few that a test can use them up")
    script = """
held = [MPI.COMM_SELF.Dup() for _ in range(2030)]
try:
    groups = []
    while True:
        groups.append(pycoll.Group(comm))
except pycoll.Error as error:
    print(error)
for each in held:
    each.Free()
assert pycoll.allreduce(comm, np.ones(1)) == 2
"""
    job = launch(2, ALLREDUCES + script)

    assert job.returncode == 0 and job.stdout.count("free communicators") == 2, job.output


@pytest.mark.ranks(2)
@pytest.mark.unsanitized
def test_5000_communicators_leave_nothing_behind(comm):
    def use_and_free(rounds):
        for _ in range(rounds):
            duplicate = comm.Dup()
            assert pycoll.allreduce(duplicate, np.ones(1)) == 2
            duplicate.Free()
        process = psutil.Process()
        return np.array([process.memory_info().rss, process.num_fds(), segments()])

    before = use_and_free(500)
    growth = use_and_free(4500) - before

    assert (growth <= [8 << 20, 2, 4]).all()


@pytest.mark.ranks(2)
def test_a_shared_array_goes_with_its_last_view_and_may_outlive_its_group(comm):
    group = pycoll.Group(comm)
    pycoll.barrier(group)
    for _ in range(2):
        before = segments()
        for _ in range(20):
            view = pycoll.empty(group, (100, 100), np.float32)[3]
    assert segments() <= before + 4

    view[:] = 1
    group.close()
    assert (pycoll.allreduce(comm, view) == 2).all()
    with pytest.raises(pycoll.Error, match="closed"):
        pycoll.allreduce(group, view)


ALLREDUCES = """
import numpy as np, pycoll, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
"""


def test_the_log_gives_a_summary_and_a_trace(launch, tmp_path):
    script = """
group = pycoll.Group(comm, "3", name='da"ta')
for _ in range(4):
    time.sleep(0.2 * (comm.rank == 2))
    pycoll.allreduce(group, np.ones(1000), algorithm="ring")
"""
    job = launch(3, ALLREDUCES + script, env={"PYCOLL_LOG": f"summary,trace={tmp_path}/run"})

    assert job.returncode == 0, job.output
    assert ["allreduce", "ring", "4", "32000"] in [
        line.split()[:4] for line in job.stderr.splitlines()
    ]
    assert "Kept the others waiting (least time in calls): rank 2" in job.stderr
    events = json.loads((tmp_path / "run.1.json").read_text())[1:]
    assert [event["ph"] for event in events] == ["b", "e"] * 4
    assert events[-1]["args"] == {
        "sequence": 4,
        "bytes": 8000,
        "algorithm": "ring",
        "group": 'da"ta',
    }


def test_a_killed_job_leaves_nothing_in_dev_shm():
    script = """
import os
arr = pycoll.empty(comm, 1 << 20)
maps = [line for line in open("/proc/self/maps") if "/dev/shm/#" in line]
nameless = all("(deleted)" in line for line in maps)
os.write(1, f"ready {os.getpid()} {len(maps)} {nameless}\\n".encode())
time.sleep(60)
"""
    with Job(2, ALLREDUCES + script) as job:
        deadline = time.monotonic() + 60
        while job.stdout.count("\n") < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        reports = [line.split() for line in job.stdout.splitlines()]
        assert [report[2:] for report in reports] == [["4", "True"]] * 2  # none has a name to leave
        for report in reports:
            os.kill(int(report[1]), signal.SIGKILL)
        assert job.wait(30).returncode != 0


def test_without_room_in_dev_shm_mpi_is_used_with_one_warning(launch):
    # A limit on file size makes the reservation fail just as a full /dev/shm does.
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
comm.Barrier()
if comm.rank == 1:
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
for group in (pycoll.Group(comm), pycoll.Group(comm)):
    arr = pycoll.empty(group, 300_000)
    arr[:] = np.arange(300_000)
    assert (pycoll.allreduce(group, arr) == 3 * np.arange(300_000)).all()
    assert (pycoll.broadcast(group, arr * comm.rank, root=1) == arr).all()
    assert (pycoll.allgather(group, pycoll.reduce_scatter(group, arr)) == 3 * arr).all()
"""
    job = launch(3, ALLREDUCES + script)

    assert job.returncode == 0, job.output
    assert job.stderr.count("rank 1 cannot share") == 1
    assert "(File too large)" in job.stderr and "(ulimit -f)" in job.stderr


def test_another_mpis_launcher_is_an_error_that_names_both(launch):
    if mpi_name() != "openmpi":
        pytest.skip("under Open MPI's launcher, MPICH aborts by itself in MPI_Init")
    other = require("mpiexec.mpich")
    call = ALLREDUCES + "pycoll.barrier(comm)"
    job = launch(None, [other, "-n", "2", sys.executable, "-c", call])

    assert job.returncode != 0
    assert "rank 0 of 1" in job.stderr
    assert "Open MPI" in job.stderr and "MPICH" in job.stderr
