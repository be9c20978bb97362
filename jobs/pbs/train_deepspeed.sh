#!/bin/bash
# Train a small GPT under DeepSpeed.
# From the top of the clone: qsub jobs/pbs/train_deepspeed.sh
#PBS -N pycoll-deepspeed
#PBS -l select=4:ncpus=8:mpiprocs=1:ompthreads=8
#PBS -l place=scatter
#PBS -l walltime=00:30:00
#PBS -j oe

set -e
cd "$PBS_O_WORKDIR"
source jobs/pbs/env.sh
launch python examples/train_deepspeed.py --steps "$JOBS_STEPS"
