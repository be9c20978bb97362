"""Decode text and numbers as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
import math
import re
from pathlib import Path

MAX_FILE_BYTES = 16 << 20
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if data.startswith(b"PK\x03\x04"):
        raise ValueError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # Excel's plain "CSV" in the West


def parse_number(text: str, decimal_mark: str | None, *, whole: bool = False) -> float:
    """Read 1234.5, 1,234.5, 1.234,5 or 1 234,5.

    `decimal_mark` settles forms like 1,234. If it is None they are refused, unless the number
    must be `whole`.
    """
    digits = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}(\D|$))", "", text.strip())
    marks = re.findall("[.,]", digits)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        if whole and digits.endswith(".000") and decimal_mark == ".":
            grouping = ","
        elif whole:
            grouping = marks[0]
        elif decimal_mark is None:
            raise ValueError(
                f"{text!r} could be {digits.replace(marks[0], '')} or {digits.replace(',', '.')}0. "
                "Write it in one of those ways"
            )
        else:
            grouping = "," if decimal_mark == "." else "."
    else:
        grouping = marks[0] if len(marks) > 1 else ""
    if grouping and grouping in digits:
        if not re.fullmatch(rf"\d{{1,3}}([{grouping}]\d{{3}})+([^\d{grouping}]\d*)?", digits):
            raise ValueError(f"{text!r} is not a number")
        digits = digits.replace(grouping, "")
    digits = digits.replace(",", ".")
    if not _PLAIN.fullmatch(digits) or not math.isfinite(float(digits)):
        raise ValueError(f"{text!r} is not a number")
    if whole and not float(digits).is_integer():
        raise ValueError(f"{text!r} is not a whole number")
    return float(digits)
