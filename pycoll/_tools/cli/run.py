"""`pycoll run`: an unmodified training script on pycoll."""

from __future__ import annotations

import argparse

RUNS_USER_CODE = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.add_argument("--topology", help="such as 4x6x16, 3x5:mesh or a coordinate file")
    parser.add_argument("--algorithm", help="auto, ring, torus, swing or mpi")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="how long a call may make no progress"
    )
    parser.add_argument("--profile", metavar="FILE", help="a machine profile from `pycoll tune`")
    parser.add_argument(
        "--aggregators",
        type=int,
        metavar="N",
        help="the last N ranks add gradients for the others, and do not run the script",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as in `python -m`"
    )
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="SCRIPT ...", help="the script and its arguments"
    )
    parser.set_defaults(usage_error=parser.error)


def run(args: argparse.Namespace) -> int:
    from pycoll._tools.run import check_target, run_script

    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    problem = check_target(words, args.is_module)
    if problem:
        args.usage_error(problem)
    names = ("topology", "algorithm", "timeout", "profile", "aggregators")
    return run_script(words, args.is_module, {name: getattr(args, name) for name in names})
