"""Compile the C core against an MPI library's own mpi.h, once, and keep the result."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pycoll import _core
from pycoll._errors import Error

# The front ends, and the kernels, which come ready-made with their flags for each instruction set.
NOT_CORE = {"preload", "python", "sim", "kernels", "loopback"}
CORE_FLAGS = ("-std=c11", "-O2", "-fPIC", "-ffp-contract=off", "-D_GNU_SOURCE", "-DPYCOLL_MPI_H")
CORE_LIBRARIES = ("-pthread", "-ldl", "-lm")


def source_root() -> Path:
    """The C sources: those installed with the package, or else the checkout's."""
    package = Path(__file__).resolve().parents[1]
    return package / "_c" if (package / "_c").is_dir() else package.parent / "c"


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(chosen) if os.path.isabs(chosen) else Path.home() / ".cache") / "pycoll"


def build(
    compiler: Sequence[str],
    name: str,
    sources: Sequence[str],
    *,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    with_core: bool = True,
) -> Path:
    """Return the path of `name`, made of the core and `sources`, building it unless it is cached.

    `sources` are files, or folders of C files, in `source_root()`. Any number of processes may
    call this at once.
    """
    root = source_root()
    archive = Path(_core.__file__).resolve().with_name("libpycoll_core.a")
    core = (path for path in root.rglob("*.c") if not set(path.relative_to(root).parts) & NOT_CORE)
    files = sorted(core) if with_core else []
    for source in (root / entry for entry in sources):
        files += sorted(source.glob("*.c")) if source.is_dir() else [source]
    compile_words = [*compiler, *(CORE_FLAGS if with_core else ()), *flags]
    link_words = [*link_flags, *CORE_LIBRARIES]

    digest = hashlib.sha256(repr((compile_words, link_words, list(sources))).encode())
    digest.update(_identity(compiler).encode())
    everything = [archive, *sorted(path for path in root.rglob("*") if path.is_file())]
    for path in everything if with_core else files:
        digest.update(path.read_bytes())
    product = cache_folder() / digest.hexdigest()[:16] / name
    if product.exists():
        return product

    try:
        product.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"cannot make {product.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    with _lock(product.with_name("lock")):
        if product.exists():
            return product
        print(f"pycoll: building {name} with {shlex.join(compiler)}", file=sys.stderr)
        if with_core:
            compile_words += fujitsu_flags(compile_words)
        with tempfile.TemporaryDirectory(dir=product.parent) as folder:
            objects = [f"{folder}/{index}-{file.stem}.o" for index, file in enumerate(files)]
            commands = [
                [*compile_words, f"-I{root}", f"-I{root}/include", "-c", str(file), "-o", output]
                for file, output in zip(files, objects)
            ]
            with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
                list(pool.map(_run, commands))
            _run([*compiler, *objects, str(archive), *link_words, "-o", f"{folder}/{name}"])
            os.replace(f"{folder}/{name}", product)
    return product


def fujitsu_flags(compiler: Sequence[str]) -> list[str]:
    """What makes the core ask Fujitsu MPI for coordinates, if that is the compiler's MPI."""
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.c")
        probe.write_text("#include <mpi.h>\n#include <mpi-ext.h>\nint view = FJMPI_TOFU_SYS;\n")
        try:
            _run([*compiler, "-c", str(probe), "-o", f"{folder}/probe.o"])
        except Error:
            return []
    return ["-DPYCOLL_FJMPI"]


def _identity(compiler: Sequence[str]) -> str:
    """Text that changes with the compiler, its target, and the MPI library's place and version."""
    program = shutil.which(compiler[0])
    if program is None:
        raise Error(f"{compiler[0]} is not on PATH. Load or install the MPI that provides it.")
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.c")
        probe.write_text("#include <mpi.h>\n")
        expanded = _run([*compiler, "-E", "-dD", str(probe)])
    lines = (line for line in expanded.splitlines() if folder not in line)
    return "\n".join([os.path.realpath(program), *lines])


def _run(words: Sequence[str]) -> str:
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise Error(f"this command failed:\n  {shlex.join(words)}\n{result.stderr.rstrip()}")
    return result.stdout


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[None]:
    with open(path, "a") as file:
        # Some cluster file systems have no locks. That only costs time: the last step is atomic.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
