"""Non-blocking calls, and messages between two ranks."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest

import pycoll

SERIALIZED = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}
LEVELS = [
    pytest.param("multiple", marks=pytest.mark.ranks(4)),
    pytest.param("serialized", marks=pytest.mark.ranks(4, env=SERIALIZED)),
]


@pytest.fixture(params=[None, "2x2", "2"], ids=["shared-memory", "mpi", "both"])
def group(comm, request):
    return pycoll.Group(comm, request.param, timeout_s=60)


@pytest.mark.parametrize("level", LEVELS)
def test_many_calls_run_on_overlapping_groups_started_in_different_orders(group, level):
    from mpi4py import MPI

    assert MPI.Query_thread() == getattr(MPI, f"THREAD_{level.upper()}")
    memberships = [ranks for ranks in ([0, 1, 2], [3, 2, 1], [0, 3]) if group.rank in ranks]
    groups = [(group, [0, 1, 2, 3])] + [(group.subgroup(ranks), ranks) for ranks in memberships]
    ramp = np.arange(1, 30_001)

    started = []
    for each, ranks in groups[:: -1 if group.rank % 2 else 1]:
        total = ramp * sum(1 << rank for rank in ranks)
        for _ in range(3):
            own = ramp << group.rank
            started += [
                (pycoll.iallreduce(each, own.copy()), total),
                (pycoll.iallgather(each, own), np.concatenate([ramp << rank for rank in ranks])),
                (pycoll.ireduce_scatter(each, own), np.split(total, len(ranks))[each.rank]),
                (pycoll.ibroadcast(each, own.copy(), root=1), ramp << ranks[1]),
                (pycoll.ibarrier(each), None),
            ]

    for request, expected in reversed(started):
        np.testing.assert_array_equal(request.wait(), expected)
        assert request.test()


@pytest.mark.parametrize("level", LEVELS)
def test_threads_wait_on_their_own_groups_at_once(group, level):
    groups = [group.subgroup(range(4)) for _ in range(3)]
    results = {}

    def reduce_often(index):
        results[index] = [pycoll.allreduce(groups[index], np.full(999, n))[-1] for n in range(20)]

    threads = [threading.Thread(target=reduce_often, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert results == {index: list(range(0, 80, 4)) for index in range(3)}


@pytest.mark.parametrize("level", LEVELS)
def test_testing_alone_completes_a_call(group, level):
    arr = np.arange(200_000)
    request = pycoll.iallreduce(group, arr)

    while not request.test():
        time.sleep(0)

    np.testing.assert_array_equal(arr, 4 * np.arange(200_000))


@pytest.mark.ranks(4)
def test_a_call_finishes_in_the_background_and_then_the_thread_sleeps(group):
    request = pycoll.iallreduce(group, np.arange(500_000))

    deadline = time.monotonic() + 30
    while group.stats()["calls"] == 0:  # which advances nothing
        assert time.monotonic() < deadline
        time.sleep(0.01)

    np.testing.assert_array_equal(request.wait(), 4 * np.arange(500_000))
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.05


@pytest.mark.parametrize("level", LEVELS)
def test_a_dropped_request_keeps_its_array_alive_until_it_is_over(group, level):
    if group.rank == 0:
        pycoll.recv(group, np.empty(0), 1)  # rank 1's call cannot finish before this
    arr = np.arange(100_000)
    alive = weakref.ref(arr)
    request = pycoll.iallreduce(group, arr)
    if group.rank == 1:
        del arr, request
        gc.collect()
        assert alive() is not None
        pycoll.send(group, np.empty(0), 0)
    else:
        np.testing.assert_array_equal(request.wait(), 4 * np.arange(100_000))

    pycoll.barrier(group)
    pycoll.ibarrier(group).wait()
    assert group.rank != 1 or alive() is None


@pytest.mark.ranks(4)
def test_messages_keep_their_order_within_a_tag(group):
    ahead, behind = (group.rank + 1) % 4, (group.rank - 1) % 4
    sizes = [3, 1_200_000, 0, 70_000]

    sends = [
        pycoll.isend(group, np.arange(size) + group.rank + 10 * tag, ahead, tag=tag)
        for tag in (1, 2)
        for size in sizes
    ]
    receives = [
        (pycoll.irecv(group, np.empty(size, int), behind, tag=tag), size, tag)
        for tag in (2, 1)
        for size in sizes
    ]

    for request, size, tag in receives:
        np.testing.assert_array_equal(request.wait(), np.arange(size) + behind + 10 * tag)
    assert [request.wait() for request in sends] == [None] * 8


@pytest.mark.ranks(4)
def test_a_receive_from_anyone_tells_the_sender(group):
    if group.rank > 0:
        pycoll.send(group, np.full(3, group.rank)[::2], 0)
        return
    requests = [pycoll.irecv(group, np.zeros((2, 2), int)[:, 0]) for _ in range(3)]

    heard = {int(request.wait()[1]): request.source for request in requests}

    assert heard == {1: 1, 2: 2, 3: 3}
