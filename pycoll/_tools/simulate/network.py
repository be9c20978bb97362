"""A topology and a profile, in SimGrid's terms."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pycoll._errors import TopologyError
from pycoll._tools.plan.planner import Placement

MAX_RANKS = 4096
MAX_CELLS = 1 << 20
TOFU_ROUTE = (4, 5, 3, 0, 1, 2)  # b, c, a, X, Y, Z: by way of the receiver's own (a, b, c)
LINKS_ALONE = {
    "message_s": 0.0,
    "rendezvous_s": 0.0,
    "rendezvous_core_s": 0.0,
    "eager_bytes_per_s": 1e18,
    "add_bytes_per_s": 1e18,
}


def links_alone(machine: Mapping[str, float]) -> dict[str, float]:
    """The same links between nodes that take no time."""
    return {**machine, **LINKS_ALONE, "latency_s": machine["latency_s"] - machine["message_s"]}


class Network:
    """Where a job's ranks sit. With no `ranks`, the job is the smallest that fits."""

    def __init__(self, topology: str, ranks: int | None = None) -> None:
        placement = Placement(topology, ranks)
        self._topology, self.ranks = topology, placement.ranks
        if self.ranks > MAX_RANKS:
            raise TopologyError(
                f"{self.ranks} ranks are more than the {MAX_RANKS} that can be simulated. "
                "`pycoll plan` predicts the time of larger jobs."
            )
        network = placement.network
        order = TOFU_ROUTE if network.tofu else range(network.axes)
        self._axes = [(network.extent[axis], network.wrap[axis]) for axis in order]
        if math.prod(length for length, _ in self._axes) > MAX_CELLS:
            raise TopologyError(f"{topology} spans more than {MAX_CELLS} positions. Use fewer.")

        self._cells = []
        for position in placement.coordinates().tolist():
            cell = 0 if network.axes else position[0]
            for axis in reversed(order):
                cell = cell * network.extent[axis] + position[axis]
            self._cells.append(cell)
        self._node_in = {cell: node for node, cell in enumerate(dict.fromkeys(self._cells))}
        self.nodes = len(self._node_in)

    def hosts(self) -> str:
        return "".join(f"node{self._node_in[cell]}\n" for cell in self._cells)

    def place(self, ranks: Sequence[int]) -> Placement:
        return Placement(self._topology, self.ranks, ranks)

    def most_partners(self, pairs: Iterable[tuple[int, int]]) -> int:
        """The most nodes that any one node talks to, if these pairs of ranks talk."""
        nodes = {frozenset((self._cells[one], self._cells[other])) for one, other in pairs}
        ends = Counter(cell for pair in nodes if len(pair) == 2 for cell in pair)
        return max(ends.values(), default=0)

    def describe(self, machine: Mapping[str, float], most_partners: float) -> str:
        """The file that c/sim/platform.cpp reads."""
        ports = sum(min(length - 1, 2) for length, _ in self._axes)
        interfaces = machine["links_at_once"] if self._axes else 1
        # Interfaces tie all transfers into one slow equation, so leave them out if they suffice.
        if self._axes and interfaces >= min(ports, most_partners):
            interfaces = 0
        latency_s, hop_s = _link_latencies(machine)
        words = [machine["link_bytes_per_s"], interfaces]
        words += [machine["node_bytes_per_s"], latency_s, hop_s, len(self._axes)]
        words += [int(value) for axis in self._axes for value in axis]
        return "\n".join(map(str, [*words, self.nodes, *self._node_in])) + "\n"

    def bound_s(
        self, ranks: Sequence[int], collective: str, nbytes: int, machine: Mapping[str, float]
    ) -> float:
        """The least time in which the links among `ranks` can carry a collective."""
        embedding = self.place(ranks).embedding
        if embedding.nodes == 1:
            return 0.0
        # Scattered nodes share no link, but still have only so many interfaces.
        links = embedding.links if embedding.gap.hops <= 1 else math.inf
        links = min(links, embedding.nodes * min(embedding.interfaces, machine["links_at_once"]))
        crossings = (2 if collective == "allreduce" else 1) * (embedding.nodes - 1)
        return float(crossings * nbytes / (links * machine["link_bytes_per_s"]))


def _link_latencies(machine: Mapping[str, float]) -> tuple[float, float]:
    """Of the first hop and each further one. SimGrid shares links by latency, so neither is 0."""
    latency_s = max(machine["latency_s"] - machine["message_s"], 2e-9)
    return latency_s, min(max(machine["hop_s"], 1e-9), latency_s)


def message_settings(machine: Mapping[str, float]) -> dict[str, object]:
    """SimGrid's settings for a plain network, and for what each message costs."""
    eager = int(machine["eager_bytes"])
    latency_s, _ = _link_latencies(machine)
    handshake_s = machine["rendezvous_s"] - machine["rendezvous_core_s"]
    each_end = f"0:{machine['message_s'] / 2}:{0.5 / machine['eager_bytes_per_s']}"
    # SimGrid charges the receiver of eager messages only, so the sender pays for both otherwise.
    sender = f"{each_end};{max(eager, 1)}:{machine['message_s'] + machine['rendezvous_core_s']}:0"
    envelope_bytes = 16
    settings: dict[str, object] = {
        "network/crosstraffic": 0,
        "network/TCP-gamma": 1e18,
        "network/weight-S": 0,
        "smpi/bw-factor": "0:1",
        "smpi/lat-factor": f"0:1;{eager + envelope_bytes}:{1 + handshake_s / latency_s}",
        "smpi/async-small-thresh": eager + 1,
        "smpi/send-is-detached-thresh": eager + 1,
        "smpi/simulate-computation": "no",
        "smpi/wtime": 0,
        "smpi/test": 0,
        "smpi/iprobe": 0,
    }
    if any(machine[key] != free for key, free in LINKS_ALONE.items()):
        settings.update({"smpi/os": sender, "smpi/ois": sender, "smpi/or": each_end})
    return settings
