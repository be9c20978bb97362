"""The variables that every launch needs, and the tools that only some machines have."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Many ranks on few cores, perhaps as root, on loopback only. Each MPI ignores the other's.
DEFAULTS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Open MPI
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # MPICH
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "HYDRA_IFACE": "lo",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "UCX_TLS": "self,sm",
}

IN_A_BATCH = "HARNESS_BATCH"  # the variable that gives a rank its batch's folder


def prepare_environment():
    if IN_A_BATCH in os.environ:
        return
    for name in [name for name in os.environ if name.startswith("PYCOLL_")]:
        del os.environ[name]
    if "TOFU_EMULATOR_DIR" in os.environ:  # from tofu_emulator/emulate.py
        os.environ["PYCOLL_TRANSPORT"] = "utofu"
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every rank compiles every module
    os.environ.pop("PYTHONUNBUFFERED", None)  # or ranks' lines mix, word by word
    # An MPI wheel's mpiexec lies beside Python, whether or not the venv is activated.
    _prepend("PATH", Path(sys.executable).parent)
    _prepend("PYTHONPATH", ROOT / "tests")


def _prepend(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def seed_hypothesis():
    """Make property tests draw the same examples on every run and every rank."""
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")


def require(tool=None, *, module=None):
    """Return a program's path, or check for a module. If missing, skip; under CI=true, fail."""
    found = importlib.util.find_spec(module) if module else shutil.which(tool)
    if not found:
        reason = f"{module or tool} is not installed"
        if os.environ.get("CI") == "true":
            pytest.fail(f"{reason}, and CI may skip nothing: add it to .ci/run", pytrace=False)
        pytest.skip(reason, allow_module_level=True)
    return None if module else found


@functools.cache
def mpi_name():
    """Which MPI `mpiexec` belongs to: "openmpi", "mpich" or "other"."""
    banner = subprocess.check_output([require("mpiexec"), "--version"], text=True, timeout=60)
    if "HYDRA" in banner:
        return "mpich"
    return "openmpi" if "open-mpi" in banner.lower().replace(" ", "-") else "other"
