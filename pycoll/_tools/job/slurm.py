"""Scripts for `sbatch`."""

from __future__ import annotations

import os

from pycoll._tools.job.job import ALL_CORES, Job, quote, render

_MPI_PLUGIN = [
    "# With no MPI plugin, each rank would run alone. MPICH and Intel MPI take pmi2.",
    "if scontrol show config | grep -Eq '^MpiDefault *= *(none|.null.)'; then",
    "    export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}",
    "fi",
]

# Reads the hosts, then the placement twice: for the job's shape, and for each rank's node.
_HOST_OF_EACH_RANK = """scontrol show hostnames | awk -F '[(,)]' '
    pass == 1 {{ host[NR - 1] = $0 }}
    pass == 2 {{ if ($2 >= x) x = $2 + 1; if ($3 >= y) y = $3 + 1 }}
    pass == 3 {{ print host[$2 + x * ($3 + y * $4)] }}
' pass=1 - pass=2 {placement} pass=3 {placement} >"$SLURM_HOSTFILE" || exit"""


def script(job: Job) -> str:
    whole_nodes = job.threads == ALL_CORES
    nodes = job.node_count("Slurm")
    options = {
        "job-name": job.name,
        "nodes": nodes,
        "ntasks-per-node": job.ranks_per_node,
        "cpus-per-task": None if whole_nodes else job.threads or 1,
        "time": job.clock,
        "account": job.account,
        "partition": job.queue,
    }
    directives = [f"#SBATCH --{key}={value}" for key, value in options.items() if value]
    cores = "$SLURM_CPUS_PER_TASK"
    if whole_nodes:
        directives += ["#SBATCH --exclusive", "#SBATCH --mem=0"]
        cores = f"$((SLURM_CPUS_ON_NODE / {job.ranks_per_node}))"
    # Some releases of srun do not inherit --cpus-per-task from the job.
    launcher = ["srun", "--kill-on-bad-exit", f'--cpus-per-task="{cores}"']
    placing = []
    if job.vcoordfile is not None:
        launcher += ["--distribution=arbitrary", f"--ntasks={nodes * job.ranks_per_node}"]
        placing = [
            "# The placement numbers the job's nodes in Slurm's order, with x fastest.",
            "export SLURM_HOSTFILE=$PWD/slurm-$SLURM_JOB_ID.hosts",
            # Without a slash, awk would take a name with = in it for an assignment.
            _HOST_OF_EACH_RANK.format(placement=quote(os.path.join(".", job.vcoordfile))),
        ]
    return render(
        job, directives, launcher, threads=cores, before_setup=_MPI_PLUGIN, after_setup=placing
    )
