"""Megatron trains on CPUs, on pycoll as on gloo, and as if the model were not split at all."""

import importlib
import re
import runpy
import sys
import types

import pytest

import pycoll
from harness import ROOT, require

require(module="megatron")

# enable() changes torch for good; these variables also get it ranks of its own.
ENV = {"CUDA_DEVICE_MAX_CONNECTIONS": "1", "TORCHDYNAMO_DISABLE": "1"}
FLOAT32, BFLOAT16 = {"abs": 1e-5}, {"rel": 2**-8}
OVERLAP = {"sharded": True, "overlap": True}
EXPERTS = {"num_moe_experts": 4, "add_bias_linear": False, "moe_token_dispatcher_type": "alltoall"}
RECOMPUTE = {
    "recompute_granularity": "full",
    "recompute_method": "block",
    "recompute_num_layers": 2,
}
on_two_ranks = pytest.mark.ranks(2, env=ENV)


def case(ranks, name, layout, topology=None, **options):
    marks = pytest.mark.ranks(ranks, env=ENV)
    return pytest.param(layout, topology, options, id=f"{ranks}-{name}", marks=marks)


@pytest.fixture(scope="module")
def gpt():
    return importlib.import_module("training.megatron_gpt")


@pytest.fixture(scope="module")
def backends():
    return importlib.import_module("training.backends")


@pytest.fixture(scope="module")
def unsplit_losses(gpt, backends):
    """Each rank alone. Comparing backends cannot show a wrong CUDA workaround, but this can."""
    with backends.stopping_afterwards():
        backends.start_alone()
        with gpt.model_parallel():
            return gpt.Trainer().train()


@pytest.mark.parametrize(
    ("layout", "topology", "options"),
    [
        case(2, "tp", {"tp": 2}),
        case(2, "pp", {"pp": 2}),
        case(2, "dp", {}),
        case(2, "dp-overlap-bf16", {}, bf16=True, **OVERLAP),
        case(2, "tp-sequence", {"tp": 2}, sequence_parallel=True),
        case(2, "experts", {"ep": 2}, **EXPERTS),
        case(4, "tp", {"tp": 4}),
        case(4, "pp", {"pp": 4}),
        case(4, "dp-overlap", {}, **OVERLAP),
        case(4, "tp-pp-dropout", {"tp": 2, "pp": 2}, dropout=0.1),
        case(4, "tp-dp-overlap-torus", {"tp": 2}, "2x2", **OVERLAP),
        case(4, "pp-dp", {"pp": 2}, sharded=True),
        case(4, "tp-pp-bf16", {"tp": 2, "pp": 2}, bf16=True),
    ],
)
def test_losses_match_gloo(
    comm, shared_path, gpt, backends, unsplit_losses, layout, topology, options
):
    with backends.stopping_afterwards():
        backends.start_gloo(comm, shared_path)
        with gpt.model_parallel(**layout):
            expected = gpt.Trainer(**options).train()
    with backends.stopping_afterwards():
        backends.start_pycoll(topology=topology)
        with gpt.model_parallel(**layout):
            trainer = gpt.Trainer(**options)
            groups = gpt.groups_that_split_the_work()
            before = [backends.engine_bytes(group) for group in groups]
            losses = trainer.train()
            carried = [backends.engine_bytes(group) - n for group, n in zip(groups, before)]
            assert backends.engine_bytes() > sum(carried)  # raises if any group is gloo's
            if topology:
                assert backends.pycoll_group().topology == pycoll.Topology.parse(topology)

    tolerance = BFLOAT16 if options.get("bf16") else FLOAT32
    assert losses == pytest.approx(expected, **tolerance)
    assert losses[-1] < losses[0] - 0.1
    assert min(carried) > 50_000
    if options.keys().isdisjoint({"dropout", "num_moe_experts"}):
        assert losses == pytest.approx(unsplit_losses, **tolerance)


@on_two_ranks
def test_dropout_differs_between_shards_and_repeats_when_recomputed(comm, gpt, backends):
    import torch
    from megatron.core.tensor_parallel import get_cuda_rng_tracker, model_parallel_cuda_manual_seed

    with backends.stopping_afterwards():
        backends.start_pycoll()
        with gpt.model_parallel(tp=2):
            with get_cuda_rng_tracker().fork():
                assert len(set(comm.allgather(torch.rand(()).item()))) == 2
            assert len(set(comm.allgather(torch.rand(()).item()))) == 1
            runs = []
            for options in ({}, RECOMPUTE):
                trainer = gpt.Trainer(dropout=0.1, **options)
                model_parallel_cuda_manual_seed(1)
                runs.append(trainer.train())
    assert runs[0] == runs[1]


@on_two_ranks
def test_a_checkpoint_loads_into_another_layout(
    shared_path, gpt, backends, unsplit_losses, monkeypatch
):
    # Megatron spawns a process that imports the main module, and ours would start MPI again.
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    with backends.stopping_afterwards():
        backends.start_pycoll()
        with gpt.model_parallel(tp=2):
            trainer = gpt.Trainer()
            trainer.step()
            trainer.save_weights(shared_path)
        with gpt.model_parallel(pp=2):
            trainer = gpt.Trainer()
            trainer.load_weights(shared_path)
            assert trainer.step() == pytest.approx(unsplit_losses[1], **FLOAT32)


@on_two_ranks
def test_the_sharded_optimizer_resumes(shared_path, gpt, backends, unsplit_losses, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    with backends.stopping_afterwards():
        backends.start_pycoll()
        with gpt.model_parallel():
            first, second = gpt.Trainer(sharded=True), gpt.Trainer(sharded=True)
            losses = [first.step()]
            first.save(shared_path)
            second.load(shared_path)
            losses += [second.step() for _ in unsplit_losses[1:]]
            assert losses == pytest.approx(unsplit_losses, **FLOAT32)


@on_two_ranks
def test_torch_is_unchanged_for_code_that_does_not_name_cuda(gpt):
    import torch

    gpt.enable()

    def padded(x):
        return torch.cat([x, torch.zeros(1)])

    assert not torch.cuda.is_available()
    assert torch.zeros(1, device="cuda:0").type() == "torch.FloatTensor"
    assert torch.nn.Linear(1, 1).to("cuda", torch.float64).weight.dtype == torch.float64
    assert torch.jit.script(padded)(torch.ones(1)).tolist() == [1, 0]
    with torch.device("meta"):
        assert torch.empty(1).is_meta


@on_two_ranks
def test_the_example_learns(comm, gpt, backends, monkeypatch, capsys):
    options = ["--steps", "20", "--width", "32", "--pipeline-parallel", "2"]
    monkeypatch.setattr(sys, "argv", ["train_megatron.py", *options])
    with backends.stopping_afterwards():
        runpy.run_path(str(ROOT / "examples" / "train_megatron.py"), run_name="__main__")

    output = "".join(comm.allgather(capsys.readouterr().out))
    first, last = map(float, re.findall(r"step +\d+ +loss (\S+)", output))
    assert last < first - 1
