"""Reading what a person saved or typed: files, numbers, sizes and times."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

from pycoll._native import lib

MAX_FILE_BYTES = 16 << 20


def read_text(path: Path) -> str:
    """Unicode in any of its encodings, or Windows-1252, in which Excel saves a plain CSV."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if data.startswith(b"PK\x03\x04"):
        raise ValueError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _read(reader: Any, text: str) -> float:
    """NaN if `reader`, one of those in c/support/units.h, does not take the text."""
    # Text copied from a page may hold no-break spaces.
    encoded = os.fsencode(" ".join(text.split()))
    return float(reader(encoded, len(encoded)))


def read_number(text: str) -> float:
    return _read(lib.pycoll_read_number, text)


def read_size(text: str) -> float:
    return _read(lib.pycoll_read_bytes, text)


def read_duration(text: str) -> float:
    """Seconds. A number alone is refused too, since schedulers read `90` in different ways."""
    return _read(lib.pycoll_read_seconds, text) if math.isnan(read_number(text)) else math.nan
