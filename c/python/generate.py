"""Write the C source of `pycoll._core`, taking its declarations from the headers themselves.

Usage: generate.py OUTPUT HEADER...
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

from cffi import FFI

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
ATTRIBUTE = re.compile(r"\b(?:__attribute__|PYCOLL_PRINTF)\s*\((?:[^()]|\((?:[^()]|\(.*?\))*\))*\)")
INLINE_FUNCTION = re.compile(r"^static inline\b.*?^\}", re.DOTALL | re.MULTILINE)


def declarations(header: Path) -> str:
    """What `header` declares outside any conditional but its include guard, as cffi reads it."""
    text = COMMENT.sub(" ", header.read_text(encoding="utf-8")).replace("\\\n", " ")
    kept = []
    depth = 0
    for line in text.splitlines():
        if line.startswith("#if"):
            depth += 1
        elif line.startswith("#endif"):
            depth -= 1
        elif depth <= 1 and not line.startswith("#"):
            kept.append(line)
    return ATTRIBUTE.sub("", INLINE_FUNCTION.sub("", "\n".join(kept)))


def main(output: str, *paths: str) -> None:
    headers = [Path(path) for path in paths]
    ffi = FFI()
    for header in headers:
        ffi.cdef(f'# 1 "{header.name}"\n{declarations(header)}')
    source = "".join(f'#include "{header.resolve()}"\n' for header in headers)
    ffi.set_source("pycoll._core", source, compiler_verbose=False)
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
