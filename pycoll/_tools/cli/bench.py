"""`pycoll bench`: time a collective beside the MPI library's own."""

from __future__ import annotations

import argparse
import sys

from pycoll import _mpi
from pycoll._tools.bench import output
from pycoll._tools.cli import _common
from pycoll._tools.cli.settings import add_settings, group_arguments, read_settings
from pycoll._tools.plan.planner import ALGORITHMS, COLLECTIVES, DTYPES

_CASES = list(dict.fromkeys([*COLLECTIVES, "barrier", "pingpong"]))
_SIZES = [8, *(4**power for power in range(3, 14))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--sizes",
        type=_common.sizes,
        help="of the larger buffer, such as 8,4k,16MiB (default: 8 B to 64 MiB)",
    )
    add(
        "--collective",
        type=_common.one_of(_CASES),
        default="allreduce",
        metavar="NAME",
        help=f"one of {', '.join(_CASES)} (default: allreduce)",
    )
    add("--nonblocking", action="store_true", help="start each call, and then wait for it")
    add("--dtype", choices=DTYPES, default="float32", metavar="DTYPE", help="default: float32")
    add(
        "--algorithm",
        type=_common.list_of(_common.one_of(ALGORITHMS)),
        default=["auto"],
        help=f"one or more of {','.join(ALGORITHMS)} (default: auto)",
    )
    add("--warmup", type=_common.positive_int, help="untimed calls (default: up to 20)")
    add("--iterations", type=_common.positive_int, help="calls in a round (default: 10 ms worth)")
    add_settings(parser, "bench")
    _common.add_plot_argument(parser, "time and bandwidth against size", "bench.png")
    _common.add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    sizes = args.sizes or _SIZES
    if args.collective == "barrier":
        if args.sizes or args.plot:
            raise ValueError("a barrier has no size. Drop --sizes and --plot.")
        sizes = [0]
    elif 0 in sizes:
        raise ValueError("a size of 0 moves nothing. Give sizes of 1 byte or more.")
    _mpi.start()
    from mpi4py import MPI

    from pycoll._tools.bench.sweep import Sweep

    settings = group_arguments(read_settings(args, "bench"))
    sweep = Sweep(
        MPI.COMM_WORLD, args.collective, args.dtype, args.algorithm, settings, args.nonblocking
    )
    speaks = MPI.COMM_WORLD.rank == 0
    report = sweep.describe()
    results = report["results"] = []
    if speaks and report["ranks"] == 1:
        print("pycoll bench: one rank sends nothing. Start it with mpiexec.", file=sys.stderr)

    # With --json, the table still shows progress.
    table = sys.stderr if args.json else sys.stdout
    if speaks:
        print(output.header(report), file=table, flush=True)
    for result in sweep.run(sizes, args.warmup, args.iterations):
        results.append(result)
        if speaks:
            print(output.row(result), file=table, flush=True)

    wrong = {"pycoll": "wrong", report["mpi"]: "mpi_wrong"}
    culprits = [name for name, key in wrong.items() if any(result[key] for result in results)]
    if speaks:
        verdict = (
            f"WRONG RESULTS from {' and '.join(culprits)}" if culprits else "All results right"
        )
        if args.collective != "barrier":
            print(f"# {verdict}", file=table, flush=True)
        if args.json:
            _common.print_json(report)
        if args.plot:
            output.plot(report, args.plot)
    sweep.finish()
    return int(bool(culprits))
