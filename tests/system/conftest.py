import pytest
from system.clones import copy_sources, lend_packages

from harness import require


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A copy of the sources, with venvs that await pycoll wherever the docs make one."""
    require(module="mesonpy")
    folder = copy_sources(tmp_path_factory.mktemp("jobs") / "clone")
    for name in (".venv", "jobs/work/venv", "jobs/work/login"):
        lend_packages(folder / name)
    return folder
