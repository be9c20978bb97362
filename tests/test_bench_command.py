"""`pycoll bench` and `pycoll info`, on real ranks."""

import json
import sys

import pytest

import pycoll
from harness import mpi_name
from pycoll._tools.cli import main

QUICK = ["--warmup", "1", "--iterations", "1"]


def run(comm, capsys, *words):
    """The exit code, and the object that rank 0 printed."""
    code = main([*words, "--json"])
    printed = comm.allgather(capsys.readouterr().out)
    assert not any(printed[1:])
    return code, json.loads(printed[0])


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("collective", "dtype"),
    [
        ("allreduce", "float32"),
        ("allreduce", "bool"),
        ("allreduce", "bfloat16"),
        ("reduce_scatter", "int8"),
        ("allgather", "float16"),
        ("broadcast", "bool"),
        ("reduce", "complex128"),
        ("gather", "uint64"),
        ("scatter", "bfloat16"),
        ("alltoall", "float64"),
        ("pingpong", "float16"),
    ],
)
@pytest.mark.parametrize("form", [[], ["--nonblocking"]], ids=["blocking", "nonblocking"])
def test_bench_checks_and_times_both_libraries(comm, capsys, collective, dtype, form):
    options = ["--collective", collective, "--dtype", dtype, "--topology", "3", "--sizes", "9600"]

    code, report = run(comm, capsys, "bench", *options, *form, "--warmup", "3", "--iterations", "1")

    (result,) = report["results"]
    assert (code, report["nodes"], result["bytes"], result["wrong"]) == (0, 3, 9600, 0)
    if (collective, dtype) == ("allreduce", "bfloat16"):  # MPI cannot add these
        assert result["mpi_seconds"] is result["speedup"] is None
    else:
        assert result["mpi_wrong"] == 0
        assert result["speedup"] == pytest.approx(result["mpi_seconds"] / result["seconds"])


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["barrier", "ibarrier"])
def test_bench_times_the_form_of_barrier_that_it_names(comm, capsys, monkeypatch, name):
    calls, barrier = [], getattr(pycoll, name)
    monkeypatch.setattr(pycoll, name, lambda group: calls.append(name) or barrier(group))
    form = ["--nonblocking"] * (name == "ibarrier")

    code, report = run(comm, capsys, "bench", "--collective", "barrier", *form, *QUICK)

    (result,) = report["results"]
    assert (code, result["bytes"], result["wrong"]) == (0, 0, None)
    assert calls and result["speedup"] > 0


@pytest.mark.ranks(2)
def test_bench_notices_a_pong_that_never_lands(comm, capsys, monkeypatch):
    def lossy(group, arr, source, recv=pycoll.recv):
        recv(group, arr if group.rank else arr.copy(), source)

    monkeypatch.setattr(pycoll, "recv", lossy)

    code, report = run(comm, capsys, "bench", "--collective", "pingpong", "--sizes", "64", *QUICK)

    assert (code, report["results"][0]["mpi_wrong"]) == (1, 0)


@pytest.mark.ranks(3)
def test_bench_notices_one_wrong_element_on_one_rank(comm, capsys, monkeypatch):
    def faulty(group, arr, allreduce=pycoll.allreduce):
        allreduce(group, arr)
        arr[-1] += group.rank == 2

    monkeypatch.setattr(pycoll, "allreduce", faulty)

    code, report = run(comm, capsys, "bench", "--sizes", "4k", *QUICK)

    assert (code, report["results"][0]["wrong"], report["results"][0]["mpi_wrong"]) == (1, 2, 0)


@pytest.mark.ranks(2)
def test_bench_prints_a_row_for_each_size_and_algorithm_and_draws_them(comm, capsys, shared_path):
    picture = shared_path / "bench.svg"
    options = ["--sizes", "7,8,1k", "--algorithm", "ring,swing", "--plot", str(picture)]

    assert main(["bench", *options, *QUICK]) == 0

    lines = comm.bcast(capsys.readouterr().out).splitlines()
    rows = [" ".join(line.split()[:3]) for line in lines if not line.startswith("#")]
    assert rows == ["8 2 ring", "8 2 swing", "1024 256 ring", "1024 256 swing"]
    assert "pycoll swing" in picture.read_text()


@pytest.mark.ranks(2)
@pytest.mark.unsanitized
def test_bench_refuses_a_size_that_does_not_fit_in_memory(comm, capsys):
    assert main(["bench", "--sizes", "500000T"]) == 1
    assert "Lower --sizes" in capsys.readouterr().err


@pytest.mark.ranks(3)
def test_info_finds_the_ranks_of_one_host(comm, capsys):
    code, report = run(comm, capsys, "info")

    assert (code, report["ranks"], report["topology"]["nodes"]) == (0, 3, 1)
    assert report["mpi"].replace(" ", "").lower().startswith(mpi_name())


def test_info_without_mpiexec_describes_the_job_that_the_topology_is_for(launch):
    env = {"PYCOLL_TOPOLOGY": "4x3:mesh"}

    job = launch(None, [sys.executable, "-m", "pycoll", "info"], env=env)

    assert job.returncode == 0, job.output
    assert "12, ranks on each: 1" in job.stdout
    assert "PYCOLL_TOPOLOGY=4x3:mesh" in job.stdout
