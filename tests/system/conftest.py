import os

import pytest
from system.clones import copy_sources, lend_packages

from harness import require


def pytest_configure(config):
    config.addinivalue_line("markers", "wire(delay=False): needs the wire testbed")


@pytest.fixture(autouse=True)
def _testbed_can_be_built(request):
    """For a test marked `wire`, whose module has imported benchmarks/wire.py."""
    mark = request.node.get_closest_marker("wire")
    if mark and (reason := request.module.wire.missing_requirement(**mark.kwargs)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A copy of the sources, with venvs that await pycoll wherever the docs make one."""
    require(module="mesonpy")
    folder = copy_sources(tmp_path_factory.mktemp("jobs") / "clone")
    for name in (".venv", "jobs/work/venv", "jobs/work/login"):
        lend_packages(folder / name)
    return folder
