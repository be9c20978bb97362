"""Give a job a shape and each of its groups a box of nodes, and ask the cost model about them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.estimate.layout import Layout
from pycoll._tools.estimate.machines import Machine
from pycoll._topology import Topology

_TOFU_SIDES = (48, 69, 48)
# Tofu hands out whole units, and to a job of more than 384 nodes whole shelves.
_TOFU_UNIT, _TOFU_SHELF, _MOST_NODES_BY_UNIT = (2, 3, 2), (2, 3, 8), 384


@dataclass(frozen=True)
class Allocation:
    nodes: int
    charged_nodes: int
    sides: tuple[int, ...]  # empty on a switch
    topology: str


@dataclass(frozen=True)
class Links:
    """What joins the ranks of one group."""

    ranks: int
    local_ranks: int  # on each of its nodes
    sharers: int  # groups that use each node's links at the same time
    box: tuple[tuple[int, bool], ...]  # its nodes' sides and whether they wrap; empty on a switch
    profile: Profile | None
    sums: str = "accurate"

    @property
    def crosses_nodes(self) -> bool:
        return self.local_ranks < self.ranks

    def slowed_s(self, computation_s: float, calls_s: float) -> float:
        """How long a computation takes with calls of that length behind it, on its own cores."""
        share: float = self.profile.machine.background_share if self.profile else 0.0
        return min(computation_s + share * calls_s, computation_s / (1 - share))

    def seconds(self, collective: str, nbytes: float, dtype: str) -> float:
        """`nbytes` is the whole vector: an allgather's output, or a reduce-scatter's input."""
        return _seconds(self, collective, int(nbytes), dtype) if self.ranks > 1 and nbytes else 0.0


@dataclass(frozen=True)
class Groups:
    tensor: Links
    data: Links
    neighbour_stages: Links


def divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


@functools.cache
def allocate(network: str, nodes: int) -> Allocation | None:
    """The most compact shape of that many nodes, or None if the machine has none."""
    if network == "switch":
        return Allocation(nodes, nodes, (), "switch")
    options = []
    granule = _TOFU_UNIT if nodes <= _MOST_NODES_BY_UNIT else _TOFU_SHELF
    for x in divisors(nodes):
        for y in divisors(nodes // x):
            sides = (x, y, nodes // x // y)
            if network != "tofu":
                options.append((nodes, sum(sides), sides))
            elif all(side <= most for side, most in zip(sides, _TOFU_SIDES)):
                charged = math.prod(-(-s // unit) * unit for s, unit in zip(sides, granule))
                options.append((charged, sum(sides), sides))
    if not options:
        return None
    charged, _, sides = min(options)
    text = "x".join(map(str, sides)) + (":mesh" if network == "mesh" else ":torus")
    return Allocation(nodes, charged, sides, text)


def find_groups(
    machine: Machine, allocation: Allocation, layout: Layout, sums: str = "accurate"
) -> Groups:
    """Tensor groups fill a node first, then data groups, as in Megatron's order of ranks.

    Across nodes each group is a box of its own, so no two share a link.
    """
    per_node = room = min(machine.ranks_per_node, layout.ranks)
    free = list(allocation.sides)
    links = []
    for ranks in (layout.tp, layout.dp):
        local = math.gcd(ranks, room)
        room //= local
        box = _carve(free, ranks // local)
        wraps = [a == b and machine.network != "mesh" for a, b in zip(box, allocation.sides)]
        sides = tuple(sorted((side, wrap) for side, wrap in zip(box, wraps) if side > 1))
        links.append(Links(ranks, local, per_node // local, sides, machine.profile, sums))
    if allocation.nodes == 1:
        stages = Links(2, 2, 1, (), machine.profile, sums)
    else:
        stages = Links(2, 1, per_node // room, (), machine.profile, sums)
    return Groups(links[0], links[1], stages)


def _carve(free: list[int], nodes: int) -> list[int]:
    """Divide a box of `nodes` out of the sides `free`, as near to a cube as they allow."""
    box = [1] * len(free)
    while free and nodes > 1:
        prime = divisors(nodes)[1]
        axis = min((a for a, side in enumerate(free) if side % prime == 0), key=box.__getitem__)
        box[axis] *= prime
        free[axis] //= prime
        nodes //= prime
    return box


@functools.cache
def _topology(box: tuple[tuple[int, bool], ...]) -> str:
    return str(Topology(*zip(*box))) if box else "switch"


@functools.lru_cache(maxsize=1 << 16)
def _seconds(links: Links, collective: str, nbytes: int, dtype: str) -> float:
    def predict(topology: str, ranks: int, nbytes: int) -> float:
        unit = 4 * ranks  # whole elements for each rank
        nbytes = -(-nbytes // unit) * unit
        return predict_seconds(
            topology,
            ranks,
            nbytes,
            collective=collective,
            dtype=dtype,
            profile=links.profile,
            sums=links.sums,
        )

    seconds = predict("1", links.local_ranks, nbytes) if links.local_ranks > 1 else 0.0
    if links.crosses_nodes:
        nodes = links.ranks // links.local_ranks
        seconds += predict(_topology(links.box), nodes, nbytes * links.sharers)
    return seconds
