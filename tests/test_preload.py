"""Plain mpi4py calls under the drop-in library. tests/system has the C and Fortran programs."""

import contextlib
import ctypes
import functools
import mmap
import sys
import threading
import time

import numpy as np
import pytest

from harness import launch
from harness.traffic import calls_carried


@functools.cache
def library():
    result = launch(None, [sys.executable, "-m", "pycoll", "preload"], timeout_s=600)
    assert result.returncode == 0, result.output
    return result.stdout.strip()


def preloaded(test):
    env = {"LD_PRELOAD": library, "PYCOLL_LOG": "summary", "PYCOLL_PRELOAD_MIN_BYTES": "1k"}
    return pytest.mark.unsanitized(pytest.mark.ranks(3, env=env)(test))


@pytest.fixture
def MPI():
    from mpi4py import MPI

    return MPI


@pytest.fixture(params=["", "3"], ids=["one-node", "ring"])
def topology(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("PYCOLL_TOPOLOGY", request.param)


@pytest.fixture
def carries(comm, capfd, MPI):
    """`with carries(n) as comm:` checks that pycoll, not MPI, carried n of the calls on `comm`."""

    @contextlib.contextmanager
    def expect(calls):
        duplicate = comm.Dup()
        duplicate.Set_name("watched")
        yield duplicate
        duplicate.Allreduce(MPI.IN_PLACE, np.ones(1 << 12))  # so that there is a summary
        duplicate.Free()
        # The group closes, and its rank 0 writes the summary, during later calls.
        log, seen = "", np.zeros(1 << 12)
        for _ in range(2000):
            log += capfd.readouterr().err
            seen[0] = calls_carried(log, "watched")
            comm.Allreduce(MPI.IN_PLACE, seen)
            if seen.any():
                break
        assert seen[0] == calls + 1

    return expect


def inputs(dtype, count, ranks=3):
    return np.random.default_rng(count).integers(0, 5, (ranks, count)).astype(dtype)


ARITHMETIC = {"SUM": np.add, "PROD": np.multiply}
ORDER = {"MIN": np.minimum, "MAX": np.maximum}
BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}
LOGICAL = {"LAND": np.logical_and, "LOR": np.logical_or}
OPS = {
    **dict.fromkeys("bBhHiIlLqQ", ARITHMETIC | ORDER | BITWISE | LOGICAL),
    **dict.fromkeys("fd", ARITHMETIC | ORDER),
    **dict.fromkeys("FD", ARITHMETIC),
    "?": LOGICAL,
}


@preloaded
def test_allreduce_is_right_for_every_type_and_op(carries, topology, MPI):
    with carries(sum(map(len, OPS.values()))) as comm:
        for code, ops in OPS.items():
            for name, ufunc in ops.items():
                # Values on both sides of the sign bit tell signed types from unsigned ones.
                every = (inputs(int, 1031) - 2).astype(code)
                mine, out = every[comm.rank].copy(), np.empty(1031, code)
                comm.Allreduce(mine, out, getattr(MPI, name))
                expected = functools.reduce(ufunc, every).astype(code)
                np.testing.assert_array_equal(out, expected, f"{name} of {out.dtype}")
                np.testing.assert_array_equal(mine, every[comm.rank])


@preloaded
@pytest.mark.parametrize("in_place", [False, True])
def test_each_collective_is_right(carries, topology, MPI, in_place):
    count = 40_009
    every = inputs("f8", 3 * count)
    total = every.sum(0)
    with carries(6) as comm:
        own = slice(comm.rank * count, (comm.rank + 1) * count)

        def run(call, send, out, *arguments):
            recv = send.copy() if in_place else out
            call(MPI.IN_PLACE if in_place else send, recv, *arguments)
            return recv[: out.size]

        mine = every[comm.rank]
        assert np.array_equal(run(comm.Allreduce, mine, np.empty(3 * count)), total)
        assert np.array_equal(run(comm.Reduce_scatter_block, mine, np.empty(count)), total[own])
        assert np.array_equal(
            run(comm.Reduce_scatter, mine, np.empty(count), [count] * 3), total[own]
        )

        gathered = np.full(3 * count, -1.0)
        if in_place:
            gathered[own] = total[own]
        comm.Allgather(MPI.IN_PLACE if in_place else total[own], gathered)
        assert np.array_equal(gathered, total)

        if comm.rank == 2:
            assert np.array_equal(run(comm.Reduce, mine, np.empty(3 * count), MPI.SUM, 2), total)
        else:
            comm.Reduce(mine, None, root=2)
        comm.Bcast(mine, root=1)
        assert np.array_equal(mine, inputs("f8", 3 * count)[1])


UNEVEN = [[700, 700, 700], [5, 40_009, 301], [0, 2000, 0], [2000, 0, 1]]


@preloaded
@pytest.mark.parametrize("counts", UNEVEN, ids=str)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_reduce_scatter_writes_its_result_and_nothing_else(
    carries, topology, MPI, counts, in_place
):
    every = inputs("f8", sum(counts))
    with carries(1) as comm:
        count, start = counts[comm.rank], sum(counts[: comm.rank])
        send, recv = every[comm.rank].copy(), every[comm.rank].copy()
        if in_place:
            comm.Reduce_scatter(MPI.IN_PLACE, recv, counts)
        else:
            comm.Reduce_scatter(send, recv[:count] if count else [None, MPI.DOUBLE], counts)
        assert np.array_equal(recv[:count], every.sum(0)[start : start + count])
        assert np.array_equal(recv[count:], every[comm.rank, count:])
        assert np.array_equal(send, every[comm.rank])


@preloaded
@pytest.mark.parametrize("counts", UNEVEN, ids=str)
@pytest.mark.parametrize("in_place", [False, True])
def test_ranks_may_lay_out_an_allgatherv_differently(carries, topology, MPI, counts, in_place):
    parts = [np.arange(count, dtype="i4") * 3 + rank for rank, count in enumerate(counts)]
    starts = np.cumsum([0, *counts])
    with carries(1) as comm:
        # In a row after a margin; backwards with gaps; in a row, but every other integer.
        places = [starts[:3] + 7, starts[3] - starts[1:] + [9, 4, 0], starts[:3]][comm.rank]
        stride = 2 if comm.rank == 2 else 1
        datatype = MPI.INT.Create_resized(0, 8).Commit() if stride == 2 else MPI.INT
        recv = np.full((starts[3] + 10, stride), -1, "i4")
        expected = recv.copy()
        for rank, (place, part) in enumerate(zip(places, parts)):
            expected[place : place + part.size, 0] = part
            if in_place and rank == comm.rank:
                recv[place : place + part.size, 0] = part

        send = MPI.IN_PLACE if in_place else parts[comm.rank]
        comm.Allgatherv(send, [recv, counts, places.tolist(), datatype])

    assert np.array_equal(recv, expected)


@preloaded
@pytest.mark.parametrize("root", [0, 1, 2])
def test_ranks_may_describe_a_broadcast_differently(carries, MPI, root):
    values = np.arange(1000, dtype="i4")
    with carries(2) as comm:
        # Plain integers; every other one; the same by their addresses, from MPI_BOTTOM.
        array = np.full((1000, 2 if comm.rank else 1), -1, "i4")
        placed = MPI.INT.Create_hindexed([1], [array.ctypes.data]).Create_resized(0, 8).Commit()
        message = [
            [array, 1000, MPI.INT],
            [array, 1, MPI.INT.Create_vector(1000, 1, 2).Commit()],
            [MPI.BOTTOM, 1000, placed],
        ][comm.rank]
        if comm.rank == root:
            array[:, 0] = values
        comm.Bcast(message, root)
        gathered = np.empty((3, 1000), "i4")
        comm.Allgather(message, gathered)

    assert np.array_equal(array[:, 0], values)
    assert (array[:, 1:] == -1).all()
    assert (gathered == values).all()


@preloaded
def test_what_is_only_sent_may_be_read_only(carries, topology, MPI):
    pages = mmap.mmap(-1, 3 << 16)
    send, recv = np.frombuffer(pages), np.empty(9 << 13)
    send[:] = 1
    libc = ctypes.CDLL(None)
    assert libc.mprotect(ctypes.c_void_p(send.ctypes.data), len(pages), mmap.PROT_READ) == 0
    with carries(5) as comm:
        comm.Bcast(send if comm.rank == 0 else recv[: send.size])
        comm.Allreduce(send, recv[: send.size])
        comm.Reduce(send, recv[: send.size], root=1)
        comm.Reduce_scatter_block(send, recv[: send.size // 3])
        comm.Allgather(send, recv)
    assert (recv == 1).all()


@preloaded
def test_the_programs_messages_are_its_own(carries, topology, MPI):
    with carries(2) as comm:
        top = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        tags = [*range(200), *range(top - 200, top + 1)]
        catchers = [each.Irecv(np.zeros(1 << 15)) for each in (comm, MPI.COMM_WORLD)]
        comm.Allreduce(MPI.IN_PLACE, np.ones(1000))
        assert MPI.Request.Testany(catchers) == (MPI.UNDEFINED, False)
        for catcher in catchers:
            catcher.Cancel()
            catcher.Wait()

        fresh = comm.Dup()
        sends = [
            each.isend(tag, (comm.rank + 1) % 3, tag) for each in (comm, fresh) for tag in tags
        ]
        for each in (comm, fresh):
            each.Allreduce(MPI.IN_PLACE, np.ones(1000))
            assert [each.recv() for _ in tags] == tags
        MPI.Request.Waitall(sends)
        fresh.Free()


@preloaded
@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("how", ["Free", "Disconnect"])
def test_callbacks_run_when_they_would_without_pycoll(comm, MPI, used_before, how):
    events = []

    def copy(comm, key, value):
        events.append("copied")
        return value

    def delete(dying, key, value):
        arr = np.ones(1000)
        dying.Allreduce(MPI.IN_PLACE, arr)
        events.append(arr.sum())

    duplicate = comm.Dup()
    duplicate.Set_attr(MPI.Comm.Create_keyval(copy, delete), 1)
    if used_before:
        duplicate.Allreduce(MPI.IN_PLACE, np.ones(1000))
    duplicate.Set_attr(MPI.Comm.Create_keyval(copy, delete), 2)
    assert events == []
    getattr(duplicate, how)()
    assert events == [3000, 3000]


@preloaded
def test_more_communicators_than_contexts_work_and_give_them_back(carries, comm, MPI):
    kept = [comm.Dup() for _ in range(70)]
    for each in kept:
        arr = np.ones(1000)
        each.Allreduce(MPI.IN_PLACE, arr)
        assert (arr == 3).all()
    for each in kept:
        each.Free()
    comm.Barrier()
    for _ in range(64):  # until this one has found a context, and so all have closed
        comm.Allreduce(MPI.IN_PLACE, np.ones(1000))
    with carries(1) as duplicate:
        duplicate.Allreduce(MPI.IN_PLACE, np.ones(1000))


@preloaded
def test_a_reordered_part_of_the_world_is_carried(comm, topology, MPI):
    part = comm.Split(comm.rank == 1, -comm.rank)
    gathered = np.empty((part.size, 1000), int)
    part.Allgather(np.full(1000, comm.rank), gathered)
    part.Free()
    assert gathered[:, -1].tolist() == ([1] if comm.rank == 1 else [2, 0])


@preloaded
def test_a_wrong_send_count_is_an_error_that_the_communicator_survives(comm, MPI, capfd):
    recv = np.zeros(3000)
    with pytest.raises(MPI.Exception):
        comm.Allgather(np.ones(1000 if comm.rank else 10), [recv, 1000, MPI.DOUBLE])
    assert comm.rank or "gives 80 bytes" in capfd.readouterr().err

    comm.Allgather(np.ones(1000), recv)
    assert (recv == 1).all()


@pytest.mark.unsanitized
def test_ranks_on_either_side_of_the_threshold_time_out():
    script = """if True:
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        comm.Bcast(bytearray(1 << 20 if comm.rank else 8))
        comm.Barrier()
    """
    env = {"LD_PRELOAD": library(), "PYCOLL_TIMEOUT": "0.5"}
    result = launch(2, [sys.executable, "-c", script], env=env)

    assert result.returncode != 0
    assert "same call with the same size" in result.stderr


@preloaded
@pytest.mark.parametrize("in_place", [False, True])
def test_ranks_may_describe_an_allgather_differently(carries, MPI, in_place):
    count = 1000
    every = np.arange(3 * count, dtype="i4").reshape(3, count)
    with carries(1) as comm:
        # Plain integers; one block of them; every other integer of a wider array.
        stride, (length, datatype) = [
            (1, (count, MPI.INT)),
            (1, (1, MPI.INT.Create_contiguous(count).Commit())),
            (2, (count, MPI.INT.Create_resized(0, 8).Commit())),
        ][comm.rank]
        send = np.repeat(every[comm.rank], stride)
        recv = np.full((3, count, stride), -1, "i4")
        if in_place:
            recv[comm.rank, :, 0] = every[comm.rank]

        comm.Allgather(
            MPI.IN_PLACE if in_place else [send, length, datatype], [recv, length, datatype]
        )

    assert np.array_equal(recv[..., 0], every)
    assert (recv[..., 1:] == -1).all()


@preloaded
def test_what_pycoll_does_not_cover_goes_to_mpi(carries, MPI):
    def keep_first(first, second, datatype):
        memoryview(second)[:] = memoryview(first)

    every = inputs("i8", 1200)
    with carries(0) as comm:
        mine, out = every[comm.rank], np.empty(1200, "i8")
        comm.Allreduce(mine[:8], out[:8])
        assert np.array_equal(out[:8], every.sum(0)[:8])
        comm.Allreduce(mine[:0], out[:0])

        comm.Allreduce(mine, out, MPI.LXOR)
        assert np.array_equal(out, np.logical_xor.reduce(every))

        user_op = MPI.Op.Create(keep_first, commute=False)
        pair = MPI.INT64_T.Create_contiguous(2).Commit()
        for datatype in (MPI.INT64_T, pair):
            out[:] = -1
            comm.Allreduce([mine, datatype], [out, datatype], user_op)
            assert np.array_equal(out, every[0])

        alone = comm.rank == 0
        inter = comm.Split(alone).Create_intercomm(0, comm, int(alone))
        inter.Allreduce(mine, out)
        assert np.array_equal(out, every[1:].sum(0) if alone else every[0])
        inter.Free()


@preloaded
def test_ranks_with_different_thresholds_decide_alike(carries, comm, MPI, monkeypatch):
    monkeypatch.setenv("PYCOLL_PRELOAD_MIN_BYTES", ["0", "16 KiB", "4096"][comm.rank])
    with carries(1) as duplicate:
        for count in (1, 1000, 2047, 2048):
            arr = np.ones(count)
            duplicate.Allreduce(MPI.IN_PLACE, arr)
            assert (arr == 3).all()


@preloaded
def test_a_wrong_argument_gets_the_error_that_mpi_gives(comm, MPI):
    with pytest.raises(MPI.Exception) as caught:
        comm.Allreduce(MPI.IN_PLACE, np.ones(1000), MPI.BAND)
    assert caught.value.Get_error_class() == MPI.ERR_OP


@preloaded
def test_a_bad_threshold_reaches_the_error_handler(comm, MPI, monkeypatch, capfd):
    monkeypatch.setenv("PYCOLL_PRELOAD_MIN_BYTES", "plenty")
    handled = []
    comm.Set_errhandler(MPI.Comm.Create_errhandler(lambda comm, code: handled.append(code)))

    with pytest.raises(MPI.Exception):
        comm.Allreduce(MPI.IN_PLACE, np.ones(1000))

    assert handled == [MPI.ERR_OTHER]
    assert "plenty" in capfd.readouterr().err


@preloaded
def test_all_ranks_use_mpi_if_one_cannot_make_the_group(comm, MPI, monkeypatch, capfd):
    if comm.rank == 1:
        monkeypatch.setenv("PYCOLL_PROFILE", "no-such-profile")
    arr = np.ones(1000)

    for _ in range(2):
        comm.Allreduce(MPI.IN_PLACE, arr)

    assert (arr == 9).all()
    assert capfd.readouterr().err.count("to MPI: PYCOLL_PROFILE") == (comm.rank == 1)


@pytest.mark.unsanitized
@pytest.mark.ranks(3, env={"LD_PRELOAD": library, "PYCOLL_SUMS": "reproducible"})
def test_a_reproducible_sum_is_carried_at_any_size_or_is_an_error(comm, MPI, monkeypatch, capfd):
    terms = np.array([2**24, 1, -(2**24)], "f4")  # MPI's own sum is 0 in some orders
    mine, part, at_root = np.roll(terms, comm.rank), np.empty(1, "f4"), np.ones(3, "f4")
    comm.Reduce_scatter_block(mine, part)
    comm.Reduce(mine, at_root)
    comm.Allreduce(MPI.IN_PLACE, mine)
    assert [*part, *at_root, *mine] == [1] * 7

    for variable, value, cause in [
        ("PYCOLL_SUMS", "narrow", "ranks disagree on PYCOLL_SUMS"),
        ("PYCOLL_SUMS", "reproducable", "PYCOLL_SUMS is"),
        ("PYCOLL_PROFILE", "no-such-profile", "cannot be reproducible"),
    ]:
        duplicate = comm.Dup()
        with monkeypatch.context() as patch, pytest.raises(MPI.Exception):
            if comm.rank == 1:
                patch.setenv(variable, value)
            duplicate.Allreduce(MPI.IN_PLACE, mine)
        assert cause in capfd.readouterr().err
        duplicate.Free()


@preloaded
def test_messages_progress_while_a_rank_waits_in_a_collective(carries, topology, MPI):
    # A message with gaps cannot be read from afar: its sender has to take part.
    spaced = MPI.DOUBLE.Create_resized(0, 16).Commit()
    message, arr = np.zeros((1 << 18, 2)), np.ones(1000)
    with carries(2) as comm:
        comm.Allreduce(MPI.IN_PLACE, arr)
        request = comm.Isend([message, 1 << 18, spaced], 1) if comm.rank == 0 else MPI.Request()
        if comm.rank == 1:
            comm.Recv([message, 1 << 18, spaced], 0)
        comm.Allreduce(MPI.IN_PLACE, arr)
        request.Wait()
    assert (arr == 9).all()


@preloaded
def test_threads_may_enter_communicators_in_any_order(comm, topology, MPI):
    comms, arrays = [comm.Dup(), comm.Dup()], np.ones((2, 5000))

    def work(index):
        time.sleep(0.05 * ((index + comm.rank) % 2))
        for _ in range(5):
            comms[index].Allreduce(MPI.IN_PLACE, arrays[index])

    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (arrays == 3**5).all()


@preloaded
def test_pycoll_itself_works_beside_the_drop_in(comm, MPI):
    import pycoll

    arr = np.ones(1000)
    comm.Allreduce(MPI.IN_PLACE, arr)
    assert (pycoll.allreduce(comm, arr) == 9).all()


@pytest.mark.parametrize(
    ("arguments", "folder", "message"),
    [
        (["--mpicc", "no-such-mpicc"], "cache", "no-such-mpicc is not on PATH"),
        (["--mpicc", "cc -nostdinc"], "cache", "mpi.h"),
        ([], "my cache", "Set XDG_CACHE_HOME"),
    ],
)
def test_the_command_says_why_it_cannot_build(
    tmp_path, monkeypatch, capsys, arguments, folder, message
):
    from pycoll._tools.cli import main

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
    assert main(["preload", *arguments]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err


@pytest.mark.parametrize("chosen", ["{}/mpifcc", "mpifcc -Nnoclang", "env mpifcc -g", "linked"])
def test_fujitsus_compiler_gets_its_flags_however_it_is_named(tmp_path, monkeypatch, chosen):
    from pycoll._tools.cli import main

    compiler = tmp_path / "mpifcc"
    compiler.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/log\n'
        'for word; do [ "$last" != -o ] || : > "$word"; last=$word; done\n'
    )
    compiler.chmod(0o755)
    (tmp_path / "linked").symlink_to(compiler)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MPICC", chosen.format(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    assert main(["preload"]) == 0

    commands = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert all("-Nclang" in words and "-Nnoclang" not in words for words in commands)
    assert "-Knolargepage" in commands[-1]
