"""The C cost model, for the tools that predict times."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

from pycoll._native import check, ffi, lib
from pycoll._tools.plan.planner import Call, Placement, Planner, bytes_per_count
from pycoll._topology import Topology

_SET_BY_GROUPS = ("over_utofu", "cores_copy")  # so no profile holds them
_FIELDS = [name for name, _ in ffi.typeof("pycoll_machine").fields if name not in _SET_BY_GROUPS]


class Profile:
    """A machine's figures, named as in c/plan/machine.h. Those not given are Fugaku's."""

    def __init__(self, **figures: float) -> None:
        self.machine = ffi.new("pycoll_machine *")
        lib.pycoll_machine_fugaku(self.machine)
        for name, figure in figures.items():
            if name not in _FIELDS:
                raise ValueError(f"unknown figure {name!r}. Use one of: {', '.join(_FIELDS)}.")
            if not 0 <= figure < math.inf or (figure == 0 and name.endswith(("per_s", "at_once"))):
                raise ValueError(f"{name} is {figure!r}. Give a positive number.")
            setattr(self.machine, name, type(getattr(self.machine, name))(figure))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Profile:
        profile = cls()
        check(lib.pycoll_machine_load(os.fsencode(path), profile.machine))
        return profile

    def over(self, transport: str | None) -> Profile:
        """The figures that a group with this `transport` setting plans by."""
        chosen = Profile(**self.figures())
        if transport == "utofu" or (transport != "mpi" and self.machine.utofu_speedup > 1):
            lib.pycoll_machine_over_utofu(chosen.machine)
        return chosen

    def changes(self) -> dict[str, Any]:
        """The figures that are not Fugaku's."""
        usual = Profile().figures()
        return {name: figure for name, figure in self.figures().items() if figure != usual[name]}

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self.machine, name) for name in _FIELDS}


@functools.lru_cache(maxsize=32)
def _placement(
    topology: Topology | str, ranks: int | None, members: tuple[int, ...] | None
) -> Placement:
    return Placement(topology, ranks, members)


def predict_seconds(
    topology: Topology | str,
    ranks: int | None,
    nbytes: float,
    *,
    collective: str = "allreduce",
    dtype: str = "float32",
    profile: Profile | str | os.PathLike[str] | None = None,
    members: Sequence[int] | None = None,
    algorithm: str = "auto",
    sums: str = "accurate",
) -> float:
    """The modelled time of one call by `members` (default: all) of a job of `ranks` ranks.

    `nbytes` is the size of the larger buffer: a reduce_scatter's input, an allgather's output.
    """
    placement = _placement(topology, ranks, None if members is None else tuple(members))
    count = math.ceil(nbytes / bytes_per_count(collective, dtype, placement.ranks))
    if count == 0:
        return 0.0
    if not isinstance(profile, Profile):
        profile = Profile() if profile is None else Profile.load(profile)
    call = Call(count, collective, dtype, algorithm=algorithm)
    return float(Planner(placement, profile.machine, sums=sums).select(call).seconds)
