#!/bin/bash
# Train a small GPT under Megatron.
# From the top of the clone: pjsub -g GROUP jobs/fugaku/train_megatron.sh
#PJM --name "pycoll-megatron"
#PJM -L "rscgrp=small"
#PJM -L "node=2x3x2:torus"
#PJM -L "elapse=00:30:00"
#PJM --mpi "max-proc-per-node=1"
# Add the volume that holds the clone, as in /vol0003:/vol0004. Spack is on /vol0004.
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j

set -e
cd "$PJM_O_WORKDIR"
source jobs/fugaku/env.sh
# Each communicator that pycoll makes would take barrier gates, and never use them.
export OMPI_MCA_coll_tbi_use_on_comm_dup=0
launch python examples/train_megatron.py --steps "$JOBS_STEPS"
