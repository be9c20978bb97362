"""The scripts under jobs/, as they are: Slurm's under a real Slurm, the others with bash."""

import json
import re
from pathlib import Path

import pytest
from jobs_like_fugaku import job_3d, write_job
from system.clones import offline
from system.schedulers import FUGAKU_SITE, fugaku_variables, run_script

from harness import ROOT, launch, require
from pycoll._tools.cli import main
from pycoll._tools.cost import Profile

SCHEDULERS = ["slurm", "pbs", "fugaku"]
CLUSTER = """\
name,tflops,memory_gb_per_s,memory_gib,max_nodes,network,link_gbit_per_s,latency_us,setup_file
ours,0.1,10,8,2,torus,10,20,jobs/slurm/env.sh
"""


def run(scheduler, name, clone, *arguments, nodes=2, **variables):
    env = {**offline(clone, scheduler), "JOBS_STEPS": 2, **variables}
    script = f"jobs/{scheduler}/{name}.sh"
    status, output = run_script(scheduler, script, clone, arguments=arguments, env=env, nodes=nodes)
    assert status == 0, output
    return output


@pytest.fixture(scope="module", params=SCHEDULERS)
def scheduler(request, clone):
    """A scheduler whose build job has run."""
    assert "Successfully installed pycoll" in run(request.param, "build", clone, nodes=1)
    return request.param


def test_all_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("jobs/*.sh"), ROOT / ".ci/layers"]
    scripts += [script for name in SCHEDULERS for script in ROOT.glob(f"jobs/{name}/*.sh")]
    scripts += [path for path in FUGAKU_SITE.glob("bin/*") if path.name != "pjsub"]
    result = launch(None, [require("shellcheck"), "--external-sources", *scripts], cwd=ROOT)
    assert result.returncode == 0, result.output


@pytest.mark.parametrize("scheduler", ["fugaku"], indirect=True)
def test_a_large_job_stages_what_the_build_listed_and_keeps_its_threads(scheduler, clone):
    options = "--scheduler fugaku --account a --shape 8x9x8 --ranks-per-node 4 --threads 5"
    options += f" --setup {clone}/jobs/fugaku/env.sh -o {clone}/large.sh"
    assert main(["job", *options.split(), "--", "python", "examples/allreduce.py"]) == 0

    status, output = run_script(scheduler, "large.sh", clone, nodes=None)

    assert status == 0, output
    assert "2304 ranks of 5 threads" in (clone / "started.log").read_text()
    assert "/integrations/torch/" in (clone / "staged.log").read_text()


@pytest.mark.parametrize(
    ("directives", "body", "complaint"),
    [
        ("rscgrp=large,node=8x9x8:mesh", "", "only tori"),
        ("rscgrp=large,node=8x9x8,elapse=25:00:00", "", "time limit"),
        ("node=60x2x2:torus:strict", "", "does not fit"),
        ("node=2", "mpifcc -c a.c", "Trad mode"),
        ("node=2", "mpifcc -Nclang -shared a.o", "large-page"),
        ("node=2", "printf '(0)\\n(2)\\n' >v; mpiexec --vcoordfile v true", "does not fit"),
        ("rscgrp=large,node=1000", "mpiexec python", "not staged"),
    ],
)
def test_the_stand_ins_refuse_what_the_manuals_do(tmp_path, directives, body, complaint):
    script = f"#PJM -L {directives}\n#PJM -x PJM_LLIO_GFSCACHE=/vol0004\n{body}\n"
    (tmp_path / "job.sh").write_text(script)

    status, output = run_script("fugaku", "job.sh", tmp_path, nodes=None)

    assert status != 0
    assert complaint in output


def fake_pip(folder, installed):
    """A venv whose Python lists `installed`, and prints what it is asked to install."""
    python = folder / "bin/python"
    python.parent.mkdir(parents=True)
    listing = f"[[ $3 == list ]] && exec printf '%s\\n' {installed}"
    python.write_text(f'#!/bin/bash\n{listing}\necho "$@"; exit 9\n')
    python.chmod(0o755)
    return folder


def test_the_build_keeps_a_tuned_torch_and_never_lets_pip_choose_one(tmp_path):
    def build(name, installed):
        env = {"JOBS_VENV": fake_pip(tmp_path / name, installed), "JOBS_DIR": tmp_path}
        env["JOBS_EXTRAS"] = "deepspeed"
        return run_script("fugaku", "jobs/fugaku/build.sh", ROOT, env=env, nodes=1)[1]

    assert "has no torch" in build("bare", "numpy==2.0.0")
    assert "--no-binary mpi4py" in build("fujitsu", "numpy==1.23.5 torch==1.13.1 torchvision==0.14")
    assert (tmp_path / "constraints.txt").read_text() == "numpy<2\ntorch==1.13.1\n"


def test_the_login_node_gets_a_venv_of_its_own_with_its_own_python(tmp_path):
    fake_pip(tmp_path / "login", "")
    (tmp_path / "python3").symlink_to(require("true"))
    env = {**fugaku_variables(), "JOBS_DIR": tmp_path}
    env["PATH"] = f"{tmp_path}:{env['PATH']}"

    result = launch(None, ["bash", "jobs/fugaku/login.sh"], cwd=ROOT, env=env)

    assert f"install {ROOT}[map,plot]" in result.stdout, result.output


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


@pytest.mark.parametrize("scheduler", ["slurm", "fugaku"], indirect=True)
def test_a_folder_from_the_estimate_trains_as_written(scheduler, clone, monkeypatch):
    require(module="megatron")
    monkeypatch.chdir(clone)
    Path("cluster.csv").write_text(CLUSTER)
    options = f"--machines {'fugaku' if scheduler == 'fugaku' else 'cluster.csv'} --nodes 2"
    options += " --num-layers 2 --hidden-size 32 --num-attention-heads 2 --vocab-size 256"
    options += " --seq-length 16 --global-batch-size 4 --tokens 192 --strategies megatron --tp 2"
    program = ["--write", f"run-{scheduler}", "--", "examples/train_megatron.py"]
    assert main(["estimate", *options.split(), *program]) == 0
    script, env = f"run-{scheduler}/job.sh", offline(clone, scheduler)

    status, output = run_script(scheduler, script, clone, env=env, nodes=None)

    if scheduler == "fugaku":
        output += "".join(path.read_text() for path in clone.glob("output.*/*/*/*"))
    assert status == 0, output
    assert len(re.findall(r"step +3 +loss \d", output)) == 1, output
    assert f"run-{scheduler}/placement.txt" in Path(script).read_text()


@pytest.mark.parametrize("scheduler", ["fugaku"], indirect=True)
def test_a_folder_for_thousands_of_nodes_passes_the_stand_ins(scheduler, clone, monkeypatch):
    monkeypatch.chdir(clone)
    options = "--machines fugaku --nodes 1152 --strategies megatron --tp 6 --pp 8 --tokens 380B"
    options += " --num-layers 40 --hidden-size 5184 --num-attention-heads 36 --seq-length 2048"
    options += " --vocab-size 50000 --global-batch-size 2016 --write run-large"
    assert main(["estimate", *options.split(), "--", "examples/train_megatron.py"]) == 0

    status, output = run_script(scheduler, "run-large/job.sh", clone, nodes=None)

    assert status == 0, output
    assert "1152 ranks of 48 threads: pycoll run" in (clone / "started.log").read_text()


@pytest.mark.parametrize("scheduler", ["fugaku"], indirect=True)
def test_the_first_hour_writes_a_report_and_a_profile_on_the_emulator(scheduler, clone, tofu):
    (clone / "mca.log").write_text("")
    variables = tofu.variables(job=write_job(clone / "nodes.csv", job_3d((2, 3, 2))[:2]))
    unfair = {"OMPI_MCA_coll_base_reduce_commute_safe": 1}

    run(scheduler, "first_hour", clone, JOBS_LARGEST_MIB=1, **variables, **unfair)

    fair = "OMPI_MCA_coll_tuned_prealloc_size=4"
    _, _, default, trix6, *_ = (clone / "mca.log").read_text().splitlines()
    assert (default, trix6) == (fair, f"OMPI_MCA_coll_select_allreduce_algorithm=trix6 {fair}")
    report = (clone / "jobs/work/first_hour.1/report.md").read_text()
    assert report.count("every result was right") == 2
    assert re.search(r"^\| 1,048,576( \| [0-9.e+]+){7} \|$", report, re.MULTILINE)
    assert re.search(r"^\| 12( \| [0-9.e+]+){2} \|$", report, re.MULTILINE)
    assert "allreduce over uTofu filled" in report
    assert tofu.flows() and not tofu.breaches()
    profile = clone / "jobs/work/profile.txt"
    assert Profile.load(profile).figures()["utofu_speedup"] > 0
    assert "register_s = " in profile.read_text()
    profile.unlink()
