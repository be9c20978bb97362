"""Scripts for `sbatch`."""

from __future__ import annotations

from pycoll._tools.job.job import Job, render

_PREAMBLE = [
    "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK",
    "# With no MPI plugin, each rank would run alone. MPICH and Intel MPI take pmi2.",
    "if scontrol show config | grep -Eq '^MpiDefault *= *(none|.null.)'; then",
    "    export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}",
    "fi",
]


def script(job: Job) -> str:
    threads = job.threads or 1
    options = {
        "job-name": job.name,
        "nodes": job.node_count("Slurm"),
        "ntasks-per-node": job.ranks_per_node,
        "cpus-per-task": threads,
        "time": job.clock,
        "account": job.account,
        "partition": job.queue,
    }
    directives = [f"#SBATCH --{key}={value}" for key, value in options.items() if value]
    # Some releases of srun do not inherit --cpus-per-task from the job.
    launcher = ["srun", "--kill-on-bad-exit", '--cpus-per-task="$SLURM_CPUS_PER_TASK"']
    return render(job, directives, _PREAMBLE, launcher)
