#!/bin/bash
# Build pycoll, check both transports, measure the machine, and race Fujitsu's allreduce.
# From the top of the clone: pjsub -g GROUP jobs/fugaku/first_hour.sh
# The report is jobs/work/first_hour.JOBID/report.md, and the profile lies beside it.
#PJM --name "pycoll-first-hour"
# In `small`, the traffic of scattered jobs crosses a torus.
#PJM -L "rscgrp=small-torus"
# The default uses Trinaryx only above 32 ranks, and trix6 needs three axes longer than 2.
#PJM -L "node=4x6x4:torus"
#PJM -L "elapse=01:00:00"
# A rank that has its node to itself may use all six network interfaces.
#PJM --mpi "max-proc-per-node=1"
# Add the volume that holds the clone, as in /vol0003:/vol0004. Spack is on /vol0004.
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j

set -e
cd "$PJM_O_WORKDIR"
# With a profile, pycoll may hand calls to the library that it is being compared with.
export PYCOLL_PROFILE=
source jobs/fugaku/env.sh
results=$work/first_hour.$PJM_JOBID
mkdir -p "$results"
export JOBS_LAUNCH_LIMIT=${JOBS_LAUNCH_LIMIT:-5m}

largest_mib=${JOBS_LARGEST_MIB:-512}
sizes=8,2k,64k
for ((mib = 1; mib <= largest_mib; mib *= 8)); do
    sizes+=,${mib}MiB
done

report() {
    python3 jobs/fugaku/report.py "$results"
}

# A failed step does not stop the job. The report is written before each, in case it ends the job.
step() {
    local name=$1 status=0
    echo "$(date +%T) $name"
    echo running >"$results/$name.status"
    report >/dev/null || true
    "${@:2}" >"$results/$name.out" 2>"$results/$name.err" || status=$?
    echo "$status" >"$results/$name.status"
    return "$status"
}

# Let Fujitsu's library do its best: room for its temporary buffers, and no setting that adds
# copies or keeps it from Trinaryx.
# shellcheck disable=SC2317 # run by its name
race() (
    export OMPI_MCA_coll_tuned_prealloc_size=$((2 * largest_mib + 2))
    unset OMPI_MCA_common_tofu_use_memory_pool OMPI_MCA_coll_base_reduce_commute_safe
    launch "$@"
)

# shellcheck disable=SC2317
race_trix6() {
    OMPI_MCA_coll_select_allreduce_algorithm=trix6 race "$@"
}

if [[ ! -x $venv/bin/pycoll ]] && ! step build bash jobs/fugaku/build.sh; then
    report
    exit 1
fi
hash -r
set +e
unset OMPI_MCA_coll_select_allreduce_algorithm
bench=(pycoll bench --json --sizes "$sizes")
measure=(python jobs/fugaku/measure.py)

# All that needs only MPI comes first, so that nothing which uTofu does can spoil it.
export PYCOLL_TRANSPORT=mpi
step info launch pycoll info
step mpi-check launch python jobs/fugaku/check.py
step default race "${bench[@]}" --algorithm auto,ring,torus
step trix6 race_trix6 "${bench[@]}"
# Logging slows the library, so the record of what it really chose is a run of its own.
OMPI_MCA_coll_select_show_decision_process=2 \
    step decision race_trix6 pycoll bench --sizes "${largest_mib}MiB" --warmup 1 --iterations 1
step tune race pycoll tune --json -o "$results/tuned.txt" \
    --max-bytes "$((largest_mib < 64 ? largest_mib : 64))MiB"
step mpi-threads race "${measure[@]}" threads "$largest_mib"

export PYCOLL_TRANSPORT=utofu
if step utofu-check launch python jobs/fugaku/check.py; then
    step registration launch -n 1 "${measure[@]}" registration "$largest_mib"
    # The report has just written this profile, which holds only the cost of registration.
    export PYCOLL_PROFILE=$results/registration.txt
    step utofu race "${bench[@]}" --algorithm auto,torus
    step utofu-threads race "${measure[@]}" threads "$largest_mib"
fi

report
status=$?
# Later jobs find it there. One that `tune.sh` or an earlier run has left stays.
if [[ -f $results/tuned.txt && ! -e $work/profile.txt ]]; then
    cp "$results/profile.txt" "$work/profile.txt"
fi
exit "$status"
