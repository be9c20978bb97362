"""Tests on real MPI ranks. docs/development.md shows how to write one."""

from harness.environment import ROOT, mpi_name, prepare_environment, require
from harness.jobs import Job, Result, launch

__all__ = ["ROOT", "Job", "Result", "launch", "mpi_name", "prepare_environment", "require"]
