"""Plain mpi4py calls under the drop-in library. tests/system has the C and Fortran programs."""

import contextlib
import functools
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
        while not seen.any():
            log += capfd.readouterr().err
            seen[0] = calls_carried(log, "watched")
            comm.Allreduce(MPI.IN_PLACE, seen)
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
    with carries(4) as comm:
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

        start, end = [0, 200, 600, 1200][comm.rank : comm.rank + 2]
        comm.Reduce_scatter(mine, out[: end - start], [200, 400, 600])
        assert np.array_equal(out[: end - start], every.sum(0)[start:end])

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
@pytest.mark.parametrize(
    ("variable", "value"), [("PYCOLL_TOPOLOGY", "5x5"), ("PYCOLL_PRELOAD_MIN_BYTES", "plenty")]
)
def test_a_bad_setting_reaches_the_error_handler(comm, MPI, monkeypatch, capfd, variable, value):
    monkeypatch.setenv(variable, value)
    handled = []
    comm.Set_errhandler(MPI.Comm.Create_errhandler(lambda comm, code: handled.append(code)))

    with pytest.raises(MPI.Exception):
        comm.Allreduce(MPI.IN_PLACE, np.ones(1000))

    assert handled == [MPI.ERR_OTHER]
    assert value in capfd.readouterr().err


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
