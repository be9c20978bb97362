"""Batch scripts: one module per scheduler, each with `script(job)`."""

from pycoll._tools.job import fugaku, pbs, slurm
from pycoll._tools.job.job import ALL_CORES, Job

SCHEDULERS = {"fugaku": fugaku.script, "slurm": slurm.script, "pbs": pbs.script}

__all__ = ["ALL_CORES", "SCHEDULERS", "Job"]
