#!/bin/bash
# Train a small GPT under Megatron.
# From the top of the clone: sbatch jobs/slurm/train_megatron.sh
#SBATCH --job-name=pycoll-megatron
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00

set -e
source jobs/slurm/env.sh
launch python examples/train_megatron.py --steps "$JOBS_STEPS"
