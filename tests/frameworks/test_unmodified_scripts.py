"""`pycoll run` puts scripts that were written for GPUs, and never name pycoll, on pycoll."""

import json
import re
import sys

import pytest

import pycoll
from harness import require

ENV = {"TORCHDYNAMO_DISABLE": "1", "HF_HUB_OFFLINE": "1"}

# Appended to each script, once its own work is done.
REPORT = """
import json
from training.backends import engine_bytes, pycoll_group
report = {"losses": losses, "bytes": engine_bytes(), "topology": str(pycoll_group().topology)}
if torch.distributed.get_rank() == torch.distributed.get_world_size() - 1:
    print("report", json.dumps(report), flush=True)
"""

DEEPSPEED_PIPELINE = """
import argparse, itertools, deepspeed, torch

args = deepspeed.add_config_arguments(argparse.ArgumentParser()).parse_args()
deepspeed.init_distributed(dist_backend="nccl")
torch.manual_seed(0)
layers = [torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64)]
model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=torch.nn.functional.mse_loss)
engine, *_ = deepspeed.initialize(args=args, model=model, model_parameters=model.parameters())
batches = itertools.repeat((torch.randn(2, 64), torch.randn(2, 64)))
losses = [engine.train_batch(batches).item() for _ in range(4)]
"""

TRAINER = """
import sys, torch
from training.trainer import SAMPLES, train_with_trainer

for deepspeed_config in (None, sys.argv[-1]):
    losses, seen = train_with_trainer(deepspeed_config, "output")
    assert len(seen) == SAMPLES // 2, seen
"""

MEGATRON = """
import os, torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.distributed.init_process_group(
    "nccl", rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
)
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
tensor_parallel.model_parallel_cuda_manual_seed(1)
config = TransformerConfig(
    num_layers=2, hidden_size=32, num_attention_heads=4, tensor_model_parallel_size=2
)
model = GPTModel(config, get_gpt_layer_local_spec(), 64, 16).to(torch.device("cuda"))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
tokens = torch.arange(16, device="cuda").repeat(4, 1)
losses = []
for _ in range(4):
    optimizer.zero_grad()
    loss = model(tokens, tokens, None, labels=(tokens + 1).cuda()).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
"""

CONFIG = {
    "pycoll": {"topology": "2"},
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 4,
    "optimizer": {"type": "AdamW", "params": {"lr": 3e-3, "torch_adam": True}},
}


@pytest.mark.parametrize(
    ("module", "script", "extra_config"),
    [
        ("deepspeed", DEEPSPEED_PIPELINE, {}),
        ("transformers", TRAINER, {"zero_optimization": {"stage": 3}}),
        ("megatron", MEGATRON, None),
    ],
    ids=["deepspeed", "trainer", "megatron"],
)
def test_the_script_trains_on_pycoll(launch, tmp_path, module, script, extra_config):
    require(module=module)
    (tmp_path / "train.py").write_text(script + REPORT)
    command = [sys.executable, "-m", "pycoll", "run", "train.py"]
    if extra_config is not None:
        (tmp_path / "config.json").write_text(json.dumps({**CONFIG, **extra_config}))
        command += ["--deepspeed_config", "config.json"]

    result = launch(2, command, env=ENV, cwd=tmp_path, timeout_s=180)

    assert result.returncode == 0, result.output
    report = json.loads(re.search(r"report (\{.*\})", result.stdout)[1])
    assert report["losses"][-1] < report["losses"][0]
    assert report["bytes"] > 20_000
    assert result.stderr.count('replacing the backend "nccl"') == int('"nccl"' in script)
    if extra_config is not None:  # communication had begun before the config was read
        assert pycoll.Topology.parse(report["topology"]) == pycoll.Topology((2,))
