"""The least time in which a group's links can carry a collective."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pycoll._tools.plan.planner import Placement
from pycoll._tools.simulate.call import Call


def link_bound_s(placement: Placement, call: Call, machine: Mapping[str, float]) -> float:
    embedding = placement.embedding
    if embedding.nodes == 1:
        return 0.0
    interfaces = min(embedding.interfaces, machine["links_at_once"])
    # Scattered nodes share no link, but still have only so many interfaces.
    links = min(
        embedding.links if embedding.gap.hops <= 1 else math.inf, embedding.nodes * interfaces
    )
    if call.collective == "alltoall":
        vectors = _alltoall_load(placement, interfaces) / (2 if call.uneven else 1)  # on average
    else:
        vectors = _crossings(call) * (embedding.nodes - 1) / links
    return float(call.copies * call.moved_bytes * vectors / machine["link_bytes_per_s"])


def _crossings(call: Call) -> int:
    """How often the vector passes each node but one."""
    return 2 if call.collective == "allreduce" else 1


def _alltoall_load(placement: Placement, interfaces: float) -> float:
    """The vectors that cross a link of the tightest cut: round a node, or across an axis."""
    ranks, network, coordinates = placement.ranks, placement.network, placement.coordinates()
    local = placement.embedding.most_local
    loads = [local * (ranks - local) / ranks / interfaces]
    for axis in range(network.axes):
        below = np.cumsum(np.bincount(coordinates[:, axis]))
        # Routes take one axis after another, and keep to the box that the ranks span.
        rows = math.prod(
            len(np.unique(coordinates[:, other])) for other in range(network.axes) if other != axis
        )
        spans = len(np.unique(coordinates[:, axis])) > network.extent[axis] // 2
        links = rows * (2 if network.wrap[axis] and spans else 1)
        loads.append(np.max(below * (ranks - below)) / ranks / links)
    return float(max(loads))
