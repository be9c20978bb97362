#!/bin/bash
# Measure the machine. Later jobs find the profile by themselves.
# From the top of the clone: sbatch jobs/slurm/tune.sh
#SBATCH --job-name=pycoll-tune
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
# Other jobs on the nodes would disturb the times.
#SBATCH --exclusive
#SBATCH --time=00:20:00

set -e
source jobs/slurm/env.sh
unset PYCOLL_PROFILE
launch pycoll tune -o "$work/profile.txt" "$@"
