"""Build the library that replaces MPI_Allreduce and its kin in unmodified programs."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from pycoll._errors import Error
from pycoll._tools.build import build, cache_folder, source_root


def library(mpicc: str | None = None) -> Path:
    """The path of the drop-in library for the MPI of `mpicc`, which is a shell-quoted command."""
    if set(" :") & set(str(cache_folder())):
        raise Error(
            f"LD_PRELOAD cannot name a file in {str(cache_folder())!r}, because of the space or "
            "colon. Set XDG_CACHE_HOME to a folder with neither."
        )
    compiler = shlex.split(mpicc or os.environ.get("MPICC", "")) or _default_compiler()
    link_flags = ["-shared", f"-Wl,--version-script={source_root() / 'preload' / 'exports.map'}"]
    if _is_fujitsu(compiler):
        # Its default mode has no C11 atomics, and only a program may link the large-page library.
        compiler = [word for word in compiler if word not in ("-Nclang", "-Nnoclang")] + ["-Nclang"]
        link_flags.append("-Knolargepage")
    return build(compiler, "libpycoll_preload.so", ["preload"], link_flags=link_flags)


def _is_fujitsu(compiler: list[str]) -> bool:
    """Whether any word names Fujitsu's compiler: by path, through a link, or after a launcher."""
    paths = [*compiler, *(os.path.realpath(shutil.which(word) or word) for word in compiler)]
    return any(os.path.basename(path) in ("mpifcc", "mpifccpx") for path in paths)


def _default_compiler() -> list[str]:
    # An MPI wheel's compiler comes first, as its library does for mpi4py.
    beside_python = shutil.which("mpicc", path=os.path.join(sys.prefix, "bin"))
    if beside_python and sys.prefix != sys.base_prefix:
        return [beside_python]
    for name in ("mpifcc", "mpicc"):
        if shutil.which(name):
            return [name]
    raise Error(
        "found no mpicc on PATH. Load your MPI's module, or name its C compiler with --mpicc."
    )
