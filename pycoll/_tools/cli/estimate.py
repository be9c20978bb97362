"""`pycoll estimate`: rank ways to train a model. `pycoll estimate probe`: measure a machine."""

from __future__ import annotations

import argparse
import importlib.util
import math
import traceback
from dataclasses import replace
from pathlib import Path

from pycoll._errors import Error
from pycoll._tools.cli import _model
from pycoll._tools.cli._common import (
    add_json_argument,
    add_plot_argument,
    duration,
    positive_int,
    print_json,
)
from pycoll._tools.cli._folder import write_folder
from pycoll._tools.cli.settings import add_settings, read_settings
from pycoll._tools.estimate import plot, report
from pycoll._tools.estimate.launch import Launch
from pycoll._tools.estimate.layout import STRATEGIES
from pycoll._tools.estimate.machines import Machine, Peak, load_machines, probed_machine
from pycoll._tools.estimate.model import OwnModel
from pycoll._tools.estimate.ranking import MICRO_BATCHES, Request, rank

TAKES_PROGRAM = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _model.add_model_arguments(parser)
    add = parser.add_argument_group("the run").add_argument
    add("--tokens", "--train-tokens", type=_model.amount, help="in all, as 380e9 or 380B")
    add("--global-batch-size", type=_model.size, metavar="N", help="samples in a step")
    add("--deadline", type=duration, default=math.inf, help="as 72h or 30d")
    add("--budget", type=_model.amount, default=math.inf, help="in the machines' unit of cost")
    add = parser.add_argument_group("the machines").add_argument
    add("--machines", action="append", metavar="FILE", help="a CSV list, or `fugaku`; may repeat")
    add("--probe", type=Path, metavar="FILE", help="one more machine type, by its probe")
    add("--profile", type=Path, metavar="FILE", help="that machine's network, from `pycoll tune`")
    add("--max-nodes", type=_model.size, metavar="N", help="(default: the list's; else 1)")
    add("--efficiency", type=_model.share, help="the share of the peak to assume with no probe")
    group = parser.add_argument_group("the layouts to try (lists take commas)")
    _add_layout_arguments(group, "all", list(MICRO_BATCHES))
    group.add_argument("--pp", type=_model.sizes, default=[], help="(default: all)")
    group.add_argument("--nodes", type=_model.sizes, default=[], help="(default: all)")
    add = parser.add_argument
    add("--rank-by", choices=("time", "cost"), default="time")
    add("--top", type=positive_int, default=10, metavar="N", help="rows to print (default: 10)")
    add("--row", type=positive_int, default=1, metavar="N", help="the row to give commands for")
    add("--write", type=Path, metavar="FOLDER", help="write that row's job and all its files")
    parser.epilog = "Words after -- are your training script and its arguments, for the job."
    parser.set_defaults(program=[])
    add_settings(parser, "estimate")
    add_json_argument(parser)
    add_plot_argument(parser, "the time-cost frontier", "frontier.png")

    summary = "time a model's layers on this machine (under mpiexec for several ranks a node)"
    actions = parser.add_subparsers(dest="action", metavar="[probe]", prog=parser.prog)
    probe = actions.add_parser("probe", help=summary, description=summary)
    _model.add_model_arguments(probe)
    _add_layout_arguments(probe.add_argument_group("the shapes to time"), "1,2,4,8", [1])
    probe.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="to write, or to add to"
    )
    add_json_argument(probe)


def _add_layout_arguments(group: argparse._ArgumentGroup, tp: str, micro: list[int]) -> None:
    add = group.add_argument
    add("--strategies", type=_strategies, default=STRATEGIES, help=f"of {','.join(STRATEGIES)}")
    add("--tp", type=_model.sizes, default=[], help=f"(default: {tp})")
    usual = ",".join(map(str, micro))
    add("--micro-batch-size", type=_model.sizes, default=micro, help=f"(default: {usual})")


def _strategies(text: str) -> list[str]:
    names = [name.strip().lower().replace("-", "") for name in text.split(",")]
    if not set(names) <= set(STRATEGIES):
        raise argparse.ArgumentTypeError(f"{text!r}: choose among {','.join(STRATEGIES)}.")
    return names


def run(args: argparse.Namespace) -> int:
    return _probe(args) if args.action == "probe" else _estimate(args)


def _estimate(args: argparse.Namespace) -> int:
    model = _model.read_model(args)
    if args.tokens is None or args.global_batch_size is None:
        raise ValueError("give the size of the run with --tokens and --global-batch-size")
    machines = _machines(args)
    request = Request(
        model=model,
        tokens=args.tokens,
        global_batch=args.global_batch_size,
        strategies=args.strategies,
        tp=args.tp,
        pp=args.pp,
        nodes=args.nodes,
        micro_batches=args.micro_batch_size,
        rank_by=args.rank_by,
        deadline_s=args.deadline,
        budget=args.budget,
        sums=read_settings(args, "estimate")["sums"] or "accurate",
    )
    ranking = rank(request, machines)
    if 0 < len(ranking.rows) < args.row:
        raise ValueError(f"--row {args.row}: there are only {len(ranking.rows)} rows")
    launch = None
    if ranking.rows:
        launch = Launch(request, ranking.rows[args.row - 1], args.program, args.write)
    text = report.as_text(request, machines, ranking, args.top, args.row, launch)
    if launch and args.write:
        write_folder(launch, text)
    if args.json:
        print_json(report.as_json(request, machines, ranking, args.row))
    else:
        print(text)
    if args.plot and ranking.rows:
        plot.draw(ranking.rows, ranking.rows[args.row - 1], args.plot)
    return 0 if ranking.rows else 1


def _machines(args: argparse.Namespace) -> list[Machine]:
    machines = load_machines(args.machines or [])
    most = args.max_nodes or max(args.nodes, default=None)
    if args.probe:
        machines.append(probed_machine(args.probe, args.profile, most or 1))
    elif args.profile:
        raise ValueError("--profile goes with --probe. In a list, use the column `profile`.")
    if not machines:
        raise ValueError("name the machines: --machines fugaku, --machines FILE or --probe FILE")
    if args.efficiency and not any(isinstance(machine.speed, Peak) for machine in machines):
        raise ValueError("--efficiency is for machines with no probe, and all of these have one")
    for index, machine in enumerate(machines):
        speed = machine.speed
        if args.efficiency and isinstance(speed, Peak):
            speed = replace(speed, efficiency=args.efficiency)
        nodes = min(machine.max_nodes, most or machine.max_nodes)
        machines[index] = replace(machine, speed=speed, max_nodes=nodes)
    return machines


def _probe(args: argparse.Namespace) -> int:
    model = _model.read_model(args)
    if importlib.util.find_spec("torch") is None:
        raise Error("probing needs torch. Install pycoll with its 'torch' extra.")
    from pycoll._tools.estimate.probe import Ranks
    from pycoll._tools.estimate.probe_run import Prober, shapes_needed

    ranks = Ranks()
    try:
        if isinstance(model, OwnModel):
            prober = Prober(args.output, ranks)
            prober.add_own_model(model, args.micro_batch_size)
        else:
            shapes = shapes_needed(model, args.strategies, args.tp, args.micro_batch_size)
            prober = Prober(args.output, ranks)
            prober.add_shapes(shapes)
    except Exception as error:
        if ranks.size > 1:  # the others would wait for this rank
            traceback.print_exc(0 if isinstance(error, (ValueError, OSError)) else None)
            ranks.abort()
        raise
    if ranks.rank == 0:
        done = f"{args.output} holds {prober.probe.seconds:.1f} s of measurements.\n"
        print(prober.probe.to_json() if args.json else done, end="")
    return 0
