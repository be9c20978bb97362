"""Who sends how much to whom under a schedule, and what that puts on the links."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._native import ffi, lib
from pycoll._tools.plan.planner import Call, Placement, Planner

FLOW = np.dtype([("source", np.intc), ("destination", np.intc), ("bytes", np.uintp)], align=True)


def route_order(network: Any) -> tuple[int, ...]:
    """With the destination's own (a, b, c) as the path coordinate, Tofu routes b, c, a, X, Y, Z."""
    return (4, 5, 3, 0, 1, 2) if network.tofu else tuple(range(network.axes))


def flows(
    planner: Planner,
    call: Call,
    schedule: Any,
    sources: Iterable[int],
    *,
    within_nodes: bool = True,
) -> NDArray[Any]:
    """A FLOW for each pair of ranks that carries data from one of `sources`."""
    plan = planner.plan(call, schedule, 0)
    room = 64
    found, listed = ffi.new("pycoll_flow[]", room), bytearray()
    for source in sources:
        plan.rank = source
        while (count := lib.pycoll_plan_traffic(plan, within_nodes, found, room)) == -1:
            room *= 2
            found = ffi.new("pycoll_flow[]", room)
        if count < 0:
            raise MemoryError("out of memory for a plan's traffic")
        listed += ffi.buffer(found, count * FLOW.itemsize)
    return np.frombuffer(listed, FLOW)


@dataclass(frozen=True)
class LinkLoad:
    most_hops: int = 0
    fewest_links: int = 0  # that a node sends on, among those that send
    most_links: int = 0
    busiest_bytes: int = 0  # one way


def link_load(placement: Placement, traffic: NDArray[Any]) -> LinkLoad:
    """Route each flow the shortest way, axis by axis, and upwards where both ways tie."""
    network = placement.network
    aggregated = traffic.size > 0 and traffic["destination"].max() >= placement.ranks
    if network.axes == 0 or aggregated:
        return _switch_load(placement, traffic)

    extents = list(network.extent)
    coordinates = placement.coordinates()
    here, there = (coordinates[traffic[end]].astype(np.int64) for end in ("source", "destination"))
    hops = np.zeros(len(traffic), np.int64)
    ports = 2 * len(extents)
    load = np.zeros(int(np.prod(extents)) * ports)
    first_links = np.zeros(load.size, bool)

    for axis in route_order(network):
        extent = extents[axis]
        ahead = there[:, axis] - here[:, axis]
        if network.wrap[axis]:
            ahead = (ahead + (extent - 1) // 2) % extent - (extent - 1) // 2
        while (moving := np.flatnonzero(ahead)).size:
            step = np.sign(ahead[moving])
            links = np.ravel_multi_index(tuple(here[moving].T), extents) * ports + 2 * axis
            links += step < 0
            load += np.bincount(links, traffic["bytes"][moving].astype(float), load.size)
            first_links[links[hops[moving] == 0]] = True
            here[moving, axis] = (here[moving, axis] + step) % extent
            ahead[moving] -= step
            hops[moving] += 1

    if not hops.any():
        return LinkLoad()
    used = first_links.reshape(-1, ports).sum(axis=1)
    return LinkLoad(int(hops.max()), int(used[used > 0].min()), int(used.max()), int(load.max()))


def _switch_load(placement: Placement, traffic: NDArray[Any]) -> LinkLoad:
    """Each node, and each aggregator, has one link to the switch."""
    spare = int(traffic["destination"].max(initial=0)) + 1
    node_of = np.concatenate([placement.node_of(), placement.nodes + np.arange(spare)])
    source, destination = node_of[traffic["source"]], node_of[traffic["destination"]]
    crosses = source != destination
    if not crosses.any():
        return LinkLoad()
    nbytes = traffic["bytes"][crosses].astype(float)
    busiest = max(np.bincount(end[crosses], nbytes).max() for end in (source, destination))
    return LinkLoad(1, 1, 1, int(busiest))
