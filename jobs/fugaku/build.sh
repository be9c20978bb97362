#!/bin/bash
# Install pycoll into jobs/work/venv.
# From the top of the clone: pjsub -g GROUP jobs/fugaku/build.sh
#PJM --name "pycoll-build"
#PJM -L "rscgrp=small"
#PJM -L "node=1"
#PJM -L "elapse=00:30:00"
#PJM --mpi "max-proc-per-node=1"
# Add the volume that holds the clone, as in /vol0003:/vol0004. Spack is on /vol0004.
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j

set -e
cd "$PJM_O_WORKDIR"
source jobs/fugaku/env.sh
# Only the site's wrapper finds mpi-ext.h, and with it the calls that give Tofu coordinates.
export CC="mpifcc -Nclang" LDFLAGS=-Knolargepage
build_pycoll
