"""The files that tell a launcher, and pycoll, where each rank runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pycoll._errors import TopologyError
from pycoll._native import lib
from pycoll._tools.map.job import Allocation, Integers
from pycoll._tools.text import read_text
from pycoll._topology import Topology

_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_LOGICAL_AXES = 3


@dataclass(frozen=True)
class Format:
    """Made before the search, so that what cannot be written is refused at once."""

    line: Callable[[int, int], str]  # of a rank and its slot
    header: str = ""
    note: str | None = None

    def write(self, placement: Integers) -> str:
        slots = placement.ravel().tolist()
        return self.header + "".join(f"{self.line(*pair)}\n" for pair in enumerate(slots))


def vcoordfile(allocation: Allocation, shape: str | None = None) -> Format:
    logical, note = _logical(allocation, shape)
    lines = [f"({','.join(map(str, row))})" for row in logical.tolist()]
    return Format(lambda _, slot: lines[slot], note=note)


def coordinate_file(allocation: Allocation) -> Format:
    if allocation.network.tofu:
        names, table = list("xyzabc"), allocation.coordinates
        if (logical := allocation.logical_coordinates()) is not None:
            names = ["lx", "ly", "lz"][: logical.shape[1]] + names
            table = np.hstack([logical, table])
    else:
        table, _ = _logical(allocation, None)
        names = list("xyz")[: table.shape[1]]
    lines = [",".join(map(str, row)) for row in table.tolist()]
    is_open = not allocation.network.tofu and ((allocation.extent > 2) & ~allocation.wrap).any()
    note = "A file is taken for a torus. Put :mesh after its path." if is_open else None
    return Format(lambda rank, slot: f"{rank},{lines[slot]}", f"rank,{','.join(names)}\n", note)


def rankfile(allocation: Allocation, hosts: Path | None, cores_per_node: int | None) -> Format:
    if cores_per_node is None or cores_per_node < allocation.ranks_per_node:
        raise ValueError(
            "a rankfile binds each rank to cores. Give --cores-per-node, of at least "
            f"{allocation.ranks_per_node}."
        )
    nodes = allocation.whole.nodes
    names = _read_hosts(hosts, nodes) if hosts else [f"+n{node}" for node in range(nodes)]
    cores = cores_per_node // allocation.ranks_per_node

    def line(rank: int, slot: int) -> str:
        first = allocation.whole.embedding.local_of[slot] * cores
        return f"rank {rank}={names[allocation.node_of[slot]]} slot={first}-{first + cores - 1}"

    return Format(line)


def host_list(allocation: Allocation, hosts: Path | None) -> Format:
    if hosts is None:
        raise ValueError("a host list needs the nodes' names. Give --hosts FILE.")
    names = _read_hosts(hosts, allocation.whole.nodes)
    return Format(lambda _, slot: names[allocation.node_of[slot]])


def _read_hosts(path: Path, nodes: int) -> Sequence[str]:
    """One name a line. Repeats, as in PBS's node file, and "slots=4" after a name are ignored."""
    names: dict[str, None] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        if not _HOST.fullmatch(words[0]) or not all("=" in word for word in words[1:]):
            raise ValueError(
                f'{path}, line {number}: "{line[:80]}" is not a host name. Write one on each line, '
                "as `scontrol show hostnames` does."
            )
        names[words[0]] = None
    if len(names) != nodes:
        raise ValueError(
            f"{path} names {len(names)} hosts, but the topology has {nodes} nodes. Name each, in "
            "the order of their lowest ranks."
        )
    return list(names)


def _logical(allocation: Allocation, shape: str | None) -> tuple[Integers, str | None]:
    """Each slot's logical coordinates, and what had to be assumed to get them."""
    network = allocation.network
    known = allocation.logical_coordinates()
    if not network.tofu and network.axes <= _LOGICAL_AXES:
        known = allocation.coordinates[:, : network.axes]
    if shape is not None:
        if known is not None:
            raise ValueError("the topology has logical coordinates of its own. Leave out --shape.")
        return _in_rank_order(allocation, shape), None
    if known is not None:
        return known, None
    if not network.tofu:
        raise TopologyError(
            f"the topology has {network.axes} axes, but this format holds {_LOGICAL_AXES}. Use "
            "--format rankfile or --format slurm."
        )
    if str(allocation.topology).startswith("tofu:"):
        logical = _folded(allocation)
        return logical, (
            f"This assumes a {'x'.join(map(str, logical.max(axis=0) + 1))} torus job, and guesses "
            "how the scheduler folds (Y,b). For its real coordinates, run `mpiexec pycoll map` "
            "inside the job, without --topology."
        )
    return allocation.node_of[:, None], (
        "This assumes a 1D job whose nodes are listed in order. For another, give --shape."
    )


def _in_rank_order(allocation: Allocation, text: str) -> Integers:
    shape = Topology.parse(text)
    network = lib.pycoll_topology_network(shape._handle)
    lengths = list(network.extent)[: network.axes]
    if not 1 <= len(lengths) <= _LOGICAL_AXES or np.prod(lengths) != allocation.whole.nodes:
        raise TopologyError(
            f"--shape {text} does not fit. Give 1 to {_LOGICAL_AXES} lengths whose product is the "
            f"{allocation.whole.nodes} nodes."
        )
    return np.stack(np.unravel_index(allocation.node_of, lengths, order="F"), axis=1)


def _folded(allocation: Allocation) -> Integers:
    """Out along X, Y or Z with the short coordinate 0, and back through its other values."""
    columns = []
    for axis in range(_LOGICAL_AXES):
        long, short = allocation.coordinates[:, axis], allocation.coordinates[:, axis + 3]
        length, others = allocation.extent[axis], allocation.extent[axis + 3] - 1
        back = length - 1 - long
        across = np.where(back % 2, others - short, short - 1)
        columns.append(np.where(short == 0, long, length + back * others + across))
    return np.stack(columns, axis=1)
