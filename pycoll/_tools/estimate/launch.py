"""The commands and framework settings that turn a row into a job."""

from __future__ import annotations

from pycoll._tools.estimate.model import OwnModel, Transformer
from pycoll._tools.estimate.probe_file import Probe
from pycoll._tools.estimate.ranking import Row

_PLACEMENT = "placement.txt"


def map_arguments(row: Row) -> list[str] | None:
    """None where the order of ranks makes no difference."""
    layout = row.layout
    if not row.allocation.sides or layout.ranks == layout.dp:
        return None
    degrees = ["--tp", str(layout.tp), "--pp", str(layout.pp), "--dp", str(layout.dp)]
    words = ["--topology", row.allocation.topology, *degrees]
    if row.machine.scheduler == "fugaku":  # other formats need the names of the job's hosts
        words += ["-o", _PLACEMENT]
    return words


def job_arguments(row: Row) -> list[str]:
    machine, allocation = row.machine, row.allocation
    words = ["--scheduler", machine.scheduler]
    if machine.scheduler == "fugaku" and allocation.sides:
        words += ["--shape", f"{allocation.topology}:strict"]
        words += ["--vcoordfile", _PLACEMENT] if map_arguments(row) else []
    else:
        words += ["--shape", str(allocation.nodes)]
        words += ["--env", f"PYCOLL_TOPOLOGY={allocation.topology}"] if allocation.sides else []
    words += ["--ranks-per-node", str(machine.ranks_per_node)]
    if isinstance(machine.speed, Probe):
        words += ["--threads", str(machine.speed.node.threads)]
    return words


def settings(row: Row, model: Transformer | OwnModel) -> dict[str, object]:
    """In the framework's own words: Megatron's flags, or the keys of DeepSpeed's config."""
    layout = row.layout
    half = model.dtype == "bfloat16"
    chosen: dict[str, object]
    if layout.strategy == "megatron":
        chosen = {
            "--tensor-model-parallel-size": layout.tp,
            "--pipeline-model-parallel-size": layout.pp,
            "--micro-batch-size": layout.micro_batch,
            "--global-batch-size": layout.micro_batch * layout.micro_batches * layout.dp,
            "--overlap-grad-reduce": layout.dp > 1,
            "--use-distributed-optimizer": layout.distributed_optimizer,
            "--bf16": half,
        }
        if layout.recompute:
            chosen["--recompute-granularity"] = "full"
            chosen["--recompute-method"] = "uniform"
            chosen["--recompute-num-layers"] = 1
    elif layout.strategy == "ddp":
        chosen = {"micro_batch": layout.micro_batch, "accumulation_steps": layout.micro_batches}
        chosen["gradient_checkpointing"] = layout.recompute
    else:
        chosen = {
            "zero_optimization.stage": int(layout.strategy[-1]),
            "train_micro_batch_size_per_gpu": layout.micro_batch,
            "gradient_accumulation_steps": layout.micro_batches,
            "bf16.enabled": half,
            "gradient_checkpointing": layout.recompute,
        }
    return {name: value for name, value in chosen.items() if value is not False}
