"""This folder has launches of its own, so that no other framework's patches reach its tests."""

import pytest

from harness import require

# torch 2.1 destroys a gloo group with the GIL held, and hangs if gloo's threads still need it.
_kept_groups = []


@pytest.fixture(autouse=True)
def _needs_torch():
    require(module="torch")


@pytest.fixture
def torch():
    import torch

    if torch.__version__ < "2.5":  # it loads no entry points
        import pycoll.integrations.torch  # noqa: F401
    return torch


@pytest.fixture
def idle_dist(torch, monkeypatch):
    """torch.distributed, not yet started, with none of its variables set."""
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "")  # so that whatever the test sets is undone
        monkeypatch.delenv(name)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    yield torch.distributed
    if torch.distributed.is_initialized():
        _kept_groups.extend(
            group
            for group, (backend, _) in torch.distributed.distributed_c10d._pg_map.items()
            if backend == "gloo"
        )
        torch.distributed.destroy_process_group()


@pytest.fixture
def dist(idle_dist):
    idle_dist.init_process_group("pycoll")
    return idle_dist


@pytest.fixture
def group_of(torch):
    from pycoll.integrations.torch._backend import group_of

    return group_of
