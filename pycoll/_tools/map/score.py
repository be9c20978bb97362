"""How good a placement is, by the engine's own plans and cost model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._tools.cost import Profile
from pycoll._tools.map.job import KINDS, Allocation, Integers, Job, groups
from pycoll._tools.map.links import Load, route
from pycoll._tools.plan.planner import Call, Placement, Planner, bytes_per_count
from pycoll._tools.plan.traffic import flows


@dataclass(frozen=True)
class KindScore:
    groups: int
    size: int
    one_hop: int  # groups whose messages all stay on one link, or within a node
    closed: int | None  # groups with a one-hop ring, which two nodes count as; None for pipelines
    load: Load
    seconds: float  # of one call, while all groups make it
    open_ended: bool = False  # whether a group has no ring, nor spare links for a forest of trees
    links: int | None = None  # the fewest that a node sends on in its group's plan


@dataclass(frozen=True)
class Score:
    kinds: dict[str, KindScore]
    step_s: float  # all calls of one training step, one after the other

    @property
    def flaws(self) -> int:
        rings = [self.kinds["tensor"], self.kinds["data"]]
        broken = any(kind.one_hop < kind.groups for kind in rings)
        return flaws(broken, sum(kind.open_ended for kind in rings))


def flaws(broken: bool, unclosed: int) -> int:
    """Rank placements by whether a group needs longer hops, then by the kinds that lack a ring."""
    return 3 if broken else unclosed


@dataclass(frozen=True)
class _GroupPlan:
    flows: NDArray[Any]
    seconds: float
    one_hop: bool
    closed: bool
    open_ended: bool
    links: int


class Scorer:
    def __init__(self, allocation: Allocation, job: Job, profile: Profile | None = None) -> None:
        self.allocation = allocation
        self.job = job
        self.profile = profile or Profile()
        machine, embedding = self.profile.machine, allocation.whole.embedding
        self.most_links: int = min(embedding.interfaces, machine.links_at_once)  # of a node
        self._plans: dict[tuple[str, bytes], _GroupPlan] = {}

    def score(self, placement: Integers) -> Score:
        kinds = {kind: self._allreduces(groups(placement, kind), kind) for kind in KINDS[:2]}
        kinds["pipeline"] = self._pipelines(groups(placement, "pipeline"))
        return Score(kinds, sum(kinds[kind].seconds * self.job.calls(kind) for kind in KINDS))

    def _plan(self, slots: Integers, kind: str) -> _GroupPlan:
        group = Placement(self.allocation.topology, self.allocation.ranks, slots.tolist())
        one_hop = group.embedding.gap.hops <= 1
        closed = one_hop and (group.nodes <= 2 or group.embedding.ring.axis[0].closed)
        count = -(-self.job.nbytes(kind) // bytes_per_count("allreduce", "float32", group.ranks))
        planner, call = Planner(group, self.profile.machine, strict=one_hop), Call(count)
        # Not select(), which a profile can send to the MPI library, whose messages are unknown.
        schedule = min(planner.candidates(call), key=lambda plan: plan.seconds)
        traffic = flows(planner, call, schedule, range(group.ranks))
        open_ended = not closed and group.embedding.links <= 2 * group.nodes
        links = self._fewest_links(slots[traffic["source"]], slots[traffic["destination"]])
        return _GroupPlan(traffic, schedule.seconds, one_hop, closed, open_ended, links)

    def _fewest_links(self, sources: Integers, destinations: Integers) -> int:
        node_of = self.allocation.node_of
        direct = self.allocation.hops(sources, destinations) == 1
        pairs = np.unique(node_of[[sources[direct], destinations[direct]]], axis=1)
        senders = np.unique(node_of[sources])
        links = np.bincount(pairs[0], minlength=self.allocation.whole.nodes)[senders]
        return int(links.min()) if links.size else 0

    def _allreduces(self, rows: Integers, kind: str) -> KindScore:
        count, size = rows.shape
        if size == 1:
            return KindScore(count, size, count, count, Load(), 0.0)
        # Groups that are shifted copies of each other share a plan.
        allocation = self.allocation
        offsets = allocation.coordinates[rows] - allocation.coordinates[rows[:, :1]]
        offsets = np.where(allocation.wrap, offsets % allocation.extent, offsets)
        alike: dict[bytes, list[int]] = {}
        for index, shape in enumerate(offsets.astype(np.int32)):
            alike.setdefault(shape.tobytes(), []).append(index)

        parts = []
        one_hop = closed = 0
        plans = []
        for key, indices in alike.items():
            if (kind, key) not in self._plans:
                self._plans[kind, key] = self._plan(rows[indices[0]], kind)
            plan = self._plans[kind, key]
            one_hop += plan.one_hop * len(indices)
            closed += plan.closed * len(indices)
            plans.append(plan)
            ends = [rows[indices][:, plan.flows[end]].ravel() for end in ("source", "destination")]
            nbytes = np.tile(plan.flows["bytes"].astype(float), len(indices))
            parts.append((*ends, nbytes, np.repeat(indices, len(plan.flows))))
        load = route(allocation, *map(np.concatenate, zip(*parts)))
        seconds = max(self._drain_s(load), *(plan.seconds for plan in plans))
        open_ended, links = any(p.open_ended for p in plans), min(p.links for p in plans)
        return KindScore(count, size, one_hop, closed, load, seconds, open_ended, links)

    def _pipelines(self, rows: Integers) -> KindScore:
        count, size = rows.shape
        earlier, later = rows[:, :-1], rows[:, 1:]
        one_hop = int((self.allocation.hops(earlier, later) <= 1).all(axis=1).sum())
        sources, destinations = np.hstack([earlier, later]), np.hstack([later, earlier])
        nbytes = np.full(sources.size, float(self.job.activation_bytes))
        group = np.repeat(np.arange(count), sources.shape[1])
        load = route(self.allocation, sources.ravel(), destinations.ravel(), nbytes, group)
        machine = self.profile.machine
        if load.most_hops:
            seconds = machine.latency_s + (load.most_hops - 1) * machine.hop_s + self._drain_s(load)
        else:
            seconds = (size > 1) * self.job.activation_bytes / machine.node_bytes_per_s
        return KindScore(count, size, one_hop, None, load, seconds)

    def _drain_s(self, load: Load) -> float:
        """The cost model sees one group at a time. This is the least that all need together."""
        nbytes = max(load.link_bytes, load.node_bytes / self.most_links)
        return float(nbytes / self.profile.machine.link_bytes_per_s)
