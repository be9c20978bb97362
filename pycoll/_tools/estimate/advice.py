"""Why a number of nodes has no layout, and what would have one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

from pycoll._tools.estimate.machines import Machine
from pycoll._tools.estimate.ranking import Ranking, Request, fits, layouts

_MOST_TRIES = 12  # in each direction, since each takes a search of its own


def advise(request: Request, machines: Iterable[Machine], ranking: Ranking) -> list[str]:
    """A paragraph for each number of nodes that was asked for, and on which nothing can run."""
    paragraphs = []
    for machine, nodes in itertools.product(machines, request.nodes):
        ranks = nodes * machine.ranks_per_node
        aside = [entry for entry in ranking.set_aside if entry.machine is machine]
        if any(entry.not_probed for entry in aside):
            continue
        asked = replace(request, nodes=[nodes])
        if nodes > machine.max_nodes:
            text = f"It has at most {machine.max_nodes:,}."
        elif fits(asked, machine):
            continue
        elif any(layouts(asked, machine)):
            text = "Each layout was set aside." + _other_node_counts(request, machine, nodes)
        else:
            text = _indivisible(asked, machine, ranks) + _other_node_counts(request, machine, nodes)
        paragraphs.append(f"{machine.name} has no layout on {nodes:,} node(s). {text}")
    return paragraphs


def _indivisible(request: Request, machine: Machine, ranks: int) -> str:
    # Every number of copies divides a batch of one sample for each rank.
    copies = sorted(
        {layout.dp for layout in layouts(replace(request, global_batch=ranks), machine)}
    )
    if not copies:
        return (
            f"No TP x PP that is allowed divides {ranks:,} ranks: TP must divide the key-value "
            "heads and the feed-forward size, and PP the layers."
        )
    batch = request.global_batch
    span = f"{copies[0]:,}" if len(copies) == 1 else f"{copies[0]:,} to {copies[-1]:,}"
    text = (
        f"TP must divide the heads and PP the layers, which leaves a DP of {span}, and none that "
        f"is possible divides the batch of {batch:,}."
    )

    def works(size: int) -> bool:
        return size > 0 and fits(replace(request, global_batch=size), machine)

    # The multiples of the fewest copies are nearest, and those of the most allow every layout.
    nearest = [(batch // copies[0] + step) * copies[0] for step in (0, 1)]
    rounder = [(batch // copies[-1] + step) * copies[-1] for step in (0, 1, 2)]
    sizes = [size for size in sorted({*nearest, *rounder}) if works(size)]
    return text + (f" A batch of {_either(sizes)} would do." if sizes else "")


def _other_node_counts(request: Request, machine: Machine, nodes: int) -> str:
    everywhere = layouts(replace(request, nodes=()), machine)
    counts = sorted({layout.ranks // machine.ranks_per_node for layout in everywhere})

    def works(count: int) -> bool:
        return fits(replace(request, nodes=[count]), machine)

    fewer = _first(works, (count for count in reversed(counts) if count < nodes))
    more = _first(works, (count for count in counts if count > nodes))
    return f" This batch fits on {_either(fewer + more)} node(s)." if fewer or more else ""


def _first(works: Callable[[int], bool], candidates: Iterable[int]) -> list[int]:
    return list(itertools.islice(filter(works, itertools.islice(candidates, _MOST_TRIES)), 1))


def _either(numbers: list[int]) -> str:
    *others, last = (f"{number:,}" for number in numbers)
    return f"{', '.join(others)} or {last}" if others else last
