"""Scripts written by `pycoll job`, run for real."""

import json
import sys

import pytest
from system.schedulers import run_script
from system.slurm_cluster import SlurmCluster

from harness import launch, require
from pycoll._tools.cli import main

AWKWARD = [
    "two words",
    "",
    "it's",
    "$(touch expanded)`touch expanded`; touch expanded",
    "*",
    "a\n#SBATCH --nodes=99\n#PBS -l select=99\n#PJM -L node=99\ntouch expanded",
    "back\\slash 富岳",
    "--",
]

RECORD = """\
import json, os, sys
from mpi4py import MPI
seen = MPI.COMM_WORLD.gather([sys.argv[1:], os.environ["WORDS"], os.environ["FROM_SETUP"]])
if seen:
    with open("seen.json", "w") as file:
        json.dump(seen, file)
"""


@pytest.mark.parametrize("scheduler", ["slurm", "pbs", "fugaku"])
def test_every_rank_gets_the_user_s_words_unchanged(scheduler, tmp_path):
    (tmp_path / "record.py").write_text(RECORD)
    (tmp_path / "my $setup").write_text("export FROM_SETUP=yes\n")
    options = f"--scheduler {scheduler} --shape 2 --threads 1 --account physics".split()
    options += ["--setup", "my $setup", "--env", f"WORDS={AWKWARD[5]}"]
    script = tmp_path / "job.sh"
    command = [sys.executable, "record.py", *AWKWARD]
    assert main(["job", *options, "-o", str(script), "--", *command]) == 0

    status, output = run_script(scheduler, "job.sh", tmp_path)

    assert status == 0, output
    assert json.loads((tmp_path / "seen.json").read_text()) == [[AWKWARD, AWKWARD[5], "yes"]] * 2
    assert not (tmp_path / "expanded").exists()
    checked = launch(None, [require("shellcheck"), script])
    assert checked.returncode == 0, checked.output


def test_slurm_grants_what_was_asked_and_a_failing_rank_fails_the_job(tmp_path):
    options = "--scheduler slurm --shape 2 --ranks-per-node 2 --threads 3 --time 7m --queue all"
    report = 'echo "rank $OMP_NUM_THREADS $(squeue -h -o "%j %D %C %l %P")"; exit 3'
    script = str(tmp_path / "job.sh")
    assert main(["job", *options.split(), "-o", script, "--", "bash", "-c", report]) == 0

    with SlurmCluster() as cluster:
        status, output = cluster.submit([script], cwd=tmp_path)

    assert "rank 3 pycoll 2 12 7:00 all" in output
    assert status != 0


def test_slurm_shares_out_whole_nodes_and_follows_a_placement(tmp_path):
    (tmp_path / "a=b").write_text("(0,1)\n(0,0)\n(0,0)\n(0,1)\n")
    (tmp_path / "setup").write_text("export OMP_NUM_THREADS=1\n")
    options = "--scheduler slurm --shape 2 --ranks-per-node 2 --threads all"
    options += f" --vcoordfile a=b --setup setup -o {tmp_path / 'job.sh'}"
    report = 'echo "rank $SLURM_PROCID $SLURMD_NODENAME $OMP_NUM_THREADS"'
    assert main(["job", *options.split(), "--", "bash", "-c", report]) == 0

    status, output = run_script("slurm", "job.sh", tmp_path, nodes=None)

    ranks = sorted(line for line in output.splitlines() if line.startswith("rank"))
    assert ranks == [f"rank {rank} node{node} 4" for rank, node in enumerate("2112")], output
    assert status == 0


def test_a_wrong_mpi_plugin_is_an_error_and_not_many_jobs_of_one_rank(tmp_path):
    options = f"--scheduler slurm --shape 2 --env SLURM_MPI_TYPE=none -o {tmp_path / 'job.sh'}"
    assert main(["job", *options.split(), "--", sys.executable, "-m", "pycoll", "info"]) == 0

    status, output = run_script("slurm", "job.sh", tmp_path, nodes=None)

    assert status != 0
    assert "srun started 2 tasks" in output
    assert "srun --mpi=list" in output
