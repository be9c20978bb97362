"""The scripts under jobs/, as they are: Slurm's under a real Slurm, the others with bash."""

import json
import re
import shutil
import site
import sys
import venv
from pathlib import Path

import pytest
from system.schedulers import run_script

from harness import ROOT, launch, require

SCHEDULERS = ["slurm", "pbs", "fugaku"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the sources, with a venv that sees this one's packages and awaits pycoll."""
    folder = tmp_path_factory.mktemp("jobs") / "clone"
    unwanted = shutil.ignore_patterns(".*", "build*", "dist", "work", "*.so", "__pycache__")

    def ignore(parent, names):
        return {name for name in unwanted(parent, names) if not name.endswith(".sh")}

    shutil.copytree(ROOT, folder, symlinks=True, ignore=ignore)
    venv.create(folder / "jobs/work/venv", symlinks=True)
    (packages,) = folder.glob("jobs/work/venv/lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    return folder


def run(scheduler, name, clone, *arguments, nodes=2, **variables):
    env = {
        "PYTHONPATH": None,
        "MPI4PY_LIBMPI": Path(sys.prefix, "lib"),  # the wheel's, which the jobs' venv lacks
        "JOBS_STEPS": 2,
        # No index can be reached from Slurm's namespace. Later builds reuse the first's objects.
        "PIP_NO_INDEX": 1,
        "PIP_NO_BUILD_ISOLATION": 0,  # sic: 0 turns isolation off
        "PIP_CONFIG_SETTINGS": f"build-dir={clone / 'build'}",
        **variables,
    }
    script = f"jobs/{scheduler}/{name}.sh"
    status, output = run_script(scheduler, script, clone, arguments=arguments, env=env, nodes=nodes)
    assert status == 0, output
    return output


@pytest.fixture(scope="module", params=SCHEDULERS)
def scheduler(request, clone):
    """A scheduler whose build job has run."""
    require(module="mesonpy")
    assert "Successfully installed pycoll" in run(request.param, "build", clone, nodes=1)
    return request.param


def test_all_scripts_pass_shellcheck():
    scripts = sorted(ROOT.glob("jobs/*.sh"))
    scripts += [script for name in SCHEDULERS for script in ROOT.glob(f"jobs/{name}/*.sh")]
    result = launch(None, [require("shellcheck"), "--external-sources", *scripts], cwd=ROOT)
    assert result.returncode == 0, result.output


def test_tune_writes_a_profile_that_the_benchmark_uses(scheduler, clone):
    profile = clone / "jobs/work/profile.txt"
    profile.write_text("from an older version")

    run(scheduler, "tune", clone, "--max-bytes", "64KiB")
    output = run(scheduler, "benchmark", clone, "--json", "--sizes", "8,1MiB", "--iterations", "2")

    assert str(profile) in output
    (report,) = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert report["ranks"] == 2
    assert [row["wrong"] for row in report["results"]] == [0, 0]
    profile.unlink()


@pytest.mark.parametrize("name", ["deepspeed", "megatron"])
def test_training(scheduler, clone, name):
    require(module=name)
    output = run(scheduler, f"train_{name}", clone)
    assert len(re.findall(r"step +2 +loss \d", output)) == 1, output  # from rank 0 of one job


@pytest.mark.parametrize("scheduler", ["fugaku"], indirect=True)
def test_the_first_hour_writes_one_report_under_fair_settings(scheduler, clone):
    (clone / "mca.log").write_text("")
    unfair = {"OMPI_MCA_coll_base_reduce_commute_safe": 1}

    run(scheduler, "first_hour", clone, JOBS_LARGEST_MIB=1, **unfair)

    fair = "OMPI_MCA_coll_tuned_prealloc_size=4 OMPI_MCA_common_tofu_fastmode_threshold=0"
    _, default, trix6, _ = (clone / "mca.log").read_text().splitlines()
    assert (default, trix6) == (fair, f"OMPI_MCA_coll_select_allreduce_algorithm=trix6 {fair}")
    results = clone / "jobs/work/first_hour.1"
    report = (results / "report.md").read_text()
    assert "every result was right" in report
    assert re.search(r"^\| 1,048,576( \| [0-9.]+){7} \|$", report, re.MULTILINE)

    # A wrong result and a crash must both reach the report.
    default = results / "default.out"
    default.write_text(default.read_text().replace('"wrong": 0', '"wrong": 3', 1))
    (results / "trix6.out").write_text("")
    (results / "trix6.status").write_text("139")
    damaged = launch(None, [clone / "jobs/fugaku/report.py", results])
    assert damaged.returncode == 1
    assert "WRONG RESULT from pycoll auto at 8 bytes" in damaged.stdout
    assert "`trix6` exited with 139" in damaged.stdout
