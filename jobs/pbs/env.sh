# shellcheck shell=bash
# Site settings for the PBS jobs. Load your compiler, MPI and Python here, for example:
#   module load gcc openmpi python

# PBS sets OMP_NUM_THREADS from ompthreads. Open MPI would bind all those threads to one core.
export OMPI_MCA_hwloc_base_binding_policy=none

# shellcheck source=jobs/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# The node file has one line for each rank.
launch() {
    mpiexec -n "$(wc -l <"$PBS_NODEFILE")" "$@"
}
