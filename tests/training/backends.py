"""Start and stop torch.distributed many times in the same processes."""

import contextlib
import os
import uuid
from unittest import mock

import torch.distributed as dist

from pycoll.integrations.torch._backend import group_of as pycoll_group


@contextlib.contextmanager
def stopping_afterwards():
    with mock.patch.dict(os.environ):
        try:
            yield
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()


def start_gloo(comm, folder):
    local_rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", str(comm.rank))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_RANK=local_rank)
    store = dist.FileStore(str(folder / comm.bcast(uuid.uuid4().hex)), comm.size)
    dist.init_process_group("gloo", store=store, rank=comm.rank, world_size=comm.size)
    comm.Barrier()  # gloo fails if a peer stops while it is still connecting


def start_alone():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def start_pycoll(**settings):
    dist.init_process_group("pycoll", pg_options=settings)


def engine_bytes(process_group=None):
    """What pycoll's engine has carried in one group, or in all. Raises if one is not pycoll's."""
    groups = [process_group] if process_group else list(dist.distributed_c10d._world.pg_map)
    return sum(pycoll_group(group).stats()["bytes"] for group in groups)
