"""Non-blocking calls, and messages between two ranks."""

import contextlib
import gc
import itertools
import signal
import sys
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


@pytest.mark.ranks(2)
@pytest.mark.parametrize("count", [0, 1, 100_000])
def test_other_threads_run_while_a_blocking_call_waits(comm, count):
    group, other = pycoll.Group(comm, timeout_s=60), pycoll.Group(comm, timeout_s=60)
    calling = threading.Event()
    invite = threading.Thread(target=lambda: calling.wait() and pycoll.barrier(other))
    interval_s = sys.getswitchinterval()

    invite.start()
    sys.setswitchinterval(1000)  # so the thread runs only if the call releases the GIL
    try:
        arr = np.ones(count)
        calling.set()
        if comm.rank == 1:
            invite.join()
        pycoll.allreduce(group, arr)
    finally:
        sys.setswitchinterval(interval_s)
    invite.join()

    assert (arr == 2).all()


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
def test_messages_keep_their_order_when_the_receiver_falls_far_behind(group):
    sizes = [3, 1500, 0, 9000, 1, 40_000] * 40  # many times what a pipe in shared memory holds
    if group.rank == 1:
        sends = [pycoll.isend(group, np.arange(size) + at, 0) for at, size in enumerate(sizes)]
    group.comm.Barrier()

    for at, size in enumerate(sizes):
        if group.rank == 0:
            received = pycoll.recv(group, np.empty(size, int), 1)
            np.testing.assert_array_equal(received, np.arange(size) + at)
        elif group.rank == 1:
            sends[at].wait()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("receiver", [0, 1, 2])
def test_more_long_sends_than_have_a_channel_are_received_in_any_order(group, receiver):
    tags, ramp = np.arange(200), np.arange(20_000)
    for _ in range(2):  # the second time on channels that have come back
        if group.rank == 0:
            sends = [pycoll.isend(group, ramp + tag, receiver, tag=tag) for tag in tags]
        if group.rank == receiver:
            for some in np.split(np.random.default_rng(0).permutation(tags), 4):
                receives = [pycoll.irecv(group, np.empty_like(ramp), 0, tag=tag) for tag in some]
                for tag, receive in zip(some, receives):
                    np.testing.assert_array_equal(receive.wait(), ramp + tag)
        if group.rank == 0:
            for send in sends:
                send.wait()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("size", [8193, 65_537, 131_072, 131_073, 1_000_001])
def test_a_message_that_goes_back_and_forth_arrives_whole(group, size):
    guarded = np.full(size + 2, 255, np.uint8)
    ramp = np.arange(size) % 200

    for turn in range(8):
        if turn % 2 == group.rank % 2:
            pycoll.send(group, (ramp + turn).astype(np.uint8), group.rank ^ 1)
        else:
            pycoll.recv(group, guarded[1:-1], group.rank ^ 1)
            np.testing.assert_array_equal(guarded, np.pad(ramp + turn, 1, constant_values=255))


@pytest.mark.ranks(4)
def test_a_receive_from_anyone_tells_the_sender(group):
    if group.rank > 0:
        pycoll.send(group, np.full(3, group.rank)[::2], 0)
        return
    requests = [pycoll.irecv(group, np.zeros((2, 2), int)[:, 0]) for _ in range(3)]

    heard = {int(request.wait()[1]): request.source for request in requests}

    assert heard == {1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize("level", LEVELS)
def test_dropped_calls_on_a_view_land_in_order_before_a_later_call_returns(group, level):
    matrix = np.ones((3000, 2))
    if group.rank == 0:
        time.sleep(0.02)  # so that the others start all their calls before the first is over

    for _ in range(3):
        pycoll.iallreduce(group, matrix[:, 0])
    pycoll.iallreduce(group, matrix)
    gathered = pycoll.allgather(group, matrix[0, ::-1])

    assert gathered.tolist() == [4, 256] * 4
    assert (matrix == [256, 4]).all()
    matrix[:] = 7
    pycoll.ibarrier(group).wait()
    assert (matrix == 7).all()


@pytest.mark.parametrize("level", LEVELS)
def test_threads_and_a_signal_handler_may_wait_for_the_same_request(group, level):
    results = []

    def let_the_others_start_and_wait(*_):
        for rank in (1, 2, 3):
            pycoll.send(group, np.empty(0), rank)
        results.append(request.wait())

    if group.rank > 0:
        pycoll.recv(group, np.empty(0), 0)
    arr = np.ones(8)[::2]
    request = pycoll.iallreduce(group, arr)
    threads = [threading.Thread(target=lambda: results.append(request.wait())) for _ in range(2)]
    for thread in threads:
        thread.start()
    usual = signal.signal(signal.SIGALRM, let_the_others_start_and_wait)
    signal.setitimer(signal.ITIMER_REAL, 0.05 * (group.rank == 0))

    results.append(request.wait())

    signal.signal(signal.SIGALRM, usual)
    for thread in threads:
        thread.join()
    assert [result is arr for result in results] == [True] * (3 + (group.rank == 0))
    assert (arr == 4).all()


def interrupt_at(bytecode, function):
    """Interrupt `function` at that bytecode of pycoll's. Returns whether it got so far."""
    left = bytecode

    def trace(frame, event, _):
        nonlocal left
        frame.f_trace_opcodes = frame.f_globals["__name__"].startswith("pycoll")
        if event == "opcode":
            left -= 1
            if left < 0:
                raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert left >= 0, "the interrupt was swallowed"
    return False


@pytest.mark.ranks(2)
@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_ctrl_c_at_any_bytecode_leaves_a_call_either_not_made_or_whole(comm, wrap, blocking):
    from mpi4py import MPI

    group = pycoll.Group(comm, timeout_s=60)
    for bytecode in range(1000):
        arr = np.ones(8)
        view = wrap(arr[::2])

        def call(view=view):
            if blocking:
                pycoll.allreduce(group, view, op=MPI.SUM)
            else:
                pycoll.iallreduce(group, view, op=MPI.SUM).wait()

        interrupted = interrupt_at(bytecode, call)
        pycoll.barrier(group)

        assert arr.tolist() in ([1] * 8, [2, 1] * 4)
        if not interrupted:
            break
    assert 0 < bytecode < 999 and arr.tolist() == [2, 1] * 4


@pytest.mark.ranks(1)
def test_ctrl_c_while_a_group_is_made_never_keeps_the_lock(comm):
    groups, events = [pycoll.Group(comm)], None

    def interrupt(frame, event, _):
        """Python runs signal handlers as a function starts, and after it has called one in C."""
        if event in ("call", "c_return") and next(events):
            raise KeyboardInterrupt

    for undisturbed in itertools.count():
        events = itertools.chain([False] * undisturbed, [True], itertools.repeat(False))
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            groups.append(pycoll.Group(comm))
            sys.setprofile(None)

        other = threading.Thread(target=groups[0].stats, daemon=True)
        other.start()
        other.join(60)
        assert not other.is_alive()
        if len(groups) > 1:
            break
    assert undisturbed > 20


@pytest.mark.ranks(2)
def test_a_handler_may_close_the_group_that_it_interrupts(comm):
    group, other = pycoll.Group(comm, timeout_s=60), pycoll.Group(comm, timeout_s=60)
    arr = np.ones(1)

    def finish_and_close(*_):
        pycoll.barrier(other)
        if comm.rank == 1:
            pycoll.allreduce(group, arr)
        group.close()
        for _ in range(20):  # in which the engine would free a group that nobody used
            pycoll.barrier(other)
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGALRM, finish_and_close)
    with pytest.raises(KeyboardInterrupt):
        if comm.rank == 1:
            finish_and_close()
        request = pycoll.iallreduce(group, arr)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        request.wait()
    signal.signal(signal.SIGALRM, usual)

    assert pycoll.allreduce(other, arr) == 4


@pytest.mark.parametrize("level", LEVELS)
def test_pending_calls_go_on_while_a_subgroup_is_made(group, level):
    request = pycoll.iallreduce(group, np.ones(300_000))
    if group.rank == 0:
        request.wait()

    assert pycoll.allreduce(group.subgroup([3, 2, 1, 0]), np.ones(1)) == 4
    assert (request.wait() == 4).all()


@pytest.mark.ranks(2)
def test_an_interrupted_wait_raises_the_interrupt_once_and_then_names_this_rank(comm):
    group = pycoll.Group(comm, timeout_s=60)
    if comm.rank == 0:
        request = pycoll.ibarrier(group)
        usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            request.wait()
        signal.signal(signal.SIGALRM, usual)
        for ask in (request.wait, request.test):
            with pytest.raises(pycoll.PeerError, match=r"rank 0 .*interrupted") as raised:
                ask()
            assert raised.value.ranks == (0,)
    pycoll.barrier(comm)


@pytest.mark.ranks(2)
def test_an_array_that_holds_its_own_request_is_collected(comm):
    class Parameter(np.ndarray):
        pass

    arr = Parameter(4, int)
    arr.request = pycoll.iallreduce(comm, arr)
    arr.request.wait()
    alive = weakref.ref(arr)

    del arr
    gc.collect()

    assert alive() is None


@pytest.mark.ranks(2)
@pytest.mark.parametrize("topology", [None, "2"])
def test_a_message_left_in_a_closed_group_reaches_no_later_one(comm, topology):
    for number in range(20):  # MPI soon hands out the same context again
        with pycoll.Group(comm, topology, timeout_s=60) as group:
            if comm.rank == 0:
                pycoll.send(group, np.full(1, number), 1)
                pycoll.isend(group, np.full(1, -1), 1)
            else:
                assert pycoll.recv(group, np.zeros(1, int), 0) == number
            pycoll.barrier(comm)


def test_a_waiting_message_outlasts_more_others_than_mpi_has_tags(launch):
    script = """
import numpy as np, pycoll
from mpi4py import MPI
pycoll._mpi._largest_tag = lambda: 2047
group, arr = pycoll.Group(MPI.COMM_WORLD, "2"), np.zeros(1000, np.int64)
if group.rank == 0:
    pycoll.isend(group, np.full_like(arr, -1), 1, tag=1)
for number in range(2100):
    if group.rank == 0:
        pycoll.send(group, np.full_like(arr, number), 1)
    else:
        assert (pycoll.recv(group, arr, 0) == number).all()
assert group.rank == 0 or (pycoll.recv(group, arr, 0, tag=1) == -1).all()
"""
    job = launch(2, script)

    assert job.returncode == 0, job.output
