"""Run programs on the ranks of mpiexec, or on threads. Exits with status 1 if any is wrong."""

import argparse
import faulthandler
import gc
import sys
import tempfile
from pathlib import Path

LOOPBACK_SIZES = (2, 3, 2, 4, 2, 3, 2, 6, 2, 3, 4, 2, 5, 2, 3, 2, 8)  # by seed; few run fastest


def on_threads(seeds, driver):
    from random_programs import on_loopback

    with tempfile.TemporaryDirectory() as folder:
        library = on_loopback.ffi.dlopen(str(driver or on_loopback.build(Path(folder))))
    for seed in seeds:
        yield on_loopback.run(seed, LOOPBACK_SIZES[seed % len(LOOPBACK_SIZES)], library)


def on_ranks(seeds):
    from mpi4py import MPI

    from random_programs import on_mpi

    for seed in seeds:
        yield on_mpi.run(seed, MPI.COMM_WORLD)


def main():
    parser = argparse.ArgumentParser(prog="python -m random_programs", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--loopback", action="store_true")
    parser.add_argument("--driver", type=Path, help="for --loopback; by default it is built")
    parser.add_argument("--verbose", action="store_true", help="print each seed, to find a crash")
    args = parser.parse_args()

    faulthandler.enable()
    gc.set_threshold(20_000)
    seeds = range(args.first, args.first + args.count)
    outcomes = on_threads(seeds, args.driver) if args.loopback else on_ranks(seeds)
    wrong = 0
    for seed in seeds:
        if args.verbose:
            print(f"seed {seed}", flush=True)
        try:
            complaints = next(outcomes)
        except BaseException:
            print(f"seed {seed} raised:", file=sys.stderr)
            raise
        wrong += bool(complaints)
        if complaints:
            print(complaints[0], flush=True)
    print(f"{len(seeds)} programs, {wrong} wrong", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
