from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.cli import _common
from pycoll._tools.cli.settings import add_settings, read_settings
from pycoll._tools.plan.planner import DTYPES
from pycoll._tools.simulate import COLLECTIVES, PEERS, Call, Simulation
from pycoll._tools.text import read_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--bytes", required=True, type=_common.size, help="the size of the whole vector")
    add("--collective", type=_common.one_of(COLLECTIVES), choices=COLLECTIVES, default="allreduce")
    add("--calls", type=_common.positive_int, default=1, metavar="N", help="start N calls together")
    add("--dtype", choices=DTYPES, default="float32", metavar="DTYPE", help="default: float32")
    add("--network-only", action="store_true", help="charge the links alone")
    add("--ranks", type=_common.positive_int, help="default: one on each node")
    add("--groups", metavar="FILE", help="run in several groups at once: one's ranks on each line")
    add(
        "--peers",
        default="ompi,mpich",
        metavar="NAMES",
        help="all, none, or some of ompi, mpich and those that the collective has: bine, ring, "
        "rabenseifner, recursive_doubling and pipeline (default: ompi,mpich)",
    )
    add_settings(parser, "simulate")
    _common.add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    settings = read_settings(args, "simulate")
    vars(args).update(settings)
    simulation = Simulation(ranks=args.ranks, network_only=args.network_only, **settings)
    groups = _read_groups(args.groups) if args.groups else [list(range(simulation.ranks))]
    calls = [Call(ranks, args.bytes, args.collective, args.dtype, args.calls) for ranks in groups]
    shorthands = {"all": PEERS[args.collective], "none": ()}
    peers = shorthands.get(args.peers, [name.strip() for name in args.peers.split(",")])
    contenders = list(dict.fromkeys(["pycoll", *peers]))
    for contender in contenders:
        simulation.validate([calls], contender)

    by_group = {}
    for done, contender in enumerate(contenders):
        if sys.stderr.isatty() or simulation.ranks > 256:
            print(f"simulating {contender} ({done + 1} of {len(contenders)})", file=sys.stderr)
        by_group[contender] = simulation.run([calls], contender, args.algorithm)[0]

    report = {
        "version": 1,
        "source": "simulated",
        "topology": args.topology,
        "ranks": simulation.ranks,
        "collective": args.collective,
        "algorithm": args.algorithm,
        "bytes": max(call.moved_bytes for call in calls),
        "dtype": args.dtype,
        "sums": simulation.sums_of(calls[0], args.algorithm),
        "calls": args.calls,
        "network_only": args.network_only,
        "profile": args.profile,
        "checked": simulation.holds_data([calls]),
        "bound_s": max(simulation.bound_s(call, args.algorithm) for call in calls),
        "seconds": {name: max(times) for name, times in by_group.items()},
        "group_seconds": by_group,
    }
    if args.json:
        _common.print_json(report)
    else:
        print(_describe(report, len(groups)))
    return 0


def _read_groups(path: str) -> list[list[int]]:
    groups = []
    for number, line in enumerate(read_text(Path(path)).splitlines(), 1):
        words = re.findall(r"[^\s,;\"]+", line.partition("#")[0])
        for word in words:
            if not (word.isascii() and word.isdigit()):
                raise ValueError(
                    f"{path}, line {number}: {word[:40]!r} is not a rank. "
                    "List each group's ranks on one line, such as `0 1 4 5`."
                )
        if words:
            groups.append([int(word) for word in words])
    if not groups:
        raise ValueError(f"{path} lists no group. Give each one's ranks on a line.")
    return groups


def _describe(report: dict[str, Any], groups: int) -> str:
    costs = f"the costs in {report['profile']}" if report["profile"] else "Fugaku's published costs"
    bound_s, ours = report["bound_s"], report["seconds"]["pycoll"]
    rows = [
        (
            name,
            format_seconds(seconds),
            f"{bound_s / seconds:.1%}" if bound_s else "-",
            f"{seconds / ours:.2f}x" if ours else "-",
        )
        for name, seconds in [*report["seconds"].items(), ("link bound", bound_s)]
    ]
    return "\n".join(
        [
            f"Simulated {report['collective']} of {format_bytes(report['bytes'])} on "
            f"{report['topology']} ({report['ranks']} ranks"
            + (f"; {report['calls']} calls together" if report["calls"] > 1 else "")
            + (f"; pycoll's sums {report['sums']}" if report["sums"] != "accurate" else "")
            + (f"; the slowest of {groups} groups" if groups > 1 else "")
            + f"), with {'the links alone' if report['network_only'] else costs}.",
            "",
            format_table(["", "time", "of the bound", "over pycoll"], rows, left=1),
            "",
            "Results checked." if report["checked"] else "Too large to hold data: times only.",
        ]
    )
