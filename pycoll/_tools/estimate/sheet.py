"""Read a table with named columns, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import difflib
import io
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pycoll._tools.estimate.numbers import parse_number
from pycoll._tools.text import read_duration, read_text

_SEPARATORS = ",;\t|"
_SNIFFED_CHARACTERS = 1024  # its time grows with the square of a line's length
_COMMENTS = ("#", "```")  # the second is left by copying from a page
_IGNORED = "ignored"
_BLANKS = ("", "-", "n/a", "na", "null", "none")


@dataclass(frozen=True)
class Line:
    """One row. Blank cells are left out of `cells`."""

    path: Path
    number: int
    cells: dict[str, str]
    decimal_mark: str | None

    def error(self, column: str, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.number}, {column}: {problem}")

    def positive(
        self, column: str, *, whole: bool = False, text: str | None = None
    ) -> float | None:
        if column not in self.cells:
            return None
        try:
            digits = unicodedata.normalize("NFKC", self.cells[column] if text is None else text)
            value = parse_number(digits, self.decimal_mark, whole=whole)
        except ValueError as error:
            raise self.error(column, str(error)) from None
        if not 1e-9 <= value <= 1e12:
            raise self.error(column, f"{self.cells[column]!r} must be above 0 and at most 1e12")
        return value

    def seconds(self, column: str) -> float | None:
        if column not in self.cells:
            return None
        text = self.cells[column]
        seconds = read_duration(text.replace(",", ".") if self.decimal_mark == "," else text)
        if not seconds >= 60:
            raise self.error(
                column, f"{text!r} is not a minute or more, written as 72h or 72:00:00"
            )
        return seconds

    def file(self, column: str) -> Path | None:
        """A path is relative to the table's own folder."""
        name = self.cells.get(column)
        return None if name is None else self.path.parent / Path(name).expanduser()

    def choice(self, column: str, choices: Sequence[str]) -> str | None:
        word = self.cells.get(column)
        if word is not None and word.lower() not in choices:
            raise self.error(column, f"{word!r} is not one of {', '.join(choices)}")
        return word and word.lower()


def read_sheet(
    path: Path, columns: Sequence[str], extras: Sequence[str], version: int
) -> list[Line]:
    """Return the rows below the header, which is the first line that has `columns[0]`.

    A name close to one of `columns` is an error, and one close to one of `extras` is ignored.
    """
    lines = io.StringIO(read_text(path), newline=None).readlines()
    start, separator, header = _find_header(path, lines, columns, extras)
    stated = re.search(r"pycoll[\w ]*, version (\d+)", "".join(lines[:start]))
    if stated and int(stated[1]) != version:
        raise ValueError(f"{path} has version {stated[1]}, and this pycoll reads {version}")

    # Comments may hold stray quotes, so they go before the CSV reader sees them.
    body = (
        "\n" if line.lstrip(' \t"').startswith(_COMMENTS) else line for line in lines[start + 1 :]
    )
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            rows.append((start + 1 + reader.line_num, [cell.strip() for cell in row]))
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + 1 + reader.line_num}: {error}") from None

    result = []
    mark = _decimal_mark([cell for _, row in rows for cell in row])
    if separator == "," and not any(re.fullmatch(r"[\d.]+,\d+", c) for _, r in rows for c in r):
        mark = mark or "."
    for number, row in rows:
        if all(_key(c) == _key(name) for c, name in zip(row, header) if name != _IGNORED):
            continue  # the header again, or an empty line
        named = zip(header + [""] * len(row), row)
        cells = [
            (name, cell) for name, cell in named if name != _IGNORED and cell.lower() not in _BLANKS
        ]
        if any(not name for name, _ in cells) or any("\n" in c for n, c in cells if n != "notes"):
            raise ValueError(
                f"{path}, line {number}: the values do not line up with the header. "
                f"Put any that contains {separator!r} in one pair of quotes."
            )
        if cells:
            result.append(Line(path, number, dict(cells), mark))
    return result


def _key(name: str) -> str:
    """`Link (Gbit/s)` and `link_gbit_per_s` are the same column."""
    return re.sub("[^a-z0-9]", "", name.lower().replace("/", "per").replace("\u00b5", "u"))


def _find_header(
    path: Path, lines: Sequence[str], columns: Sequence[str], extras: Sequence[str]
) -> tuple[int, str, list[str]]:
    known = {_key(column): column for column in (*columns, *extras)}
    for index, line in enumerate(lines):
        if _key(columns[0]) not in _key(line):
            continue
        separator, cells = _split_header(line)
        if cells[0].startswith("#") or _key(columns[0]) not in map(_key, cells):
            continue
        header: list[str] = []
        for cell in cells:
            name = known.get(_key(cell), "")
            if name and name in header:
                raise ValueError(f"{path}, line {index + 1}: the column {name} appears twice")
            if cell and not name:
                _check_not_misspelt(f"{path}, line {index + 1}", cell, columns)
                name = _IGNORED
            header.append(name)
        return index, separator, header
    raise ValueError(
        f"{path} has no header line with a `{columns[0]}` column. Start it with some of "
        f"{', '.join(columns)}, separated by commas."
    )


def _split_header(line: str) -> tuple[str, list[str]]:
    """Only the header is sniffed, since titles and decimal commas would mislead the sniffer."""
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # so it takes the commonest, and not a comma within a column's name
    try:
        separator = sniffer.sniff(line[:_SNIFFED_CHARACTERS], _SEPARATORS).delimiter
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # one column, or no table at all
        separator, cells = ",", [line]
    return separator, [cell.strip(' \t\n"') for cell in cells]


def _check_not_misspelt(place: str, cell: str, columns: Sequence[str]) -> None:
    close = difflib.get_close_matches(cell.lower(), columns, 1, cutoff=0.7)
    close += [column for column in columns if column.startswith(_key(cell)[:5] or "?")]
    if close:
        raise ValueError(f"{place}: unknown column {cell!r}. Did you mean {close[0]}?")
    print(f"{place}: ignoring the column {cell!r}", file=sys.stderr)


def _decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark that the file's unmistakable fractions use, if they agree."""
    fraction = re.compile(r"0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,})")
    marks = {found[1] or found[2] for found in map(fraction.fullmatch, cells) if found}
    return marks.pop() if len(marks) == 1 else None
