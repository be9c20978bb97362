"""Unmodified C and Fortran programs under the drop-in library, on Debian's two MPIs.

The MPI wheels have no Fortran. Debian's also add Open MPI 4, from which Fujitsu MPI descends.
"""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Job, launch, require
from harness.traffic import TOFU_UNIT, bytes_sent, calls_carried, monitoring, tofu_unit_links

PROGRAMS = Path(__file__).with_name("programs")
LANGUAGES = ["C", "MPIF_H", "MPI_MODULE", "MPI_F08"]


@dataclass
class Site:
    mpi: str
    library: str
    folder: Path

    def compile(self, language):
        program = self.folder / language
        if language == "C":
            words = [require(f"mpicc.{self.mpi}"), PROGRAMS / "collectives.c"]
        else:
            words = [require(f"mpifort.{self.mpi}"), PROGRAMS / "collectives.F90", f"-D{language}"]
            words += ["-fallow-argument-mismatch", "-w"]
        result = launch(None, [*words, "-o", program])
        assert result.returncode == 0, result.output
        return program

    def run(self, ranks, program, **env):
        words = [require(f"mpiexec.{self.mpi}"), "-n", ranks, "env", f"LD_PRELOAD={self.library}"]
        return launch(None, [*words, program], env={"PYCOLL_LOG": "summary", **env})


@pytest.fixture(scope="module", params=["openmpi", "mpich"])
def site(request, tmp_path_factory):
    """Four processes ask for the library at once, as the ranks of a job script would."""
    folder = tmp_path_factory.mktemp(request.param)
    words = [
        sys.executable,
        "-m",
        "pycoll",
        "preload",
        "--mpicc",
        require(f"mpicc.{request.param}"),
    ]
    with contextlib.ExitStack() as stack:
        env = {"XDG_CACHE_HOME": folder}
        jobs = [stack.enter_context(Job(None, words, env=env)) for _ in range(4)]
        results = [job.wait(600) for job in jobs]
    assert [result.returncode for result in results] == [0] * 4, results[0].output
    assert sum("building" in result.stderr for result in results) == 1
    (library,) = {result.stdout.strip() for result in results}
    return Site(request.param, library, folder)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_program_gets_right_results_over_neighbour_links(site, language, tmp_path):
    counted = site.mpi == "openmpi"
    ranks, topology = (12, TOFU_UNIT) if counted else (4, "2x2")
    env = {"PYCOLL_TOPOLOGY": topology, "PYCOLL_ALGORITHM": "torus", **monitoring(tmp_path)}

    result = site.run(ranks, site.compile(language), **env)

    assert result.returncode == 0, result.output
    assert calls_carried(result.stderr, "MPI_COMM_WORLD") == 15
    if counted:
        data = {pair for pair, size in bytes_sent(tmp_path).items() if size > 16 << 10}
        assert data <= tofu_unit_links()
        assert {source for source, _ in data} == set(range(12))


def test_a_program_gets_right_results_within_a_node(site):
    result = site.run(3, site.compile("C"))

    assert result.returncode == 0, result.output
    assert calls_carried(result.stderr, "MPI_COMM_WORLD") == 15


def test_the_default_error_handler_ends_the_job(site):
    result = site.run(2, site.compile("C"), PYCOLL_PRELOAD_MIN_BYTES="plenty")

    assert result.returncode != 0
    assert "plenty" in result.stderr
    assert "element" not in result.stdout


def test_a_topology_that_does_not_fit_leaves_the_calls_to_mpi(site):
    result = site.run(2, site.compile("C"), PYCOLL_TOPOLOGY="5x5")

    assert result.returncode == 0, result.output
    assert result.stderr.count("collectives to MPI") == 1
    assert "5x5" in result.stderr
