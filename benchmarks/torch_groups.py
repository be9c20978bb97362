"""Count the busiest rank's MPI messages in a job that calls `new_group` many times.

Open MPI's monitoring counts them, from start-up to exit. Every rank is a node of its own, so that
nothing passes through shared memory. Each group is one half of the job, so a rank belongs to as
many groups at every size. Target: the count grows no faster than log P.
"""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pycoll._output import format_table
from pycoll._tools.cli._common import positive_int

TIMEOUT_S = 3600


def make_groups(calls: int) -> None:
    import torch
    import torch.distributed as dist

    import pycoll.integrations.torch  # noqa: F401

    dist.init_process_group("pycoll")
    half = dist.get_world_size() // 2
    halves = [list(range(half)), list(range(half, 2 * half))]
    groups = [dist.new_group(halves[call % 2]) for call in range(calls)]
    one = torch.ones(1)
    dist.all_reduce(one, group=groups[dist.get_rank() // half])
    if one != half:
        raise RuntimeError(f"a group of {half} ranks counted {one.item()}")
    if dist.get_rank() == 0:
        print(f"counted on {2 * half} ranks, torch {torch.__version__}", file=sys.stderr)


def busiest_rank(ranks: int, calls: int) -> int:
    """The most messages that one rank sent and received, those inside MPI's own calls included."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "pml": "ob1,monitoring",
            "pml_monitoring_enable": "1",
            "pml_monitoring_enable_output": "3",
            "pml_monitoring_filename": f"{folder}/counts",
            "mpi_yield_when_idle": "1",
        }
        variables = {f"OMPI_MCA_{key}": value for key, value in settings.items()}
        variables |= {"PYCOLL_TOPOLOGY": f"{ranks // 2}x2", "OMP_NUM_THREADS": "1"}
        launch = ["mpiexec", "--oversubscribe", "-n", str(ranks), sys.executable, __file__]
        command = [*launch, "--calls", str(calls), "--as-rank"]
        subprocess.run(command, env={**os.environ, **variables}, check=True, timeout=TIMEOUT_S)
        messages = [0] * ranks
        for path in Path(folder).iterdir():
            for line in path.read_text().splitlines():
                if line.startswith("E\t"):  # E, source, destination, "N bytes", "N msgs sent"
                    _, source, destination, _, sent, *_ = line.split("\t")
                    for rank in (source, destination):
                        messages[int(rank)] += int(sent.split()[0])
    if not all(messages):
        sys.exit("some ranks have no counts. This needs Open MPI, with its monitoring components.")
    return max(messages)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=positive_int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--calls", type=positive_int, default=1000)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.calls < 2 or any(ranks < 4 or ranks % 2 for ranks in args.ranks):
        parser.error("pass at least 2 calls, and even numbers of ranks from 4")
    if args.as_rank:
        make_groups(args.calls)
        return 0

    counts = {ranks: busiest_rank(ranks, args.calls) for ranks in sorted(args.ranks)}
    per_round = [count / math.log2(ranks) for ranks, count in counts.items()]
    rows = [
        [str(ranks), f"{count:,}", f"{share:,.0f}"]
        for (ranks, count), share in zip(counts.items(), per_round)
    ]
    print(format_table(["ranks", "busiest rank's messages", "over log2 P"], rows))
    met = max(per_round) <= per_round[0]
    print("It grows no faster than log P." if met else "MISSED: it grows faster than log P.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
