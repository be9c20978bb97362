#!/bin/bash
# Train a small GPT under DeepSpeed.
# From the top of the clone: sbatch jobs/slurm/train_deepspeed.sh
#SBATCH --job-name=pycoll-deepspeed
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00

set -e
source jobs/slurm/env.sh
launch python examples/train_deepspeed.py --steps "$JOBS_STEPS"
