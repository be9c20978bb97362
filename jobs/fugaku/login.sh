#!/bin/bash
# Install the commands that need no MPI (estimate, map, plan and job) for the x86 login nodes.
# From the top of the clone, on a login node: bash jobs/fugaku/login.sh

set -e
source jobs/common.sh
# The system's own Python is 3.6.
# shellcheck source=/dev/null
source "${SPACK_ROOT:-/vol0004/apps/oss/spack}/share/spack/setup-env.sh"
spack load --first python@3.9:3.13 arch=linux-rhel8-cascadelake
python3 -m venv "$work/login"
"$work/login/bin/python" -m pip install "${checkout}[map,plot]"
echo "Now run: source $work/login/bin/activate"
