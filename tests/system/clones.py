"""Copies of the sources in which a user's commands can install pycoll without a package index."""

import shutil
import site
import sys
import venv
from pathlib import Path

from harness import ROOT


def copy_sources(folder):
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "work", "*.so", "__pycache__")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=unwanted)
    return folder


def lend_packages(folder):
    """Make a venv that sees this one's packages, and still does after `python -m venv`."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))


def offline(clone, scheduler):
    """The variables for commands in `clone`. No index can be reached from Slurm's namespace."""
    # Later builds reuse the first's objects, but Meson never changes a folder's compiler.
    objects = clone / "build" / ("mpifcc" if scheduler == "fugaku" else "cc")
    objects.mkdir(parents=True, exist_ok=True)
    return {
        "PYTHONPATH": None,
        "MPI4PY_LIBMPI": Path(sys.prefix, "lib"),  # the wheel's, which the new venvs lack
        "PIP_NO_INDEX": 1,
        "PIP_NO_BUILD_ISOLATION": 0,  # sic: 0 turns isolation off
        "PIP_CONFIG_SETTINGS": f"build-dir={objects}",
    }
