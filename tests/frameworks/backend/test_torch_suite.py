import json
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest

from harness import require


def test_torchs_own_distributed_tests_pass_on_4_ranks(launch, tmp_path):
    if not version("torch").startswith("2.13."):
        pytest.skip("the counts are those of torch 2.13")
    require(module="expecttest")
    report = tmp_path / "outcomes.json"

    result = launch(
        4,
        [Path(__file__).with_name("torch_suite.py"), report],
        env={"GLOO_SOCKET_IFNAME": "lo"},
        timeout_s=300,
    )

    assert result.returncode == 0, result.output
    assert Counter(json.loads(report.read_text()).values()) == {
        "passed": 119,
        "needs a GPU": 144,
        "tests gloo's own timeouts": 11,
        "disabled by torch itself": 10,
        "needs torchvision": 1,
    }
