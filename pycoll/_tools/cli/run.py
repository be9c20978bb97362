"""`pycoll run`: an unmodified training script on pycoll."""

from __future__ import annotations

import argparse

from pycoll._tools.cli.settings import add_settings, read_settings

RUNS_USER_CODE = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    add_settings(parser, "run")
    parser.add_argument(
        "--cuda-stand-in",
        choices=("auto", "on", "off"),
        default="auto",
        help="let the CPU answer to the name cuda (default: auto, for Megatron without a GPU)",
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
    return run_script(words, args.is_module, read_settings(args, "run"), args.cuda_stand_in)
