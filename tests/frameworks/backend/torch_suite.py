"""Run torch's own `distributed_test` under mpiexec, and print what became of each test as JSON.

torch's launcher spawns processes that MPI cannot connect, so this calls the tests' bodies, each on
a new process group. That also runs those which torch reserves for gloo or MPI by name.
"""

import json
import os
import re
import sys
import tempfile
import traceback
import unittest
from pathlib import Path

from mpi4py import MPI

WORLD = MPI.COMM_WORLD

# Besides these, a test is left out if it exits for want of a GPU.
LEFT_OUT = {
    r"_cuda|nccl|batch_isend_irecv_.*_err": "needs a GPU",
    r"barrier_timeout|monitored_barrier": "tests gloo's own timeouts",
    r"SyncBatchNorm_process_group": "needs torchvision",
}


def load_suite():
    os.environ.update(BACKEND="pycoll", WORLD_SIZE=str(WORLD.size), RANK=str(WORLD.rank))
    from torch.testing._internal import common_distributed, common_utils

    for backends in common_distributed.DistTestCases.backend_feature.values():
        backends.add("pycoll")
    common_distributed.skip_if_small_worldsize = lambda test: test
    from torch.testing._internal.distributed.distributed_test import DistributedTest

    class Suite(common_utils.TestCase, DistributedTest._DistTestBase):
        rank, world_size = WORLD.rank, WORLD.size

        def _barrier(self, *args, **kwargs):
            WORLD.Barrier()

    gpu_exits = {
        skip.exit_code
        for name, skip in common_distributed.TEST_SKIPS.items()
        if "gpu" in name or "cuda" in name
    }
    return Suite, gpu_exits


def run(suite, name, gpu_exits):
    import torch
    import torch.distributed as dist
    from torch.testing._internal.distributed import distributed_test

    from pycoll.integrations.torch._backend import start

    for pattern, reason in LEFT_OUT.items():
        if re.search(pattern, name):
            return reason
    # These build their model only for a backend that they know by name.
    distributed_test.BACKEND = "gloo" if "accumulate_gradients" in name else "pycoll"
    start(timeout=60)
    torch.manual_seed(1234)
    try:
        getattr(suite(name), name)()
    except SystemExit as exit:
        if exit.code not in gpu_exits:
            raise
        return "needs a GPU"
    except unittest.SkipTest:
        return "disabled by torch itself"
    WORLD.Barrier()
    dist.destroy_process_group()
    return "passed"


def main():
    suite, gpu_exits = load_suite()
    outcomes = {}
    with tempfile.TemporaryDirectory() as own_folder:
        os.environ["TEMP_DIR"] = WORLD.bcast(own_folder)
        Path(own_folder, "test_dir").mkdir()
        for name in sorted(name for name in dir(suite) if name.startswith("test_")):
            try:
                outcomes[name] = run(suite, name, gpu_exits)
            except BaseException:
                print(
                    f"{name} failed on rank {WORLD.rank}", traceback.format_exc(), file=sys.stderr
                )
                WORLD.Abort(1)
        WORLD.Barrier()
    if WORLD.rank == 0:
        Path(sys.argv[1]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
