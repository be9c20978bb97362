#!/bin/bash
# Check allreduce, and time it beside the MPI library's own.
# From the top of the clone: pjsub -g GROUP jobs/fugaku/benchmark.sh
#PJM --name "pycoll-benchmark"
# In `small`, the traffic of scattered jobs crosses a torus.
#PJM -L "rscgrp=small-torus"
#PJM -L "node=4x6x4:torus"
#PJM -L "elapse=00:20:00"
#PJM --mpi "max-proc-per-node=1"
# Add the volume that holds the clone, as in /vol0003:/vol0004. Spack is on /vol0004.
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j

set -e
cd "$PJM_O_WORKDIR"
source jobs/fugaku/env.sh
launch pycoll info
launch pycoll bench "$@"
