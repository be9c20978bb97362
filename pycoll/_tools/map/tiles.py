"""Placements for a job with holes, whose axes cannot be cut into equal pieces.

The box round the job is covered with equal tiles. A tile holds one tensor group for each of a few
stages, and a data group takes the same position in a compact run of tiles. The nodes of tiles with
holes are gathered into further whole ones, so a hole disturbs only the groups next to it.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pycoll._tools.map.job import KINDS, Allocation, Integers, Job, groups
from pycoll._tools.map.score import Scorer
from pycoll._tools.progress import with_progress

_FINALISTS = 6


def tiled_placements(scorer: Scorer) -> list[Integers]:
    """The most promising; none for a whole box."""
    job, allocation = scorer.job, scorer.allocation
    grid = allocation.in_box()
    sides = grid.max(axis=0) + 1
    if sides.prod() == job.ranks:
        return []
    links = _links(allocation)
    tilings = with_progress(list(_tilings(sides.tolist(), job)), "Trying tiles")
    placements = (_tile(grid, *tiling, job) for tiling in tilings)
    return heapq.nsmallest(_FINALISTS, placements, key=lambda each: _estimate(scorer, links, each))


def _tilings(sides: list[int], job: Job) -> Iterator[tuple[Integers, Integers, list[int]]]:
    """A tensor group's sides, the stages along each axis, and the axes from slowest to fastest."""

    def lengths(side: int) -> list[int]:
        return [length for length in range(1, min(side, job.tp) + 1) if job.tp % length == 0]

    for tensor in map(np.array, itertools.product(*map(lengths, sides))):
        # Along an axis that a tensor group takes part of, a data group's nodes are not neighbours.
        partly = [axis for axis, side in enumerate(sides[:-1]) if 1 < tensor[axis] < side]
        if tensor.prod() != job.tp or len(partly) > 1:
            continue
        whole = [{1, side} if length == 1 else {1} for side, length in zip(sides, tensor)]
        for stages in map(np.array, itertools.product(*map(sorted, whole))):
            if job.pp % stages.prod():
                continue
            tiles = -(-np.array(sides) // (tensor * stages))
            longest_first = np.argsort(-tiles, kind="stable").tolist()
            is_cut = job.pp > stages.prod()
            for slowest in partly or longest_first[: 3 if is_cut else 1]:
                yield tensor, stages, [slowest, *(a for a in longest_first if a != slowest)]


def _snake(points: Integers, sides: Integers, axes: Sequence[int]) -> Integers:
    """Number a box's points so that consecutive ones are neighbours."""
    number = np.zeros(len(points), np.int64)
    for axis in axes:
        along = np.where(number % 2, sides[axis] - 1 - points[:, axis], points[:, axis])
        number = number * sides[axis] + along
    return number


def _tile(
    grid: Integers, tensor: Integers, stages: Integers, axes: list[int], job: Job
) -> Integers:
    tile, inside = np.divmod(grid, tensor * stages)
    tiles, size = tile.max(axis=0) + 1, int(job.tp * stages.prod())
    position = _snake(inside // tensor, stages, axes) * job.tp
    position += _snake(inside % tensor, tensor, axes)
    number = _snake(tile, tiles, axes)

    slots = np.lexsort((position, number))
    is_whole = np.bincount(number)[number[slots]] == size
    gathered = [_seat(row, position[row]) for row in slots[~is_whole].reshape(-1, size)]
    rows = np.vstack([slots[is_whole].reshape(-1, size), *gathered])
    runs = rows[np.argsort(np.median(number[rows], axis=1), kind="stable")].reshape(
        -1, job.dp, size
    )

    # Row by row, not snaking, so that each tile faces its like in the next run.
    plain = np.ravel_multi_index(tuple(tile.T[axes]), tuple(tiles[axes]))
    runs = np.take_along_axis(runs, plain[runs[:, :, :1]].argsort(axis=1, kind="stable"), axis=1)
    placement = runs.reshape(len(runs), job.dp, -1, job.tp).swapaxes(1, 2).copy()
    placement[1::2] = placement[1::2, ::-1].copy()
    return placement.reshape(job.pp, job.dp, job.tp)


def _seat(slots: Integers, positions: Integers) -> Integers:
    """Make a tile of `slots`, each in its own position unless that is taken."""
    row = np.full(len(slots), -1)
    row[positions] = slots
    row[row < 0] = np.setdiff1d(slots, row)
    return row


def _links(allocation: Allocation) -> tuple[Integers, Integers]:
    """The two ends of each one-way link, as slots with the same number within their nodes."""
    extent = np.array([*allocation.extent, allocation.ranks_per_node])
    points = np.column_stack([allocation.coordinates, allocation.in_box()[:, -1]])
    places = np.ravel_multi_index(tuple(points.T), tuple(extent))
    by_place = places.argsort()
    ends = []
    for axis, step in itertools.product(np.flatnonzero(allocation.extent > 1), (1, -1)):
        moved = points.copy()
        moved[:, axis] += step
        wanted = np.ravel_multi_index(tuple(moved.T), tuple(extent), mode="wrap")
        found = by_place[np.searchsorted(places, wanted, sorter=by_place) % len(places)]
        ends.append(np.stack([np.arange(len(places)), found])[:, places[found] == wanted])
    near, far = np.unique(np.hstack(ends), axis=1)
    is_link = allocation.hops(near, far) == 1
    return near[is_link], far[is_link]


def _estimate(scorer: Scorer, links: tuple[Integers, Integers], placement: Integers) -> float:
    """A step's bytes for each link, by the group of each kind that has the fewest."""
    job, allocation = scorer.job, scorer.allocation
    hops = allocation.hops(placement[:-1], placement[1:]).mean() if job.pp > 1 else 0.0
    cost = job.nbytes("pipeline") * job.calls("pipeline") * hops
    for kind in KINDS[:2]:
        rows = groups(placement, kind)
        if (allocation.node_of[rows] == allocation.node_of[rows[:, :1]]).all():
            continue
        group_of = np.empty(job.ranks, np.int64)
        group_of[rows] = np.arange(len(rows))[:, None]
        near, far = group_of[links[0]], group_of[links[1]]
        own = np.bincount(near[near == far], minlength=len(rows)).min() / rows.shape[1]
        cost += 2 * job.nbytes(kind) * job.calls(kind) / np.clip(own, 0.5, scorer.most_links)
    return float(cost)
