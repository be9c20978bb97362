#!/bin/bash
# Check pycoll's results on Tofu, and time it beside Fujitsu's default allreduce and forced trix6.
# From the top of the clone, after build.sh: pjsub -g GROUP jobs/fugaku/first_hour.sh
# The report is jobs/work/first_hour.JOBID/report.md.
#PJM --name "pycoll-first-hour"
#PJM -L "rscgrp=small"
# The default uses Trinaryx only above 32 ranks, and trix6 needs three axes longer than 2.
#PJM -L "node=4x6x4:torus"
#PJM -L "elapse=00:45:00"
# A rank that has its node to itself may use all six network interfaces.
#PJM --mpi "max-proc-per-node=1"
# Add the volume that holds the clone, as in /vol0003:/vol0004. Spack is on /vol0004.
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j

set -e
cd "$PJM_O_WORKDIR"
source jobs/fugaku/env.sh
results=$work/first_hour.$PJM_JOBID
mkdir -p "$results"

largest_mib=${JOBS_LARGEST_MIB:-512}
sizes=8,4k,64k
for ((mib = 1; mib <= largest_mib; mib *= 8)); do
    sizes+=,${mib}MiB
done

# Let Fujitsu's library do its best: room for its temporary buffers, the fast mode from the first
# message, and no setting that adds copies or keeps it from Trinaryx.
export OMPI_MCA_coll_tuned_prealloc_size=$((2 * largest_mib + 2))
export OMPI_MCA_common_tofu_fastmode_threshold=0
unset OMPI_MCA_common_tofu_use_memory_pool OMPI_MCA_coll_base_reduce_commute_safe
unset OMPI_MCA_coll_select_allreduce_algorithm
# With a profile, pycoll may hand calls to the library that it is being compared with.
unset PYCOLL_PROFILE

# A failed step does not stop the job: the report names it.
step() {
    local name=$1 status=0
    echo "$(date +%T) $name"
    launch "${@:2}" >"$results/$name.out" 2>"$results/$name.err" || status=$?
    echo "$status" >"$results/$name.status"
}

step info pycoll info
step default pycoll bench --json --sizes "$sizes" --algorithm auto,ring,torus
export OMPI_MCA_coll_select_allreduce_algorithm=trix6
step trix6 pycoll bench --json --sizes "$sizes"
# Logging slows the library, so the record of what it really chose is a run of its own.
OMPI_MCA_coll_select_show_decision_process=2 \
    step decision pycoll bench --sizes "${largest_mib}MiB" --warmup 1 --iterations 1

python jobs/fugaku/report.py "$results"
