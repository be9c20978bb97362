"""A bucket plan that release 0.1 saved."""

import json

import pytest

from harness import ROOT, require

PLAN = ROOT / "tests/release_0_1/buckets.json"


@pytest.mark.ranks(3, timeout_s=300)
@pytest.mark.usefixtures("gloo")
def test_it_averages_gradients_and_is_saved_again_unchanged(comm, tmp_path):
    require(module="torch")
    import torch
    from torch.nn import Linear, Sequential

    from pycoll.integrations.torch import DistributedDataParallel

    module = Sequential(Linear(64, 512), Linear(512, 512), Linear(512, 8))
    model = DistributedDataParallel(module, bucket_plan=PLAN)

    (model(torch.ones(1, 64)).sum() * comm.rank).backward()
    model.save_bucket_plan(tmp_path / "again")

    torch.testing.assert_close(module[2].bias.grad, torch.ones(8))  # the mean of 0, 1 and 2
    then, now = (json.loads(path.read_text()) for path in (PLAN, tmp_path / "again"))
    assert now.items() >= then.items()
