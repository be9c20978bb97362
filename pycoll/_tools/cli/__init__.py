"""The `pycoll` command.

Each command is a module here with `add_arguments(parser)` and `run(args)`, which returns the exit
code. Only the chosen one is imported, so a command that needs no MPI does not start it.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from pycoll._errors import Error

COMMANDS = {
    "info": "show the MPI library, kernels and topology in use",
    "bench": "time a collective beside the MPI library's own (under mpiexec)",
    "plan": "show the rings, link load and predicted time of a call",
    "simulate": "run the engine on a simulated network, beside models of other algorithms",
    "tune": "measure this machine and write a profile (under mpiexec)",
    "map": "place a tensor, data and pipeline parallel job on the nodes",
    "job": "write a batch script for Fugaku, Slurm or PBS",
    "preload": "print the path of the drop-in MPI_Allreduce library, building it if needed",
    "run": "run an unmodified training script on pycoll (under mpiexec)",
    "estimate": "predict the time and cost of a training run",
}


def _version(words: Sequence[str]) -> str:
    if words and words[0] in COMMANDS:
        return ""  # finding it reads many files, which thousands of ranks should not do
    from importlib.metadata import version

    return f"pycoll {version('pycoll')}"


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="pycoll")
    parser.add_argument("--version", action="version", version=_version(words))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            # argparse cannot tell these words from a subcommand.
            if getattr(module, "TAKES_PROGRAM", False) and "--" in words:
                command.set_defaults(program=words[words.index("--") + 1 :])
                del words[words.index("--") :]
    args = parser.parse_args(words)
    try:
        return int(module.run(args))
    except (Error, ValueError, OSError) as error:
        if getattr(module, "RUNS_USER_CODE", False):
            raise
        if isinstance(error, BrokenPipeError):  # as under `| head`; flushing would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        print(f"pycoll {words[0]}: {error}", file=sys.stderr)
        return 1
