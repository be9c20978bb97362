"""`pycoll job`: write a batch script."""

from __future__ import annotations

import argparse
import math
import sys

from pycoll._output import write_atomically
from pycoll._tools.cli._common import duration, whole_number
from pycoll._tools.job import ALL_CORES, SCHEDULERS, Job


def _threads(text: str) -> int | str:
    return ALL_CORES if text.strip().lower() == ALL_CORES else whole_number(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scheduler", required=True, choices=SCHEDULERS)
    add("--shape", required=True, help="a number of nodes; on Fugaku also 4x6x16[:torus]")
    add("--ranks-per-node", type=whole_number, default=1, metavar="N")
    add(
        "--threads",
        type=_threads,
        metavar="N",
        help="per rank, or `all` to share out whole nodes (default: 1; on Fugaku, all)",
    )
    add("--time", type=duration, default="1h", help="limit, as 1:30:00, 90m or 1h30m (default: 1h)")
    add("--name", default="pycoll", help="of the job")
    add("--account", help="the account to charge; on Fugaku, the project group")
    add("--queue", help="the queue, partition or resource group")
    add("--setup", metavar="FILE", help="a file to source first, such as a venv's bin/activate")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")
    add("--volume", action="append", default=[], help="Fugaku: a data volume; may be repeated")
    add("--vcoordfile", metavar="FILE", help="Fugaku and Slurm: a placement from `pycoll map`")
    add("-o", "--output", metavar="FILE", help="where to write (default: standard output)")
    add("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="what each rank runs")


def read_job(args: argparse.Namespace) -> Job:
    return Job(
        command=args.program[1:] if args.program[:1] == ["--"] else args.program,
        shape=args.shape,
        time_limit_s=math.ceil(args.time),
        ranks_per_node=args.ranks_per_node,
        threads=args.threads,
        name=args.name,
        account=args.account,
        queue=args.queue,
        setup=args.setup,
        environment=args.env,
        volumes=args.volume,
        vcoordfile=args.vcoordfile,
    )


def run(args: argparse.Namespace) -> int:
    script = SCHEDULERS[args.scheduler](read_job(args))
    if args.output is None:
        sys.stdout.write(script)
    else:
        write_atomically(args.output, script)
    return 0
