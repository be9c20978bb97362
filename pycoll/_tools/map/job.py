"""What is to be placed, and where."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._errors import TopologyError
from pycoll._native import check, ffi, lib
from pycoll._tools.plan.planner import Placement, integers
from pycoll._topology import Topology

Integers = NDArray[np.int64]

KINDS = ("tensor", "data", "pipeline")


@dataclass(frozen=True)
class Job:
    """The default sizes are about those of a 13-billion-parameter model in float32."""

    tp: int
    dp: int
    pp: int
    activation_bytes: int = 40 << 20
    gradient_bytes: int = 1 << 30
    layers: int = 5  # of one stage
    microbatches: int = 8
    sizes_known: bool = False  # or only the defaults

    @property
    def ranks(self) -> int:
        return self.tp * self.dp * self.pp

    def nbytes(self, kind: str) -> int:
        return self.gradient_bytes if kind == "data" else self.activation_bytes

    def calls(self, kind: str) -> int:
        """In one training step. A layer allreduces twice going forward and twice going back."""
        per_microbatch = {"tensor": 4 * self.layers, "pipeline": 2}
        return 1 if kind == "data" else per_microbatch[kind] * self.microbatches

    def default_order(self) -> Integers:
        return np.arange(self.ranks).reshape(self.pp, self.dp, self.tp)


def groups(placement: Integers, kind: str) -> Integers:
    """A row of slots for each group of that kind, in rank order."""
    rows = np.moveaxis(placement, 2 - KINDS.index(kind), -1)
    return rows.reshape(-1, rows.shape[-1])


class Allocation:
    """The slots of a job of `ranks` ranks on a mesh or torus."""

    def __init__(self, topology: Topology, ranks: int) -> None:
        if lib.pycoll_topology_is_switch(topology._handle):
            raise TopologyError(
                "on a switch all nodes are equally far apart, so the default order is as good as "
                "any. Give the shape of a mesh or torus, or a coordinate file."
            )
        self.topology = topology
        self.ranks = ranks
        self.whole = Placement(topology, ranks)
        embedding = self.whole.embedding
        if embedding.fewest_local != embedding.most_local:
            raise TopologyError(
                f'nodes of "{topology}" hold from {embedding.fewest_local} to '
                f"{embedding.most_local} ranks. List equally many on each, or each node once."
            )
        self.network = self.whole.network
        self.extent = np.array(list(self.network.extent))
        self.wrap = np.array(list(self.network.wrap))
        self.coordinates: Integers = self.whole.coordinates().astype(np.int64)
        self.node_of: Integers = self.whole.node_of().astype(np.int64)
        self.ranks_per_node: int = embedding.most_local

    def hops(self, slots: Integers, others: Integers) -> Integers:
        apart = np.abs(self.coordinates[slots] - self.coordinates[others])
        shortest: Integers = np.where(self.wrap, np.minimum(apart, self.extent - apart), apart)
        return np.asarray(shortest.sum(axis=-1))

    def in_box(self) -> Integers:
        """Each slot's position in the smallest box that holds the job, and last, in its node."""
        columns = []
        for values, extent, wraps in zip(self.coordinates.T, self.extent, self.wrap):
            # Counting from the end of the widest gap keeps a job across the seam in one piece.
            taken = np.unique(values)
            gaps = np.diff(taken, prepend=taken[-1] - extent)
            columns.append((values - taken[gaps.argmax() if wraps else 0]) % extent)
        return np.stack([*columns, integers(self.whole.embedding.local_of, self.ranks)], axis=1)

    def unfolded(self) -> Integers:
        """The slots as a product: one axis within a node, then lines and cycles of nodes."""
        made = ffi.new("pycoll_embedding **")
        check(lib.pycoll_embed_unfolded(self.whole.topology, made))
        embedding: Any = ffi.gc(made[0], lib.pycoll_embedding_free)
        slots = integers(embedding.members, self.ranks).reshape(-1, self.ranks_per_node)
        grid = embedding.torus
        lengths = [grid.axis[axis].length for axis in range(grid.axes)] or [embedding.nodes]
        if grid.axes:
            slots = slots[integers(grid.node_at, embedding.nodes)]
        return slots.reshape(*lengths[::-1], -1).T.astype(np.int64)

    def logical_coordinates(self) -> Integers | None:
        """Those that came with the physical ones, if any did."""
        shape = lib.pycoll_topology_logical_network(self.whole.topology)
        if shape == ffi.NULL:
            return None
        table = np.empty((self.ranks, lib.PYCOLL_MAX_AXES), np.intc)
        rows = ffi.from_buffer("int[]", table)
        lib.pycoll_topology_logical_coordinates(self.whole.topology, 0, self.ranks, rows)
        return table[:, : shape.axes].astype(np.int64)
