"""How many senders a node may await at once."""

from __future__ import annotations

from collections import defaultdict

from pycoll._tools.plan.program import Program
from pycoll._tools.plan.symbolic import PlanError

MOST_SENDERS = 32
LIMITED = ("gather", "scatter", "alltoall")


def most_senders(program: Program) -> int:
    """The most ranks of other nodes that one node awaits at once, however its ranks are timed.

    Each slot of each rank may be at any step. Only a step within the node brings the ranks of a
    slot together, so those divide its steps into spells that cannot overlap.
    """
    at_worst: dict[int, int] = defaultdict(int)  # by node
    ever: dict[int, set[int]] = defaultdict(set)
    for slot in program.slots:
        by_spell: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for steps, node in zip(slot, program.node_of):
            spells = [0]
            for step in steps:
                senders = {t.peer for t in step.receives if program.node_of[t.peer] != node}
                ever[node] |= senders
                if step.within_node:
                    spells.append(0)
                spells[-1] = max(spells[-1], len(senders))
            for spell, count in enumerate(spells):
                by_spell[node][spell] += count
        for node, counts in by_spell.items():
            at_worst[node] += max(counts.values())
    return max(min(count, len(ever[node])) for node, count in at_worst.items())


def check_fan_in(program: Program) -> None:
    if program.call.collective in LIMITED and (senders := most_senders(program)) > MOST_SENDERS:
        raise PlanError(f"a node may await {senders} senders at once, not {MOST_SENDERS} at most")
