# shellcheck shell=bash
# Stands for the site's Spack, which a job sees only if it mounts /vol0004.
if [[ $PJM_JOBID && $PJM_LLIO_GFSCACHE != */vol0004* ]]; then
    echo "/vol0004 is not mounted" >&2
    return 1
fi

spack() {
    local arch=cascadelake
    [[ $PJM_JOBID ]] && arch=a64fx
    if [[ $1 != load || " $* " != *" arch=linux-rhel8-$arch "* ]]; then
        echo "spack: this node needs packages for $arch" >&2
        return 1
    fi
    # As its fujitsu-mpi package does.
    [[ $* != *mpi4py* ]] || export MPICC=mpifcc
}
