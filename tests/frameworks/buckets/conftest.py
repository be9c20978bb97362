import pytest


@pytest.fixture(scope="session")
def gloo():
    """Start torch on pycoll, and return a gloo group for torch's DDP, the reference."""
    import torch.distributed as dist

    import pycoll.integrations.torch  # noqa: F401

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("pycoll")
        yield dist.new_group(backend="gloo")
        dist.destroy_process_group()
