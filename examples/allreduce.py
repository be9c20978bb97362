"""A checked allreduce with both neighbour-only algorithms.

PYCOLL_TOPOLOGY=tofu:1x1x1x2x3x2 mpiexec -n 12 python examples/allreduce.py
"""

import numpy as np
from mpi4py import MPI

import pycoll

comm = MPI.COMM_WORLD
group = pycoll.Group(comm, strict=True)  # refuses any plan with a message of more than one hop
ramp = np.arange(1 << 17, dtype=np.int64)
expected = ramp * sum(range(1, comm.size + 1))

for algorithm in ("ring", "torus"):
    arr = ramp * (comm.rank + 1)
    pycoll.allreduce(group, arr, algorithm=algorithm)
    np.testing.assert_array_equal(arr, expected)
    pycoll.barrier(group)
    if comm.rank == 0:
        print(f"{algorithm}: the sum of {arr.nbytes:,} bytes is exact on all {comm.size} ranks")
