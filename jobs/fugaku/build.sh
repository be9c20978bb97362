#!/bin/bash
# Install pycoll into jobs/work/venv, and test the kernels that Fujitsu's compiler has built.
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
# An mpi4py wheel would want Open MPI's libmpi.so.40. Its sources need this macro for Fujitsu's.
CPPFLAGS=-DOPENMPI_DLOPEN_LIBMPI=1 build_pycoll --no-binary mpi4py

package=$(cd / && python -c 'import os, pycoll; print(os.path.dirname(pycoll.__file__))')
$CC -std=c11 -O1 -Ic -Ic/include tests/c/test_kernels.c "$package/libpycoll_core.a" \
    $LDFLAGS -pthread -ldl -lm -o "$work/test_kernels"
"$work/test_kernels"

python jobs/fugaku/loaded_files.py "$work/staged.txt"
