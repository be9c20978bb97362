"""The harness must turn every way of failing on a rank into a failure of the right test."""

import sys
import xml.etree.ElementTree as ElementTree

import psutil
import pytest

from harness import Job, launch, require

CASES = """
import os, signal, time
import pytest

pytestmark = pytest.mark.ranks(2, env={"COLOUR": "teal"})

def test_passes(comm, shared_path):
    assert comm.allgather(os.environ["COLOUR"]) == ["teal", "teal"]
    assert len(set(comm.allgather(shared_path))) == 1

def test_fails_on_one_rank(comm):
    assert comm.rank != 1, "only on the second"

def test_skips(comm):
    pytest.skip("not today")

def test_crashes(comm):
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGSEGV)

@pytest.mark.ranks(2, env={"COLOUR": "teal"}, timeout_s=1)
def test_hangs(comm):
    time.sleep(600)

def test_still_runs(comm):
    assert comm.allreduce(1) == 2
"""


def test_each_fault_is_reported_for_its_own_case(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    env = {"PYTEST_PLUGINS": "harness.plugin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    result = launch(None, command, cwd=tmp_path, env=env)

    assert result.returncode == 1, result.output
    verdicts = {
        case.get("name"): "".join(f"{child.tag}: {child.text}" for child in case)
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    }
    assert verdicts["test_passes"] == verdicts["test_still_runs"] == ""
    assert verdicts["test_fails_on_one_rank"].startswith("failure: --- ranks [1] ---")
    assert "only on the second" in verdicts["test_fails_on_one_rank"]
    assert verdicts["test_skips"].startswith("skipped")
    assert verdicts["test_crashes"].startswith("failure: mpiexec exited")
    assert "in test_crashes" in verdicts["test_crashes"]
    assert verdicts["test_hangs"].startswith("failure: ranks [0, 1] were still running after 1 s")


def test_a_job_past_its_limit_fails_and_leaves_no_process():
    script = "trap '' TERM; sleep 600 & echo started; wait"
    with Job(None, ["setsid", "--fork", "--wait", "sh", "-c", script]) as job:
        while "started" not in job.stdout:
            assert job.process.poll() is None, job.stderr
        processes = job.descendants()
        with pytest.raises(pytest.fail.Exception, match="still running"):
            job.wait(0.01)

    assert len(processes) == 2
    assert all(_has_ended(process) for process in processes)


def _has_ended(process):
    for _ in range(600):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            process.wait(0.1)
        except psutil.NoSuchProcess:
            return True
        except psutil.TimeoutExpired:
            pass
    return False


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_a_missing_tool_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as caught:
        require("no-such-tool")
    assert caught.type is outcome.Exception
