"""Open MPI's traffic monitoring, not pycoll's own word, shows which links carry the data."""

import pytest

from harness import launch, mpi_name
from harness.traffic import TOFU_UNIT, bytes_sent, monitoring, tofu_unit_links

VECTOR_BYTES = 6 << 20
SET_UP_BYTES = 16 << 10  # more than making a group or asking after a slow rank sends to any rank

SCRIPT = f"""
import os
import numpy as np
from mpi4py import MPI
import pycoll

comm = MPI.COMM_WORLD
ramp = np.arange({VECTOR_BYTES} // 8, dtype=np.int64)
arr = ramp << comm.rank
pycoll.allreduce(comm, arr, algorithm=os.environ["ALGORITHM"])
assert np.array_equal(arr, ramp * (2**comm.size - 1))
"""


@pytest.mark.parametrize(("algorithm", "fewest_neighbours"), [("ring", 2), ("torus", 4)])
def test_data_flows_both_ways_on_one_hop_links_only(tmp_path, algorithm, fewest_neighbours):
    if mpi_name() != "openmpi":
        pytest.skip("only Open MPI counts its traffic")
    env = {"PYCOLL_TOPOLOGY": TOFU_UNIT, "ALGORITHM": algorithm, **monitoring(tmp_path)}

    result = launch(12, SCRIPT, env=env)

    assert result.returncode == 0, result.output
    data = {pair: size for pair, size in bytes_sent(tmp_path).items() if size > SET_UP_BYTES}
    assert data.keys() <= tofu_unit_links()
    assert data.keys() == {(destination, source) for source, destination in data}
    for rank in range(12):
        assert sum(source == rank for source, _ in data) >= fewest_neighbours
    # No allreduce moves less, so nothing went through shared memory or unseen.
    assert sum(data.values()) >= 2 * VECTOR_BYTES * 11
