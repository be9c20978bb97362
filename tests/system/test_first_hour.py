"""What the first-hour job makes of steps that fail. Its launches here are canned.

test_jobs.py runs the job for real, on the emulator.
"""

import pytest

from harness import ROOT, launch
from pycoll._tools.cost import Profile

SCRIPT = "jobs/fugaku/first_hour.sh"
MPIEXEC = r"""#!/bin/bash
logs=${2%/%/*}
exec >"$logs/stdout.1.0" 2>"$logs/stderr.1.0"
seconds=2 wrong=0
if [[ $PYCOLL_TRANSPORT == utofu ]]; then
    seconds=1
    eval "$OVER_UTOFU"
fi
case $* in
    *registration*) echo '{"1048576": 3e-5}' ;;
    *bench*) echo '{"nodes": 2, "results": [{"bytes": 8, "algorithm": "auto", "mpi_wrong": 0,' \
        "\"seconds\": $seconds, \"mpi_seconds\": 6, \"wrong\": $wrong}]}" ;;
esac
"""


@pytest.mark.parametrize(
    ("over_utofu", "status", "said", "speedup"),
    [
        ("", 0, "`transport=auto` takes uTofu", 2),
        ("seconds=4", 0, "`transport=auto` takes MPI", 0.5),
        ("wrong=3", 1, "WRONG RESULT from pycoll auto at 8 bytes in `utofu`", 0),
        ("echo rank 0 cannot use it >&2; exit 1", 0, "This job cannot use uTofu", 0),
        ("[[ $* != *bench* ]] || exit 139", 1, "`utofu` exited with 139", 0),
        ("exec sleep 100", 1, "`utofu-check` ran out of time", 0),
        ("kill -KILL $JOB", -9, "`utofu-check` has not finished", 0),
    ],
)
def test_the_mpi_results_survive_whatever_utofu_does(tmp_path, over_utofu, status, said, speedup):
    (tmp_path / "bin").mkdir()
    for name in ("mpiexec", "pycoll"):
        (tmp_path / "bin" / name).write_text(MPIEXEC)
        (tmp_path / "bin" / name).chmod(0o755)
    env = {"PJM_O_WORKDIR": ROOT, "PJM_JOBID": 1, "PJM_MPI_PROC": 2, "PJM_PROC_BY_NODE": 1}
    env |= {"JOBS_DIR": tmp_path, "JOBS_VENV": tmp_path, "OVER_UTOFU": over_utofu}
    env["JOBS_LAUNCH_LIMIT"] = "5s" if "sleep" in over_utofu else "1m"

    job = launch(None, ["bash", "-c", f"JOB=$$ exec bash {SCRIPT}"], env=env, cwd=ROOT)

    assert job.returncode == status, job.output
    report = (tmp_path / "first_hour.1/report.md").read_text()
    assert "over MPI\n\nAll steps ran, and every result was right." in report
    assert "| 8 | 2000 |" in report
    assert said in report
    assert Profile.load(tmp_path / "first_hour.1/profile.txt").machine.utofu_speedup == speedup
