"""The probe on real ranks, and the estimator's sizes against Hugging Face's own models."""

import functools
import json
import random

import pytest

from harness import require
from pycoll._tools.cli import main
from pycoll._tools.estimate.config import FAMILIES, from_fields
from pycoll._tools.estimate.probe_file import load_probe

SIZES = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "vocab_size": 96}
GPT2 = {**SIZES, "model_type": "gpt2", "n_positions": 32, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = {**SIZES, "model_type": "llama", "intermediate_size": 176, "num_key_value_heads": 2}
OWN_MODEL = """
import torch

def build(micro_batch):
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    model[0].bias.requires_grad_(False)
    batch = torch.ones(micro_batch, 8)
    return model, lambda model: model(batch).sum()

def bare(micro_batch):
    return build(micro_batch)[0]
"""


@pytest.fixture(autouse=True)
def _torch():
    require(module="torch")


@pytest.fixture
def _brief(monkeypatch):
    monkeypatch.setattr("pycoll._tools.estimate.probe.STEADY_S", 0.3)


@pytest.mark.parametrize("fields", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_sizes_match_the_real_model_and_the_probed_one(fields):
    require(module="transformers")
    import torch
    import transformers

    from pycoll._tools.estimate import probe, reference

    config = transformers.AutoConfig.for_model(**fields, use_cache=False)
    real = transformers.AutoModelForCausalLM.from_config(config).train()
    ours = from_fields(config.to_dict(), 32, "float32")
    shape = ours.shape.on_rank("torch", 1, 3)
    tokens = torch.zeros(3, 32, dtype=torch.long)
    embedding = reference.Embedding(shape)
    layers = [reference.Layer(shape) for _ in range(2)]
    probed = torch.nn.Sequential(embedding, *layers, reference.Head(shape, embedding))

    expected = sum(map(shape.saved_bytes, ["embedding", "layer", "layer", "head"]))
    for model, loss in (
        (real, lambda m: m(tokens, labels=tokens).loss),
        (probed, lambda m: m(tokens)),
    ):
        assert ours.parameters == sum(parameter.numel() for parameter in model.parameters())
        assert expected == pytest.approx(sum(probe.saved_sizes(model, loss)), rel=0.12)


OPTIONS = {
    "head_dim": 24,
    "num_key_value_heads": 2,
    "intermediate_size": 80,
    "n_inner": 72,
    "ffn_dim": 88,
    "word_embed_proj_dim": 40,
    "rotary_dim": 8,
    "max_position_embeddings": 50,
}
SWITCHES = (
    *("tie_word_embeddings", "attention_bias", "mlp_bias", "enable_bias", "do_layer_norm_before"),
    *("layer_norm_elementwise_affine", "_remove_final_layer_norm"),
)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_parameter_counts_equal_those_of_transformers(model_type):
    require(module="transformers")
    import torch
    import transformers

    usual = {**SIZES, "hidden_size": 128, "num_attention_heads": 32, "pad_token_id": 0}
    usual |= {"intermediate_size": 176} if FAMILIES[model_type].gated else {}
    changes = [{name: value} for name, value in OPTIONS.items()]
    changes += [{name: value} for name in SWITCHES for value in (False, True)]
    for change in ({}, *changes, OPTIONS):
        given = {**usual, "model_type": model_type, **change}
        config = transformers.AutoConfig.for_model(**given)
        with torch.device("meta"):
            real = transformers.AutoModelForCausalLM.from_config(config)
        expected = sum(parameter.numel() for parameter in real.parameters())
        # As transformers saves it, and as someone writes it who leaves the defaults out.
        for fields in (config.to_dict(), given):
            assert from_fields(fields, 32, "float32").parameters == expected, change


class MadeUpMachine:
    """Its clock advances only by the work done, which takes `slowness(now_s)` times as long."""

    def __init__(self, slowness):
        self.slowness, self.now_s, self.repeats = slowness, 0.0, 0
        self.noise = random.Random(0)

    def time(self, *works_s, noise=0.03):
        """The seconds and the spread that the probe finds for each work, which has two phases."""
        from pycoll._tools.estimate import probe

        def run(work_s):
            seconds = work_s * self.slowness(self.now_s) * self.noise.gauss(1, noise)
            self.now_s += seconds
            self.repeats += 1
            return [seconds / 4, 3 * seconds / 4]

        results = probe.until_steady([functools.partial(run, s) for s in works_s], probe.Ranks())
        return [sum(phases) for phases, _ in results], [spread for _, spread in results]


@pytest.mark.parametrize("slowness", [1.2, 1.4, 3, 0.7])
@pytest.mark.parametrize(("start_s", "end_s"), [(0, 4), (0, 14), (3, 17), (11, 25)])
def test_a_spell_of_another_speed_does_not_reach_the_timings(start_s, end_s, slowness):
    machine = MadeUpMachine(lambda now_s: slowness if start_s <= now_s < end_s else 1)

    seconds, spreads = machine.time(0.02, 0.1)

    assert seconds == pytest.approx([0.02, 0.1], rel=0.02)
    assert min(spreads) > 0.06  # twice the noise: the spell widens the range


def test_a_steady_machine_is_timed_no_longer_than_needed():
    machine = MadeUpMachine(lambda _: 1)

    seconds, spreads = machine.time(0.1)

    assert (seconds[0], spreads[0]) == pytest.approx((0.1, 0.03), abs=0.005)
    assert 15 <= machine.now_s < 19


def test_a_machine_that_never_settles_gives_its_median_and_a_wide_spread():
    machine = MadeUpMachine(lambda now_s: (1, 1.3, 1.6, 2, 2.5)[int(now_s) % 5])

    seconds, spreads = machine.time(0.05)

    assert seconds[0] == pytest.approx(0.05 * 1.3, rel=0.05)
    assert spreads[0] > 0.3
    assert 45 <= machine.now_s < 47


@pytest.mark.parametrize(("work_s", "slow_until_s", "repeats"), [(60, 0, 3), (6, 13, 4)])
def test_long_steps_need_only_three_that_agree(work_s, slow_until_s, repeats):
    machine = MadeUpMachine(lambda now_s: 1.5 if now_s < slow_until_s else 1)

    seconds, _ = machine.time(work_s, noise=0)

    assert (seconds, machine.repeats) == ([work_s], 1 + repeats)


def test_gradients_do_not_pile_up_to_be_freed_at_once():
    import torch

    from pycoll._tools.estimate import probe

    weight = torch.zeros(3, requires_grad=True)
    optimize = probe._optimizer_step([weight])
    for _ in range(2):
        before = weight.detach().clone()
        weight.sum().backward()
        assert weight.grad is None
        optimize()
        assert (weight < before).all()


@pytest.mark.usefixtures("_brief")
@pytest.mark.ranks(2)
def test_a_probe_grows_and_serves_estimates_of_any_depth(comm, shared_path, capsys):
    path = shared_path / "here.json"
    model = ["--hidden-size=32", "--num-attention-heads=2", "--vocab-size=64", "--seq-length=8"]
    command = ["estimate", "probe", *model, "--num-layers=2", "-o", str(path)]

    assert main([*command, "--strategies", "ddp"]) == 0
    comm.Barrier()
    first = load_probe(path)
    assert main(command) == 0
    comm.Barrier()
    second = load_probe(path)

    assert second.node.ranks == 2
    assert second.timings[:1] == first.timings
    assert [(t.shape.style, t.shape.heads) for t in second.timings[1:]] == [
        ("megatron", 2),
        ("megatron", 1),
    ]
    assert all(min(*t.forward_s.values(), *t.backward_s.values()) > 0 for t in second.timings)
    capsys.readouterr()
    run = ["--tokens=1M", "--global-batch-size=2", "--micro-batch-size=1", "--json"]
    assert main(["estimate", *model, "--num-layers=10", *run, "--probe", str(path)]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["basis"] for row in rows] == ["probed"] * 7


@pytest.mark.usefixtures("_brief")
def test_an_own_model_is_probed_and_estimated(tmp_path, monkeypatch, capsys):
    (tmp_path / "own_network.py").write_text(OWN_MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    probe = ["estimate", "probe", "-o", "own.json", "--micro-batch-size", "4", "--model"]

    assert main([*probe, "own_network:build"]) == 0

    (timing,) = load_probe(tmp_path / "own.json").own_timings
    assert (sorted(timing.tensors[:2]), timing.tensors[2]) == ([2, 64], 256)
    assert timing.ready_s == sorted(timing.ready_s)
    assert (timing.frozen_bytes, timing.saved_bytes) == (32 * 4, 4 * (8 + 32) * 4)

    (tmp_path / "list.csv").write_text(
        "name,probe,max_nodes,link_gbit_per_s,latency_us\nmine,own.json,2,10,20\n"
    )
    run = ["estimate", "--tokens=800", "--global-batch-size=8", "--machines=list.csv", "--model"]
    capsys.readouterr()
    assert main([*run, "own_network:build", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["steps"] == 100
    assert {row["strategy"] for row in result["rows"]} == {"ddp", "zero1", "zero2", "zero3"}

    kept = (tmp_path / "own.json").read_text()
    for command, message in [
        ([*run, "own_network:other"], "it has no probe of own_network:other"),
        ([*probe, "own_network:bare"], "Return (model, loss)"),
        ([*probe, "own_network:other"], "has no function 'other'"),
        ([*probe, "no_such_network:build"], "there is no module 'no_such_network'"),
        ([*probe, "own_network:build", "--dtype=bfloat16"], "but --dtype is bfloat16"),
    ]:
        assert main(command) == 1
        assert message in "".join(capsys.readouterr())
    assert (tmp_path / "own.json").read_text() == kept


@pytest.mark.usefixtures("_brief")
def test_the_probe_refuses_what_would_not_fit_or_not_belong(tmp_path, capsys):
    path = tmp_path / "probe.json"
    command = ["estimate", "probe", "-o", str(path), "--num-layers=1", "--vocab-size=8"]
    command += ["--num-attention-heads=2", "--seq-length=4", "--dtype=bfloat16"]

    assert main([*command, "--hidden-size=1048576"]) == 1
    assert "timing one layer needs" in capsys.readouterr().err
    assert main([*command, "--hidden-size=8", "--tp=3"]) == 1
    assert "--tp 3 does not divide" in capsys.readouterr().err
    assert main([*command, "--hidden-size=8", "--tp=1"]) == 0
    path.write_text(path.read_text().replace('"ranks": 1', '"ranks": 4'))
    assert main([*command, "--hidden-size=8"]) == 1
    assert "Choose another file" in capsys.readouterr().err
