"""Run a batch script on two ranks: under a real Slurm, or with another scheduler's variables."""

import os

from system.slurm_cluster import SlurmCluster

from harness import launch, require

# Test doubles for what only Fugaku has. They show that our scripts hold together, and nothing
# about the real tools.
FUGAKU_TOOLS = {
    "bin/mpiexec": r"""#!/bin/bash
# Like Fujitsu's: one rank per slot unless -n is given, and rank output in files only.
ranks=$PJM_MPI_PROC out=output.$PJM_JOBID/0/1/stdout err=output.$PJM_JOBID/0/1/stderr
while [[ $1 == -* ]]; do
    case $1 in
        -n) ranks=$2 ;;
        -stdout-proc) out=${2/\%\/1000r/0} ;;
        -stderr-proc) err=${2/\%\/1000r/0} ;;
        *) echo "unknown option $1" >&2; exit 2 ;;
    esac
    shift 2
done
mkdir -p "${out%/*}"
env | grep ^OMPI_MCA_co | sort | xargs echo >>"$PJM_O_WORKDIR/mca.log"
exec "$REAL_MPIEXEC" -n "$ranks" bash -c \
    'rank=${PMIX_RANK:-$PMI_RANK}; exec "${@:3}" >"$1.1.$rank" 2>"$2.1.$rank"' - "$out" "$err" "$@"
""",
    "bin/mpifcc": """#!/bin/bash
for word; do [[ $word == -Nclang || $word == -K* ]] || words+=("$word"); done
exec cc "${words[@]}"
""",
    "share/spack/setup-env.sh": "spack() { [[ $1 == load ]]; }\n",
}


def run_script(scheduler, script, folder, *, arguments=(), env=None, nodes=2):
    """Submit `script` from `folder`. Return its exit status and the job's output."""
    env = dict(env or {})
    if scheduler == "slurm":
        with SlurmCluster() as cluster:
            options = [f"--nodes={nodes}", "--cpus-per-task=1"]
            return cluster.submit([*options, script, *arguments], cwd=folder, env=env)
    if scheduler == "pbs":
        (folder / "nodefile").write_text("localhost\n" * nodes)
        env.update(PBS_O_WORKDIR=folder, PBS_NODEFILE=folder / "nodefile", PBS_JOBID="1.server")
    else:
        site = folder / "site"
        for name, text in FUGAKU_TOOLS.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
            (site / name).chmod(0o755)
        env.update(
            PATH=f"{site / 'bin'}:{os.environ['PATH']}",
            REAL_MPIEXEC=require("mpiexec"),
            SPACK_ROOT=site,
            PJM_O_WORKDIR=folder,
            PJM_JOBID=1,
            PJM_NODE=1,
            PJM_MPI_PROC=nodes,
            PJM_PROC_BY_NODE=48,
        )
    # Both schedulers run a copy of the script, and PBS starts it in another folder.
    result = launch(None, ["bash", folder / script, *arguments], cwd="/", env=env, timeout_s=300)
    return result.returncode, result.output
