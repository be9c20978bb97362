"""Building the driver in c/sim, and running it under SimGrid."""

from __future__ import annotations

import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pycoll._errors import Error
from pycoll._tools.build import build
from pycoll._tools.cost import Profile
from pycoll._tools.plan import planner, traffic
from pycoll._tools.simulate.network import Network, links_alone, message_settings
from pycoll._tools.tune.profile import format_profile

COLLECTIVES = ("allreduce", "reduce_scatter", "allgather", "broadcast", "reduce")
ELEMENT_BYTES = 4
MAX_BYTES = (1 << 31) - ELEMENT_BYTES  # SimGrid keeps some sizes in an int
CHECKED_BYTES = 128 << 20  # on all ranks together; larger runs move no data

# "ompi" and "mpich" choose as those libraries do. The others force one of their algorithms.
_FORCED = {
    "allreduce": {"ring": "lr", "rabenseifner": "rab_rdb", "recursive_doubling": "rdb"},
    "reduce_scatter": {"ring": "ompi_ring"},
    "allgather": {"ring": "ring"},
    "broadcast": {"pipeline": "ompi_pipeline"},
    "reduce": {"pipeline": "ompi_pipeline"},
}
PEERS = {collective: ("ompi", "mpich", *forced) for collective, forced in _FORCED.items()}

_DRIVER_CODES = (*COLLECTIVES, "pingpong")


@dataclass(frozen=True)
class Call:
    """A float32 collective among some ranks of the job. `bytes` is its larger buffer's size."""

    ranks: Sequence[int]
    bytes: int
    collective: str = "allreduce"
    copies: int = 1  # that start together, each on buffers of its own

    @property
    def parts(self) -> int:
        return len(self.ranks) if self.collective in ("reduce_scatter", "allgather") else 1

    @property
    def count(self) -> int:
        return -(-self.bytes // (ELEMENT_BYTES * self.parts))

    @property
    def moved_bytes(self) -> int:
        """`bytes`, rounded up to whole elements for each rank."""
        return self.count * self.parts * ELEMENT_BYTES


class Simulation:
    """A job on a simulated machine, which has Fugaku's costs unless `profile` names others."""

    def __init__(
        self,
        topology: str,
        *,
        ranks: int | None = None,
        network_only: bool = False,
        profile: str | os.PathLike[str] | None = None,
    ) -> None:
        self.network = Network(topology, ranks)
        self.ranks = self.network.ranks
        machine = (Profile() if profile is None else Profile.load(profile)).figures()
        machine["mpi_sizes"] = 0  # the library that was measured is not here
        self.machine = links_alone(machine) if network_only else machine
        self._topology = os.path.abspath(topology) if os.path.isfile(topology) else topology

    def bound_s(self, call: Call) -> float:
        nbytes = call.copies * call.moved_bytes
        return self.network.bound_s(call.ranks, call.collective, nbytes, self.machine)

    def holds_data(self, rounds: Sequence[Sequence[Call]]) -> bool:
        """Whether `run` moves real data and checks the results. The times are the same."""
        totals = (
            sum(call.copies * call.moved_bytes * len(call.ranks) for call in calls)
            for calls in rounds
        )
        return max(totals) <= CHECKED_BYTES

    def run(
        self, rounds: Sequence[Sequence[Call]], contender: str = "pycoll", algorithm: str = "auto"
    ) -> list[list[float]]:
        """The seconds of each call. A round's calls start together; rounds differ only in size."""
        self.validate(rounds, contender)
        driver, platform = _build()
        largest = max(2 * call.copies * call.moved_bytes for calls in rounds for call in calls)
        hollow_bytes = 0 if self.holds_data(rounds) else max(largest, 64 << 20)
        settings = {
            **message_settings(self.machine),
            **_peer_settings(contender, rounds[0]),
            "smpi/shared-malloc-blocksize": 16 << 20,
        }
        command = ["smpirun", "-quiet", "-np", str(self.ranks), "-hostfile", "hosts.txt"]
        command += ["-platform", "./platform.so", "./driver", "--log=root.thres:error"]
        command += [f"--cfg={key}:{value}" for key, value in settings.items()]
        command += ["pycoll" if contender == "pycoll" else "mpi"]
        command += [str(self.machine["add_bytes_per_s"]), str(hollow_bytes), str(len(rounds))]
        command += [str(rounds[0][0].copies)]
        partners = self._most_partners(rounds, algorithm) if contender == "pycoll" else math.inf
        files = {
            "hosts.txt": self.network.hosts(),
            "network.txt": self.network.describe(self.machine, partners),
            "calls.txt": self._describe(rounds),
            "profile.txt": format_profile(self.machine),
        }
        variables = {
            "PYCOLL_TOPOLOGY": self._topology,
            "PYCOLL_PROFILE": "profile.txt",
            "PYCOLL_ALGORITHM": algorithm,
        }
        output = _run(command, files, {"driver": driver, "platform.so": platform}, variables)

        lines = [line.split() for line in output.splitlines() if line.startswith("time ")]
        if len(lines) != sum(len(call.ranks) for calls in rounds for call in calls):
            raise Error(f"the simulation of {contender} failed:\n{_complaint(output)}")
        seconds = [[0.0] * len(calls) for calls in rounds]
        for _, at, group, time in lines:
            seconds[int(at)][int(group)] = max(seconds[int(at)][int(group)], float(time))
        return seconds

    def validate(self, rounds: Sequence[Sequence[Call]], contender: str) -> None:
        if not rounds or not all(rounds) or not all(call.ranks for call in rounds[0]):
            raise ValueError("there is nothing to simulate. Give at least one group of ranks.")
        groups = [(list(call.ranks), call.collective) for call in rounds[0]]
        for calls in rounds:
            if [(list(call.ranks), call.collective) for call in calls] != groups:
                raise ValueError("all rounds must have the same groups and collectives.")
            for call in calls:
                if not 0 < call.moved_bytes <= MAX_BYTES:
                    raise ValueError(
                        f"cannot simulate {call.bytes} bytes. Choose 1 to {MAX_BYTES}; "
                        "`pycoll plan` predicts the time of larger calls."
                    )
        taken: set[int] = set()
        for ranks, collective in groups:
            if collective not in _DRIVER_CODES:
                raise ValueError(f"cannot simulate {collective!r}. Choose from {COLLECTIVES}.")
            peers = ("pycoll", *PEERS[collective]) if collective in PEERS else ("ompi",)
            if contender not in peers:
                raise ValueError(
                    f"{collective} has no peer {contender!r}. Choose from {', '.join(peers)}."
                )
            for rank in ranks:
                if not 0 <= rank < self.ranks:
                    raise ValueError(f"there is no rank {rank}. Use 0 to {self.ranks - 1}.")
                if rank in taken:
                    raise ValueError(f"rank {rank} is listed twice. Groups must be disjoint.")
                taken.add(rank)

    def _most_partners(self, rounds: Sequence[Sequence[Call]], algorithm: str) -> int:
        profile, pairs = Profile(**self.machine), []
        for group, first in enumerate(rounds[0]):
            ranks = first.ranks
            plans = planner.Planner(self.network.place(ranks), profile.machine)
            for calls in rounds:
                call = planner.Call(calls[group].count, first.collective, algorithm=algorithm)
                flows = traffic.flows(plans, call, plans.select(call), range(len(ranks)))
                pairs += [(ranks[source], ranks[target]) for source, target, _ in flows.tolist()]
        return self.network.most_partners(pairs)

    def _describe(self, rounds: Sequence[Sequence[Call]]) -> str:
        """The file that c/sim/driver.c reads."""
        lines = [[-1] * (3 + len(rounds))] * self.ranks
        for group, call in enumerate(rounds[0]):
            counts = [calls[group].count for calls in rounds]
            for position, rank in enumerate(call.ranks):
                lines[rank] = [group, position, _DRIVER_CODES.index(call.collective), *counts]
        return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def simulate(
    topology: str,
    calls: Sequence[Call],
    *,
    contender: str = "pycoll",
    algorithm: str = "auto",
    ranks: int | None = None,
    network_only: bool = False,
    profile: str | os.PathLike[str] | None = None,
) -> list[float]:
    """The seconds that each of `calls` takes, when all start together on disjoint ranks."""
    simulation = Simulation(topology, ranks=ranks, network_only=network_only, profile=profile)
    return simulation.run([calls], contender, algorithm)[0]


def _peer_settings(contender: str, calls: Sequence[Call]) -> dict[str, str]:
    if contender in ("ompi", "mpich"):
        return {"smpi/coll-selector": contender}
    if contender == "pycoll":
        # Only setting up uses these. SimGrid's other choices send a message between all pairs.
        return {"smpi/allgather": "bruck", "smpi/bcast": "binomial_tree"}
    settings = {"smpi/coll-selector": "mpich"}  # for what a forced algorithm falls back on
    for collective in {call.collective for call in calls}:
        name = "bcast" if collective == "broadcast" else collective
        settings[f"smpi/{name}"] = _FORCED[collective][contender]
    return settings


def _build() -> tuple[Path, Path]:
    if not all(shutil.which(tool) for tool in ("smpicc", "smpicxx", "smpirun", "c++")):
        raise Error(
            "simulating needs SimGrid and a C++ compiler. On Debian or Ubuntu, run "
            "`sudo apt install libsimgrid-dev g++`; elsewhere see https://simgrid.org."
        )
    flags = ["-DPYCOLL_SIMULATED", "-DSMPI_NO_OVERRIDE_MALLOC"]
    driver = build(
        ["smpicc"], "driver", ["sim"], flags=flags, link_flags=["-Wl,--wrap=pycoll_reduce", "-s"]
    )
    flags = ["-std=c++17", "-O2", "-fPIC", "-DSMPI_NO_OVERRIDE_MALLOC"]
    platform = build(["smpicxx"], "platform.so", ["sim/platform.cpp"], flags=flags, with_core=False)
    return driver, platform


def _run(
    command: Sequence[str],
    files: Mapping[str, str],
    links: Mapping[str, Path],
    variables: Mapping[str, str],
) -> str:
    """Run in a folder of its own, under plain names: smpirun splits its arguments at blanks."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYCOLL_")}
    with tempfile.TemporaryDirectory(prefix="pycoll-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        for name, target in links.items():
            Path(folder, name).symlink_to(target)
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**inherited, **variables, "TMPDIR": "."},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                output = process.communicate()[0]
            except BaseException:
                process.terminate()  # smpirun passes it on
                raise
    if process.returncode:
        raise Error(f"the simulation failed:\n{_complaint(output)}")
    return output


def _complaint(output: str) -> str:
    """The driver's own error if there is one, else the start of what SimGrid said."""
    if own := re.search(r"^error (.*?)(?:^Execution failed|\Z)", output, re.MULTILINE | re.DOTALL):
        return own[1].strip()
    return "\n".join([line for line in output.splitlines() if not line.startswith("time ")][:20])
