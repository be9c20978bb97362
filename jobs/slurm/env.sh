# shellcheck shell=bash
# Site settings for the Slurm jobs. Load your compiler, MPI and Python here, for example:
#   module load gcc openmpi python

# With no MPI plugin, each rank would run alone. MPICH and Intel MPI take pmi2.
if scontrol show config | grep -Eq '^MpiDefault *= *(none|.null.)'; then
    export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
fi
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

# shellcheck source=jobs/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# Some releases of srun do not inherit --cpus-per-task from the job.
launch() {
    srun --kill-on-bad-exit --cpus-per-task="$OMP_NUM_THREADS" "$@"
}
