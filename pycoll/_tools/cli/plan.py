"""`pycoll plan`: what a call would do, without MPI."""

from __future__ import annotations

import argparse

from pycoll._native import lib
from pycoll._tools.cli import _common
from pycoll._tools.cli.settings import add_settings, read_settings
from pycoll._tools.cost import Profile
from pycoll._tools.plan import drawing, report
from pycoll._tools.plan.planner import DTYPES, Call, Placement, Planner, bytes_per_count
from pycoll._topology import Topology

MOST_NODES = 1 << 20  # six times Fugaku; their rings and links take about 1 GB
_COLLECTIVES = ("allreduce", "reduce_scatter", "allgather", "broadcast", "reduce", "alltoall")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--bytes", type=_common.size, required=True, help="the larger buffer's size, such as 64MiB")
    add(
        "--collective", type=_common.one_of(_COLLECTIVES), choices=_COLLECTIVES, default="allreduce"
    )
    add("--dtype", choices=DTYPES, default="float32", metavar="DTYPE", help="default: float32")
    add("--ranks", type=_common.positive_int, help="default: as many as the topology has")
    add("--edges", action="store_true", help="list every pair of ranks that carries data")
    add_settings(parser, "plan")
    _common.add_plot_argument(parser, "the rings on the nodes", "plan.png")
    _common.add_json_argument(parser)


def _check_size(topology: Topology, ranks: int | None) -> None:
    # A switch has no size of its own, and a node for each rank.
    nodes = lib.pycoll_topology_nodes(topology._handle) or ranks or 0
    if nodes > MOST_NODES:
        raise ValueError(
            f"{nodes:,} nodes are more than the {MOST_NODES:,} that can be planned here. "
            "Give a smaller topology."
        )


def run(args: argparse.Namespace) -> int:
    vars(args).update(read_settings(args, "plan"))
    if args.aggregators and (args.collective, args.algorithm) != ("allreduce", "auto"):
        raise ValueError(
            f"aggregators serve only allreduce with algorithm auto, not {args.collective} with "
            f"{args.algorithm}. Drop --aggregators, or those options."
        )
    if args.topology == "switch" and args.ranks is None:
        raise ValueError("a switch has no size of its own. Add --ranks.")
    profile = Profile() if args.profile is None else Profile.load(args.profile)
    profile = profile.over(args.transport)
    topology = Topology.parse(args.topology)
    _check_size(topology, args.ranks)
    placement = Placement(topology, args.ranks)
    planner = Planner(placement, profile.machine, aggregators=args.aggregators or 0, sums=args.sums)
    count = -(-args.bytes // bytes_per_count(args.collective, args.dtype, placement.ranks))
    call = Call(count, args.collective, args.dtype, algorithm=args.algorithm)
    schedule = planner.select(call)

    found = report.build(planner, call, schedule, edges=args.edges, threads=args.threads)
    if args.json:
        _common.print_json(found)
    else:
        print(report.as_text(found))
    if args.plot:
        drawing.draw(planner, call, schedule, args.plot)
    return 0
