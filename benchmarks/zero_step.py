"""Time a DeepSpeed ZeRO-1 step of the examples' GPT on gloo and on pycoll, in the same processes.

    mpiexec -n 2 python benchmarks/zero_step.py --speedup 1
    python benchmarks/wire.py --topology 3x3 -- python benchmarks/zero_step.py \\
        --rounds 2 --steps 3 --speedup 1.5 --share 0.7

A step lasts from a barrier until the slowest rank is done. The backends take turns, and each
figure is the median of all its steps. To find the share of communication, all ranks also train
at once without any; each then updates the whole model, so that the share is understated.
"""

from __future__ import annotations

import argparse
import os
import runpy
import statistics
import sys
import time
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
from mpi4py import MPI

from pycoll.integrations.deepspeed import initialize

GPT = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "gpt.py"))
CONTEXT, MICRO_BATCH, WARM_UP_STEPS = 64, 4, 1
WORLD = MPI.COMM_WORLD


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=4, help="turns that each backend gets")
    parser.add_argument("--steps", type=int, default=25, help="timed steps in each turn")
    parser.add_argument("--speedup", type=float, default=0, help="fail below this gloo/pycoll")
    parser.add_argument("--share", type=float, default=0, help="fail if gloo communicates less")
    return parser.parse_args()


def wait_for_all() -> None:
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(1e-4)  # leave the cores to ranks that still work


def connect_gloo_store() -> dist.Store:
    address = os.environ.get("MASTER_ADDR", "127.0.0.1")
    if address == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if WORLD.rank > 0:
        return dist.TCPStore(address, WORLD.bcast(None))
    store = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False)
    WORLD.bcast(store.port)
    return store


def take_turn(
    contender: str, store: dist.Store, args: argparse.Namespace
) -> tuple[list[float], float]:
    """Return the seconds of each step, and this rank's last loss."""
    config = {
        "train_micro_batch_size_per_gpu": MICRO_BATCH,
        "zero_optimization": {"stage": 1},
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "torch_adam": True}},
    }
    if contender == "pycoll":
        config["pycoll"] = {}
    elif contender == "gloo":
        dist.init_process_group("gloo", store=store, rank=WORLD.rank, world_size=WORLD.size)
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    torch.manual_seed(0)
    model = GPT["build_gpt"](args.layers, args.width, CONTEXT)
    engine, *_ = initialize(model=model, model_parameters=model.parameters(), config=config)
    batches = GPT["batches"](Path(__file__).read_bytes(), MICRO_BATCH, CONTEXT, WORLD.rank)
    seconds = []
    for _ in range(WARM_UP_STEPS + args.steps):
        inputs, targets = next(batches)
        wait_for_all()
        started = time.perf_counter()
        loss = GPT["next_byte_loss"](engine(inputs), targets)
        engine.backward(loss)
        engine.step()
        seconds.append(time.perf_counter() - started)
    wait_for_all()
    engine.destroy()
    deepspeed.comm.destroy_process_group()
    deepspeed.comm.comm.cdb = None
    slowest = [max(step) for step in zip(*WORLD.allgather(seconds))]
    return slowest[WARM_UP_STEPS:], loss.item()


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 1)))
    store = connect_gloo_store()
    seconds: dict[str, list[float]] = {"pycoll": [], "gloo": [], "no communication": []}
    losses = {}
    for turn in range(args.rounds):
        for contender, steps in seconds.items():
            timed, losses[contender] = take_turn(
                contender, dist.PrefixStore(str(turn), store), args
            )
            steps += timed
            if WORLD.rank == 0:
                print(f"round {turn + 1} of {args.rounds}: {contender}", file=sys.stderr)

    median = {contender: statistics.median(steps) for contender, steps in seconds.items()}
    speedup = median["gloo"] / median["pycoll"]
    share = 1 - median["no communication"] / median["gloo"]
    gap = WORLD.allreduce(abs(losses["pycoll"] - losses["gloo"]), op=MPI.MAX)
    if WORLD.rank == 0:
        for contender, steps in seconds.items():
            low, high = 1e3 * min(steps), 1e3 * max(steps)
            print(f"{contender:17}{1e3 * median[contender]:8.1f} ms  ({low:.1f} to {high:.1f})")
        print(f"gloo / pycoll: {speedup:.2f} (target {args.speedup or 'none'})")
        print(f"communication: at least {share:.0%} of gloo's step; losses differ by {gap:.1e}")
    enough_communication = not args.share or share >= args.share
    return 0 if speedup >= args.speedup and enough_communication and gap < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
