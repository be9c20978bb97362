#!/bin/bash
# Install pycoll into jobs/work/venv.
# From the top of the clone: sbatch jobs/slurm/build.sh
#SBATCH --job-name=pycoll-build
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --time=00:30:00

set -e
source jobs/slurm/env.sh
build_pycoll "$@"
