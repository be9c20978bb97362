"""`pycoll job`: what it asks of each scheduler, what it refuses, and that words stay words."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ROOT
from pycoll._tools.cli import main
from pycoll._tools.job.job import quote

FUGAKU = "--scheduler fugaku --account hp000001"


@pytest.fixture
def job(capsys):
    def run(options, *command):
        words = options.split(" ") if isinstance(options, str) else options
        try:
            status = main(["job", *words, "--", *(command or ["python", "train.py"])])
        except SystemExit:  # from argparse
            status = 1
        return (status, *capsys.readouterr())

    return run


def directives(script, prefix):
    """As a scheduler reads them: up to the first command."""
    found = []
    for line in script.splitlines():
        if line and not line.startswith("#"):
            break
        if line.startswith(prefix):
            found.append(line[len(prefix) + 1 :])
    return found


def test_only_a_job_that_pycoll_carries_whole_gives_up_the_barrier_gates(job):
    setting = "export OMPI_MCA_coll_tbi_use_on_comm_dup=0"

    assert setting in job(f"{FUGAKU} --shape 2", "pycoll", "run", "train.py")[1]
    assert setting not in job(f"{FUGAKU} --shape 2", "./solver")[1]


def test_fugaku_script_names_the_mode_the_group_and_the_volumes(job):
    _, script, _ = job(
        f"{FUGAKU} --shape 8x9x8 --ranks-per-node 4 --time 90m --volume /vol0003 --vcoordfile v"
    )

    assert directives(script, "#PJM") == [
        '--name "pycoll"',
        "-g hp000001",
        '-L "rscgrp=large"',
        '-L "node=8x9x8:torus"',
        '-L "elapse=01:30:00"',
        '--mpi "max-proc-per-node=4"',
        "-x PJM_LLIO_GFSCACHE=/vol0003:/vol0004",
        "-j",
    ]
    assert "export OMP_NUM_THREADS=12\n" in script
    assert script.endswith("\nmpiexec -n 2304 --vcoordfile v python train.py\n")


def test_fugaku_mounts_the_volumes_of_the_paths_in_the_job(job):
    _, script, _ = job(f"{FUGAKU} --shape 2 --setup /vol0501/data/a", "/vol0206/data/a.out")

    assert "-x PJM_LLIO_GFSCACHE=/vol0002:/vol0004:/vol0005" in directives(script, "#PJM")


def test_pbs_script_asks_for_a_core_for_each_thread(job):
    _, script, _ = job("--scheduler pbs --shape 3 --ranks-per-node 2 --threads 4 --queue a@b")

    assert {"-l select=3:ncpus=8:mpiprocs=2:ompthreads=4", "-q a@b"} < {*directives(script, "#PBS")}
    assert script.endswith("\nmpiexec -n 6 python train.py\n")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--shape 384", "node=384:torus"),
        ("--shape 60x2x2", "node=60x2x2:torus"),  # fits once rotated
        ("--shape 4X6:Mesh", "node=4x6:mesh"),
        ("--shape 48x6x48:strict-io:torus --queue huge", "node=48x6x48:torus:strict-io"),
        ("--shape 2x2x70:noncont", "node=2x2x70:noncont"),
    ],
)
def test_shapes_that_fugaku_can_allocate(job, options, expected):
    assert f'-L "{expected}"' in directives(job(f"{FUGAKU} {options}")[1], "#PJM")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (f"{FUGAKU} --shape 2x2x70", "does not fit in Fugaku's 48x69x48"),
        (f"{FUGAKU} --shape 50x50x1", "does not fit"),
        (f"{FUGAKU} --shape 60x2x2:strict", "drop :strict"),
        (f"{FUGAKU} --shape 145x145 --queue huge", "144x1104"),
        (f"{FUGAKU} --shape 200000:noncont --queue huge", "Fugaku has 158976"),
        (f"{FUGAKU} --shape 48x6x48", "385 to 12288 nodes"),
        (f"{FUGAKU} --shape 385 --queue small", "1 to 384 nodes"),
        (f"{FUGAKU} --shape 385 --time 25h", "allows 24h"),
        (f"{FUGAKU} --shape 8x9x8:mesh", "only tori"),
        (f"{FUGAKU} --shape 400:noncont --queue spot-large", "only tori"),
        (f"{FUGAKU} --shape 12:noncont --queue small-torus", "only tori"),
        (f"{FUGAKU} --shape 4x6:strict", "needs three axes"),
        (f"{FUGAKU} --shape 4x6x4:mesh:strict-io", "needs :torus"),
        (f"{FUGAKU} --shape 4:mesh:torus", "logical shapes"),
        (f"{FUGAKU} --shape 2x2x2x2", "logical shapes"),
        (f"{FUGAKU} --shape 4x0", "logical shapes"),
        (f"{FUGAKU} --shape 4 --ranks-per-node 49", "48 cores"),
        (f"{FUGAKU} --shape 4 --ranks-per-node 4 --threads 13", "48 cores"),
        (f"{FUGAKU} --shape 4 --queue int", "interactive"),
        (f"{FUGAKU} --shape 4 --volume /home", "data volume"),
        ("--scheduler fugaku --shape 4", "--account"),
        ("--scheduler fugaku --shape 4 --account fugaku", "--account"),
        ("--scheduler fugaku --shape 4 --account trial", "spot-small"),
        ("--scheduler slurm --shape 4x4", "number of nodes"),
        ("--scheduler slurm --shape 0", "1 or more"),
        ("--scheduler slurm --shape 2 --threads 0", "1 or more"),
        ("--scheduler slurm --shape 2 --time 90", "90m"),
        ("--scheduler slurm --shape 2 --time 1:30", "90m"),
        ("--scheduler slurm --shape 2 --time 59s", "a minute or more"),
        ("--scheduler slurm --shape 2 --name a\n#SBATCH", "--name"),
        ("--scheduler slurm --shape 2 --queue a\n", "--queue"),
        ("--scheduler slurm --shape 2 --env A;B=1", "NAME=VALUE"),
        ('--scheduler pbs --shape 2 --account a"b', "--account"),
        ("--scheduler pbs --shape 2 --vcoordfile v", "for Fugaku"),
    ],
)
def test_refusals_give_the_reason_and_keep_the_old_file(job, tmp_path, options, complaint):
    old = tmp_path / "job.sh"
    old.write_text("old")

    status, _, message = job([*options.split(" "), "-o", str(old)])

    assert (status, old.read_text()) == (1, "old")
    assert complaint in message


@pytest.mark.parametrize("command", [[""], ["--help"], ["A=1", "python"], ["a", ":", "b"]])
def test_commands_that_a_launcher_would_misread_are_refused(job, command):
    assert job("--scheduler slurm --shape 2", *command)[:2] == (1, "")


@settings(max_examples=25)
@given(
    st.lists(
        st.text(st.sampled_from("a0 '\"\\$`*~#;!{,}\n\r\t\u2028富"))
        | st.binary().map(lambda raw: os.fsdecode(raw.replace(b"\0", b""))),
        min_size=4,
    )
)
def test_bash_reads_back_any_quoted_word(words):
    line = "printf '%s\\0' " + " ".join(map(quote, words))

    printed = subprocess.run(["bash"], input=line.encode(), capture_output=True, timeout=60).stdout

    assert len(line.splitlines()) == 1
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


@pytest.mark.parametrize(
    ("scripts", "prefix", "wanted"),
    [
        ("fugaku/benchmark fugaku/tune fugaku/first_hour", "#PJM", '-L "rscgrp=small-torus"'),
        ("slurm/benchmark slurm/tune", "#SBATCH", "--exclusive"),
        ("pbs/benchmark pbs/tune", "#PBS", "-l place=scatter:exclhost"),
    ],
)
def test_ready_scripts_that_time_anything_keep_other_jobs_away(scripts, prefix, wanted):
    for name in scripts.split():
        assert wanted in directives((ROOT / f"jobs/{name}.sh").read_text(), prefix), name


def test_the_cross_file_names_fujitsus_mpi_wrapper_in_clang_mode():
    lines = (ROOT / "cross/a64fx-fujitsu.ini").read_text().splitlines()

    assert "c = ['mpifccpx', '-Nclang']" in lines
    assert "c_link_args = ['-Knolargepage']" in lines


@pytest.mark.parametrize("named_in", [None, "a variable", "common.sh"])
def test_spacks_python_never_hides_a_venv_that_the_user_named(tmp_path, named_in):
    shutil.copytree(ROOT / "jobs", tmp_path / "jobs", ignore=shutil.ignore_patterns("work"))
    spack = tmp_path / "share/spack/setup-env.sh"
    spack.parent.mkdir(parents=True)
    spack.write_text('spack() { echo "spack $1"; }\n')
    env = {"PATH": os.environ["PATH"], "SPACK_ROOT": str(tmp_path), "PJM_PROC_BY_NODE": "1"}
    if named_in == "a variable":
        env["JOBS_VENV"] = str(tmp_path / "tuned")
    elif named_in == "common.sh":
        common = tmp_path / "jobs/common.sh"
        common.write_text(common.read_text().replace("$work/venv", str(tmp_path / "tuned")))

    result = subprocess.run(
        ["bash", "-e", "jobs/fugaku/env.sh"], cwd=tmp_path, env=env, capture_output=True, check=True
    )

    assert (b"spack load" in result.stdout) == (named_in is None)
