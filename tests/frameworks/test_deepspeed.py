"""DeepSpeed trains on pycoll as it does on gloo, and its config chooses between them."""

import argparse
import importlib
import json
import re
import runpy
import sys

import pytest

import pycoll
from harness import ROOT, require

require(module="deepspeed")

# The integration changes DeepSpeed for good; these variables also get it ranks of its own.
ENV = {"DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1", "HF_HUB_OFFLINE": "1"}
FLOAT32, BFLOAT16 = {"abs": 1e-5}, {"rel": 2**-8}
on_two_ranks = pytest.mark.ranks(2, env=ENV)


def case(ranks, name, *values):
    return pytest.param(*values, id=f"{ranks}-{name}", marks=pytest.mark.ranks(ranks, env=ENV))


@pytest.fixture
def gpt():
    return importlib.import_module("training.deepspeed_gpt")


@pytest.fixture
def backends():
    return importlib.import_module("training.backends")


@pytest.mark.parametrize(
    ("stage", "stages", "bf16", "block"),
    [
        *(case(n, f"zero{stage}", stage, 1, False, {}) for n in (2, 4) for stage in range(4)),
        *(case(2, f"zero{stage}-bf16", stage, 1, True, {}) for stage in range(4)),
        case(4, "zero2-bf16", 2, 1, True, {}),
        case(4, "zero3-torus", 3, 1, False, {"topology": "2x2", "algorithm": "torus"}),
        case(2, "pipeline", 0, 2, False, {}),
        case(2, "pipeline-bf16", 0, 2, True, {}),
        case(4, "pipeline-zero1-torus", 1, 2, False, {"topology": "2x2"}),
    ],
)
def test_losses_match_gloo(comm, shared_path, gpt, backends, stage, stages, bf16, block):
    with gpt.session():
        backends.start_gloo(comm, shared_path)
        expected = gpt.train(gpt.make_engine(gpt.make_config(stage, bf16), stages))
    with gpt.session():
        engine = gpt.make_engine(gpt.make_config(stage, bf16, block), stages)
        before = backends.engine_bytes()
        losses = gpt.train(engine)
        carried = backends.engine_bytes() - before
        if "topology" in block:
            assert backends.pycoll_group().topology == pycoll.Topology((2, 2))

    assert losses == pytest.approx(expected, **(BFLOAT16 if bf16 else FLOAT32))
    assert losses[-1] < losses[0] - 0.1
    # At the least, each step moves every gradient, or what passes between two stages.
    parameters = sum(p.numel() for p in gpt.make_model().parameters())
    values = parameters if stages == 1 else gpt.GLOBAL_BATCH * gpt.CONTEXT * 32
    assert carried >= gpt.STEPS * values * (2 if bf16 else 4)


@pytest.mark.parametrize(
    ("stage", "stages", "bf16"),
    [
        *(case(2, f"zero{stage}", stage, 1, False) for stage in range(4)),
        case(2, "zero2-bf16", 2, 1, True),
        case(2, "pipeline", 0, 2, False),
        case(2, "pipeline-zero1-bf16", 1, 2, True),
    ],
)
def test_a_resumed_run_continues_where_it_stopped(shared_path, gpt, stage, stages, bf16):
    config = gpt.make_config(stage, bf16, block={})
    with gpt.session():
        engine = gpt.make_engine(config, stages)
        gpt.step(engine)
        engine.save_checkpoint(str(shared_path))
        expected = [gpt.step(engine), gpt.step(engine)]
    with gpt.session():
        engine = gpt.make_engine(config, stages, seed=1)
        engine.load_checkpoint(str(shared_path))
        assert [gpt.step(engine), gpt.step(engine)] == expected


@on_two_ranks
@pytest.mark.parametrize("form", ["path", "text", "config_params", "args"])
def test_the_block_is_found_however_the_config_is_passed(tmp_path, gpt, backends, form):
    config = gpt.make_config(block={"topology": "2", "timeout": 90})
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config))
    args = argparse.Namespace(deepspeed_config=str(path) if form == "args" else None)
    keywords = {
        "path": {"config": path},
        "text": {"config": str(path)},
        "config_params": {"config_params": config},
        "args": {},
    }[form]
    with gpt.session():
        gpt.initialize(args, gpt.make_model(), **keywords)
        assert backends.pycoll_group().topology == pycoll.Topology((2,))


@on_two_ranks
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"pycoll": {"topolgy": "2"}}, "'topolgy'. Did you mean 'topology'"),
        ({"pycoll": {"timeout": "soon"}}, "'timeout' must be .* not 'soon'"),
        ({"pycoll": {"algorithm": "tours"}}, "tours"),
        ({"pycoll": {"topology": "3x5"}}, "15"),
        ({"pycoll": {"profile": "missing.json"}}, "missing.json"),
        ({"pycoll": True}, "is True, not a block"),
        ({"PyCol": {}}, '"PyCol" in the DeepSpeed config selects no backend'),
        ({"communication_backend_name": "pycoll"}, "selects no backend"),
        ({"zero_optimization": {"pycoll": {}}}, 'inside "zero_optimization"'),
    ],
    ids=str,
)
def test_a_mistake_in_the_config_is_an_error(gpt, entries, message):
    with gpt.session(), pytest.raises((ValueError, OSError), match=message):
        gpt.make_engine({**gpt.make_config(), **entries})


@on_two_ranks
def test_the_block_is_refused_while_gloo_runs(comm, shared_path, gpt, backends):
    with gpt.session():
        backends.start_gloo(comm, shared_path)
        with pytest.raises(pycoll.Error, match="already running on gloo"):
            gpt.make_engine(gpt.make_config(block={}))


@on_two_ranks
def test_open_mpi_may_number_local_ranks_in_another_order(comm, gpt, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", str(1 - comm.rank))
    with gpt.session():
        assert gpt.make_engine(gpt.make_config(block={})).local_rank == comm.rank


@on_two_ranks
def test_trainer_shares_out_the_samples_and_matches_gloo(comm, shared_path, gpt, backends):
    require(module="transformers")
    from training.trainer import SAMPLES, train_with_trainer

    results = {}
    for name, block in [("pycoll", {"topology": "2"}), ("gloo", None)]:
        config = gpt.make_config(stage=2, block=block)
        config.update(train_batch_size="auto", gradient_accumulation_steps="auto")
        with gpt.session():
            if block is None:
                backends.start_gloo(comm, shared_path)
            gpt.init_distributed(config)
            results[name], seen = train_with_trainer(config, shared_path / name)
            assert sorted(comm.allreduce(seen)) == list(range(SAMPLES))
            assert block is None or backends.engine_bytes() > 100_000
    assert len(results["pycoll"]) == 4
    assert results["pycoll"] == pytest.approx(results["gloo"], **FLOAT32)


@on_two_ranks
def test_the_example_learns_and_resumes(comm, shared_path, gpt, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    for steps in ("20", "21"):
        options = ["--steps", steps, "--width", "32", "--checkpoints", str(shared_path)]
        monkeypatch.setattr(sys, "argv", ["train_deepspeed.py", *options])
        with gpt.session():
            runpy.run_path(str(ROOT / "examples" / "train_deepspeed.py"), run_name="__main__")

    output = comm.bcast(capsys.readouterr().out)
    losses = {int(n): float(loss) for n, loss in re.findall(r"step +(\d+) +loss (\S+)", output)}
    assert "2 ranks of pycoll" in output
    assert list(losses) == [1, 20, 21]
    assert max(losses[20], losses[21]) < losses[1] - 1


def test_aggregators_serve_and_leave_the_training_to_the_others(launch, tmp_path):
    config = json.loads((ROOT / "examples" / "deepspeed_config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "pycoll": {"aggregators": 1}}))
    options = ["--config", tmp_path / "config.json", "--steps", "20", "--width", "32"]

    result = launch(3, [ROOT / "examples" / "train_deepspeed.py", *options], env=ENV)

    assert result.returncode == 0, result.output
    assert "2 ranks of pycoll" in result.stdout
    first, last = map(float, re.findall(r"step +\d+ +loss (\S+)", result.stdout))
    assert last < first - 1
