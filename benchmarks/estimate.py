"""Predict first, then really train, and compare.

    python benchmarks/estimate.py                      # everything
    python benchmarks/estimate.py --folder out node    # or in parts; see --help
    python benchmarks/estimate.py unseen unseen-wire report

Each part probes, tunes, writes down what `pycoll estimate` predicts, and only then trains every
row of that ranking. Two ranks of one thread run on one node, or on two hosts of the wire testbed.
The estimator was developed against the first three parts. Never adjust it to suit the others.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wire

from pycoll._output import format_table

MBIT = {"node": None, "fast": 2000, "slow": 500, "unseen": None, "unseen-wire": 1000}
RUNS, STEPS = 4, 4
# By default an idle link saves up 4 ms of credit, enough to pass an activation for nothing.
wire.BURST_S = 0.0003
PYCOLL = [sys.executable, "-m", "pycoll"]


def gpt2(layers: int, width: int) -> dict[str, Any]:
    return {
        **{"model_type": "gpt2", "n_layer": layers, "n_embd": width, "n_head": width // 64},
        **{"vocab_size": 2048, "n_positions": 128, "bos_token_id": 0, "eos_token_id": 0},
        **{"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
        **{"activation_function": "gelu", "tie_word_embeddings": True},
    }


def llama(layers: int, width: int) -> dict[str, Any]:
    return {
        **{"model_type": "llama", "num_hidden_layers": layers, "hidden_size": width},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 3 * width},
        **{"vocab_size": 2048, "tie_word_embeddings": False},
    }


def decoder(model_type: str, layers: int, width: int, heads: int, **more: int) -> dict[str, Any]:
    return {
        **{"model_type": model_type, "num_hidden_layers": layers, "hidden_size": width},
        **{"num_attention_heads": heads, "vocab_size": 3072, "max_position_embeddings": 256},
        **{"tie_word_embeddings": False, **more},
    }


@dataclass(frozen=True)
class Case:
    name: str
    part: str
    config: dict
    batch: int
    micro_batch: int
    probed: bool = True
    sequence: int = 128
    strategies: str = "ddp,zero1,zero2,zero3,megatron"


CASES = [
    Case("GPT-2 8x256", "node", gpt2(8, 256), batch=8, micro_batch=2),
    Case("Llama 2x512", "node", llama(2, 512), batch=6, micro_batch=1),
    Case("Llama 4x320", "fast", llama(4, 320), batch=8, micro_batch=2),
    Case("Llama 6x256", "fast", llama(6, 256), batch=4, micro_batch=2, probed=False),
    Case("GPT-2 2x384", "slow", gpt2(2, 384), batch=8, micro_batch=2),
    Case(
        "Qwen2 3x384",
        "unseen",
        decoder("qwen2", 3, 384, 6, num_key_value_heads=2, intermediate_size=1024),
        batch=4,
        micro_batch=1,
        sequence=192,
        strategies="ddp,zero1,zero3",
    ),
    Case(
        "Llama 4x288",
        "unseen",
        decoder("llama", 4, 288, 6, num_key_value_heads=6, intermediate_size=768),
        batch=12,
        micro_batch=3,
        sequence=64,
        strategies="zero2,megatron",
    ),
    Case(
        "GPT-NeoX 3x256",
        "unseen-wire",
        decoder("gpt_neox", 3, 256, 8, intermediate_size=1280),
        batch=4,
        micro_batch=2,
        sequence=160,
        strategies="ddp,zero1,zero2",
    ),
]


@contextlib.contextmanager
def two_ranks(part: str) -> Iterator[Callable[..., float]]:
    """Yield a function that runs a command on both ranks and returns the seconds it took."""
    quiet = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore", "TRANSFORMERS_VERBOSITY": "error"}
    with contextlib.ExitStack() as stack:
        testbed = MBIT[part] and stack.enter_context(wire.Testbed("2", mbit=MBIT[part]))

        def run(command: Sequence[object], **env: str) -> float:
            started = time.perf_counter()
            words, env = [*map(str, command)], {**quiet, **env}
            if testbed:
                print(testbed.run(words, timeout_s=900, env=env).stderr, end="", file=sys.stderr)
            else:
                subprocess.run(
                    ["mpiexec", "-n", "2", *words],
                    env={**os.environ, **env},
                    stdout=subprocess.DEVNULL,
                    timeout=900,
                    check=True,
                )
            return time.perf_counter() - started

        yield run


def model_arguments(case: Case, folder: Path) -> list[str]:
    path = folder / f"{case.name.replace(' ', '-')}.json"
    path.write_text(json.dumps(case.config))
    sizes = ["--seq-length", str(case.sequence), "--micro-batch-size", str(case.micro_batch)]
    return ["--model", str(path), *sizes, "--strategies", case.strategies]


def predict(part: str, folder: Path, run: Callable[..., float]) -> dict[str, Any]:
    """Return the rows of each case, and what finding them cost."""
    cases = [case for case in CASES if case.part == part]
    probe, profile = folder / f"{part}.probe.json", folder / f"{part}.profile"
    probe.unlink(missing_ok=True)
    launch_s = run([sys.executable, "-c", "import mpi4py.MPI"])
    started = time.perf_counter()
    # Shared memory has to be timed beyond the caches; a link shows its rate much sooner.
    largest = "1MiB" if MBIT[part] else "8MiB"
    tune_s = run([*PYCOLL, "tune", "--max-bytes", largest, "-o", profile]) - launch_s
    for case in cases:
        if case.probed:
            model = model_arguments(case, folder)
            run([*PYCOLL, "estimate", "probe", *model, "--tp", "1,2", "-o", probe])
    probed = time.perf_counter()
    rows = []
    for case in cases:
        command = [*PYCOLL, "estimate", *model_arguments(case, folder), "--json", "--tokens", "1M"]
        command += ["--global-batch-size", str(case.batch), "--nodes", "2" if MBIT[part] else "1"]
        command += ["--probe", str(probe), "--profile", str(profile)]
        for row in json.loads(subprocess.check_output(command))["rows"]:
            rows.append({**row, "case": case.name, "config": case.config, "batch": case.batch})
            rows[-1].update(sequence=case.sequence, steps=STEPS)
    ended = time.perf_counter()
    stored = json.loads(probe.read_text())
    return {
        "rows": rows,
        "ranks_per_node": stored["node"]["ranks"],
        "probe_s": stored["seconds"],
        "tune_s": tune_s,
        "ranking_s": ended - probed,
        "wall_s": ended - started,
    }


def run_part(part: str, folder: Path) -> None:
    jobs, trained = folder / f"{part}.jobs.json", folder / f"{part}.trained.json"
    trained.unlink(missing_ok=True)
    with two_ranks(part) as run:
        print(f"{part}: predicting", file=sys.stderr)
        predicted = predict(part, folder, run)
        (folder / f"{part}.predicted.json").write_text(json.dumps(predicted, indent=1))
        rows = predicted["rows"]
        print(f"{part}: training {len(rows)} configurations {RUNS} times", file=sys.stderr)
        shuffler = random.Random(0)
        order = [i for _ in range(RUNS) for i in shuffler.sample(range(len(rows)), len(rows))]
        jobs.write_text(json.dumps([rows[index] for index in order]))
        trainer = Path(__file__).with_name("estimate_train.py")
        profile = str(folder / f"{part}.profile")
        wall_s = run([sys.executable, trainer, jobs, trained], PYCOLL_PROFILE=profile)
    record = json.loads(trained.read_text())
    trained.write_text(json.dumps({**record, "order": order, "wall_s": wall_s}))


@dataclass
class Outcome:
    part: str
    row: dict
    runs: list
    process_bytes: tuple  # predicted, and measured less the model

    @property
    def step_s(self) -> float:
        return statistics.median(s for run in self.runs for s in run["step_s"])

    @property
    def noise(self) -> float:
        medians = [statistics.median(run["step_s"]) for run in self.runs]
        return statistics.stdev(medians) / self.step_s

    @property
    def error(self) -> float:
        return self.row["step_s"] / self.step_s - 1

    @property
    def model_bytes(self) -> float:
        return statistics.median(run["peak_bytes"] for run in self.runs)

    @property
    def model_error(self) -> float:
        return self.row["model_bytes_per_rank"] / self.model_bytes - 1

    @property
    def memory_error(self) -> float:
        return self.process_bytes[0] / (self.process_bytes[1] + self.model_bytes) - 1

    def cells(self) -> list[object]:
        return [
            f"{MBIT[self.part]} Mbit/s" if MBIT[self.part] else "one node",
            *(self.row["case"], self.row["layout"], self.row["basis"], self.row["batch"]),
            *(f"{seconds * 1e3:.0f}" for seconds in (self.row["step_s"], self.step_s)),
            *(f"{self.error:+.0%}", f"{self.noise:.0%}"),
            *(f"{n / 2**20:.0f}" for n in (self.row["model_bytes_per_rank"], self.model_bytes)),
            *(f"{self.model_error:+.0%}", f"{self.memory_error:+.0%}"),
        ]


def report(folder: Path) -> bool:
    outcomes, spent = [], dict.fromkeys(("measuring", "wall", "steps", "trials"), 0.0)
    for part in MBIT:
        if not (folder / f"{part}.trained.json").exists():
            print(f"The part `{part}` has not run.")
            continue
        predicted = json.loads((folder / f"{part}.predicted.json").read_text())
        trained = json.loads((folder / f"{part}.trained.json").read_text())
        spent["measuring"] += predicted["probe_s"] + predicted["tune_s"] + predicted["ranking_s"]
        spent["wall"] += predicted["wall_s"]
        for index, row in enumerate(predicted["rows"]):
            runs = [run for i, run in zip(trained["order"], trained["results"]) if i == index]
            process = (row["node_bytes"] / predicted["ranks_per_node"], trained["runtime_bytes"])
            outcomes.append(Outcome(part, row, runs, process))
            steps_s = 10 * outcomes[-1].step_s
            spent["steps"] += steps_s
            spent["trials"] += steps_s + trained["wall_s"] - trained["seconds"]
    if not outcomes:
        return False
    header = ["network", "model", "layout", "basis", "batch", "predicted ms", "measured ms"]
    header += ["error", "noise", "predicted MiB", "measured MiB", "error", "whole process"]
    print(format_table(header, [outcome.cells() for outcome in outcomes], left=4), end="\n\n")
    return summarise(outcomes, spent)


def summarise(outcomes: list[Outcome], spent: dict[str, float]) -> bool:
    errors = [abs(outcome.error) for outcome in outcomes]
    noises = [outcome.noise for outcome in outcomes]
    model_errors = [abs(outcome.model_error) for outcome in outcomes]
    losses, levels, residues = [], [], []
    for case in dict.fromkeys(outcome.row["case"] for outcome in outcomes):
        ranked = [outcome for outcome in outcomes if outcome.row["case"] == case]
        losses.append(ranked[0].step_s / min(outcome.step_s for outcome in ranked) - 1)
        levels.append(statistics.median(outcome.error for outcome in ranked))
        residues += [abs((1 + outcome.error) / (1 + levels[-1]) - 1) for outcome in ranked]

    def cost(ours: str, theirs: str) -> tuple[float, float, str]:
        # Both use the same two cores, so time and cost have the same ratio.
        return spent[ours] / spent[theirs], 0.25, f"{spent[ours]:.0f} s of {spent[theirs]:.0f} s"

    lines = {
        "step error, median": (
            statistics.median(errors),
            0.10,
            f"noise {statistics.median(noises):.1%}",
        ),
        "step error, worst": (max(errors), 0.20, f"noise {max(noises):.1%}"),
        "peak memory of a process, worst": (max(abs(o.memory_error) for o in outcomes), 0.20, ""),
        "  of the model alone, worst": (
            max(model_errors),
            0.20,
            f"median {statistics.median(model_errors):.1%}",
        ),
        "first-ranked over fastest, worst": (
            max(losses),
            0.05,
            " ".join(f"{loss:.1%}" for loss in losses),
        ),
        "estimating over 10 steps of each": cost("measuring", "steps"),
        "  with imports and launches": cost("wall", "trials"),
    }
    table = [
        [name, note, f"{value:.1%}", f"{target:.0%}", "met" if value <= target else "MISSED"]
        for name, (value, target, note) in lines.items()
    ]
    print(format_table(["", "", "measured", "target", ""], table, left=2))
    # A machine whose speed changes after the probe moves all layouts of a model alike.
    print(
        f"Each model's layouts share an error: {' '.join(f'{level:+.0%}' for level in levels)}. "
        f"The rest has median {statistics.median(residues):.1%} and worst {max(residues):.1%}."
    )
    inside = sum(o.row["step_range_s"][0] <= o.step_s <= o.row["step_range_s"][1] for o in outcomes)
    print(f"{inside} of {len(outcomes)} measured steps lie within their predicted range.")
    print(f"Estimating used {2 * spent['wall'] / 3600:.3f} core-hours, launches included.")
    return all(value <= target for value, target, _ in lines.values())


def rank_fugaku() -> bool:
    command = [*PYCOLL, "estimate", "--num-layers=40", "--hidden-size=5184", "--vocab-size=50000"]
    command += ["--num-attention-heads=36", "--seq-length=2048", "--global-batch-size=2016"]
    command += ["--tokens=380B", "--machines=fugaku", "--max-nodes=13824", "--json"]
    started = time.perf_counter()
    output = subprocess.check_output(command)
    seconds = time.perf_counter() - started
    layouts = sum(len(json.loads(output)[kind]) for kind in ("rows", "set_aside"))
    print(f"Ranked {layouts} layouts of a 13B model for Fugaku in {seconds:.1f} s (target: 10 s).")
    return seconds < 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*MBIT, "report", "fugaku"]
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--folder", type=Path, help="keeps the predictions and measurements")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(known):
        parser.error(f"no such part: {', '.join(unknown)}")
    folder = (args.folder or Path(tempfile.mkdtemp(prefix="pycoll-estimate-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Results go to {folder}", file=sys.stderr)
    met = True
    for part in args.parts or known:
        if part in MBIT:
            run_part(part, folder)
        else:
            met &= report(folder) if part == "report" else rank_fugaku()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
