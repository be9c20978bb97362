"""pycoll's DistributedDataParallel against torch's on gloo, before and after it has planned."""

import contextlib
import copy
import gc
import io
import time

import pytest

from harness import require

require(module="torch")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import pycoll  # noqa: E402
from pycoll.integrations._buckets import Gradient, schedule  # noqa: E402
from pycoll.integrations._buckets.plan_file import dump_plan, parse_plan  # noqa: E402
from pycoll.integrations.torch import DistributedDataParallel  # noqa: E402
from pycoll.integrations.torch._backend import group_of  # noqa: E402

TorchDDP = nn.parallel.DistributedDataParallel
STEPS = 8

# Three ranks, so that the order of a sum matters.
pytestmark = [pytest.mark.ranks(3, timeout_s=300), pytest.mark.usefixtures("gloo")]


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(8, 33), nn.Linear(33, 33), nn.Linear(33, 8)

    def forward(self, x, step=0):
        return self.last(self.middle(self.first(x).tanh(), step))

    def middle(self, x, step):
        return self.second(x).tanh()


class WithBuffers(Plain):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(33)
        self.register_buffer("large", torch.randn(200, 101).t())
        self.register_buffer("mask", torch.rand(33) > 0.3)

    def middle(self, x, step):
        shift = self.norm.running_mean.clone() + self.large[7, :33]
        return self.norm(self.second(x)) * self.mask + shift


class Tied(Plain):
    def __init__(self):
        super().__init__()
        self.again = nn.Linear(33, 33)
        self.again.weight = self.second.weight

    def middle(self, x, step):
        return self.again(self.second(x).tanh())


class Unused(Plain):
    """Some layers run on some ranks in some steps, and one never does."""

    def __init__(self):
        super().__init__()
        self.never, self.rare = nn.Linear(33, 33), nn.Linear(33, 33)

    def middle(self, x, step):
        if (step + dist.get_rank()) % 2:
            x = self.second(x)
        return self.rare(x) if step % 3 == 0 and dist.get_rank() == 1 else x


class Mixed(Plain):
    def __init__(self):
        super().__init__()
        self.second.double()
        self.phase = nn.Parameter(torch.randn(33, dtype=torch.complex64))
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.nothing = nn.Parameter(torch.empty(0))
        self.first.bias.requires_grad_(False)

    def middle(self, x, step):
        return (self.second(x.double()).float() * self.phase).real * self.scale + self.nothing.sum()


class Halves(Plain):
    def __init__(self):
        super().__init__()
        self.second.bfloat16()
        self.gain = nn.Parameter(torch.ones(33, dtype=torch.float16))

    def middle(self, x, step):
        return self.second(x.bfloat16()).float() * self.gain


class ChannelsLast(Plain):
    def __init__(self):
        super().__init__()
        self.second = nn.Conv2d(3, 3, 3, padding=1).to(memory_format=torch.channels_last)

    def middle(self, x, step):
        return self.second(x.view(-1, 3, 1, 11)).reshape(-1, 33)


class Reentrant(Plain):
    def forward(self, x, step=0):
        return checkpoint(self.last, self.middle(self.first(x), step), use_reentrant=True)


class OrderVaries(Plain):
    def __init__(self):
        super().__init__()
        self.other = nn.Linear(33, 33)

    def middle(self, x, step):
        layers = [self.second, self.other][:: 1 if (step + dist.get_rank()) % 2 else -1]
        return layers[0](layers[1](x).tanh())


class Large(Plain):
    """One tensor that is larger than any first bucket."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(130_000, 33)

    def middle(self, x, step):
        rows = torch.tensor([0, 129_999, 127_100, 1000 * step + dist.get_rank()])
        return self.second(x + self.table(rows).sum(0))


def build(kind=Plain):
    torch.manual_seed(dist.get_rank())  # the wrapper must spread rank 0's values
    return kind()


def loss_of(model, step, part=0):
    generator = torch.Generator().manual_seed(1000 * step + 10 * dist.get_rank() + part)
    x = torch.randn(6, 8, generator=generator)
    return (model(x, step=step) - x.flip(1)).square().mean()


def train(model, *, parts=1, set_to_none=True, clip=None, steps=range(STEPS)):
    # Weight decay tells a gradient of zeros from none at all, and SGD a sum from a mean.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    losses = []
    for step in steps:
        optimizer.zero_grad(set_to_none=set_to_none)
        for part in range(parts):
            with model.no_sync() if part < parts - 1 else contextlib.nullcontext():
                loss = loss_of(model, step + part, part)
                loss.backward()
        if clip:
            assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_trains_alike(ours, theirs, tolerance=1e-5, **options):
    losses, expected = train(ours, **options), train(theirs, **options)
    assert losses == pytest.approx(expected, abs=tolerance, rel=0)
    for (name, mine), reference in zip(ours.named_parameters(), theirs.parameters()):
        assert (mine.grad is None) == (reference.grad is None), name
        torch.testing.assert_close(mine, reference, atol=tolerance, rtol=10 * tolerance)


def saved_plan(model, path):
    model.save_bucket_plan(path)
    return parse_plan(path.read_text(), "plan")


def write_small_buckets(model, path):
    """A plan that splits tensors and mixes dtypes, which these tiny models would never get."""
    gradients = [
        Gradient(name, -(-p.nbytes // 64) * 64, 0.0, str(p.dtype).removeprefix("torch."))
        for name, p in reversed(list(model.named_parameters()))
        if p.requires_grad
    ]
    total = sum(gradient.nbytes for gradient in gradients)
    path.write_text(dump_plan(schedule(gradients, [*range(704, total, 704), total], lambda *_: 0)))
    return path


FIND_UNUSED = {"find_unused_parameters": True}
CASES = {
    "plain": (Plain, {}, {}),
    "zeroed in place": (Plain, {}, {"set_to_none": False}),
    "no_sync": (Plain, {}, {"parts": 3}),
    "clipping": (Plain, {}, {"clip": 0.05}),
    "buffers": (WithBuffers, {}, {}),
    "buffers and no_sync": (WithBuffers, {}, {"parts": 2}),
    "local buffers": (WithBuffers, {"broadcast_buffers": False}, {}),
    "no first sync": (Plain, {"init_sync": False}, {}),
    "tied": (Tied, {}, {}),
    "unused": (Unused, FIND_UNUSED, {}),
    "unused and zeroed in place": (Unused, FIND_UNUSED, {"set_to_none": False}),
    "unused and no_sync": (Unused, FIND_UNUSED, {"parts": 2}),
    "mixed dtypes": (Mixed, {}, {}),
    "channels last": (ChannelsLast, {}, {}),
    "reentrant checkpoint": (Reentrant, {}, {}),
    "order varies": (OrderVaries, {}, {}),
}


@pytest.mark.filterwarnings("ignore:`broadcast_buffers` is deprecated")
@pytest.mark.parametrize("buckets", ["measured", "small"])
@pytest.mark.parametrize("case", CASES)
def test_losses_and_weights_match_torch(case, buckets, gloo, tmp_path):
    kind, arguments, options = CASES[case]
    plan = write_small_buckets(build(kind), tmp_path / "plan") if buckets == "small" else None
    ours = DistributedDataParallel(build(kind), bucket_plan=plan, **arguments)
    calls = group_of().stats()["calls"]

    assert_trains_alike(ours, TorchDDP(build(kind), process_group=gloo, **arguments), **options)

    assert group_of().stats()["calls"] >= calls + STEPS


def test_a_tensor_larger_than_a_bucket_matches_torch(gloo):
    theirs = TorchDDP(build(Large), process_group=gloo)
    assert_trains_alike(DistributedDataParallel(build(Large)), theirs, steps=range(6))


@pytest.mark.parametrize("kind", [Plain, Halves])  # a 16-bit mean of two has one way to round
def test_a_sub_group_averages_over_its_members_only(kind):
    pair, gloo_pair = dist.new_group([0, 2]), dist.new_group([0, 2], backend="gloo")
    if dist.get_rank() != 1:
        ours = DistributedDataParallel(build(kind), process_group=pair)
        assert_trains_alike(ours, TorchDDP(build(kind), process_group=gloo_pair))


def test_checkpoints_load_in_both_directions(gloo):
    ours = DistributedDataParallel(build(WithBuffers))
    theirs = TorchDDP(build(WithBuffers), process_group=gloo)
    for source, target in ((ours, theirs), (theirs, ours)):
        train(source)
        file = io.BytesIO()
        torch.save(source.state_dict(), file)
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue())), strict=True)
        # Buffers differ between ranks until the next forward pass.
        assert_trains_alike(ours, theirs, steps=range(2))


def test_a_copy_trains_like_the_original():
    model = DistributedDataParallel(build())
    train(model)
    twin = copy.deepcopy(model)
    assert train(twin) == pytest.approx(train(model), abs=1e-5)


def test_a_gradient_penalty_and_two_forward_passes_match_torch(gloo):
    gradients = []
    for model in (DistributedDataParallel(build()), TorchDDP(build(), process_group=gloo)):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(dist.get_rank()))
        x.requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (slope.square().sum() + loss_of(model, 0)).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_a_discarded_wrapper_stops_averaging():
    module = DistributedDataParallel(build()).module
    gc.collect()
    calls = group_of().stats()["calls"]
    loss_of(module, 0).backward()
    assert group_of().stats()["calls"] == calls


def test_ranks_share_one_plan_and_it_repeats_bit_for_bit(comm, tmp_path):
    model = DistributedDataParallel(build())
    with pytest.raises(pycoll.Error, match="no bucket plan yet"):
        model.save_bucket_plan(tmp_path / "plan")
    train(model)
    plan = saved_plan(model, tmp_path / "plan")
    assert comm.allgather(plan) == [plan] * comm.size
    assert [gradient.name for gradient in plan.gradients][-1].startswith("first.")

    resumed = DistributedDataParallel(copy.deepcopy(model.module), bucket_plan=tmp_path / "plan")

    assert train(resumed) == train(model)
    assert all(map(torch.equal, resumed.parameters(), model.parameters()))
    assert saved_plan(resumed, tmp_path / "again") == plan


class Slow(Plain):
    """Backward stalls between the last layer and the others."""

    def middle(self, x, step):
        x = super().middle(x, step)
        x.register_hook(lambda _: time.sleep(0.02))
        return x


def test_the_plan_follows_the_measured_times_and_the_report_shows_it(tmp_path):
    model = DistributedDataParallel(build(Slow))
    train(model, steps=range(5))

    plan = saved_plan(model, tmp_path / "plan")
    report = model.bucket_report(plot=tmp_path / "timeline.png")

    ready_s = {gradient.name: gradient.ready_s for gradient in plan.gradients}
    assert ready_s["second.weight"] - ready_s["last.weight"] > 0.015
    assert report.startswith(f"{len(plan.buckets)} buckets for 6 gradients")
    for word in ("hidden", "exposed", "measured, last step", "reduce_bucket_size", "Megatron"):
        assert word in report
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "argument",
    [
        {"bucket_cap_mb": 25},
        {"device_ids": [0]},
        {"static_graph": True},
        {"gradient_as_bucket_view": False},
        {"dim": 1},
        {"find_unused": True},
    ],
    ids=lambda argument: next(iter(argument)),
)
def test_an_unsupported_argument_is_an_error(argument):
    with pytest.raises((ValueError, TypeError), match=next(iter(argument))):
        DistributedDataParallel(build(), **argument)


def test_torch_s_defaults_may_be_spelt_out():
    model = DistributedDataParallel(build(), device_ids=None, gradient_as_bucket_view=True)
    assert isinstance(model.module, Plain)


def test_unsupported_models_are_refused(gloo):
    for module, complaint in [
        (nn.Embedding(4, 4, sparse=True), "sparse"),
        (nn.LazyLinear(4), "not initialised"),
        (nn.Linear(4, 4, device="meta"), "CPU"),
        (nn.Linear(4, 4).requires_grad_(False), "no parameter"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            DistributedDataParallel(module)
    with pytest.raises(ValueError, match="init_process_group"):
        DistributedDataParallel(build(), process_group=gloo)


def test_every_rank_names_the_difference_between_models():
    shape = (6, 4) if dist.get_rank() == 2 else (4, 6)
    with pytest.raises(pycoll.MismatchError, match=r"rank 0: 'weight'.*\(6, 4\).*\n.*rank 2"):
        DistributedDataParallel(nn.Linear(*shape, bias=False))


def test_every_rank_refuses_a_missing_or_foreign_plan(tmp_path):
    with pytest.raises(FileNotFoundError):
        DistributedDataParallel(build(), bucket_plan=tmp_path / "plan")
    write_small_buckets(build(Tied), tmp_path / "plan")
    with pytest.raises(ValueError, match=r"another model's: it has again\.bias"):
        DistributedDataParallel(build(), bucket_plan=tmp_path / "plan")


def test_unused_parameters_are_named_unless_allowed():
    model = DistributedDataParallel(build(Unused))
    with pytest.raises(pycoll.Error, match=r"never\.weight.*find_unused_parameters"):
        loss_of(model, 0).backward()


def test_changes_that_would_let_the_ranks_drift_apart_are_errors():
    model = DistributedDataParallel(build(Mixed))
    model.module.first.bias.requires_grad_()
    with pytest.raises(pycoll.Error, match=r"first\.bias was unfrozen"):
        loss_of(model, 0)
    model = DistributedDataParallel(build()).double()
    with pytest.raises(pycoll.Error, match="converted"):
        model(torch.ones(1, 8, dtype=torch.float64))


def test_a_second_gradient_is_an_error_and_training_cannot_go_on():
    class Twice(Plain):
        def middle(self, x, step):
            x = checkpoint(self.second, x, use_reentrant=True)
            return checkpoint(self.second, x, use_reentrant=True)

    model = DistributedDataParallel(build(Twice))
    with pytest.raises(pycoll.Error, match="use_reentrant=False"):
        loss_of(model, 0).backward()
    with pytest.raises(pycoll.Error, match="stopped halfway"):
        loss_of(model, 1)
