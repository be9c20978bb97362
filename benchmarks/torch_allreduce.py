"""Time `torch.distributed.all_reduce` on pycoll and on gloo, in one run.

    mpiexec -n 2 python benchmarks/torch_allreduce.py

Both backends sum the same float32 tensor in place, in alternating rounds. A round's time is the
slowest rank's, and the median round counts. A 64 B call is also set against torch's `fake` backend,
which does nothing. The exit code is 1 if a target is missed.
"""

import argparse
import statistics
import sys
import time

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # registers the backend

from pycoll._output import format_bytes, format_seconds, format_table
from pycoll._tools.cli._common import positive_int, sizes

TARGET = 4.0
MOST_OVER_FAKE = 2.0
ROUND_S = 0.05


def slowest(seconds: float) -> float:
    tensor = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(tensor, op=dist.ReduceOp.MAX)
    return tensor.item()


def seconds_per_call(tensor: torch.Tensor, group: dist.ProcessGroup, calls: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    return slowest((time.perf_counter() - start) / calls)


def check(tensor: torch.Tensor, name: str, group: dist.ProcessGroup) -> None:
    ramp = torch.arange(tensor.numel(), dtype=torch.int32).remainder_(251).float()
    size = dist.get_world_size()
    torch.mul(ramp, dist.get_rank() + 1, out=tensor)
    dist.all_reduce(tensor, group=group)
    if not torch.equal(tensor, ramp.mul_(size * (size + 1) // 2)):
        raise RuntimeError(f"{name} gave a wrong sum of {tensor.numel()} elements")


def measure(nbytes: int, groups: dict[str, dist.ProcessGroup], rounds: int) -> dict[str, float]:
    tensor = torch.empty(max(nbytes // 4, 1))
    for name, group in groups.items():
        if name != "fake":
            check(tensor, name, group)
    tensor.zero_()  # so that repeated sums stay finite
    calls = {
        name: max(1, int(ROUND_S / seconds_per_call(tensor, group, 3)))
        for name, group in groups.items()
    }
    times = {name: [] for name in groups}
    for _ in range(rounds):
        for name, group in groups.items():
            times[name].append(seconds_per_call(tensor, group, calls[name]))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=sizes, default="8,4k,64k,1MiB,4MiB,16MiB,64MiB,128MiB")
    parser.add_argument("--rounds", type=positive_int, default=9)
    args = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group("pycoll")
    groups = {"pycoll": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    rows, ratios = [], []
    for nbytes in args.sizes:
        seconds = measure(nbytes, groups, args.rounds)
        ratios.append(seconds["gloo"] / seconds["pycoll"])
        verdict = "met" if ratios[-1] >= TARGET else "MISSED"
        times = map(format_seconds, seconds.values())
        rows.append([format_bytes(nbytes), *times, f"{ratios[-1]:.1f}x", verdict])
    small = measure(64, {"pycoll": dist.group.WORLD, "fake": dist.new_group(backend="fake")}, 25)
    over_fake = small["pycoll"] / small["fake"]
    if dist.get_rank() == 0:
        print(f"measured: {dist.get_world_size()} ranks, torch {torch.__version__}")
        print(format_table(["size", *groups, "speed-up", f"target {TARGET:g}x"], rows))
        print(
            f"64 B: {format_seconds(small['pycoll'])}, and {format_seconds(small['fake'])} on the "
            f"fake backend: {over_fake:.2f}x; target at most {MOST_OVER_FAKE:g}x",
            flush=True,
        )
    dist.barrier()
    dist.destroy_process_group()
    return int(min(ratios) < TARGET or over_fake > MOST_OVER_FAKE)


if __name__ == "__main__":
    sys.exit(main())
