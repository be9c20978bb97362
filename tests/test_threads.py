"""Worker threads change the time of a call, and nothing else."""

import time

import ml_dtypes
import numpy as np
import psutil
import pytest

import pycoll

SERIALIZED = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}
COUNT = 300_001


@pytest.mark.ranks(4, env=SERIALIZED)
@pytest.mark.parametrize("topology", [None, "2x2", "2"])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_ranks_with_different_numbers_of_threads_get_the_bits_of_one(comm, topology, dtype):
    values = np.random.default_rng(comm.rank).standard_normal(COUNT).astype(dtype)

    results = []
    for threads in (1, 1 + comm.rank):
        with pycoll.Group(comm, topology, threads=threads) as group:
            total = pycoll.allreduce(group, values.copy())
            results.append(total.tobytes() + pycoll.allgather(group, values).tobytes())

    assert results[0] == results[1]


# The variable also gives it a launch of its own, in which no earlier test has started workers.
@pytest.mark.ranks(2, env={"PYCOLL_THREADS": "7"})
def test_workers_start_for_long_calls_and_then_sleep(comm):
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    with pycoll.Group(comm, "2", chunk_bytes=1 << 20) as group:
        pycoll.allreduce(group, np.ones(8 * COUNT))
        workers = [psutil.Process(each.id) for each in process.threads() if each.id not in before]

        assert workers
        deadline = time.monotonic() + 20
        while any(worker.status() != psutil.STATUS_SLEEPING for worker in workers):
            assert time.monotonic() < deadline
            time.sleep(0.01)
