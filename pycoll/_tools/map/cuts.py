"""Placements that cut each axis of the allocation into equal pieces.

An axis of length t x d x p gives t positions to each tensor group, d to each data group and p to
each pipeline. What a cut offers a group depends on that axis alone, so all combinations of cuts can
be ranked quickly.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pycoll._tools.map.jit import compiled
from pycoll._tools.map.job import KINDS, Allocation, Integers, groups
from pycoll._tools.map.score import Scorer, flaws

Floats = NDArray[np.float64]

_FINALISTS = 12
_SHORTLISTED = 512

# What a cut offers the worst group of a kind.
_MEMBERS, _HOPS, _LINKS, _CLOSED = range(4)
_TENSOR, _DATA, _PIPELINE = range(3)


def cut_placements(scorer: Scorer, data_links: int = 0) -> list[Integers]:
    """The most promising, among those that give each node of a data group that many links."""
    job, allocation = scorer.job, scorer.allocation
    slots = allocation.unfolded()
    cuts = [list(_cuts(length, job.tp, job.dp, job.pp)) for length in slots.shape]
    offers = np.zeros((slots.ndim, max(map(len, cuts)), len(KINDS), 4))
    folds = []  # how many of the network's axes each one runs along
    for axis, choices in enumerate(cuts):
        line = np.moveaxis(slots, axis, 0).reshape(slots.shape[axis], -1)[:, 0]
        folds.append(np.count_nonzero(np.ptp(allocation.coordinates[line], axis=0)))
        for choice, cut in enumerate(choices):
            offers[axis, choice] = [
                _offer(allocation, line[groups(cut, kind)], kind) for kind in KINDS
            ]

    volume = np.array([float(job.nbytes(kind) * job.calls(kind)) for kind in KINDS])
    most_links = float(scorer.most_links)
    counts, sizes = np.array(list(map(len, cuts))), np.array([job.tp, job.dp, job.pp])
    # Combinations that differ only in which axis plays which part count once. Neither they nor
    # the order of the axes may decide which others are looked at.
    distinct: dict[tuple[object, ...], Integers] = {}
    for chosen in _shortlist(offers, counts, sizes, volume, most_links, data_links):
        flawed, cost = _estimate(offers, chosen, volume, most_links)
        parts = sorted((folds[a], *offers[a, choice].ravel()) for a, choice in enumerate(chosen))
        distinct.setdefault((flawed, float(f"{cost:.9g}"), *parts), chosen)
    placements = []
    for key in sorted(distinct)[:_FINALISTS]:
        chosen = distinct[key]
        stage_hops = offers[np.arange(slots.ndim), chosen, _PIPELINE, _HOPS]
        placements.append(_combine(slots, [cuts[a][i] for a, i in enumerate(chosen)], stage_hops))
    return placements


def _cuts(length: int, tp: int, dp: int, pp: int) -> Iterator[Integers]:
    """Positions along one axis, arranged as a placement. Stages are always whole stretches."""
    divisors = (np.flatnonzero(length % np.arange(1, length + 1) == 0) + 1).tolist()
    for t, d in ((t, d) for t in divisors if tp % t == 0 for d in divisors if dp % d == 0):
        if length % (t * d) or pp % (p := length // (t * d)):
            continue
        if t == 1 or d == 1:
            yield np.arange(length).reshape(p, d, t)
            continue
        for outer, inner, axes in ((d, t, (0, 1, 2)), (t, d, (0, 2, 1))):
            positions = np.arange(length).reshape(p, outer, inner)
            yield positions.transpose(axes)
            # Mirrored, a cycle of 4 is a square, and both kinds of group are one hop wide.
            mirrored = positions.copy()
            mirrored[:, 1::2] = positions[:, 1::2, ::-1]
            yield mirrored.transpose(axes)


def _offer(allocation: Allocation, rows: Integers, kind: str) -> tuple[float, ...]:
    members = rows.shape[1]
    if members == 1:
        return 1, 0, 0, False
    edges = allocation.hops(rows, np.roll(rows, -1, axis=1))
    # A line can leave out the longest edge, but a pipeline's order is fixed.
    hops = (edges if kind == "pipeline" else np.sort(edges, axis=1))[:, :-1].max()
    closed = members > 2 and edges.max() == hops
    links = 2 if closed else 2 * (members - 1) / members
    return members, hops, links / hops if hops else 0, closed


_flaws = compiled(flaws)


@compiled
def _estimate(
    offers: Floats, chosen: Integers, volume: Floats, most_links: float
) -> tuple[int, float]:
    """The flaws of a combination of cuts, and its bytes for each link. Axis 0 is within a node."""
    broken, unclosed, cost = False, 0, 0.0
    local = offers[0, chosen[0], :, _MEMBERS]
    for kind in range(3):
        nodes, hops, links, axes, closed = 1.0, 0.0, 0.0, 0, False
        for axis in range(1, chosen.size):
            offer = offers[axis, chosen[axis], kind]
            nodes *= offer[_MEMBERS]
            hops = max(hops, offer[_HOPS])
            links += offer[_LINKS]
            axes += offer[_MEMBERS] > 1
            closed |= offer[_CLOSED] > 0
        if nodes == 1:
            continue
        # All groups that have a rank on a node share its links.
        load = volume[kind] * local[_TENSOR] * local[_DATA] * local[_PIPELINE] / local[kind]
        if kind == _PIPELINE:
            cost += load * hops
            continue
        cost += load * 2 * (1 - 1 / nodes) / min(links, most_links)
        broken |= hops > 1
        unclosed += not (closed or nodes == 2 or (axes > 1 and nodes % 2 == 0))
    return _flaws(broken, unclosed), cost


@compiled
def _fewest_data_links(offers: Floats, chosen: Integers) -> int:
    links = 0
    for axis in range(1, chosen.size):
        offer = offers[axis, chosen[axis], _DATA]
        if offer[_HOPS] == 1:
            links += 2 if offer[_CLOSED] else 1
    return links


@compiled
def _shortlist(
    offers: Floats,
    choices: Integers,
    sizes: Integers,
    volume: Floats,
    most_links: float,
    data_links: int,
) -> Integers:
    """The best combinations of one cut for each axis that give groups of `sizes`, best first."""
    axes = choices.size
    best = np.zeros((_SHORTLISTED + 1, axes), np.int64)
    ranking = [(0, 0.0)] * (_SHORTLISTED + 1)
    found = 0
    chosen = np.full(axes, -1)
    wanted = np.zeros((axes + 1, 3), np.int64)  # of each size, by the axes from this one on
    for kind in range(3):
        wanted[0, kind] = sizes[kind]
    axis = 0
    while axis >= 0:
        chosen[axis] += 1
        if chosen[axis] == choices[axis]:
            chosen[axis] = -1
            axis -= 1
            continue
        fits = True
        for kind in range(3):
            members = int(offers[axis, chosen[axis], kind, _MEMBERS])
            fits &= wanted[axis, kind] % members == 0
            wanted[axis + 1, kind] = wanted[axis, kind] // members
        if fits and axis + 1 < axes:
            axis += 1
        elif fits and _fewest_data_links(offers, chosen) >= data_links:
            estimate = _estimate(offers, chosen, volume, most_links)
            at = found
            while at > 0 and estimate < ranking[at - 1]:
                ranking[at] = ranking[at - 1]
                for i in range(axes):
                    best[at, i] = best[at - 1, i]
                at -= 1
            ranking[at] = estimate
            for i in range(axes):
                best[at, i] = chosen[i]
            found = min(found + 1, _SHORTLISTED)
    return best[:found]


def _combine(slots: Integers, cuts: list[Integers], stage_hops: Floats) -> Integers:
    """Stages snake through the axes, changing most often along the one where they are closest."""
    cells = np.zeros((1, 1, 1), np.int64)
    for axis in np.argsort(stage_hops, kind="stable"):
        offsets = cuts[axis] * int(np.prod(slots.shape[axis + 1 :]))
        grown = offsets[:, None, :, None, :, None] + cells[None, :, None, :, None, :]
        grown[1::2] = grown[1::2, ::-1].copy()
        cells = grown.reshape(np.multiply(offsets.shape, cells.shape))
    return slots.ravel()[cells]
