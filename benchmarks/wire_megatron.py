"""Time a step of Megatron-LM's own pretrain_gpt.py on the wire testbed, on pycoll and on gloo.

    python benchmarks/wire_megatron.py MEGATRON_LM_FOLDER

Every node is a data-parallel rank, and the times are those that Megatron logs. Target: 2.5 times
as fast as gloo on a 3x3 torus, at a link rate where communication is at least 70% of gloo's step.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import statistics
import sys
from pathlib import Path

from wire import Testbed

from pycoll._output import format_seconds, format_table
from pycoll._tools.cli._common import positive_int

SPEEDUP, COMMUNICATION, LOSS_TOLERANCE = 2.5, 0.7, 1e-5
WARM_UP_STEPS = 2
FLAGS = """
    --num-layers 4 --num-attention-heads 4 --seq-length 32 --max-position-embeddings 32
    --micro-batch-size 1 --lr 1e-4 --log-interval 1 --timing-log-level 1 --eval-iters 0
    --eval-interval 1000 --num-workers 0 --mock-data --tokenizer-type NullTokenizer
    --vocab-size 255 --transformer-impl local --no-gradient-accumulation-fusion
    --no-persist-layer-norm --no-one-logger --distributed-backend gloo
"""
LOGGED = {
    "step_ms": r"elapsed time per iteration \(ms\): ([\d.]+)",
    "communication_ms": r"all-grads-sync \.+: \(([\d.]+),",  # of the rank that waited least
    "loss": r"lm loss: (\S+)",
}


def run_on_gloo(words: list[str]) -> None:
    """Give the program what torchrun would, and the same stand-in for CUDA as `pycoll run` does."""
    import pycoll.integrations.megatron

    for name, suffix in {"RANK": "RANK", "WORLD_SIZE": "SIZE", "LOCAL_RANK": "LOCAL_RANK"}.items():
        os.environ[name] = os.environ[f"OMPI_COMM_WORLD_{suffix}"]
    sys.argv, sys.path[0] = words, os.path.dirname(words[0])
    pycoll.integrations.megatron.enable()
    runpy.run_path(words[0], run_name="__main__")


def train(
    testbed: Testbed, launcher: list[str], args: argparse.Namespace
) -> dict[str, list[float]]:
    steps = WARM_UP_STEPS + args.steps
    command = [sys.executable, *launcher, args.folder.resolve() / "pretrain_gpt.py", *FLAGS.split()]
    command += ["--hidden-size", str(args.width), "--train-iters", str(steps)]
    variables = {"OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}
    log = testbed.run(command, timeout_s=1800, env=variables).stdout
    figures = {name: list(map(float, re.findall(pattern, log))) for name, pattern in LOGGED.items()}
    if any(len(values) != steps for values in figures.values()):
        sys.exit(f"{log}\nThis log lacks the times or the losses of {steps} steps.")
    return figures


def main() -> int:
    if sys.argv[1:2] == ["--on-gloo"]:
        run_on_gloo(sys.argv[2:])
        return 0
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help="a Megatron-LM core_v0.16.1 that is ready to run")
    add("--topology", default="3x3")
    add("--mbit", type=float, default=40)
    add("--width", type=positive_int, default=256, help="the model's hidden size (default: 256)")
    add("--steps", type=positive_int, default=4, help="timed; the median counts (default: 4)")
    args = parser.parse_args()
    if not (args.folder / "pretrain_gpt.py").is_file():
        parser.error(f"there is no pretrain_gpt.py in {args.folder}")

    runs = {}
    launchers = {"pycoll": ["-m", "pycoll", "run"], "gloo": [__file__, "--on-gloo"]}
    with Testbed(args.topology, mbit=args.mbit) as testbed:
        for name, launcher in launchers.items():
            print(f"training on {name}", file=sys.stderr)
            runs[name] = train(testbed, launcher, args)

    rows, step_s, share = [], {}, {}
    for name, run in runs.items():
        step_s[name] = 1e-3 * statistics.median(run["step_ms"][WARM_UP_STEPS:])
        communication_s = 1e-3 * statistics.median(run["communication_ms"][WARM_UP_STEPS:])
        share[name] = communication_s / step_s[name]
        rows.append([name, format_seconds(step_s[name]), f"{share[name]:.0%}"])
    print(f"Measured on {args.topology} at {args.mbit:g} Mbit/s")
    print(format_table(["", "step", "communication"], rows, left=1))
    speedup = step_s["gloo"] / step_s["pycoll"]
    apart = max(abs(a - b) for a, b in zip(runs["gloo"]["loss"], runs["pycoll"]["loss"]))
    print(f"{speedup:.2f}x as fast (target {SPEEDUP}x); the losses differ by at most {apart:.1g}")
    met = speedup >= SPEEDUP and share["gloo"] >= COMMUNICATION and apart <= LOSS_TOLERANCE
    print("All targets met." if met else "Below target.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
