from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pycoll._output import format_bytes, format_seconds, format_table, write_atomically
from pycoll._tools.cli import _common
from pycoll._tools.tune.profile import format_profile

if TYPE_CHECKING:
    from pycoll._tools.tune.measure import Findings

SMALLEST_LIMIT, LARGEST_LIMIT = 1 << 16, 1 << 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", default="pycoll-profile.txt", metavar="FILE", help="default: %(default)s")
    add("--topology", help="where the ranks sit (default: as any group finds out)")
    add("--max-bytes", type=_common.size, default="64MiB", help="default: %(default)s")
    _common.add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    if not SMALLEST_LIMIT <= args.max_bytes <= LARGEST_LIMIT:
        raise ValueError(f"--max-bytes is {args.max_bytes}. Choose 64KiB to 1GiB.")
    # What is being measured must not depend on earlier choices, or on the file being replaced.
    for variable in ("PYCOLL_ALGORITHM", "PYCOLL_PROFILE", "PYCOLL_SUMS", "PYCOLL_TRANSPORT"):
        os.environ.pop(variable, None)
    from mpi4py import MPI

    from pycoll._tools.tune.measure import Tuner

    comm = MPI.COMM_WORLD
    if comm.size == 1:
        raise ValueError("one rank has nothing to measure. Run `mpiexec -n N pycoll tune`.")
    problem = comm.bcast(_why_unwritable(Path(args.output)) if comm.rank == 0 else None)
    if problem and comm.rank == 0:
        raise OSError(f"cannot write {args.output}: {problem}. Choose another --output.")
    if problem:
        return 1

    def progress(text: str) -> None:
        if comm.rank == 0:
            print(text, file=sys.stderr, flush=True)

    tuner = Tuner(comm, args.topology, args.max_bytes, progress)
    findings = tuner.run()
    if comm.rank != 0:
        return 0

    library = MPI.Get_library_version().strip("\0 \n").splitlines()[0].split(",")[0]
    heading = f"Measured by `pycoll tune`: {comm.size} ranks, topology {tuner.placed}, {library}."
    comments = [heading, *findings.notes, "What is not listed keeps Fugaku's published figure."]
    text = format_profile(findings.figures, [*comments, "", _table(findings), ""])
    write_atomically(args.output, text)
    if args.json:
        _common.print_json({"version": 1, "output": args.output, "mpi": library, **vars(findings)})
    else:
        print(f"{text}\nTo use it, set PYCOLL_PROFILE to {os.path.abspath(args.output)}")
    return 0


def _why_unwritable(path: Path) -> str | None:
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return "its folder does not exist"
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        return "permission denied"
    return None


def _table(findings: Findings) -> str:
    rows = [
        [format_bytes(nbytes), *map(format_seconds, times.values())]
        for nbytes, times in findings.seconds.items()
    ]
    return format_table(["allreduce", *next(iter(findings.seconds.values()))], rows)
