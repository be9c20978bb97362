"""Fine-tune BERT on two ranks with pycoll's DistributedDataParallel, beside torch's.

    python benchmarks/bert.py                 # one node
    python benchmarks/bert.py --wire          # two hosts of the wire testbed; needs root
    python benchmarks/bert.py --wire --delay-ms 5 --model small --batch 16 --caps 1 4 25

All variants wrap one model in one launch and take turns, in a new order each round, so that a
change in the machine's speed falls on all alike. Gains come from the ratios within each round.
"""

from __future__ import annotations

import argparse
import csv
import functools
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from wire import Testbed

from pycoll._output import format_table
from pycoll._tools.cli._common import positive_int

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

MODEL = "google-bert/bert-base-cased"
LABELS = ("entailment", "neutral", "contradiction")
SEQUENCE, RANKS = 128, 2
# Untrained, as (layers, width, vocabulary). A delayed link is too slow for the whole model.
SHAPES = {"small": (4, 256, 4096), "tiny": (2, 64, 2048)}
TARGETS = {"node": 1.15, "wire": 1.11}
ALONE, BASELINE, OURS = "no communication", "torch DDP on gloo", "pycoll DDP"
TIMEOUT_S = 3600


def load_model(name: str) -> Module:
    from transformers import BertConfig, BertForSequenceClassification, logging

    logging.set_verbosity_error()  # that the classifier is new
    logging.disable_progress_bar()
    if name in SHAPES:
        layers, width, vocabulary = SHAPES[name]
        config = BertConfig(
            num_labels=len(LABELS),
            num_hidden_layers=layers,
            hidden_size=width,
            intermediate_size=4 * width,
            num_attention_heads=width // 64,
            vocab_size=vocabulary,
        )
        return BertForSequenceClassification(config)
    return BertForSequenceClassification.from_pretrained(MODEL, num_labels=len(LABELS))


def mnli_batches(path: Path, rank: int, count: int) -> Iterator[dict[str, Tensor]]:
    """From MultiNLI's .jsonl or GLUE's .tsv, which name their fields alike."""
    import torch
    from transformers import AutoTokenizer

    with open(path, encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            rows = (json.loads(line) for line in file if line.strip())
        else:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        pairs = list(itertools.islice((r for r in rows if r.get("gold_label") in LABELS), 10_000))
    if len(pairs) < count * RANKS:
        raise ValueError(f"{path} needs {count * RANKS} rows of sentence1, sentence2, gold_label")
    tokenize = AutoTokenizer.from_pretrained(MODEL)
    mine = itertools.cycle(pairs[rank::RANKS])
    while True:
        rows = list(itertools.islice(mine, count))
        sentences = [[row[key] for row in rows] for key in ("sentence1", "sentence2")]
        batch = tokenize(
            *sentences,
            padding="max_length",
            truncation=True,
            max_length=SEQUENCE,
            return_tensors="pt",
        )
        yield {**batch, "labels": torch.tensor([LABELS.index(row["gold_label"]) for row in rows])}


def random_batches(vocabulary: int, rank: int, count: int) -> Iterator[dict[str, Tensor]]:
    """Pairs of random sentences of about MNLI's lengths, padded alike."""
    import torch

    generator = torch.Generator().manual_seed(rank)
    draw = functools.partial(torch.randint, generator=generator)
    position = torch.arange(SEQUENCE)
    while True:
        premise, hypothesis = draw(10, 45, (count, 1)), draw(6, 20, (count, 1))
        mask = position < premise + hypothesis
        yield {
            "input_ids": draw(1000, vocabulary, (count, SEQUENCE)) * mask,
            "token_type_ids": ((position >= premise) & mask).long(),
            "attention_mask": mask.long(),
            "labels": draw(len(LABELS), (count,)),
        }


def wrap(model: Module, caps: list[int]) -> dict[str, Module]:
    """Only the wrapper that ran a forward pass acts on the backward pass that follows."""
    import torch
    import torch.distributed as dist

    from pycoll.integrations.torch import DistributedDataParallel

    ddp = functools.partial(torch.nn.parallel.DistributedDataParallel, model)
    gloo = dist.new_group(backend="gloo")
    variants = {BASELINE: ddp(process_group=gloo)}
    for backend, group in (("gloo", gloo), ("pycoll", None)):
        for cap in caps:
            name = f"torch DDP on {backend}, views, {cap} MiB"
            variants[name] = ddp(
                process_group=group, bucket_cap_mb=cap, gradient_as_bucket_view=True
            )
    variants[OURS] = DistributedDataParallel(model)
    return variants


def run_rank(args: argparse.Namespace) -> None:
    import torch
    import torch.distributed as dist

    from pycoll.integrations.torch._ddp_planning import RECORDED_STEPS

    torch.set_num_threads(1)
    dist.init_process_group("pycoll", pg_options={"profile": args.profile})
    rank = dist.get_rank()
    model = load_model(args.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    if args.mnli:
        batches = mnli_batches(args.mnli, rank, args.batch)
    else:
        batches = random_batches(model.config.vocab_size, rank, args.batch)
    variants = {ALONE: model} if args.calibrate else wrap(model, args.caps)

    def step(name: str) -> list[float]:
        batch = next(batches)
        dist.barrier()
        marks = [time.perf_counter()]
        loss = variants[name](**batch).loss
        marks.append(time.perf_counter())
        loss.backward()
        marks.append(time.perf_counter())
        optimizer.step()
        paused = time.perf_counter()
        checksum = sum(p.grad.flatten()[::97].double().abs().sum() for p in model.parameters())
        resumed = time.perf_counter()
        optimizer.zero_grad()
        marks.append(paused + time.perf_counter() - resumed)
        # The slowest rank's times, and whether the ranks had the same gradients.
        figures = [marks[3] - marks[0], marks[2] - marks[1], checksum, -checksum]
        worst = torch.tensor(figures, dtype=torch.float64)
        dist.all_reduce(worst, dist.ReduceOp.MAX)
        if name != ALONE and worst[2] != -worst[3]:
            raise RuntimeError(f"{name} left the ranks with different gradients")
        return worst[:2].tolist()

    def show(progress: str) -> None:
        if rank == 0:
            print(progress, file=sys.stderr, flush=True)

    # torch's DDP rebuilds its buckets in its second step, and ours moves to its plan.
    for name in variants:
        show(f"warming up: {name}")
        for _ in range({OURS: RECORDED_STEPS + 1, ALONE: 1}.get(name, 2)):
            step(name)
    samples = {name: [] for name in variants}
    for turn in range(args.rounds):
        for name in random.Random(turn).sample(list(variants), len(variants)):
            samples[name].append(step(name))
            step_s, backward_s = samples[name][-1]
            show(f"round {turn + 1}: {step_s:.3f} s, backward {backward_s:.3f} s: {name}")
    if rank == 0:
        nbytes = sum(p.numel() * p.element_size() for p in model.parameters())
        report = None if args.calibrate else variants[OURS].bucket_report(plot=args.plot)
        args.result.write_text(json.dumps({"samples": samples, "bytes": nbytes, "report": report}))
    dist.destroy_process_group()


def launch(*options: str, testbed: Testbed | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, __file__, *sys.argv[1:], *options, "--result", str(result)]
        if testbed:
            # Open MPI's default where each rank has a core. A poll that yields would hand the
            # progress thread's turn to the backward pass.
            job = testbed.popen(command, mca={"mpi_yield_when_idle": 0})
        else:
            loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
            job = subprocess.Popen(["mpiexec", "-n", str(RANKS), *command], env=loopback)
        try:
            if job.wait(TIMEOUT_S):
                sys.exit(f"the ranks ended with code {job.returncode}")
        finally:
            job.terminate()
        return json.loads(result.read_text())


def medians(samples: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples)]


def gain(steps: list[list[float]], others: list[list[float]]) -> tuple[float, float, float]:
    """In steps a second: the geometric mean over rounds, and its 95% bootstrap interval."""
    logs = np.log([other[0] / step[0] for step, other in zip(steps, others)])
    means = np.random.default_rng(0).choice(logs, (10_000, len(logs))).mean(axis=1)
    return tuple(np.expm1([logs.mean(), *np.quantile(means, [0.025, 0.975])]))


def summarise(result: dict[str, Any], target: float) -> bool:
    samples = result["samples"]
    views = [name for name in samples if "pycoll, views" in name]
    simple = min(views, key=lambda name: medians(samples[name])[0])
    rows = []
    for name, steps in samples.items():
        gains = [
            "{:+.1%} ({:+.1%}, {:+.1%})".format(*gain(steps, samples[other])) * (other != name)
            for other in (BASELINE, simple)
        ]
        rows.append([name, f"{medians(steps)[0]:.3f}", *gains])
    header = [f"measured, {len(samples[OURS])} rounds", "step s", "gain (95%)", "over best views"]
    print(format_table(header, rows, left=1))
    met = 1 + gain(samples[OURS], samples[BASELINE])[0] >= target
    print(f"\n{OURS} over {BASELINE}: target {target - 1:+.0%}, {'met' if met else 'MISSED'}")
    _, low, high = gain(samples[OURS], samples[simple])
    verdict = "wins" if low > 0 else "loses" if high < 0 else "cannot be told apart"
    print(f"{OURS} against {simple}: {verdict}")
    return met


def run_on_wire(mbit: float, delay_ms: float) -> dict[str, Any]:
    testbed = Testbed(str(RANKS), mbit=mbit, delay_ms=delay_ms)
    with testbed, tempfile.NamedTemporaryFile("w") as profile:
        # What `pycoll tune` would find, without the minutes that it takes on such a link.
        figures = {"latency_s": 1e-4 + 1e-3 * delay_ms, "link_bytes_per_s": testbed.bytes_per_s}
        print("version = 1", *(f"{k} = {v}" for k, v in figures.items()), sep="\n", file=profile)
        profile.flush()
        return launch("--profile", profile.name, testbed=testbed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--wire", action="store_true", help="run on two hosts joined by one limited link")
    add("--mbit", type=float, help="its rate (default: the gradients take one backward pass)")
    add("--delay-ms", type=float, default=0, help="its added delay, each way")
    add("--mnli", type=Path, help="MNLI's train.tsv or .jsonl (default: random sentence pairs)")
    add("--rounds", type=positive_int, default=20, help="of timed steps (default: 20)")
    add("--caps", type=positive_int, nargs="+", default=[4, 25], help="bucket_cap_mb to try")
    add("--plot", type=Path, help="print the bucket report, and draw its timeline to this file")
    add("--model", choices=["base", *SHAPES], default="base", help="default: base")
    add("--batch", type=positive_int, default=2, help="of each rank (default: 2)")
    add("--profile", help=argparse.SUPPRESS)
    add("--result", type=Path, help=argparse.SUPPRESS)
    add("--calibrate", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.mnli and args.model != "base":
        parser.error("--mnli needs the vocabulary of --model base")
    if args.delay_ms and not args.wire:
        parser.error("--delay-ms needs --wire")
    if args.result:
        run_rank(args)
        return 0

    if args.wire:
        mbit = args.mbit
        if mbit is None:
            alone = launch("--calibrate", "--rounds", "3")
            mbit = 8e-6 * alone["bytes"] / medians(alone["samples"][ALONE])[1]
        result = run_on_wire(mbit, args.delay_ms)
        print(f"At {mbit:.0f} Mbit/s the gradients take {8e-6 * result['bytes'] / mbit:.3f} s.\n")
    else:
        result = launch()
    if args.plot:
        print(result["report"], end="\n\n")
    return 0 if summarise(result, TARGETS["wire" if args.wire else "node"]) else 1


if __name__ == "__main__":
    sys.exit(main())
