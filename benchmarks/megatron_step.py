"""Time a megatron-core GPT's step with tensor parallelism, and with experts, on two ranks.

    python benchmarks/megatron_step.py [--other FOLDER]

pycoll, gloo and another installed pycoll, such as an earlier release, get a launch each in every
round. A step's time is the slower rank's, and the median over all rounds counts.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "train_megatron.py"
RANKS, LAYERS, WARM_UP_STEPS, LOSS_TOLERANCE, TIMEOUT_S = 2, 4, 3, 1e-4, 1800
LAYOUTS: dict[str, dict[str, Any]] = {
    "tensor parallel": {},
    "experts": {
        "expert_model_parallel_size": RANKS,
        "add_bias_linear": False,
        "num_moe_experts": 2 * RANKS,
        "moe_token_dispatcher_type": "alltoall",
    },
}


def train(layout: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    import torch
    import torch.distributed as dist
    from megatron.core import parallel_state

    example = argparse.Namespace(**runpy.run_path(str(EXAMPLE)))
    experts = layout.get("expert_model_parallel_size", 1)
    flags = f"--layers {LAYERS} --width {args.width} --tensor-parallel {RANKS // experts}"
    sizes = example.parse_arguments(flags.split())
    parallel_state.initialize_model_parallel(RANKS // experts, expert_model_parallel_size=experts)
    example.model_parallel_cuda_manual_seed(0)
    steps = example.train(example.build_model(sizes, **layout), sizes)
    seconds = []
    for _ in range(WARM_UP_STEPS + args.steps):
        dist.barrier()
        started = time.perf_counter()
        loss = next(steps)
        seconds.append(time.perf_counter() - started)
    slowest = torch.tensor(seconds[WARM_UP_STEPS:], dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    parallel_state.destroy_model_parallel()
    return {"seconds": slowest.tolist(), "loss": loss}


def run_rank(args: argparse.Namespace) -> None:
    import torch.distributed as dist
    from mpi4py import MPI

    import pycoll.integrations.megatron

    pycoll.integrations.megatron.enable()
    store, rank = f"file://{args.result}.store", MPI.COMM_WORLD.rank
    dist.init_process_group(args.backend, store, rank=rank, world_size=RANKS)
    runs = {name: train(layout, args) for name, layout in LAYOUTS.items()}
    if rank == 0:
        args.result.write_text(json.dumps(runs))
    dist.destroy_process_group()


def launch(backend: str, folder: Path | None) -> dict[str, Any]:
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TORCHDYNAMO_DISABLE": "1"}
    variables |= {"PYTHONWARNINGS": "ignore"} | ({"PYTHONPATH": str(folder)} if folder else {})
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        command = ["mpiexec", "-n", str(RANKS), sys.executable, __file__, *sys.argv[1:]]
        command += ["--backend", backend, "--result", str(result)]
        subprocess.run(command, env={**os.environ, **variables}, check=True, timeout=TIMEOUT_S)
        return json.loads(result.read_text())


def summarise(launches: dict[str, list[dict[str, Any]]]) -> bool:
    """Whether all contenders reached the same losses."""
    from pycoll._output import format_seconds, format_table

    rows, apart = [], 0.0
    for layout in LAYOUTS:
        step_s = {}
        for name, runs in launches.items():
            step_s[name] = statistics.median(s for run in runs for s in run[layout]["seconds"])
            each = sorted(statistics.median(run[layout]["seconds"]) for run in runs)
            times = map(format_seconds, (step_s[name], each[0], each[-1]))
            rows.append([layout, name, *times, f"{step_s[name] / step_s['pycoll']:.2f}x"])
        losses = [run[layout]["loss"] for runs in launches.values() for run in runs]
        apart = max(apart, max(losses) - min(losses))
    header = ["measured", "backend", "step", "best launch", "worst launch", "over pycoll's"]
    print(format_table(header, rows, left=2))
    print(f"The last losses differ by at most {apart:.1g}.")
    return apart <= LOSS_TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--other", type=Path, help="a folder that `pip install --target` put another pycoll in")
    add("--width", type=int, default=128, help="the model's hidden size (default: 128)")
    add("--steps", type=int, default=20, help="timed in each launch (default: 20)")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--backend", help=argparse.SUPPRESS)
    add("--result", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.width, args.steps, args.rounds) < 1:
        parser.error("--width, --steps and --rounds must be 1 or more")
    if args.other and not (args.other / "pycoll").is_dir():
        parser.error(f"there is no package pycoll in {args.other}")
    if args.result:
        run_rank(args)
        return 0

    contenders = {"pycoll": ("pycoll", None), "gloo": ("gloo", None)}
    if args.other:
        contenders["other pycoll"] = ("pycoll", args.other.resolve())
    launches: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for turn in range(args.rounds):
        for name, contender in contenders.items():
            print(f"round {turn + 1} of {args.rounds}: {name}", file=sys.stderr)
            launches[name].append(launch(*contender))
    return 0 if summarise(launches) else 1


if __name__ == "__main__":
    sys.exit(main())
