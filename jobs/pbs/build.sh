#!/bin/bash
# Install pycoll into jobs/work/venv.
# From the top of the clone: qsub jobs/pbs/build.sh
#PBS -N pycoll-build
#PBS -l select=1:ncpus=1:mpiprocs=1:ompthreads=1
#PBS -l place=scatter
#PBS -l walltime=00:30:00
#PBS -j oe

set -e
cd "$PBS_O_WORKDIR"
source jobs/pbs/env.sh
build_pycoll "$@"
