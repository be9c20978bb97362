"""What the commands share: the types of their arguments, JSON and plots."""

from __future__ import annotations

import argparse
import json
import re
from fractions import Fraction
from pathlib import Path

from pycoll._errors import Error
from pycoll._output import figure_class

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(ib?|b)?|b)?", re.IGNORECASE | re.ASCII)
_PLOT_FORMATS = ("png", "svg", "pdf")


def size(text: str) -> int:
    """An argparse type for bytes. `4k` and `4KiB` are 4,096, and `4kB` is 4,000."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size. Write 64MiB, 4k or 1048576.")
    number, prefix, suffix = match.groups("")
    base = 1000 if suffix.lower() == "b" else 1024
    nbytes = Fraction(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
    if nbytes.denominator != 1:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number of bytes. Write {round(nbytes)}."
        )
    if nbytes >= 2**60:
        raise argparse.ArgumentTypeError(f"{text!r} is too large. Sizes must be below 2^60 bytes.")
    return int(nbytes)


def sizes(text: str) -> list[int]:
    """An argparse type for sizes separated by commas."""
    return [size(item) for item in text.split(",")]


def positive_int(text: str) -> int:
    """An argparse type for counts that fit a C int."""
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**31 - 1}.")
    return int(text)


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, not a table")


def print_json(report: object) -> None:
    print(json.dumps(report, allow_nan=False), flush=True)


def add_plot_argument(parser: argparse.ArgumentParser, what: str, default: str) -> None:
    """Add `--plot [FILE]`, which refuses a file that cannot be drawn before any work is done."""
    parser.add_argument(
        "--plot",
        nargs="?",
        const=default,
        type=_plot_path,
        metavar="FILE",
        help=f"draw {what} to a .png, .svg or .pdf file (default: {default})",
    )


def _plot_path(text: str) -> Path:
    path = Path(text)
    if path.suffix[1:].lower() not in _PLOT_FORMATS:
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{str(path.parent)!r} is not a folder. Create it first.")
    try:
        figure_class()
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path
