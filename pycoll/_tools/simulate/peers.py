"""How each contender makes a call: the methods that c/sim/script.h lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pycoll._tools.plan.planner import Placement, integers
from pycoll._tools.simulate import libraries
from pycoll._tools.simulate.call import Call

# "ompi" and "mpich" choose as those libraries do. These force one algorithm.
_FORCED = {
    "allreduce": ("ring", "rabenseifner", "recursive_doubling", "bine"),
    "reduce_scatter": ("ring",),
    "allgather": ("ring",),
    "broadcast": ("pipeline",),
    "reduce": ("pipeline",),
    "alltoall": (),
}
PEERS = {collective: ("ompi", "mpich", *forced) for collective, forced in _FORCED.items()}

_BINE_SEGMENTS = 64  # in its first step. Fewer leave it slower, and more gain nothing


@dataclass(frozen=True)
class Method:
    name: str
    segment_bytes: int = 0
    by_node: bool = False  # within each node first, and then among the nodes' first ranks


@dataclass(frozen=True)
class Layout:
    """The order of a group's ranks, and the torus that Bine takes them to form."""

    ranks: Sequence[int]
    local: int = 1
    shape: tuple[int, ...] = ()


def method(contender: str, call: Call, placement: Placement, transport: str) -> Method:
    ranks, nodes, nbytes = placement.ranks, placement.nodes, call.moved_bytes
    if call.collective == "pingpong":
        return Method("pingpong")
    if contender == "bine":
        first_step_bytes = nbytes // (12 * placement.embedding.most_local)
        segment_bytes = min(max(first_step_bytes // _BINE_SEGMENTS, 64 << 10), 1 << 20)
        return Method("bine_utofu" if transport == "utofu" else "bine", segment_bytes)
    if contender == "mpich":
        by_node = 1 < nodes < ranks and call.collective in ("allreduce", "broadcast", "reduce")
        name = libraries.mpich(call.collective, nodes if by_node else ranks, nbytes)
        return Method(name, by_node=by_node)
    name = libraries.open_mpi(call.collective, ranks, nbytes) if contender == "ompi" else contender
    if name in ("pipeline", "binary"):
        # The segment that balances a message's fixed cost, some 8 KiB, against filling the chain.
        return Method(name, max(math.isqrt(nbytes * (8 << 10) // ranks), 1 << 10))
    return Method("doubling" if name == "recursive_doubling" else name)


def layouts(contender: str, call: Call, placement: Placement) -> list[Layout]:
    """Bine is given each layout that may suit it, and the best one counts."""
    if contender != "bine":
        return [Layout(call.ranks)]
    embedding, node_of = placement.embedding, placement.node_of()
    local = embedding.most_local if embedding.most_local == embedding.fewest_local else 1

    def layout(cell_of_rank: Sequence[int], lengths: Sequence[int]) -> Layout:
        order = sorted(range(placement.ranks), key=cell_of_rank.__getitem__)
        shape = tuple(length for length in lengths if length > 1)
        return Layout([call.ranks[rank] for rank in order], local, shape)

    cells, grid = placement.ranks // local, embedding.torus
    lengths = [grid.axis[axis].length for axis in range(grid.axes)]
    found = []
    if math.prod(lengths) == cells and lengths:
        found.append(layout(integers(grid.cell_of, cells)[node_of].tolist(), lengths))
    if not found or len(lengths) < min(placement.network.axes, 3):
        found += [layout(node_of.tolist(), shape) for shape in ([cells], _three_factors(cells))]
    return found


def _three_factors(number: int) -> list[int]:
    """As nearly equal as they can be."""
    divisors = [divisor for divisor in range(1, number + 1) if number % divisor == 0]
    pairs = ((one, two) for one in divisors for two in divisors if number % (one * two) == 0)
    return min(([one, two, number // (one * two)] for one, two in pairs), key=sum)
