"""Every collective under many seeds of the emulator, in one launch of 4 ranks.

python tests/tofu_emulator/emulate.py mpiexec -n 4 python tests/tofu_emulator/seeds.py 100

Starting Python and MPI costs more than a seed does. Each seed also draws the network, the size of
the messages, and whether they are registered or copied.
"""

import ctypes
import os
import random
import runpy
import sys
import tempfile
from pathlib import Path

from mpi4py import MPI

import pycoll

CHECKS = runpy.run_path(str(Path(__file__).parents[2] / "jobs/fugaku/check.py"))
TOPOLOGIES = ["2x2", "4", "4:mesh", "2", "switch"]  # "2" has two ranks on each node


def check(seed, profile):
    draw = random.Random(seed)
    ctypes.CDLL("libtofucom.so").tofu_emulator_reseed(ctypes.c_long(seed))
    profile.write_text(f"version = 1\nregister_s = {draw.choice([0, 1e-6, 1e-4])}\n")
    chunk_bytes = draw.choice([None, 8000, 20_000])
    topology = TOPOLOGIES[seed % len(TOPOLOGIES)]
    with pycoll.Group(
        MPI.COMM_WORLD, topology, profile=profile, chunk_bytes=chunk_bytes, timeout_s=120
    ) as group:
        for count in (draw.randrange(1, 2100), draw.randrange(2100, 40_000)):
            CHECKS["check_whole_vectors"](group, count)
            CHECKS["check_parts"](group, count // 2 + 1)
        pycoll.barrier(group)


if __name__ == "__main__":
    first = int(os.environ["TOFU_EMULATOR_SEED"])
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + int(sys.argv[1])):
            check(seed, Path(folder, "profile.txt"))
            if MPI.COMM_WORLD.rank == 0:
                print(f"seed {seed}: every result was right", flush=True)
