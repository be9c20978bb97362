"""List the files that a rank reads when it starts, for `llio_transfer` to stage.

Usage: loaded_files.py OUTPUT

A job may stage 16,384 files, which is fewer than a venv with torch holds. So this imports what a
job will, and notes what that loaded.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path

import mpi4py

MOST_FILES = 16_000  # leaves some for the job's own
# What to import, if its framework is installed.
MODULES = {
    "mpi4py": ["mpi4py.MPI", "pycoll._tools.cli.bench", "pycoll._tools.cli.run"],
    "torch": ["pycoll.integrations.torch", "torch._dynamo"],
    "deepspeed": ["pycoll.integrations.deepspeed"],
    "megatron": ["pycoll.integrations.megatron", "megatron.core"],
}


def loaded_files() -> set[Path]:
    names = {
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    }
    for module in list(sys.modules.values()):
        if spec := getattr(module, "__dict__", {}).get("__spec__"):
            # Python opens the source only if there is no compiled form.
            names.add(spec.cached if spec.cached and os.path.exists(spec.cached) else spec.origin)
    return {Path(name).resolve() for name in names if name and os.path.isfile(name)}


def main(output: str) -> None:
    mpi4py.rc.initialize = False
    for framework, modules in MODULES.items():
        if importlib.util.find_spec(framework):
            for module in modules:
                importlib.import_module(module)
    # Only the shared volumes can be staged. The rest is on each node's own system disk.
    shared = ("vol", Path(output).resolve().parts[1])
    files = sorted(file for file in loaded_files() if file.parts[1].startswith(shared))
    if len(files) > MOST_FILES:
        sys.exit(f"a rank loads {len(files)} files, and at most {MOST_FILES} can be staged")
    Path(output).write_text("".join(f"{file}\n" for file in files))
    print(f"{output} lists the {len(files)} files that large jobs will stage")


if __name__ == "__main__":
    main(*sys.argv[1:])
