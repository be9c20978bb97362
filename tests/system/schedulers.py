"""Run a batch script under a real Slurm, with PBS's variables, or through stand-ins for Fugaku."""

import os
import shlex
from pathlib import Path

from system.slurm_cluster import TIMEOUT_S, SlurmCluster

from harness import launch, require

# Stand-ins for what only Fugaku has. They refuse what the manuals refuse, and show nothing else
# about the real tools.
FUGAKU_SITE = Path(__file__).with_name("fugaku_site")


def fugaku_variables():
    return {
        "PATH": f"{FUGAKU_SITE / 'bin'}:{os.environ['PATH']}",
        "REAL_MPIEXEC": require("mpiexec"),
        "SPACK_ROOT": FUGAKU_SITE,
    }


def run_script(scheduler, script, folder, *, arguments=(), env=None, nodes=2, options=()):
    """Submit `script` from `folder`, on as many nodes as it asks for if `nodes` is None.

    Return its exit status and the job's output. `options` are for sbatch or pjsub.
    """
    env = dict(env or {})
    if scheduler == "slurm":
        with SlurmCluster() as cluster:
            sizes = [f"--nodes={nodes}", "--cpus-per-task=1"] if nodes else []
            return cluster.submit([*sizes, *options, script, *arguments], cwd=folder, env=env)
    if scheduler == "pbs":
        (folder / "nodefile").write_text("localhost\n" * nodes)
        env.update(PBS_O_WORKDIR=folder, PBS_NODEFILE=folder / "nodefile", PBS_JOBID="1.server")
        # PBS starts the script in another folder.
        words, folder = ["bash", folder / script, *arguments], "/"
    else:
        env.update(
            fugaku_variables(), STAND_IN_RANKS=nodes, STAND_IN_ARGUMENTS=shlex.join(arguments)
        )
        words = [FUGAKU_SITE / "bin/pjsub", "-g", "hp000001", *options, script]
    result = launch(None, words, cwd=folder, env=env, timeout_s=TIMEOUT_S)
    return result.returncode, result.output
