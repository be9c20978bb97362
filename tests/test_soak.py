from harness import ROOT


def test_a_short_soak_is_exact_and_its_memory_stays_flat(launch):
    job = launch(4, [ROOT / "benchmarks/soak.py", "--calls", "4000"], timeout_s=300)

    assert job.returncode == 0, job.output
    assert "4000 calls, 0 wrong" in job.stdout
