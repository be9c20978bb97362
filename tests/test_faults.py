"""A call gives the right answer, or the waiting ranks raise an error that names the culprit."""

import os
import re
import signal
import time

import numpy as np
import pytest

import pycoll
from harness import Job

ODD = 5  # on the line of six, five hops from rank 0
TOPOLOGIES = [None, "6:mesh", "3", "switch"]


def data(count=12, dtype=np.float32):
    return np.arange(count).astype(dtype)


def call(name, count=12, dtype=np.float32, **options):
    return lambda group: getattr(pycoll, f"i{name}")(group, data(count, dtype), **options)


def mismatches():
    """What most ranks call, what the odd one calls, and what the error must show of the latter."""
    for name in ("allreduce", "reduce_scatter", "allgather", "broadcast", "reduce", "gather"):
        yield call(name), call(name, 24), name
        yield call(name), call(name, 0), "count=0"
        yield call(name), call(name, dtype=np.int32), "dtype=int32"
    for name in ("scatter", "alltoall"):
        yield call(name), call(name, 24), "count=4"
    for name in ("allreduce", "reduce_scatter", "reduce"):
        yield call(name), call(name, op="max"), "op=max"
    for name in ("broadcast", "reduce", "gather", "scatter"):
        yield call(name), call(name, root=ODD), f"root={ODD}"
    for algorithm in ("ring", "torus", "swing", "mpi"):
        usual = call("allreduce", algorithm=algorithm)
        yield usual, call("allreduce", 200_000, algorithm=algorithm), "count=200000"
        yield usual, call("allreduce"), "op=sum)"
    yield call("allreduce"), call("broadcast"), "broadcast"
    yield call("broadcast"), call("allreduce"), "allreduce"
    yield call("allreduce"), pycoll.ibarrier, "barrier"


@pytest.mark.ranks(6)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_every_mismatch_raises_on_all_ranks_and_shows_both_calls(comm, topology):
    cases = list(mismatches())
    groups = [pycoll.Group(comm, topology, timeout_s=60) for _ in cases]
    requests = []
    for group, (usual, odd, _) in zip(groups, cases):
        requests.append((odd if comm.rank == ODD else usual)(group))

    for request, (_, _, shown) in zip(requests, cases):
        with pytest.raises(pycoll.MismatchError) as raised:
            request.wait()
        both = re.search(rf"collective 1 .*\n  rank \d: .*\n  rank {ODD}: (.*)", str(raised.value))
        assert shown in both[1]


@pytest.mark.ranks(6)
@pytest.mark.parametrize("topology", TOPOLOGIES[:3])
def test_a_failed_group_keeps_its_cause_and_spares_the_rest(comm, topology):
    group, other = pycoll.Group(comm, topology, name="data"), pycoll.Group(comm, topology)
    pycoll.barrier(group)
    arr = data(200_000 + (comm.rank == 2))
    started = time.monotonic()

    with pytest.raises(pycoll.MismatchError, match='collective 2 of group "data"') as first:
        pycoll.allreduce(group, arr, out=np.empty_like(arr))

    assert time.monotonic() - started < 5
    assert "rank 2: allreduce(count=200001, dtype=float32, op=sum)" in str(first.value)
    assert "last calls:\n  1: barrier()\n  2: allreduce" in str(first.value)
    np.testing.assert_array_equal(arr, data(arr.size))
    for refused in (pycoll.barrier, pycoll.ibarrier, lambda group: pycoll.send(group, arr, 0)):
        with pytest.raises(pycoll.MismatchError) as later:
            refused(group)
        assert str(later.value) == str(first.value)
    np.testing.assert_array_equal(pycoll.allreduce(other, data()), 6 * data())


@pytest.mark.ranks(6)
def test_a_fault_in_a_subgroup_names_the_world_rank(comm):
    world = pycoll.Group(comm, "3x2")
    half = world.subgroup([0, 1, 2] if comm.rank < 3 else [3, 4, 5])

    if comm.rank < 3:
        np.testing.assert_array_equal(pycoll.allreduce(half, data()), 3 * data())
    else:
        with pytest.raises(pycoll.MismatchError, match=r"rank 1 \(world rank 4\): .*count=13"):
            pycoll.allreduce(half, data(12 + (comm.rank == 4)))

    np.testing.assert_array_equal(pycoll.allreduce(world, data()), 6 * data())


@pytest.mark.ranks(3)
@pytest.mark.parametrize("topology", [None, "3"])
def test_a_call_rejected_on_one_rank_is_a_peer_error_on_the_others(comm, topology):
    group = pycoll.Group(comm, topology, timeout_s=60)

    if comm.rank == 1:
        with pytest.raises(ValueError, match="read-only"):
            pycoll.allreduce(group, np.frombuffer(bytes(48), np.float32))
    else:
        with pytest.raises(pycoll.PeerError, match=r"rank 1 did not take part.*read-only"):
            pycoll.allreduce(group, data())


@pytest.mark.ranks(3)
def test_a_rank_that_comes_after_the_rejecting_one_has_gone_still_learns_of_it(comm):
    group = pycoll.Group(comm, "3", timeout_s=60)
    if comm.rank == 1:
        with pytest.raises(TypeError):
            pycoll.allreduce(group, [1.0])
    comm.Barrier()

    if comm.rank != 1:
        with pytest.raises(pycoll.PeerError, match=r"rank 1 .*type list"):
            pycoll.allreduce(group, data())


@pytest.mark.ranks(3)
def test_splits_messages_shared_arrays_and_subgroups_are_compared_too(comm):
    groups = [pycoll.Group(comm, timeout_s=60) for _ in range(4)]

    with pytest.raises(pycoll.MismatchError, match="rank 0 sends 4 elements\n  rank 2 expects 3"):
        taken = [3 if comm.rank == 2 else 4, 4, 4]
        pycoll.alltoall(groups[0], data(), splits=[4, 4, 4], out_splits=taken)
        pycoll.barrier(groups[0])

    with pytest.raises(pycoll.MismatchError, match=r"rank 0: send\(count=12.*\n  rank 1: .*int32"):
        if comm.rank == 0:
            pycoll.send(groups[1], data(), 1)
        elif comm.rank == 1:
            pycoll.recv(groups[1], data(dtype=np.int32), 0)
        pycoll.barrier(groups[1])

    with pytest.raises(pycoll.MismatchError, match=r"rank 2: empty\(count=9"):
        pycoll.empty(groups[2], 8 + (comm.rank == 2))

    with pytest.raises(pycoll.MismatchError, match=r"rank 2: \[2 1 0\]"):
        groups[3].subgroup([2, 1, 0] if comm.rank == 2 else [0, 1, 2])


@pytest.mark.ranks(6)
@pytest.mark.parametrize("absent", [(0, 4), (ODD,)], ids=str)
def test_a_timeout_names_the_ranks_that_have_not_arrived(comm, absent):
    calls = [call("allreduce"), call("broadcast"), call("allreduce", algorithm="mpi")]
    cases = [
        (pycoll.Group(comm, shape, timeout_s=3), each) for shape in TOPOLOGIES for each in calls
    ]
    named = ", ".join(f"rank {rank}" for rank in absent)

    if comm.rank not in absent:
        for request in [start(group) for group, start in cases]:
            with pytest.raises(pycoll.CollectiveTimeout, match=rf"collective 1 .*\n.*: {named}\."):
                request.wait()
    comm.Barrier()

    if comm.rank in absent:
        for group, start in cases:
            with pytest.raises(pycoll.CollectiveTimeout, match=named):
                start(group).wait()
                pycoll.barrier(group)


@pytest.mark.ranks(3)
def test_a_timeout_tells_where_else_the_missing_rank_waits(comm):
    first = pycoll.Group(comm, timeout_s=2, name="first")
    second = pycoll.Group(comm, timeout_s=4, name="second")

    with pytest.raises(pycoll.CollectiveTimeout) as raised:
        pycoll.barrier(second if comm.rank == 1 else first)

    if comm.rank != 1:
        assert 'rank 1 is waiting in collective 1 of group "second", barrier()' in str(raised.value)


@pytest.mark.ranks(3)
def test_a_message_that_never_comes_times_out(comm):
    group = pycoll.Group(comm, timeout_s=1)
    if comm.rank == 0:
        with pytest.raises(pycoll.CollectiveTimeout, match=r"recv\(.*tag 7.*for rank 2"):
            pycoll.recv(group, data(), 2, tag=7)
    comm.Barrier()


PRELUDE = """
import os, sys, time, numpy as np, pycoll
from mpi4py import MPI
comm, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank

def attempt(call, *arguments):
    try:
        call(*arguments)
    except BaseException as error:
        text = " ".join(str(error).splitlines()[:2]) or "-"
        line = f"{rank} {type(error).__name__} {time.time()} {text}\\n"
        os.write(1, line.encode())
        raise
"""


def errors(job):
    """The type, time and text of the error that each rank reported."""
    lines = [line.split(maxsplit=3) for line in job.stdout.splitlines() if line[:1].isdigit()]
    return {int(rank): (kind, float(when), text) for rank, kind, when, text in lines}


def test_a_slow_rank_causes_one_warning_and_no_error(launch):
    script = """
group = pycoll.Group(comm, "4:mesh", timeout_s=7)
time.sleep(5.5 * (rank == 3))
assert pycoll.allreduce(group, np.ones(1)) == 4
"""
    job = launch(4, PRELUDE + script)

    assert job.returncode == 0, job.output
    assert job.stderr.count("has made no progress") == 1
    assert re.search(r'collective 1 of group "world", allreduce.*\n.*: rank 3\.', job.stderr)


@pytest.mark.parametrize(
    ("ending", "topology", "told"),
    [("raise KeyError('lost')", None, "raised KeyError: 'lost'"), ("sys.exit(0)", "4", "exited")],
    ids=["raises", "exits"],
)
def test_a_rank_that_ends_early_is_named_and_the_job_ends(launch, ending, topology, told):
    script = f"""
pycoll.barrier(comm)
if rank == 2:
    {ending}
attempt(pycoll.allreduce, comm, np.ones(100_000))
"""
    job = launch(4, PRELUDE + script, env={"PYCOLL_TOPOLOGY": topology})

    assert job.returncode != 0
    assert sorted(errors(job)) == [0, 1, 3]
    for kind, when, text in errors(job).values():
        assert kind == "PeerError" and "rank 2 did not take part" in text and told in text
        assert time.time() - when < 10


def test_a_rank_that_raises_before_its_first_call_is_named(launch):
    script = """
if rank == 1:
    raise KeyError("lost")
attempt(pycoll.allreduce, comm, np.ones(1))
"""
    job = launch(3, PRELUDE + script)

    assert job.returncode != 0 and sorted(errors(job)) == [0, 2]
    for kind, _, text in errors(job).values():
        assert kind == "PeerError" and "rank 1 " in text and "raised KeyError" in text


def test_a_receive_from_a_rank_that_has_exited_is_a_peer_error(launch):
    script = """
pycoll.barrier(comm)
if rank == 0:
    attempt(pycoll.recv, comm, np.ones(1), 1)
"""
    job = launch(2, PRELUDE + script)

    kind, _, text = errors(job)[0]
    assert job.returncode != 0 and kind == "PeerError" and "rank 1, which exited" in text


def test_the_job_ends_although_the_missing_rank_never_comes(launch):
    script = """
if rank == 1:
    time.sleep(1000)
attempt(pycoll.allreduce, comm, np.ones(1))
"""
    job = launch(3, PRELUDE + script, env={"PYCOLL_TIMEOUT": "2"})

    assert job.returncode != 0 and "ends the job" in job.stderr
    assert sorted(errors(job)) == [0, 2]
    for kind, _, text in errors(job).values():
        assert kind == "CollectiveTimeout" and "making of group" in text and ": rank 1." in text


def test_sigint_interrupts_a_waiting_rank():
    script = """
pycoll.barrier(comm)
if rank == 0:
    os.write(1, f"waits {os.getpid()}\\n".encode())
else:
    comm.recv(source=0)
try:
    attempt(pycoll.allreduce, comm, np.ones(1))
finally:
    if rank == 0:
        comm.send(None, 1)
"""
    with Job(2, PRELUDE + script) as job:
        deadline = time.monotonic() + 60
        while not job.stdout.endswith("\n") and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(0.3)
        sent = time.time()
        os.kill(int(job.stdout.split()[1]), signal.SIGINT)
        ended = job.wait(30)

    kind, when, _ = errors(ended)[0]
    assert ended.returncode != 0 and kind == "KeyboardInterrupt" and when - sent < 1


def test_mismatches_are_found_with_the_fewest_tags_that_mpi_may_offer(launch):
    script = """
pycoll._mpi._largest_tag = lambda: 32767
group = pycoll.Group(comm, "3")
assert (pycoll.allreduce(group, np.ones(100_000)) == 3).all()
attempt(pycoll.allreduce, group, np.ones(8 + 511 * (rank == 1)))  # the same tag on all ranks
"""
    job = launch(3, PRELUDE + script)

    assert job.returncode != 0
    assert [kind for kind, _, _ in errors(job).values()] == ["MismatchError"] * 3


@pytest.mark.ranks(2)
@pytest.mark.parametrize("bits", [15, 20, 23])
def test_counts_that_differ_by_the_number_of_tags_are_a_mismatch(comm, bits):
    group = pycoll.Group(comm, "2", timeout_s=60)
    count = 64 + comm.rank * (2**bits - 1)

    with pytest.raises(pycoll.MismatchError, match="count=64,"):
        pycoll.allreduce(group, np.zeros(count, np.int8), algorithm="ring")


@pytest.mark.ranks(2)
@pytest.mark.parametrize("topology", [None, "2"])
@pytest.mark.parametrize("start", [pycoll.iallreduce, pycoll.iallgather])
def test_calls_that_differ_in_count_and_dtype_but_not_in_bytes_are_a_mismatch(
    comm, topology, start
):
    groups = [pycoll.Group(comm, topology, timeout_s=60) for _ in range(3)]
    dtype = np.uint8 if comm.rank else np.float16
    arrays = [np.zeros(count, np.float16).view(dtype) for count in (1, 2048, 100_003)]

    for request in [start(group, arr) for group, arr in zip(groups, arrays)]:
        with pytest.raises(pycoll.MismatchError, match=r"float16.*\n.*uint8"):
            request.wait()
