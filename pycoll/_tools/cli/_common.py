"""What the commands share: the types of their arguments, JSON and plots."""

from __future__ import annotations

import argparse
import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from pycoll._errors import Error
from pycoll._output import figure_class
from pycoll._tools.text import read_duration, read_number, read_size

_Item = TypeVar("_Item")
_PLOT_FORMATS = ("png", "svg", "pdf")


def size(text: str) -> int:
    """An argparse type for bytes. `4k` and `4KiB` are 4,096, and `4kB` is 4,000."""
    nbytes = read_size(text)
    if math.isnan(nbytes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size of whole bytes below 2^60. Write 64MiB, 1.5GB, 4k or 1048576."
        )
    return int(nbytes)


def duration(text: str) -> float:
    """An argparse type for seconds, given with a unit."""
    seconds = read_duration(text)
    if not seconds > 0:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time with a unit. Write 45s, 90m, 1h30m, 30d or 1:30:00."
        )
    return seconds


def timeout(text: str) -> float:
    """As `duration`, but a number alone is seconds, and `inf` is no limit."""
    if text.strip().lower() in ("inf", "infinity"):
        return math.inf
    return read_number(text) if read_number(text) > 0 else duration(text)


def whole_number(text: str, least: int = 0) -> int:
    """An argparse type for counts that fit a C int."""
    value = read_number(text)
    # In much of the world, 1.000 is a thousand.
    if not (least <= value < 2**31 and value.is_integer()) or re.search(r"\.\d{3}\s*$", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number from {least} to {2**31 - 1}, in plain digits."
        )
    return int(value)


def positive_int(text: str) -> int:
    return whole_number(text, 1)


def one_of(choices: Iterable[str]) -> Callable[[str], str]:
    """An argparse type for a name, in any case, and with `-` for `_`."""
    names = {name.replace("-", "_").lower(): name for name in choices}

    def read(text: str) -> str:
        name = names.get(text.strip().replace("-", "_").lower())
        if name is None:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names.values())}.")
        return name

    return read


def list_of(read: Callable[[str], _Item]) -> Callable[[str], list[_Item]]:
    """An argparse type for items with commas between. One that repeats counts once."""

    def read_all(text: str) -> list[_Item]:
        if re.search(r"\d,0\d\d", text):
            raise argparse.ArgumentTypeError(
                f"commas separate the items of {text!r}. Write thousands without one."
            )
        return list(dict.fromkeys(read(item) for item in text.strip().rstrip(",").split(",")))

    return read_all


sizes = list_of(size)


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
