"""DDP and FSDP2 give gloo's losses, with the gradients going through our engine."""

import pytest

pytestmark = pytest.mark.parametrize(
    "size",
    [
        pytest.param(4, marks=pytest.mark.ranks(4)),
        pytest.param(2, marks=pytest.mark.ranks(2, env={"MPI4PY_RC_THREAD_LEVEL": "serialized"})),
    ],
)


@pytest.fixture
def training(torch):
    import torch_training

    return torch_training


@pytest.mark.parametrize("case", ["plain", "torus", "sparse", "unused"])
def test_ddp(idle_dist, training, group_of, size, case):
    topology = {2: "2", 4: "2x2"}[size] if case == "torus" else None
    idle_dist.init_process_group("pycoll", pg_options={"topology": topology})
    gloo = idle_dist.new_group(backend="gloo")

    def losses(group):
        model = training.Model(sparse=case == "sparse")
        if case == "unused":
            model.spare = training.nn.Linear(3, 3)
        return training.ddp_losses(model, group, find_unused_parameters=case == "unused")

    assert losses(None) == pytest.approx(losses(gloo), abs=1e-5)
    assert group_of().stats()["bytes"] > training.STEPS * training.gradient_bytes()


def test_ddp_with_bool_and_int16_buffers(dist, training, size):
    """gloo has no int16, so it gets rank 0's buffers as floats."""
    expected = training.ddp_losses(training.Model(), dist.new_group(backend="gloo"))
    assert training.ddp_losses(training.Model(odd_buffers=True)) == pytest.approx(
        expected, abs=1e-5
    )


def test_ddp_in_bfloat16(torch, dist, training, size):
    gloo = dist.new_group(backend="gloo")
    expected = training.ddp_losses(training.Model(), gloo)
    losses = training.ddp_losses(training.Model().to(torch.bfloat16))
    assert losses == pytest.approx(expected, rel=2**-6)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("bfloat16", 2**-6)])
def test_fsdp2(torch, dist, training, group_of, size, dtype, tolerance):
    if torch.__version__ < "2.6":
        pytest.skip("this torch has no FSDP2")
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def losses(group):
        model = training.Model().to(getattr(torch, dtype))
        mesh = DeviceMesh.from_group(group, "cpu")
        for module in (model.layers[0], model.layers[2], model):
            fully_shard(module, mesh=mesh)
        return training.losses(model), model.layers[0].weight.full_tensor()

    actual, weight = losses(dist.group.WORLD)
    expected, expected_weight = losses(dist.new_group(backend="gloo"))
    assert actual == pytest.approx(expected, abs=tolerance)
    torch.testing.assert_close(weight, expected_weight, rtol=0, atol=tolerance)
    assert group_of().stats()["bytes"] > training.STEPS * training.gradient_bytes() / size
