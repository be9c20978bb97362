#!/bin/sh
# One Tofu unit of 12 nodes on this machine: a checked allreduce, then the links that it used.
set -eu

export PYCOLL_TOPOLOGY=tofu:1x1x1x2x3x2

# Let the ranks share a few cores, also as root in a container.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_mpi_yield_when_idle=1 MPIR_CVAR_ENABLE_HEAVY_YIELD=1

mpiexec -n 12 python "$(dirname "$0")/allreduce.py"

for algorithm in ring torus; do
    echo
    pycoll plan --topology "$PYCOLL_TOPOLOGY" --bytes 1MiB --algorithm "$algorithm" --edges
done
