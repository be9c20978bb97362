"""What all the groups of a job put on the links when they run at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pycoll._tools.map.jit import compiled
from pycoll._tools.map.job import Allocation, Integers
from pycoll._tools.plan.traffic import route_order

_UNUSED, _SHARED = 0, -1


@dataclass(frozen=True)
class Load:
    most_hops: int = 0
    mean_hops: float = 0.0  # of the flows that leave their node
    shared_links: int = 0  # one-way links that carry the data of several groups
    link_bytes: float = 0.0  # on the busiest one-way link
    node_bytes: float = 0.0  # from the busiest node


def route(
    allocation: Allocation,
    sources: Integers,
    destinations: Integers,
    nbytes: NDArray[np.float64],
    group: Integers,
) -> Load:
    """Send each flow, between two slots, the shortest way, axis by axis."""
    hops = allocation.hops(sources, destinations)
    if not hops.any():
        return Load()
    load = np.zeros((int(allocation.extent.prod()), 2 * allocation.network.axes))
    user = np.zeros(load.shape, np.int32)
    order = np.array(route_order(allocation.network))
    shape = (allocation.extent, allocation.wrap, order)
    _walk(allocation.coordinates, *shape, sources, destinations, nbytes, group, load, user)
    sent = np.bincount(allocation.node_of[sources], nbytes * (hops > 0))
    return Load(
        int(hops.max()),
        float(hops[hops > 0].mean()),
        int(np.count_nonzero(user == _SHARED)),
        float(load.max()),
        float(sent.max()),
    )


@compiled
def _walk(
    coordinates: Integers,
    extent: Integers,
    wrap: NDArray[np.bool_],
    order: Integers,
    sources: Integers,
    destinations: Integers,
    nbytes: NDArray[np.float64],
    group: Integers,
    load: NDArray[np.float64],
    user: NDArray[np.int32],
) -> None:
    stride = np.ones_like(extent)
    for axis in range(1, extent.size):
        stride[axis] = stride[axis - 1] * extent[axis - 1]
    for flow in range(sources.size):
        place = 0
        for axis in order:
            place += coordinates[sources[flow], axis] * stride[axis]
        for axis in order:
            at = coordinates[sources[flow], axis]
            ahead = coordinates[destinations[flow], axis] - at
            if wrap[axis]:  # upwards where both ways tie
                half = (extent[axis] - 1) // 2
                ahead = (ahead + half) % extent[axis] - half
            step, port = (1, 2 * axis) if ahead > 0 else (-1, 2 * axis + 1)
            for _ in range(abs(ahead)):
                load[place, port] += nbytes[flow]
                alone = user[place, port] == _UNUSED or user[place, port] == group[flow] + 1
                user[place, port] = group[flow] + 1 if alone else _SHARED
                following = (at + step) % extent[axis]
                place += (following - at) * stride[axis]
                at = following
