# shellcheck shell=bash
# What the jobs of all schedulers share. Each scheduler's env.sh sources this file.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The venv and the results go here, which must be on a file system that all nodes share.
work=${JOBS_DIR:-$checkout/jobs/work}
# Set this to deepspeed,megatron before the build job if you will run the training jobs.
extras=${JOBS_EXTRAS:-}
# The length of the training jobs.
export JOBS_STEPS=${JOBS_STEPS:-100}

mkdir -p "$work"
export PATH=$work/venv/bin:$PATH
if [[ -f $work/profile.txt ]]; then
    export PYCOLL_PROFILE=${PYCOLL_PROFILE:-$work/profile.txt}
fi

# Where compute nodes reach no package index, set PIP_NO_INDEX and PIP_FIND_LINKS.
build_pycoll() {
    [[ -x $work/venv/bin/python ]] || python3 -m venv --system-site-packages "$work/venv"
    "$work/venv/bin/python" -m pip install "$checkout${extras:+[$extras]}"
}
