"""A ranking as a table, or as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.estimate import launch
from pycoll._tools.estimate.machines import Machine, Peak
from pycoll._tools.estimate.model import Transformer
from pycoll._tools.estimate.ranking import (
    DEAR,
    LATE,
    OUT_OF_MEMORY,
    USABLE_MEMORY,
    Ranking,
    Request,
    Row,
    SetAside,
)
from pycoll._tools.estimate.work import SLOWEST_SHARE_OF_PEAK

_HEADER = (
    *("#", "machine", "layout", "options", "basis", "nodes", "step", "compute", "comm"),
    *("bubble", "memory", "time", "range", "cost", "range"),
)
_UNITS = (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 0))
_NEEDS = {OUT_OF_MEMORY: "needs_node_bytes", LATE: "needs_seconds", DEAR: "needs_cost"}


def time_unit(seconds: float) -> tuple[str, int]:
    return next((name, unit) for name, unit, least in _UNITS if seconds >= least * unit)


def _figure(value: float) -> str:
    """Three significant digits: an estimate has no more."""
    rounded = float(f"{value:.3g}")
    for suffix, scale in (("B", 1e9), ("M", 1e6)):
        if rounded >= scale:
            return f"{_figure(rounded / scale)}{suffix}"
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.3g}"


def _duration(seconds: float) -> str:
    name, unit = time_unit(seconds)
    return f"{_figure(seconds / unit)} {name}"


def as_text(
    request: Request, machines: Sequence[Machine], ranking: Ranking, top: int, chosen: int
) -> str:
    model = request.model
    name = (
        f"{_figure(model.parameters)} parameters"
        if isinstance(model, Transformer)
        else model.function
    )
    lines = [
        f"{name} in {model.dtype}; {request.steps:,} steps of "
        f"{request.global_batch:,} x {model.sequence:,} tokens",
        *(f"{machine.name}: {basis(machine)}" for machine in machines),
        "",
    ]
    if ranking.rows:
        numbers = sorted({*range(1, min(top, len(ranking.rows)) + 1), chosen})
        lines += [
            f"Predictions for {len(numbers)} of {len(ranking.rows):,} layouts, "
            f"ranked by {request.rank_by}:",
            format_table(_HEADER, [_cells(n, ranking.rows[n - 1]) for n in numbers], left=5),
        ]
    else:
        lines.append("No layout is left.")
    if ranking.set_aside:
        lines += ["", "Set aside:", *_set_aside_lines(ranking.set_aside)]
    if ranking.rows:
        lines += ["", f"To run row {chosen}:", *_launch_lines(request, ranking.rows[chosen - 1])]
    return "\n".join(lines)


def basis(machine: Machine) -> str:
    speed = machine.speed
    if not isinstance(speed, Peak):
        node = speed.node
        text = f"probed on {node.processor}, {node.ranks} rank(s) of {node.threads} thread(s)"
    elif speed.efficiency:
        text = f"MODELLED at an assumed {speed.efficiency * 100:.3g}% of its peak speed"
    else:
        text = (
            "MODELLED at its peak speed, so times are a best case (ranges go down to "
            f"{SLOWEST_SHARE_OF_PEAK:.0%} of the peak; probe it, or pass --efficiency)"
        )
    if machine.max_nodes == 1:
        return text
    return f"{text}; network {'from its profile' if machine.network_measured else 'modelled'}"


def _cells(number: int, row: Row) -> list[object]:
    layout, step = row.layout, row.step
    options = [f"{layout.micro_batches}x{layout.micro_batch}"]
    options += ["recompute"] * layout.recompute + ["dist-opt"] * layout.distributed_optimizer
    _, unit = time_unit(row.total_s)
    parts_s = (step.computation_s, step.communication_s, step.bubble_s)
    return [
        *(number, row.machine.name, layout, " ".join(options), row.basis),
        f"{row.allocation.nodes:,}",
        format_seconds(step.total_s),
        *(format_seconds(seconds) if seconds else "0" for seconds in parts_s),
        format_bytes(row.node_bytes),
        _duration(row.total_s),
        "-".join(_figure(seconds / unit) for seconds in row.total_range_s),
        f"{_figure(row.cost)} {row.machine.currency}",
        "-".join(_figure(row.cost_of(seconds)) for seconds in row.total_range_s),
    ]


def _set_aside_lines(set_aside: Sequence[SetAside]) -> Iterator[str]:
    kinds: dict[tuple[str, str], list[SetAside]] = {}
    for entry in set_aside:
        kinds.setdefault((entry.machine.name, entry.reason), []).append(entry)
    for (name, reason), entries in kinds.items():
        near = min(entries, key=lambda entry: entry.needs)
        if near.layout is None:
            yield f"  {name}: {reason}"
            continue
        detail = {
            OUT_OF_MEMORY: f"the nearest, {near.layout}, needs {format_bytes(near.needs)} "
            f"and may use {USABLE_MEMORY:.0%} of {format_bytes(near.machine.memory_bytes)}",
            LATE: f"the nearest, {near.layout}, takes {_duration(near.needs)}",
            DEAR: f"the nearest, {near.layout}, costs {_figure(near.needs)} "
            f"{near.machine.currency}",
        }.get(reason, f"such as {near.layout}")
        yield f"  {name}: {len(entries):,} layout(s), {reason}; {detail}"


def _launch_lines(request: Request, row: Row) -> Iterator[str]:
    if words := launch.map_arguments(row):
        yield f"  pycoll map {shlex.join(words)}"
    account = " --account GROUP" if row.machine.scheduler == "fugaku" else ""
    yield f"  pycoll job {shlex.join(launch.job_arguments(row))}{account} --time LIMIT -- COMMAND"
    settings = launch.settings(row, request.model).items()
    if row.layout.strategy == "megatron":
        flags = (name if value is True else f"{name} {value}" for name, value in settings)
        yield f"  Megatron: {' '.join(flags)}"
    else:
        framework = "pycoll's DDP" if row.layout.strategy == "ddp" else "DeepSpeed"
        yield f"  {framework}: {', '.join(f'{k}={v}'.lower() for k, v in settings)}"
    if row.allocation.charged_nodes > row.allocation.nodes:
        yield f"  Its cost counts {row.allocation.charged_nodes:,} nodes: whole Tofu units."
    slowest_s = row.total_range_s[1]
    if slowest_s > request.deadline_s:
        yield "  The slow end of its range is past the deadline."
    if row.cost_of(slowest_s) > request.budget:
        yield "  The slow end of its range is over the budget."


def as_json(
    request: Request, machines: Sequence[Machine], ranking: Ranking, chosen: int
) -> dict[str, object]:
    model = request.model
    return {
        "version": 1,
        "parameters": model.parameters if isinstance(model, Transformer) else None,
        "steps": request.steps,
        "ranked_by": request.rank_by,
        "machines": {machine.name: basis(machine) for machine in machines},
        "chosen": chosen if ranking.rows else None,
        "rows": [_row_json(request, n, row) for n, row in enumerate(ranking.rows, 1)],
        "set_aside": [
            {
                "machine": entry.machine.name,
                "layout": entry.layout and str(entry.layout),
                "reason": entry.reason,
                **({_NEEDS[entry.reason]: entry.needs} if entry.reason in _NEEDS else {}),
            }
            for entry in ranking.set_aside
        ],
    }


def _row_json(request: Request, number: int, row: Row) -> dict[str, object]:
    return {
        "row": number,
        "machine": row.machine.name,
        "layout": str(row.layout),
        **asdict(row.layout),
        "nodes": row.allocation.nodes,
        "charged_nodes": row.allocation.charged_nodes,
        "topology": row.allocation.topology,
        "basis": row.basis,
        "step_s": row.step.total_s,
        **asdict(row.step),
        "step_range_s": row.step_range_s,
        "node_bytes": round(row.node_bytes),
        "model_bytes_per_rank": round(row.model_bytes),
        "total_s": row.total_s,
        "total_range_s": row.total_range_s,
        "cost": row.cost,
        "cost_range": [row.cost_of(seconds) for seconds in row.total_range_s],
        "currency": row.machine.currency,
        "map_arguments": launch.map_arguments(row),
        "job_arguments": launch.job_arguments(row),
        "settings": launch.settings(row, request.model),
    }
