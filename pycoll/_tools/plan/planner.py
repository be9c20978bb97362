"""Ask the C planner what a group would do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll import _arrays, _operation
from pycoll._native import check, ffi, lib
from pycoll._topology import Topology


def _codes(name_of: Any, count: int) -> dict[str, int]:
    return {ffi.string(name_of(code)).decode(): code for code in range(count)}


DTYPES = _arrays.DTYPES
OPS = _operation.OPS
ALGORITHMS = _operation.ALGORITHMS
SUMS = _codes(lib.pycoll_sums_name, lib.PYCOLL_KINDS_OF_SUM)
COLLECTIVES = _codes(lib.pycoll_collective_name, lib.PYCOLL_ALLTOALL + 1)

# Their larger buffer has a part for each rank.
WITH_PARTS = ("reduce_scatter", "allgather", "gather", "scatter", "alltoall")


@dataclass(frozen=True)
class Call:
    """`count` is in elements: of one part, where a buffer has a part for each rank."""

    count: int
    collective: str = "allreduce"
    dtype: str = "float32"
    op: str = "sum"
    algorithm: str = "auto"
    root: int = 0
    total: int = 0  # of uneven parts, of which `count` is the largest

    def __post_init__(self) -> None:
        tables = {"collective": COLLECTIVES, "dtype": DTYPES, "op": OPS, "algorithm": ALGORITHMS}
        for field, known in tables.items():
            if getattr(self, field) not in known:
                raise ValueError(
                    f"unknown {field} {getattr(self, field)!r}. Use one of: {', '.join(known)}."
                )
        if self.count < 1:
            raise ValueError(f"{self.count} elements need no plan. Give at least one.")
        if not lib.pycoll_op_applies(DTYPES[self.dtype], OPS[self.op]):
            raise ValueError(f"op {self.op!r} does not apply to {self.dtype}. Use 'sum'.")

    def native(self) -> Any:
        return ffi.new(
            "pycoll_call *",
            {
                "collective": COLLECTIVES[self.collective],
                "dtype": DTYPES[self.dtype],
                "op": OPS[self.op],
                "algorithm": ALGORITHMS[self.algorithm],
                "root": self.root,
                "count": self.count,
                "total": self.total,
            },
        )


def bytes_per_count(collective: str, dtype: str, ranks: int) -> int:
    """What one more in a call's count adds to its larger buffer."""
    if dtype not in DTYPES:
        raise ValueError(f"unknown dtype {dtype!r}. Use one of: {', '.join(DTYPES)}.")
    return int(lib.pycoll_dtype_bytes(DTYPES[dtype])) * (ranks if collective in WITH_PARTS else 1)


def method_name(schedule: Any) -> str:
    return str(ffi.string(lib.pycoll_method_name(schedule.method)).decode())


def integers(pointer: Any, count: int) -> NDArray[np.intc]:
    return np.frombuffer(ffi.buffer(pointer, count * ffi.sizeof("int")), np.intc).copy()


class Placement:
    """A group's ranks on their nodes, and the rings and tree that those form.

    The group is `members` of a job of `job_ranks` ranks: by default all, and one on each node.
    """

    def __init__(
        self,
        topology: Topology | str,
        job_ranks: int | None = None,
        members: Sequence[int] | None = None,
    ) -> None:
        whole = (topology if isinstance(topology, Topology) else Topology.parse(topology))._handle
        if job_ranks is None:
            job_ranks = lib.pycoll_topology_ranks(whole)
            if job_ranks == 0:
                raise ValueError("a switch has no size of its own. Give the number of ranks.")
        self.ranks: int = job_ranks if members is None else len(members)
        chosen = ffi.NULL if members is None else [int(member) for member in members]
        handle = ffi.new("pycoll_topology **")
        check(lib.pycoll_topology_select(whole, job_ranks, chosen, self.ranks, handle))
        self.topology = ffi.gc(handle[0], lib.pycoll_topology_free)

        embedding = ffi.new("pycoll_embedding **")
        check(lib.pycoll_embed(self.topology, embedding))
        self.embedding = ffi.gc(embedding[0], lib.pycoll_embedding_free)
        self.nodes: int = self.embedding.nodes

    def method_name(self, schedule: Any) -> str:
        """For people. A switch has one axis, along which the torus's plan is the ring's."""
        name = method_name(schedule)
        on_switch = lib.pycoll_topology_is_switch(self.topology)
        return "ring" if name == "torus" and on_switch else name

    @property
    def name(self) -> str:
        return str(ffi.string(lib.pycoll_topology_name(self.topology)).decode(errors="replace"))

    @property
    def network(self) -> Any:
        return lib.pycoll_topology_network(self.topology)

    def hops(self, rank: int, other: int) -> int:
        return int(lib.pycoll_topology_hops(self.topology, rank, other))

    def node_of(self) -> NDArray[np.intc]:
        return integers(self.embedding.node_of, self.ranks)

    def leaders(self) -> NDArray[np.intc]:
        """Each node's lowest rank."""
        members = integers(self.embedding.members, self.ranks)
        return members[integers(self.embedding.first_member, self.nodes)]

    def coordinates(self) -> NDArray[np.intc]:
        """A row of six for each rank."""
        table = np.empty((self.ranks, lib.PYCOLL_MAX_AXES), np.intc)
        lib.pycoll_topology_coordinates(
            self.topology, 0, self.ranks, ffi.from_buffer("int[]", table)
        )
        return table


class Planner:
    """A placement with a group's settings. `machine` is a pycoll_machine, by default Fugaku's."""

    def __init__(
        self,
        placement: Placement,
        machine: Any = None,
        *,
        chunk_bytes: int = 0,
        strict: bool = False,
        aggregators: int = 0,
        sums: str = "accurate",
    ) -> None:
        self.placement = placement
        self.aggregators = aggregators
        self.sums = sums
        self.setup = ffi.new("pycoll_setup *")
        self.setup.embedding = placement.embedding
        self.setup.chunk_bytes = chunk_bytes
        self.setup.strict = strict
        self.setup.aggregators = aggregators
        self.setup.sums = SUMS[sums]
        self._sums_of: dict[Call, int] = {}
        if machine is None:
            lib.pycoll_machine_fugaku(ffi.addressof(self.setup, "machine"))
        else:
            self.setup.machine = machine[0]

    def native(self, call: Call) -> Any:
        """The pycoll_call, with the kind of sums that it gets."""
        uneven = (call.collective, call.root) == ("alltoall", -1)
        if not (uneven or 0 <= call.root < self.placement.ranks):
            last = self.placement.ranks - 1
            raise ValueError(f"root {call.root} is not in the group. Use 0 to {last}.")
        native = call.native()
        if call not in self._sums_of:
            check(lib.pycoll_check_sums(self.setup, native))
            self._sums_of[call] = lib.pycoll_sums_for(self.setup, native)
        native.sums = self._sums_of[call]
        return native

    def sums_of(self, call: Call) -> str:
        """A group's sums apply to some calls only. The others are accurate."""
        return list(SUMS)[int(self.native(call).sums)]

    def candidates(self, call: Call) -> list[Any]:
        """Every pycoll_schedule that may serve the call."""
        schedules = ffi.new("pycoll_schedule[]", lib.PYCOLL_MAX_CANDIDATES)
        count = lib.pycoll_candidates(self.setup, self.native(call), schedules)
        return [ffi.new("pycoll_schedule *", schedules[index]) for index in range(count)]

    def select(self, call: Call) -> Any:
        """The pycoll_schedule that the engine would run."""
        schedule = ffi.new("pycoll_schedule *")
        check(lib.pycoll_select(self.setup, self.native(call), schedule))
        return schedule

    def select_zero_copy(self, call: Call, reach: int) -> Any:
        """The pycoll_schedule for ranks that have a pycoll_reach, or None if it is no better."""
        schedule = ffi.new("pycoll_schedule *")
        better = lib.pycoll_select_zero_copy(self.setup, self.native(call), reach, schedule)
        return schedule if better else None

    def seconds(self, call: Call, schedule: Any, threads: int | None = None) -> float:
        """A schedule's modelled time, by default with the threads that plans are chosen for."""
        if threads is None:
            return float(schedule.seconds)
        return float(
            lib.pycoll_seconds_with_threads(self.setup, self.native(call), schedule, threads)
        )

    def ranks_in(self, schedule: Any) -> int:
        """How many ranks take part, aggregators included."""
        serving = self.aggregators if schedule.method == lib.PYCOLL_BY_AGGREGATORS else 0
        return self.placement.ranks + serving

    def plan(self, call: Call, schedule: Any, rank: int) -> Any:
        """One rank's pycoll_plan. This planner and `schedule` must outlive it."""
        native = self.native(call)
        fields = {"setup": self.setup, "schedule": schedule, "call": native[0], "rank": rank}
        return ffi.new("pycoll_plan *", fields)
