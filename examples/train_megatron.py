"""Train a small byte-level GPT on a text file with megatron-core, on CPUs.

mpiexec -n 4 python examples/train_megatron.py --tensor-parallel 2 --pipeline-parallel 2

Ranks that are left over after tensor and pipeline parallelism work on other data.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

import pycoll.integrations.megatron


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    add = parser.add_argument
    add("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    # The long names are Megatron-LM's, so that a job from `pycoll estimate` can run this too.
    add("--steps", "--train-iters", type=int, default=200)
    add("--layers", "--num-layers", type=int, default=2)
    add("--width", "--hidden-size", type=int, default=128)
    add("--heads", "--num-attention-heads", type=int, default=4)
    add("--context", "--seq-length", type=int, default=64)
    add("--tensor-parallel", "--tensor-model-parallel-size", type=int, default=1)
    add("--pipeline-parallel", "--pipeline-model-parallel-size", type=int, default=1)
    add("--micro-batch-size", type=int, default=4)
    add("--global-batch-size", type=int, help="default: two micro-batches for each copy")
    add("--lr", type=float, default=2e-3)
    args, others = parser.parse_known_args(words)
    if others:
        print(f"ignoring {' '.join(others)}", file=sys.stderr)
    if not args.text.is_file() or args.text.stat().st_size <= args.context:
        parser.error(f"--text must be a file of more than {args.context} bytes, not {args.text}")
    return args


def build_model(args: argparse.Namespace, **options: Any) -> DistributedDataParallel:
    config = TransformerConfig(
        num_layers=args.layers,
        hidden_size=args.width,
        num_attention_heads=args.heads,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        tensor_model_parallel_size=args.tensor_parallel,
        pipeline_model_parallel_size=args.pipeline_parallel,
        pipeline_dtype=torch.float32,
        use_cpu_initialization=True,
        finalize_model_grads_func=finalize_model_grads,
        **options,
    )
    gpt = GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
        vocab_size=256,
        max_sequence_length=args.context,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    )
    overlap = DistributedDataParallelConfig(
        use_distributed_optimizer=True, overlap_grad_reduce=True
    )
    model = DistributedDataParallel(config, overlap, gpt)
    config.no_sync_func = model.no_sync
    return model


def windows(args: argparse.Namespace) -> Iterator[torch.Tensor]:
    """Yield random pieces of the text: the same on all ranks that share a copy of the model."""
    text = torch.frombuffer(bytearray(args.text.read_bytes()), dtype=torch.uint8)
    generator = torch.Generator().manual_seed(parallel_state.get_data_parallel_rank())
    while True:
        starts = torch.randint(
            len(text) - args.context, (args.micro_batch_size, 1), generator=generator
        )
        yield text[starts + torch.arange(args.context + 1)].long()


def forward_step(
    batches: Iterator[torch.Tensor], model: torch.nn.Module
) -> tuple[torch.Tensor, Callable]:
    window = next(batches)
    positions = torch.arange(window.shape[1] - 1).expand(len(window), -1)
    output = model(window[:, :-1], positions, None, labels=window[:, 1:].contiguous())
    return output, lambda losses: (losses.mean(), {"loss": losses.mean().item()})


def train(model: DistributedDataParallel, args: argparse.Namespace) -> Iterator[float]:
    """Take one step after another, and yield each one's loss."""
    optimizer = get_megatron_optimizer(
        OptimizerConfig(lr=args.lr, use_distributed_optimizer=True), [model]
    )
    batches = windows(args)
    samples = args.micro_batch_size * parallel_state.get_data_parallel_world_size()
    micro_batches = args.global_batch_size // samples if args.global_batch_size else 2
    while True:
        model.zero_grad_buffer()
        optimizer.zero_grad()
        results = get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=batches,
            model=model,
            num_microbatches=micro_batches,
            seq_length=args.context,
            micro_batch_size=args.micro_batch_size,
        )
        optimizer.step()
        yield sum(result["loss"] for result in results) / micro_batches


def main() -> None:
    args = parse_arguments()
    pycoll.integrations.megatron.enable()
    dist.init_process_group("pycoll")
    parallel_state.initialize_model_parallel(args.tensor_parallel, args.pipeline_parallel)
    model_parallel_cuda_manual_seed(parallel_state.get_pipeline_model_parallel_rank())

    steps = train(build_model(args), args)
    started = time.perf_counter()
    for step, loss in zip(range(1, args.steps + 1), steps):
        # Only the last pipeline stage knows the loss.
        if dist.get_rank() == dist.get_world_size() - 1 and (
            step in (1, args.steps) or step % 20 == 0
        ):
            elapsed_s = time.perf_counter() - started
            print(f"step {step:4}  loss {loss:.4f}  {elapsed_s:6.1f} s", flush=True)
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
