"""Reading a text file that a person saved."""

from __future__ import annotations

import json
from pathlib import Path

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
