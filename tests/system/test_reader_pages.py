"""The three pages for new users: their commands run as they stand, and print what is shown."""

import os
import re
import shutil

from system.clones import copy_sources, offline
from system.schedulers import fugaku_variables
from system.slurm_cluster import SlurmCluster

from harness import ROOT, launch, require

TIMEOUT_S = 1500  # each page compiles pycoll


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))


def commands(page):
    return ["bash", "-euo", "pipefail", "-c", blocks(page, "sh")]


def assert_shown(page, output):
    """Three dots on a page stand for any text."""
    for line in blocks(page, "text").splitlines():
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert re.search(f"^{pattern}$", output, re.MULTILINE), f"no {line!r} in:\n{output}"


def test_a_numpy_or_mpi_program_on_the_oldest_python(tmp_path):
    (tmp_path / "python3").symlink_to(require("python3.9"))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": None}
    page, folder = "first-program.md", copy_sources(tmp_path / "clone")

    result = launch(None, commands(page), cwd=folder, env=env, timeout_s=TIMEOUT_S)

    assert result.returncode == 0, result.output
    assert_shown(page, result.output)
    assert "MPICH" in result.stdout


def test_training_a_model_under_slurm(clone):
    require(module="deepspeed")
    page, env = "first-training.md", offline(clone, "slurm")

    with SlurmCluster() as cluster:
        result = cluster.run(commands(page), cwd=clone, env=env, timeout_s=TIMEOUT_S)
        assert result.returncode == 0, result.output
        job = re.search(r"Submitted batch job (\d+)", result.stdout)[1]
        status = cluster.wait(job)

    output = (clone / f"slurm-{job}.out").read_text()
    assert status == 0, output
    assert "with 2 ranks of pycoll" in output
    assert_shown(page, result.output + output)


def test_an_hour_on_fugaku_under_the_stand_ins(clone):
    env = {**offline(clone, "fugaku"), **fugaku_variables()}
    env.update(STAND_IN_RANKS=2, JOBS_LARGEST_MIB=1)
    page = "first-hour.md"
    for earlier in clone.glob("jobs/work/first_hour.*"):
        shutil.rmtree(earlier)

    result = launch(None, commands(page), cwd=clone, env=env, timeout_s=TIMEOUT_S)

    assert result.returncode == 0, result.output
    assert_shown(page, result.output)
