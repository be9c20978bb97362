# shellcheck shell=bash
# Site settings for Fugaku's compute nodes. A job does not inherit the login shell's variables.

# shellcheck source=jobs/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# RIKEN asks for staging from 1,000 ranks, and unstaged files can bring a storage node down. It
# must come before anything opens them. build.sh makes the list.
if ((PJM_MPI_PROC >= 1000)); then
    xargs --no-run-if-empty --delimiter='\n' --max-args=100 llio_transfer <"$work/staged.txt" || exit
    [[ -z ${PYCOLL_PROFILE:-} ]] || llio_transfer "$PYCOLL_PROFILE" || exit
fi

# Spack's mpi4py is built for Fujitsu MPI, and brings a Python with it. It would hide the packages
# of a venv that has another Python.
if [[ $venv == "$work/venv" ]]; then
    # shellcheck source=/dev/null
    source "${SPACK_ROOT:-/vol0004/apps/oss/spack}/share/spack/setup-env.sh"
    spack load --first py-mpi4py@4 arch=linux-rhel8-a64fx
    export PATH=$venv/bin:$PATH
fi
# Spack names the bare wrapper, whose Trad mode has no C11 atomics.
export MPICC="mpifcc -Nclang"

# Both as in RIKEN's guides.
export LD_LIBRARY_PATH=/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export FLIB_CNTL_BARRIER_ERR=FALSE

# RIKEN's OpenFold port needs this for mpi4py.
pmix=/usr/lib/FJSVtcs/ple/lib64/libpmix.so
if [[ -f $pmix ]]; then
    export LD_PRELOAD=$pmix${LD_PRELOAD:+:$LD_PRELOAD}
fi

# Keeps forked data loaders away from pages that MPI has registered.
export OMPI_MCA_common_tofu_use_memory_pool=1
export OMP_NUM_THREADS=$((48 / PJM_PROC_BY_NODE))
export PLE_MPI_STD_EMPTYFILE=off

# Fujitsu's mpiexec writes each rank's output to a file, here in one folder per 1,000 ranks.
# The first rank's joins the job's own output afterwards, as does the last's, where Megatron logs.
# JOBS_LAUNCH_LIMIT, such as 5m, ends a launch that takes longer.
launch() {
    local logs status=0
    logs=$(mktemp -d "$work/ranks.$PJM_JOBID.XXXX")
    timeout --foreground --kill-after=30 "${JOBS_LAUNCH_LIMIT:-0}" \
        mpiexec -stdout-proc "$logs/%/1000r/stdout" -stderr-proc "$logs/%/1000r/stderr" "$@" ||
        status=$?
    find "$logs" -name 'stderr.*.0' -exec cat {} + >&2
    find "$logs" \( -name 'stdout.*.0' -o -name "stdout.*.$((PJM_MPI_PROC - 1))" \) -exec cat {} +
    return "$status"
}
