"""Fine-tune BERT on two ranks with pycoll's DistributedDataParallel, beside torch's.

    python benchmarks/bert.py                 # one node
    python benchmarks/bert.py --wire          # two hosts of the wire testbed; needs root

All variants wrap one model in one launch and take turns, in a new order each round, so that a
change in the machine's speed falls on all alike.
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

from wire import Testbed

from pycoll._output import format_table
from pycoll._tools.cli._common import positive_int

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

MODEL = "google-bert/bert-base-cased"
LABELS = ("entailment", "neutral", "contradiction")
SEQUENCE, BATCH, RANKS = 128, 2, 2
TARGETS = {"node": 1.15, "wire": 1.11}
ALONE, BASELINE, OURS = "no communication", "torch DDP on gloo", "pycoll DDP"
TIMEOUT_S = 3600


def load_model(tiny: bool) -> Module:
    from transformers import BertConfig, BertForSequenceClassification, logging

    logging.set_verbosity_error()  # that the classifier is new
    logging.disable_progress_bar()
    if tiny:
        shape = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2}
        return BertForSequenceClassification(BertConfig(num_labels=len(LABELS), **shape))
    return BertForSequenceClassification.from_pretrained(MODEL, num_labels=len(LABELS))


def mnli_batches(path: Path, rank: int) -> Iterator[dict[str, Tensor]]:
    """From MultiNLI's .jsonl or GLUE's .tsv, which name their fields alike."""
    import torch
    from transformers import AutoTokenizer

    with open(path, encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            rows = (json.loads(line) for line in file if line.strip())
        else:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        pairs = list(itertools.islice((r for r in rows if r.get("gold_label") in LABELS), 10_000))
    if len(pairs) < BATCH * RANKS:
        raise ValueError(f"{path} needs {BATCH * RANKS} rows of sentence1, sentence2, gold_label")
    tokenize = AutoTokenizer.from_pretrained(MODEL)
    mine = itertools.cycle(pairs[rank::RANKS])
    while True:
        rows = list(itertools.islice(mine, BATCH))
        sentences = [[row[key] for row in rows] for key in ("sentence1", "sentence2")]
        batch = tokenize(
            *sentences,
            padding="max_length",
            truncation=True,
            max_length=SEQUENCE,
            return_tensors="pt",
        )
        yield {**batch, "labels": torch.tensor([LABELS.index(row["gold_label"]) for row in rows])}


def random_batches(vocabulary: int, rank: int) -> Iterator[dict[str, Tensor]]:
    """Pairs of random sentences of about MNLI's lengths, padded alike."""
    import torch

    generator = torch.Generator().manual_seed(rank)
    draw = functools.partial(torch.randint, generator=generator)
    position = torch.arange(SEQUENCE)
    while True:
        premise, hypothesis = draw(10, 45, (BATCH, 1)), draw(6, 20, (BATCH, 1))
        mask = position < premise + hypothesis
        yield {
            "input_ids": draw(1000, vocabulary, (BATCH, SEQUENCE)) * mask,
            "token_type_ids": ((position >= premise) & mask).long(),
            "attention_mask": mask.long(),
            "labels": draw(len(LABELS), (BATCH,)),
        }


def wrap(model: Module, caps: list[int]) -> dict[str, Module]:
    """Only the wrapper that ran a forward pass acts on the backward pass that follows."""
    import torch
    import torch.distributed as dist

    from pycoll.integrations.torch import DistributedDataParallel

    variants = {ALONE: model}
    for backend, group in (("gloo", dist.new_group(backend="gloo")), ("pycoll", None)):
        ddp = functools.partial(
            torch.nn.parallel.DistributedDataParallel, model, process_group=group
        )
        variants[f"torch DDP on {backend}"] = ddp()
        for cap in caps:
            name = f"torch DDP on {backend}, views, {cap} MiB"
            variants[name] = ddp(bucket_cap_mb=cap, gradient_as_bucket_view=True)
    variants[OURS] = DistributedDataParallel(model)
    return variants


def run_rank(args: argparse.Namespace) -> None:
    import torch
    import torch.distributed as dist

    from pycoll.integrations.torch._ddp_planning import RECORDED_STEPS

    torch.set_num_threads(1)
    dist.init_process_group("pycoll")
    rank = dist.get_rank()
    model = load_model(args.tiny).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    vocabulary = model.config.vocab_size
    batches = mnli_batches(args.mnli, rank) if args.mnli else random_batches(vocabulary, rank)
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
    # Steps vary by more than the target, so the two variants that decide it get three a round.
    names = [*variants, *(name for name in 2 * (BASELINE, OURS) if name in variants)]
    for turn in range(args.rounds):
        for name in random.Random(turn).sample(names, len(names)):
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


def summarise(result: dict[str, Any], target: float) -> bool:
    samples = result["samples"]
    baseline_s = medians(samples[BASELINE])[0]
    rows = []
    for name, steps in samples.items():
        step_s, backward_s = medians(steps)
        spread = f"{min(steps)[0]:.3f}-{max(steps)[0]:.3f}"
        gain = f"{baseline_s / step_s - 1:+.1%}"
        rows.append([name, f"{step_s:.3f}", spread, f"{backward_s:.3f}", f"{1 / step_s:.3f}", gain])
    header = ["measured, medians", "step s", "range", "backward s", "steps/s", "gain"]
    print(format_table(header, rows, left=1))
    ratio = baseline_s / medians(samples[OURS])[0]
    verdict = "met" if ratio >= target else "MISSED"
    print(f"\n{OURS} over {BASELINE}: {ratio - 1:+.1%}; target {target - 1:+.0%}: {verdict}")
    return ratio >= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--wire", action="store_true", help="run on two hosts joined by one limited link")
    add("--mbit", type=float, help="its rate (default: the gradients take one backward pass)")
    add("--mnli", type=Path, help="MNLI's train.tsv or .jsonl (default: random sentence pairs)")
    add("--rounds", type=positive_int, default=5, help="of timed steps (default: 5)")
    add("--caps", type=positive_int, nargs="*", default=[4, 25, 100], help="bucket_cap_mb to try")
    add("--plot", type=Path, help="print the bucket report, and draw its timeline to this file")
    add("--tiny", action="store_true", help="a small untrained model, to try the script")
    add("--result", type=Path, help=argparse.SUPPRESS)
    add("--calibrate", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.result:
        run_rank(args)
        return 0

    if args.wire:
        mbit = args.mbit
        if mbit is None:
            alone = launch("--calibrate", "--rounds", "3")
            mbit = 8e-6 * alone["bytes"] / medians(alone["samples"][ALONE])[1]
        with Testbed(str(RANKS), mbit=mbit) as testbed:
            result = launch(testbed=testbed)
        print(f"At {mbit:.0f} Mbit/s the gradients take {8e-6 * result['bytes'] / mbit:.3f} s.\n")
    else:
        result = launch()
    if args.plot:
        print(result["report"], end="\n\n")
    return 0 if summarise(result, TARGETS["wire" if args.wire else "node"]) else 1


if __name__ == "__main__":
    sys.exit(main())
