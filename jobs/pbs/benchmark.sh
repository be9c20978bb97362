#!/bin/bash
# Check allreduce, and time it beside the MPI library's own.
# From the top of the clone: qsub jobs/pbs/benchmark.sh
#PBS -N pycoll-benchmark
#PBS -l select=4:ncpus=1:mpiprocs=1:ompthreads=1
# Other jobs on the nodes would disturb the times.
#PBS -l place=scatter:exclhost
#PBS -l walltime=00:20:00
#PBS -j oe

set -e
cd "$PBS_O_WORKDIR"
source jobs/pbs/env.sh
launch pycoll info
launch pycoll bench "$@"
