"""Run a command on the uTofu emulator, once for each seed.

It fails at the first failure or breach, and if nothing was Put, as when all ranks share a node.

python tests/tofu_emulator/emulate.py --seeds 3 pytest tests/test_collectives.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = ["machine.c", "memory.c", "puts.c", "queues.c"]
COMPILER = ["cc", "-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-pthread"]


def build(folder):
    library = Path(folder, "libtofucom.so")
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,-soname,{library.name}"]
    sources = [HERE / name for name in SOURCES]
    subprocess.run([*COMPILER, *flags, *sources, "-ldl", "-o", library], check=True, timeout=300)
    return library


class Machine:
    """One emulated machine, whose files lie in `folder`."""

    def __init__(self, library, folder):
        self.library, self.folder = library, Path(folder)

    def variables(self, transport="utofu", **settings):
        """`settings` are the TOFU_EMULATOR_* variables, in lower case."""
        settings["dir"] = self.folder
        return {
            # Preloaded, it also sees registered memory being freed.
            "LD_PRELOAD": " ".join([*os.environ.get("LD_PRELOAD", "").split(), str(self.library)]),
            "PYCOLL_TRANSPORT": transport,
            **{f"TOFU_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()},
        }

    def _lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def breaches(self):
        return self._lines("breaches")

    def flows(self):
        """The Puts and bytes from each interface to each other one, of the VCQs that were freed."""
        return [json.loads(line) for line in self._lines("counters")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1, help="how many (default: 1)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("name a command, such as: pytest tests/test_collectives.py")

    with tempfile.TemporaryDirectory() as home:
        library = build(home)
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            with tempfile.TemporaryDirectory() as folder:
                machine = Machine(library, folder)
                variables = machine.variables(seed=seed)
                status = subprocess.call(args.command, env=os.environ | variables)
                puts = sum(flow["puts"] for flow in machine.flows())
                breaches = machine.breaches()
            print(f"seed {seed}: exit status {status}, {puts} Puts, {len(breaches)} breaches")
            print(*breaches, sep="\n", end="\n" if breaches else "", flush=True)
            if status or breaches or not puts:
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
