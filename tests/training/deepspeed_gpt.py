"""The examples' GPT under DeepSpeed, with the same samples however many ranks share them."""

import contextlib
import importlib
import itertools
import runpy

import deepspeed
import torch
import torch.distributed as dist

from harness import ROOT
from pycoll.integrations.deepspeed import init_distributed, initialize
from training.backends import stopping_afterwards

STEPS, CONTEXT, MICRO_BATCH, GLOBAL_BATCH = 4, 16, 2, 8
ADAM = {"lr": 3e-3, "eps": 1e-4, "weight_decay": 0.0}

gpt = runpy.run_path(str(ROOT / "examples" / "gpt.py"))
next_byte_loss = gpt["next_byte_loss"]
INPUTS, TARGETS = next(gpt["batches"]((ROOT / "LICENSE").read_bytes(), GLOBAL_BATCH, CONTEXT, 0))

# The runs on gloo, too, can do without the minute that this takes to compile.
importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None


@contextlib.contextmanager
def session():
    with stopping_afterwards():
        try:
            yield
        finally:
            if dist.is_initialized() and deepspeed.comm.is_initialized():
                deepspeed.comm.destroy_process_group()
            deepspeed.comm.comm.cdb = None


def make_config(stage=0, bf16=False, block=None):
    config = {
        "train_batch_size": GLOBAL_BATCH,
        "train_micro_batch_size_per_gpu": MICRO_BATCH,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": bf16},
        "optimizer": {"type": "AdamW", "params": {**ADAM, "torch_adam": True}},
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 20_000,
            "stage3_param_persistence_threshold": 100,
        },
    }
    return config if block is None else {**config, "pycoll": block}


def make_model(seed=0):
    torch.manual_seed(seed)
    return gpt["build_gpt"](layers=2, width=32, context=CONTEXT)


def make_engine(config, stages=1, seed=0):
    model = make_model(seed)
    if stages > 1:
        init_distributed(config)
        model = deepspeed.PipelineModule(
            list(model), stages, loss_fn=next_byte_loss, partition_method="uniform"
        )
    return initialize(model=model, model_parameters=model.parameters(), config=config)[0]


def step(engine):
    """Take one step on a fixed batch. Return its mean loss, on every rank."""
    pipeline = isinstance(engine, deepspeed.PipelineEngine)
    rank = engine.grid.get_data_parallel_rank() if pipeline else dist.get_rank()
    inputs, targets = (x.chunk(engine.dp_world_size)[rank] for x in (INPUTS, TARGETS))
    micro_batches = list(zip(inputs.split(MICRO_BATCH), targets.split(MICRO_BATCH)))
    if pipeline:
        return engine.train_batch(itertools.cycle(micro_batches)).item()
    total = torch.zeros((), dtype=torch.float64)
    for inputs, targets in micro_batches:
        loss = next_byte_loss(engine(inputs), targets)
        engine.backward(loss)
        engine.step()
        total += loss.item()
    dist.all_reduce(total)
    return total.item() * MICRO_BATCH / GLOBAL_BATCH


def train(engine):
    return [step(engine) for _ in range(STEPS)]
