"""Spare ranks that add the workers' streams."""

import os
import signal
import time

import ml_dtypes
import numpy as np
import pytest

import pycoll

pytestmark = pytest.mark.ranks(6)


@pytest.mark.parametrize(
    ("count", "chunk_bytes"), [(1, None), (1, 256), (2, 1000), (3, None), (5, None)]
)
def test_sums_go_in_rank_order_whatever_the_chunks_and_the_aggregators(comm, count, chunk_bytes):
    group = pycoll.with_aggregators(comm, count, topology="switch", chunk_bytes=chunk_bytes)
    assert (group is None) == (comm.rank >= 6 - count)
    if group is None:
        return
    with group:
        assert (group.rank, group.size, group.comm.size) == (comm.rank, 6 - count, 6 - count)
        for dtype in (np.float32, ml_dtypes.bfloat16):
            for size in (0, 1, 30_011):
                everyone = np.random.default_rng(size).normal(size=(group.size, size)).astype(dtype)
                in_order = np.add.accumulate(everyone.astype(np.float32))[-1]

                result = pycoll.allreduce(group, everyone[group.rank].copy())

                assert result.tobytes() == in_order.astype(dtype).tobytes()


@pytest.mark.parametrize("topology", [None, "3"], ids=["one-node", "two-nodes"])
def test_ranks_of_a_node_reduce_first_and_the_other_calls_work_as_usual(comm, topology):
    group = pycoll.with_aggregators(comm, 2, topology=topology)
    if group is None:
        return
    with group:
        ramp = np.arange(1, 200_001)
        requests = [pycoll.iallreduce(group, ramp << group.rank) for _ in range(3)]
        np.testing.assert_array_equal(pycoll.allgather(group, np.array([group.rank])), range(4))
        for request in requests:
            np.testing.assert_array_equal(request.wait(), 15 * ramp)

        halves = np.full(70_001, 60_000 + 64 * group.rank, np.float16)
        assert (pycoll.allreduce(group, halves, op="avg") == 60_096).all()
        assert pycoll.allreduce(group.subgroup([3, 2, 1, 0]), np.ones(1)) == 4


def test_a_mismatch_fails_workers_and_aggregators_alike(comm):
    with pytest.raises(pycoll.MismatchError, match=r"rank 3: allreduce\(count=9"):
        group = pycoll.with_aggregators(comm, 1, topology="switch", timeout_s=60)
        pycoll.allreduce(group, np.ones(8 + (comm.rank == 3)))


@pytest.mark.parametrize("absent", [0, 2])
def test_a_missing_worker_is_named(comm, absent):
    with pytest.raises(pycoll.CollectiveTimeout, match=rf": rank {absent}\."):
        group = pycoll.with_aggregators(comm, 1, topology="switch", timeout_s=2)
        time.sleep(3.5 * (comm.rank == absent))
        pycoll.allreduce(group, np.ones(8))
        pycoll.barrier(group)


def test_a_lost_aggregator_is_named(comm):
    aggregator, workers = comm.bcast(os.getpid(), root=5), comm.Split(comm.rank == 5)
    with pytest.raises(pycoll.CollectiveTimeout, match=r"rank 5 \(an aggregator\)"):
        group = pycoll.with_aggregators(comm, 1, topology="switch", timeout_s=2)
        pycoll.allreduce(group, np.ones(8))
        try:
            if comm.rank == 0:
                os.kill(aggregator, signal.SIGSTOP)
                time.sleep(0.2)  # a signal takes effect some time after it is sent
            pycoll.barrier(group)
            pycoll.allreduce(group, np.ones(8))
        finally:
            workers.Barrier()  # woken earlier, it would still give the slower workers their sums
            if comm.rank == 0:
                os.kill(aggregator, signal.SIGCONT)


def test_aggregators_are_let_go_when_the_group_is_garbage(comm):
    group = pycoll.with_aggregators(comm)
    if group is not None:
        assert pycoll.allreduce(group, np.ones(1)) == 5
    del group

    assert comm.allreduce(1) == 6


def test_too_many_aggregators_are_refused(comm):
    with pytest.raises(ValueError, match="6 aggregators leave no worker among 6"):
        pycoll.with_aggregators(comm, 6)
