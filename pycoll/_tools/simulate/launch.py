"""Running the program that c/sim builds."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pycoll import _core
from pycoll._errors import Error, TopologyError
from pycoll._native import lib
from pycoll._tools.cost import Profile
from pycoll._tools.plan import planner
from pycoll._tools.simulate import peers
from pycoll._tools.simulate.bound import link_bound_s
from pycoll._tools.simulate.call import COLLECTIVES, Call
from pycoll._tools.tune.profile import format_profile

PROGRAM = Path(_core.__file__).with_name("_simulator")
MAX_RANKS = 4096
MAX_BYTES = 16 << 30  # of all the calls that a rank starts together
MAX_CALLS = 1024
CHECKED_BYTES = 128 << 20  # on all ranks together; larger runs move no data
FUGAKU_THREADS = 4

_FREE_TIMES = ("message_s", "rendezvous_s", "rendezvous_core_s", "wake_s", "put_s", "register_s")
_FREE_RATES = ("eager", "add", "copy", "node", "domain")

Rounds = Sequence[Sequence[Call]]


def links_alone(machine: dict[str, float]) -> dict[str, float]:
    """The same links between nodes that take no time."""
    return {
        **machine,
        **dict.fromkeys(_FREE_TIMES, 0.0),
        **{f"{name}_bytes_per_s": 1e18 for name in _FREE_RATES},
        "latency_s": machine["latency_s"] - machine["message_s"],
        "put_latency_s": machine["put_latency_s"] - machine["put_s"],
    }


class Simulation:
    """A job on a simulated machine, which has Fugaku's costs unless `profile` names others.

    With no `ranks`, the job is the smallest that fits. `settings` are the engine's, by the names of
    their variables: `threads=2` is PYCOLL_THREADS=2.
    """

    def __init__(
        self,
        topology: str,
        *,
        ranks: int | None = None,
        network_only: bool = False,
        profile: str | os.PathLike[str] | None = None,
        strict: bool = False,
        **settings: object,
    ) -> None:
        self.topology, self.strict = topology, strict
        self.ranks = planner.Placement(topology, ranks).ranks
        if self.ranks > MAX_RANKS:
            raise TopologyError(
                f"{self.ranks} ranks are more than the {MAX_RANKS} that can be simulated. "
                "`pycoll plan` predicts the time of larger jobs."
            )
        machine = (Profile() if profile is None else Profile.load(profile)).figures()
        machine["mpi_sizes"] = 0  # the library that was measured is not here
        self.machine = links_alone(machine) if network_only else machine
        given = {name: value for name, value in settings.items() if value is not None}
        self.settings = {"threads": FUGAKU_THREADS, **given}

    def place(self, call: Call) -> planner.Placement:
        return planner.Placement(self.topology, self.ranks, call.ranks)

    def sums_of(self, call: Call, algorithm: str = "auto") -> str:
        """The kind of sums that pycoll gives this call."""
        sums = str(self.settings.get("sums", "accurate"))
        if sums == "accurate":
            return sums
        machine = Profile(**self.machine)
        group = planner.Planner(self.place(call), machine.machine, strict=self.strict, sums=sums)
        return group.sums_of(
            planner.Call(call.count, call.collective, call.dtype, "sum", algorithm)
        )

    def bound_s(self, call: Call, algorithm: str = "auto") -> float:
        halved = call.dtype == "float32" and self.sums_of(call, algorithm) == "narrow"
        return link_bound_s(self.place(call), call, self.machine) / (2 if halved else 1)

    def holds_data(self, rounds: Rounds) -> bool:
        """Whether `run` moves real data and checks the results. The times are the same."""
        return all(
            sum(call.copies * call.moved_bytes * len(call.ranks) for call in calls) <= CHECKED_BYTES
            for calls in rounds
        )

    def run(
        self, rounds: Rounds, contender: str = "pycoll", algorithm: str = "auto"
    ) -> list[list[float]]:
        """The seconds of each call. A round's calls start together; rounds differ only in size."""
        self.validate(rounds, contender)
        placements = [self.place(call) for call in rounds[0]]
        options = [peers.layouts(contender, *group) for group in zip(rounds[0], placements)]
        runs = []
        for attempt in range(max(map(len, options))):
            layouts = [choices[attempt % len(choices)] for choices in options]
            words = self._script(rounds, contender, placements, layouts)
            runs.append(self._execute(" ".join(map(str, words)), contender, algorithm))
        return [min(attempts, key=max) for attempts in zip(*runs)]

    def validate(self, rounds: Rounds, contender: str) -> None:
        if not rounds or not all(rounds) or not all(call.ranks for call in rounds[0]):
            raise ValueError("there is nothing to simulate. Give at least one group of ranks.")
        kinds = [
            [
                (list(call.ranks), call.collective, call.dtype, call.copies, call.uneven)
                for call in calls
            ]
            for calls in rounds
        ]
        if any(kind != kinds[0] for kind in kinds):
            raise ValueError("rounds may differ only in their sizes.")
        for calls in rounds:
            for call in calls:
                _validate_call(call, contender)
        if any(call.uneven for call in rounds[0]) and not self.holds_data(rounds):
            raise ValueError(
                "the sizes of uneven parts travel as data. "
                f"Simulate at most {CHECKED_BYTES} bytes over all ranks."
            )
        taken: set[int] = set()
        for rank in (rank for call in rounds[0] for rank in call.ranks):
            if not 0 <= rank < self.ranks:
                raise ValueError(f"there is no rank {rank}. Use 0 to {self.ranks - 1}.")
            if rank in taken:
                raise ValueError(f"rank {rank} is listed twice. Groups must be disjoint.")
            taken.add(rank)

    def _script(
        self,
        rounds: Rounds,
        contender: str,
        placements: Sequence[planner.Placement],
        layouts: Sequence[peers.Layout],
    ) -> Iterator[object]:
        """The words that c/sim/script.c reads."""
        codes = {**planner.COLLECTIVES, "pingpong": lib.PYCOLL_SEND}
        transport = str(self.settings.get("transport"))
        yield from (self.ranks, int(self.holds_data(rounds)), int(self.strict))
        yield from (len(layouts), len(rounds))
        for call, layout in zip(rounds[0], layouts):
            yield from (codes[call.collective], planner.DTYPES[call.dtype])
            yield from (int(call.uneven), call.copies)
            yield from (len(layout.ranks), *layout.ranks)
        for calls in rounds:
            for call, placement, layout in zip(calls, placements, layouts):
                method = peers.method(contender, call, placement, transport)
                yield from (call.count, method.name, method.segment_bytes, int(method.by_node))
                yield from (layout.local, len(layout.shape), *layout.shape)

    def _execute(self, script: str, contender: str, algorithm: str) -> list[list[float]]:
        with tempfile.NamedTemporaryFile("w", prefix="pycoll-profile-") as profile:
            profile.write(format_profile(self.machine))
            profile.flush()
            settings = {**self.settings, "algorithm": algorithm, "profile": profile.name}
            environment = {
                **{key: text for key, text in os.environ.items() if not key.startswith("PYCOLL_")},
                **{f"PYCOLL_{name.upper()}": str(value) for name, value in settings.items()},
            }
            result = subprocess.run(
                [str(PROGRAM), self.topology, profile.name],
                input=script,
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        if result.returncode:
            cause = result.stderr.strip() or f"signal {-result.returncode} ended it."
            raise Error(f"the simulation of {contender} failed: {cause}")
        return [list(map(float, line.split())) for line in result.stdout.splitlines()]


def simulate(
    topology: str,
    calls: Sequence[Call],
    *,
    contender: str = "pycoll",
    algorithm: str = "auto",
    **options: Any,
) -> list[float]:
    """The seconds that each of `calls` takes, when all start together on disjoint ranks."""
    return Simulation(topology, **options).run([calls], contender, algorithm)[0]


def _validate_call(call: Call, contender: str) -> None:
    if call.collective not in (*COLLECTIVES, "pingpong"):
        raise ValueError(f"cannot simulate {call.collective!r}. Choose from {COLLECTIVES}.")
    known = (
        ("pycoll", *peers.PEERS[call.collective]) if call.collective in COLLECTIVES else ("ompi",)
    )
    if contender not in known:
        raise ValueError(
            f"{call.collective} has no peer {contender!r}. Choose from {', '.join(known)}."
        )
    if call.uneven and (call.collective, contender) != ("alltoall", "pycoll"):
        raise ValueError("only pycoll's alltoall can be simulated with uneven parts.")
    if not 0 < call.copies <= MAX_CALLS:
        raise ValueError(f"cannot simulate {call.copies} calls at once. Choose 1 to {MAX_CALLS}.")
    if not 0 < call.copies * call.moved_bytes <= MAX_BYTES:
        raise ValueError(
            f"cannot simulate {call.copies * call.bytes} bytes. Choose 1 to {MAX_BYTES}; "
            "`pycoll plan` predicts the time of larger calls."
        )
