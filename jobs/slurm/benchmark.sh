#!/bin/bash
# Check allreduce, and time it beside the MPI library's own.
# From the top of the clone: sbatch jobs/slurm/benchmark.sh
#SBATCH --job-name=pycoll-benchmark
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
# Other jobs on the nodes would disturb the times.
#SBATCH --exclusive
#SBATCH --time=00:20:00

set -e
source jobs/slurm/env.sh
launch pycoll info
launch pycoll bench "$@"
