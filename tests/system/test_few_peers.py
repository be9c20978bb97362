"""By Open MPI's own counters, nothing that a job does is all-to-all."""

from collections import Counter

from harness import launch
from harness.traffic import bytes_sent, monitoring

SCRIPT = """
import time
import numpy as np
from mpi4py import MPI
import pycoll

group = pycoll.Group(MPI.COMM_WORLD, "4x4x3", algorithm="torus")
if group.rank < 32:
    planes = group.subgroup(range(32))
    assert (pycoll.allreduce(planes, np.ones(10_000)) == 32).all()
    planes.close()
if group.rank == 21:
    time.sleep(4)
assert (pycoll.allreduce(group, np.ones(10_000)) == 48).all()
group.close()
"""


def test_48_ranks_make_groups_wait_for_a_late_rank_and_close_with_few_peers_each(tmp_path):
    result = launch(48, SCRIPT, env=monitoring(tmp_path), timeout_s=300)

    assert result.returncode == 0, result.output
    peers = Counter(source for source, target in bytes_sent(tmp_path) if source != target)
    print(f"the busiest rank sent to {max(peers.values())} peers")
    assert len(peers) == 48
    assert max(peers.values()) <= 24
