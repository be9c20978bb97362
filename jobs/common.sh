# shellcheck shell=bash
# What the jobs of all schedulers share. Each scheduler's env.sh sources this file.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The venv and the results go here, which must be on a file system that all nodes share.
work=${JOBS_DIR:-$checkout/jobs/work}
# To train on a torch that has a venv of its own, such as Fujitsu's, name that venv here.
venv=${JOBS_VENV:-$work/venv}
# Set this to deepspeed,megatron before the build job if you will run the training jobs.
extras=${JOBS_EXTRAS:-}
# The length of the training jobs.
export JOBS_STEPS=${JOBS_STEPS:-100}

mkdir -p "$work"
export PATH=$venv/bin:$PATH
if [[ -f $work/profile.txt ]]; then
    export PYCOLL_PROFILE=${PYCOLL_PROFILE-$work/profile.txt}
fi

# Where compute nodes reach no package index, set PIP_NO_INDEX and PIP_FIND_LINKS.
build_pycoll() {
    [[ -x $venv/bin/python ]] || python3 -m venv --system-site-packages "$venv"
    # pip must not replace a tuned torch, nor the NumPy 1 that it may have been built with.
    "$venv/bin/python" -m pip list --format=freeze |
        sed -n -e '/^torch==/p' -e 's/^numpy==1\..*/numpy<2/p' >"$work/constraints.txt"
    if [[ $extras =~ torch|deepspeed|megatron ]] && ! grep -q ^torch "$work/constraints.txt"; then
        echo "$venv has no torch, and pip would choose one with gigabytes of CUDA libraries." \
            "Install a CPU build there, or name a venv that has one in JOBS_VENV." >&2
        return 1
    fi
    "$venv/bin/python" -m pip install --constraint "$work/constraints.txt" "$@" \
        "$checkout${extras:+[$extras]}"
}
