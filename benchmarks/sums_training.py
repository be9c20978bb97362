"""Train the examples' GPT under DeepSpeed with each setting of `sums`, and compare the losses.

    mpiexec -n 4 python benchmarks/sums_training.py reproducible
    mpiexec -n 4 python benchmarks/sums_training.py narrow

Targets. reproducible: the same 50 losses, bit for bit, on three topologies and with two bucket
sizes, where accurate's differ. narrow: after 300 steps, a loss within those of three seeds of
accurate. That loss is the trained model's on one fixed batch.
"""

from __future__ import annotations

import argparse
import itertools
import runpy
import sys
from pathlib import Path

import deepspeed
import torch
from mpi4py import MPI

from pycoll.integrations.deepspeed import initialize

ROOT = Path(__file__).resolve().parents[1]
GPT = runpy.run_path(str(ROOT / "examples" / "gpt.py"))
TEXT = (ROOT / "LICENSE").read_bytes()
LAYERS, CONTEXT, MICRO_BATCH = 2, 64, 2
WORLD = MPI.COMM_WORLD


def report(line: str) -> None:
    if WORLD.rank == 0:
        print(line, flush=True)


def train(
    sums: str, topology: str, width: int, steps: int, *, bucket: int = 1 << 20, seed: int = 0
) -> list[float]:
    """Rank 0's loss in each step, and then the loss on the fixed batch."""
    config = {
        "pycoll": {"sums": sums, "topology": topology},
        "train_micro_batch_size_per_gpu": MICRO_BATCH,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 1, "reduce_bucket_size": bucket},
        "optimizer": {"type": "AdamW", "params": {"lr": 3e-3, "torch_adam": True}},
    }
    torch.manual_seed(seed)
    model = GPT["build_gpt"](LAYERS, width, CONTEXT)
    engine, *_ = initialize(model=model, model_parameters=model.parameters(), config=config)
    batches = GPT["batches"](TEXT, MICRO_BATCH, CONTEXT, seed * WORLD.size + WORLD.rank)
    losses = []
    for inputs, targets in itertools.islice(batches, steps):
        loss = GPT["next_byte_loss"](engine(inputs), targets)
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    inputs, targets = next(GPT["batches"](TEXT, 64, CONTEXT, 1 << 20))
    with torch.no_grad():
        losses.append(GPT["next_byte_loss"](model(inputs), targets).item())
    engine.destroy()
    deepspeed.comm.destroy_process_group()
    deepspeed.comm.comm.cdb = None
    return list(WORLD.bcast(losses))


def repeats(width: int, steps: int) -> bool:
    different = {}
    for sums in ("reproducible", "accurate"):
        runs = set()
        for topology, bucket in itertools.product(("4", "2x2:mesh", "2"), (20_000, 1 << 20)):
            losses = train(sums, topology, width, steps, bucket=bucket)
            report(f"{sums} on {topology}, buckets of {bucket}: {losses[-1].hex()}")
            runs.add(tuple(losses))
        different[sums] = len(runs)
        report(f"{sums}: {len(runs)} different series of losses in 6 runs")
    return different["reproducible"] == 1 < different["accurate"]


def converges(width: int, steps: int) -> bool:
    accurate = [train("accurate", "4", width, steps, seed=seed)[-1] for seed in range(3)]
    report(f"accurate, seeds 0 to 2: {', '.join(f'{loss:.4f}' for loss in accurate)}")
    seed = accurate.index(sorted(accurate)[1])  # the others' own losses are the range's ends
    narrow = train("narrow", "4", width, steps, seed=seed)[-1]
    report(f"narrow, seed {seed}: {narrow:.4f}")
    return narrow != accurate[seed] and min(accurate) <= narrow <= max(accurate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sums", choices=["reproducible", "narrow"])
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    if WORLD.size != 4:
        parser.error(f"run this on 4 ranks, not {WORLD.size}")
    torch.set_num_threads(1)
    if args.sums == "narrow":
        return 0 if converges(args.width, args.steps or 300) else 1
    return 0 if repeats(args.width, args.steps or 50) else 1


if __name__ == "__main__":
    sys.exit(main())
