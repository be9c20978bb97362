#!/bin/bash
# Measure the machine. Later jobs find the profile by themselves.
# From the top of the clone: qsub jobs/pbs/tune.sh
#PBS -N pycoll-tune
#PBS -l select=4:ncpus=1:mpiprocs=1:ompthreads=1
# Other jobs on the nodes would disturb the times.
#PBS -l place=scatter:exclhost
#PBS -l walltime=00:20:00
#PBS -j oe

set -e
cd "$PBS_O_WORKDIR"
source jobs/pbs/env.sh
unset PYCOLL_PROFILE
launch pycoll tune -o "$work/profile.txt" "$@"
