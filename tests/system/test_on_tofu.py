"""A share of the long runs on the uTofu emulator. docs/utofu.md has the commands for all."""

import sys
from collections import Counter

import pytest
from jobs_like_fugaku import job_3d, write_job
from tofu_emulator import emulate

from harness import ROOT, launch, require

LIMIT_S = 600


def test_every_collective_is_right_under_many_seeds(tofu):
    command = [emulate.HERE / "seeds.py", "20"]

    result = launch(4, command, env=tofu.variables(seed=0), timeout_s=LIMIT_S)

    assert (result.returncode, tofu.breaches()) == (0, []), result.output
    assert result.stdout.count("every result was right") == 20
    assert tofu.flows()


@pytest.mark.parametrize(
    ("file", "cases"),
    [
        ("test_collectives.py", "3-3:mesh"),
        ("test_faults.py", "6:mesh or ends_early and exits or sigint or have_not_arrived"),
        ("test_sums.py", "documented_bits and mesh"),
        ("frameworks/test_deepspeed.py", "zero3-torus"),
    ],
)
def test_the_tests_that_run_over_mpi_pass_too(file, cases):
    if "deepspeed" in file:
        require(module="deepspeed")
    command = [emulate.HERE / "emulate.py", sys.executable, "-m", "pytest", ROOT / "tests" / file]

    result = launch(None, [*command, "-k", cases], timeout_s=LIMIT_S)

    assert result.returncode == 0, result.output


def test_random_programs_end_in_the_right_values_or_the_right_error(tofu):
    command = [sys.executable, "-m", "random_programs", "1", "40"]

    result = launch(3, command, env=tofu.variables(seed=1), timeout_s=LIMIT_S)

    assert (result.returncode, tofu.breaches()) == (0, []), result.output
    assert tofu.flows()


def test_torus_loads_six_interfaces_equally_and_takes_one_hop(tofu):
    script = """
        import os, numpy as np, pycoll
        from mpi4py import MPI

        with pycoll.Group(MPI.COMM_WORLD, os.environ["TOFU_EMULATOR_JOB"], strict=True) as group:
            assert (pycoll.allreduce(group, np.ones(1 << 16), algorithm="torus") == 64).all()
    """
    job = write_job(tofu.folder / "job.csv", job_3d((4, 4, 4), origin=(23, 4, 9)))

    result = launch(64, script, env=tofu.variables(job=job), timeout_s=LIMIT_S)

    assert (result.returncode, tofu.breaches()) == (0, []), result.output
    assert {flow["hops"] for flow in tofu.flows()} == {1}
    for ends in (("rank", "tni"), ("peer", "peer_tni")):
        load = Counter()
        for flow in tofu.flows():
            load[tuple(flow[end] for end in ends)] += flow["bytes"]
        mean = sum(load.values()) / (64 * 6)
        print(f"{ends}: {min(load.values()) / mean:.3f} to {max(load.values()) / mean:.3f}")
        assert list(load.values()) == pytest.approx([mean] * (64 * 6), rel=0.05)


def test_gather_and_alltoall_keep_to_32_senders_into_a_node(tofu):
    script = """
        import os, numpy as np, pycoll
        from mpi4py import MPI

        with pycoll.Group(MPI.COMM_WORLD, os.environ["TOFU_EMULATOR_JOB"]) as group:
            ranks = np.arange(48).repeat(8192)
            whole = pycoll.gather(group, np.full(8192, group.rank), root=5)
            assert group.rank != 5 or (whole == ranks).all()
            assert (pycoll.alltoall(group, ranks + group.rank) == ranks + group.rank).all()
    """
    job = write_job(tofu.folder / "job.csv", job_3d((4, 3, 4), origin=(0, 0, 0)))

    result = launch(48, script, env=tofu.variables(job=job, seed=1), timeout_s=LIMIT_S)

    assert (result.returncode, tofu.breaches()) == (0, []), result.output
    assert len({flow["rank"] for flow in tofu.flows()}) == 48
