"""What the commands share: sizes, tables, JSON and plots."""

from __future__ import annotations

import argparse
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from pycoll._errors import Error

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


def format_bytes(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3), ("s", 1.0)):
        if abs(seconds) * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:,.0f} s"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 0) -> str:
    """Align the first `left` columns to the left and the others to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths))
        ).rstrip()
        for line in lines
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, not a table")


def print_json(report: object) -> None:
    print(json.dumps(report, allow_nan=False), flush=True)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at `path`, or leave it as it was."""
    data = content.encode() if isinstance(content, str) else content
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/stdout
        target.write_bytes(data)
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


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
        _figure_class()
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def _figure_class() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise Error("plots need matplotlib. Run `pip install matplotlib`.") from error
    return Figure


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure of that many inches, which needs no display."""
    return _figure_class()(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=130)
    write_atomically(path, picture.getvalue())
