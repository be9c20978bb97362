"""A ranking as a table, or as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.estimate.advice import advise
from pycoll._tools.estimate.launch import SCRIPT, Launch
from pycoll._tools.estimate.machines import Machine, Peak
from pycoll._tools.estimate.model import Transformer
from pycoll._tools.estimate.probe_file import UNSTEADY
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
from pycoll._tools.job.job import quote

WIDTH = 100
_HEADER = ("#", "machine", "layout", "nodes", "step", "comm", "memory", "time", "range", "cost")
_DROPPED_FIRST = ("comm", "step", "memory")  # from a table that is too wide
_SUBMIT = {"slurm": "sbatch", "pbs": "qsub", "fugaku": "pjsub -g GROUP"}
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


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _command(words: Sequence[str]) -> str:
    """As it can be pasted into a shell, with each flag on the same line as its value."""
    phrases: list[str] = []
    for word in map(quote, words):
        if phrases and phrases[-1].startswith("-") and " " not in phrases[-1] and word[0] != "-":
            phrases[-1] += f" {word}"
        else:
            phrases.append(word)
    lines = [" "]
    for phrase in phrases:
        if len(lines[-1]) + len(phrase) + 3 > WIDTH:
            lines.append("     ")
        lines[-1] += f" {phrase}"
    return " \\\n".join(lines)


def as_text(
    request: Request,
    machines: Sequence[Machine],
    ranking: Ranking,
    top: int,
    chosen: int,
    launch: Launch | None,
) -> str:
    model = request.model
    name = (
        f"{_figure(model.parameters)} parameters"
        if isinstance(model, Transformer)
        else model.function
    )
    lines = [
        f"{name} in {model.dtype}; {request.steps:,} steps of "
        f"{request.global_batch:,} x {model.sequence:,} tokens"
        + f"; {request.sums} sums"
        * (request.sums != "accurate")
    ]
    if isinstance(model, Transformer) and model.ignored_fields:
        lines += [_wrap(f"Not honoured in the config: {', '.join(model.ignored_fields)}.")]
    for machine in machines:
        lines += ["", f"{machine.name}:"]
        lines += [_wrap(f"{what}: {source}", "  ") for what, source in sources(machine).items()]
    if ranking.rows:
        numbers = sorted({*range(1, min(top, len(ranking.rows)) + 1), chosen})
        lines += [
            f"\nPredictions for {len(numbers)} of {len(ranking.rows):,} layouts, "
            f"ranked by {request.rank_by}:",
            _table({number: ranking.rows[number - 1] for number in numbers}, len(machines) > 1),
        ]
    else:
        lines += ["", "No layout is left."]
    if ranking.set_aside:
        lines += ["", "Set aside:", *(_wrap(t, "  ") for t in _set_aside_lines(ranking.set_aside))]
    if advice := advise(request, machines, ranking):
        lines += ["", *map(_wrap, advice)]
    if launch is not None:
        lines += ["", f"Row {chosen}:", *(_wrap(text, "  ") for text in _details(launch))]
        lines += ["", f"To run row {chosen}:", *_launch_lines(launch)]
        lines += ["", *map(_wrap, launch.notes())]
    return "\n".join(lines).rstrip()


def sources(machine: Machine) -> dict[str, str]:
    """Where each kind of figure came from."""
    speed = machine.speed
    memory = f"{USABLE_MEMORY:.0%} of {format_bytes(machine.memory_bytes)} a node may be used"
    found = {"computation": _computation_source(machine)}
    if machine.max_nodes > 1:
        found["network"] = _network_source(machine)
    if machine.ranks_per_node > 1:
        measured = machine.profile and "node_bytes_per_s" in machine.profile.changes()
        found["shared memory"] = "from its profile" if measured else "MODELLED as Fugaku's"
    probed = not isinstance(speed, Peak) and speed.memory_bytes == machine.memory_bytes
    found["memory"] = f"needs are modelled; {memory} ({'probed' if probed else 'as listed'})"
    return found


def _computation_source(machine: Machine) -> str:
    speed = machine.speed
    if not isinstance(speed, Peak):
        node = speed.node
        text = f"probed on {node.processor}, {node.ranks} rank(s) of {node.threads} thread(s)"
        if speed.unsteadiness > UNSTEADY:
            text += f"; UNSTEADY, as its speed changed by {speed.unsteadiness:.0%} meanwhile"
        return text
    if speed.efficiency:
        return f"MODELLED at an assumed {speed.efficiency * 100:.3g}% of its peak speed"
    return (
        "MODELLED at its peak speed, so times are a best case (ranges go down to "
        f"{SLOWEST_SHARE_OF_PEAK:.0%} of the peak; probe it, or pass --efficiency)"
    )


def _network_source(machine: Machine) -> str:
    if machine.network_measured:
        return f"from its profile, {machine.profile_path}"
    if machine.profile_path:
        return (
            f"NOT MEASURED. {machine.profile_path} has no figures for it, so Fugaku's stand in. "
            "Run `pycoll tune` on two nodes."
        )
    listed = "the listed rate and latency" if machine.profile else "Fugaku's published figures"
    return f"MODELLED from {listed}"


def _table(rows: dict[int, Row], names_machines: bool) -> str:
    cells = [dict(zip(_HEADER, _cells(number, row))) for number, row in rows.items()]
    header = [name for name in _HEADER if names_machines or name != "machine"]
    for dropped in (None, *_DROPPED_FIRST):
        header = [name for name in header if name != dropped]
        lines = [[line[name] for name in header] for line in cells]
        table = format_table(header, lines, left=2 + names_machines)
        if max(map(len, table.splitlines())) <= WIDTH:
            break
    return table


def _cells(number: int, row: Row) -> list[object]:
    name = row.machine.name
    return [
        number,
        name if len(name) <= 25 else f"{name[:12]}~{name[-12:]}",
        row.layout,
        f"{row.allocation.nodes:,}",
        format_seconds(row.step.total_s),
        f"{row.step.communication_s / (row.step.total_s or 1):.0%}",
        format_bytes(row.node_bytes),
        _duration(row.total_s),
        "-".join(_figure(seconds / time_unit(row.total_s)[1]) for seconds in row.total_range_s),
        f"{_figure(row.cost)} {row.machine.currency}",
    ]


def _details(launch: Launch) -> Iterator[str]:
    request, row = launch.request, launch.row
    layout, step = row.layout, row.step
    options = ", with recomputation" * layout.recompute
    options += ", with the distributed optimizer" * layout.distributed_optimizer
    yield f"A step is {layout.micro_batches:,} micro-batch(es) of {layout.micro_batch}{options}."
    yield (
        f"It spends {format_seconds(step.computation_s)} computing ({row.basis}), and "
        f"{format_seconds(step.communication_s)} on communication that nothing hides."
        + f" The pipeline's bubble adds {format_seconds(step.bubble_s)}."
        * (layout.pp > 1)
    )
    low, high = (_figure(row.cost_of(seconds)) for seconds in row.total_range_s)
    charged = row.allocation.charged_nodes
    whole = f", counting the {charged:,} nodes that Tofu allocates" * (
        charged > row.allocation.nodes
    )
    yield f"The cost ranges from {low} to {high}{whole}."
    slowest_s = row.total_range_s[1]
    if launch.time_limit_s is None:
        yield "It is taken for one job. A list's time_limit column gives the queue's limit."
    else:
        jobs, most = launch.jobs(row.total_s), launch.jobs(slowest_s)
        yield (
            f"Under a limit of {launch.time_limit_s / 3600:.3g} h it needs {jobs:,} job(s)"
            + f", and {most:,} at the slow end of its range" * (most > jobs)
            + ". Each must save a checkpoint, from which the next resumes" * (most > 1)
            + "."
        )
    if launch.needs_queue:
        yield "RIKEN's guide lists no resource group for this many nodes. Ask for its name."
    if slowest_s > request.deadline_s:
        yield "The slow end of its range is past the deadline."
    if row.cost_of(slowest_s) > request.budget:
        yield "The slow end of its range is over the budget."


def _set_aside_lines(set_aside: Sequence[SetAside]) -> Iterator[str]:
    kinds: dict[tuple[str, str], list[SetAside]] = {}
    for entry in set_aside:
        kinds.setdefault((entry.machine.name, entry.reason), []).append(entry)
    for (name, reason), entries in kinds.items():
        near = min(entries, key=lambda entry: entry.needs)
        if near.layout is None:
            yield f"{name}: {reason}"
            continue
        detail = {
            OUT_OF_MEMORY: f"the nearest, {near.layout}, needs {format_bytes(near.needs)} "
            f"and may use {USABLE_MEMORY:.0%} of {format_bytes(near.machine.memory_bytes)}",
            LATE: f"the nearest, {near.layout}, takes {_duration(near.needs)}",
            DEAR: f"the nearest, {near.layout}, costs {_figure(near.needs)} "
            f"{near.machine.currency}",
        }.get(reason, f"such as {near.layout}")
        yield f"{name}: {len(entries):,} layout(s), {reason}; {detail}"


def _launch_lines(launch: Launch) -> Iterator[str]:
    scheduler = launch.row.machine.scheduler
    submit = _SUBMIT[scheduler].split()
    if launch.folder is not None:
        queue = ["-L", "rscgrp=NAME"] * launch.needs_queue
        yield _command([*submit, *queue, launch.path(SCRIPT)])
        return
    for name, text in launch.files().items():
        yield f"  cat >{name} <<'END'\n{text}END"
    if words := launch.map_arguments():
        yield _command(["pycoll", "map", *words])
    missing = ["--account", "GROUP"] * (scheduler == "fugaku")
    missing += ["--queue", "NAME"] * launch.needs_queue
    job = [*launch.job_arguments(), *missing, "-o", SCRIPT]
    yield _command(["pycoll", "job", *job, "--", *launch.command()])
    yield _command([submit[0], SCRIPT])
    yield "  # Or add --write FOLDER, which does all but the last."


def as_json(
    request: Request, machines: Sequence[Machine], ranking: Ranking, chosen: int
) -> dict[str, object]:
    model = request.model
    return {
        "version": 1,
        "parameters": model.parameters if isinstance(model, Transformer) else None,
        "ignored_fields": model.ignored_fields if isinstance(model, Transformer) else (),
        "steps": request.steps,
        "sums": request.sums,
        "ranked_by": request.rank_by,
        "machines": {
            machine.name: "; ".join(f"{what}: {how}" for what, how in sources(machine).items())
            for machine in machines
        },
        "advice": advise(request, machines, ranking),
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
    launch = Launch(request, row)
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
        "jobs": launch.jobs(row.total_s),
        "map_arguments": launch.map_arguments(),
        "job_arguments": launch.job_arguments(),
        "command": launch.command(),
        "settings": launch.settings(),
        "files": launch.files(),
    }
