"""Coordinates from the machine, through a library that stands in for Fujitsu's."""

import subprocess

import pytest
from jobs_like_fugaku import job_3d, physical_only, shuffled, write_job

from harness import ROOT, require
from pycoll._tools.build import fujitsu_flags

FAKE = ROOT / "tests" / "fake_fujitsu"
ACROSS_THE_SEAM = (23, 4, 9)


def mpicc(*arguments):
    flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{FAKE}"]
    subprocess.run([require("mpicc"), *flags, *map(str, arguments)], check=True, timeout=120)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("fake") / "libtofucom.so"
    mpicc("-shared", "-fPIC", FAKE / "fake.c", "-o", path)
    return path


def test_a_build_with_the_sites_header_finds_what_a_file_would_say(launch, library, tmp_path):
    program = tmp_path / "locate"
    c = ROOT / "c"
    sources = [FAKE / "locate.c", *(c / "topology").glob("*.c")]
    sources += [c / "support" / "report.c", c / "support" / "units.c"]
    assert fujitsu_flags([require("mpicc")]) == []
    flags = fujitsu_flags([require("mpicc"), f"-I{FAKE}"])
    mpicc(*flags, f"-I{c}", f"-I{c}/include", *sources, library, "-ldl", "-lm", "-o", program)

    plane = shuffled(job_3d((4, 3, 2), ACROSS_THE_SEAM)[:12])  # the third axis is reported as 0
    in_a_row = [{**row, "lx": rank, "ly": 0} for rank, row in enumerate(plane)]
    cases = [
        ("fugaku", plane, plane, "same"),
        ("fugaku", in_a_row, in_a_row, "same"),
        ("fugaku", plane, plane[::-1], "different"),
        ("no-utofu", plane, plane, "same"),
        ("shared", plane, physical_only(plane), "same"),
        ("fx700", plane, plane, "unknown"),
        ("fugaku", [{**row, "y": 40} for row in plane], plane, "unknown"),
    ]
    cube = job_3d((2, 3, 2))
    crowded = job_3d((2, 3, 2), ranks_per_node=2)[:12]
    cases += [("fugaku", job, job, "same") for job in (cube, crowded)]
    argv = [str(program)]
    for i, (machine, job, expected, _) in enumerate(cases):
        argv += [machine, write_job(tmp_path / f"job{i}", job)]
        argv += [write_job(tmp_path / f"expected{i}", expected)]

    result = launch(12, argv)

    assert result.stdout.split() == [case[-1] for case in cases], result.output


SCRIPT = """
import os
import numpy as np
import pycoll
from mpi4py import MPI

def describe(machine):
    os.environ["FAKE_MACHINE"] = machine
    comm = MPI.COMM_WORLD
    group = pycoll.Group(comm, strict=True, algorithm="torus")
    assert pycoll.allreduce(group, np.full(999, 1 << comm.rank)).tolist() == [63] * 999
    return group.topology

assert describe("fugaku") == pycoll.Topology.from_file(os.environ["EXPECTED"])
assert str(describe("fx700")) == "switch"
"""


def test_a_group_finds_utofu_at_run_time(launch, library, tmp_path):
    job = shuffled(job_3d((6, 3, 2), ACROSS_THE_SEAM)[:6])
    env = {
        "FAKE_JOB": write_job(tmp_path / "job", job),
        "EXPECTED": write_job(tmp_path / "expected", physical_only(job)),
        "LD_LIBRARY_PATH": str(library.parent),
    }

    result = launch(6, SCRIPT, env=env)

    assert result.returncode == 0, result.output
