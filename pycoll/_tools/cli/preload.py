"""`pycoll preload`: print the path of the drop-in library, for LD_PRELOAD."""

from __future__ import annotations

import argparse

from pycoll._tools.preload import library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mpicc",
        metavar="COMMAND",
        help="the C compiler of the program's MPI, with any flags (default: $MPICC, else mpicc)",
    )


def run(args: argparse.Namespace) -> int:
    print(library(args.mpicc))
    return 0
