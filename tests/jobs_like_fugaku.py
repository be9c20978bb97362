"""Jobs laid out as Fugaku's scheduler lays them out, and the coordinate files that describe them.

A job is a list of rows, one for each rank: a dict of `x y z a b c`, and of `lx ly lz` if it has a
logical shape.
"""

import itertools
import random

FUGAKU = {"x": 24, "y": 23, "z": 24, "a": 2, "b": 3, "c": 2}

# The scheduler's own ways to fold 8 and 16 positions into (Y, b), which leave positions unused.
_SEEN_ON_FUGAKU = {
    8: "00 10 12 22 20 21 11 01",
    16: "00 10 20 22 32 42 41 51 52 50 40 30 31 21 11 01",
}


def folded_in_two(length):
    """Out along the long axis, and back on the other side of the short one."""
    half = range(length // 2)
    return [(i, 0) for i in half] + [(i, 1) for i in reversed(half)]


def folded_in_three(length):
    """A cycle of (Y, b) positions, in the fewest units that hold it."""
    if length in _SEEN_ON_FUGAKU:
        return [(int(y), int(b)) for y, b in _SEEN_ON_FUGAKU[length].split()]
    units = -(-length // 3)
    detours = length - 2 * units
    cycle = [(y, 0) for y in range(units)]
    b = 1
    for y in reversed(range(units)):
        cycle.append((y, b))
        if y < detours:
            b = 3 - b
            cycle.append((y, b))
    return cycle


def _row(origin, x, y, z, a, b, c):
    x, y, z = (x + origin[0]) % 24, y + origin[1], (z + origin[2]) % 24
    return dict(zip(FUGAKU, (x, y, z, a, b, c)))


def job_3d(shape, origin=(0, 0, 0), ranks_per_node=1):
    """A torus job. With an origin such as (22, 8, 16) it straddles the seam of X."""
    xs, ys, zs = folded_in_two(shape[0]), folded_in_three(shape[1]), folded_in_two(shape[2])
    return [
        {"lx": lx, "ly": ly, "lz": lz, **_row(origin, x, y, z, a, b, c)}
        for lz, (z, c) in enumerate(zs)
        for ly, (y, b) in enumerate(ys)
        for lx, (x, a) in enumerate(xs)
        for _ in range(ranks_per_node)
    ]


def job_in_box(units, origin=(0, 0, 0), broken=0, seed=0):
    """All nodes of a box of units but `broken` random ones, without logical coordinates."""
    places = itertools.product(*map(range, (*units, 2, 3, 2)))
    rows = [_row(origin, *place) for place in places]
    dropped = set(random.Random(seed).sample(range(len(rows)), broken))
    return [row for i, row in enumerate(rows) if i not in dropped]


def shuffled(job, seed=0):
    return random.Random(seed).sample(job, len(job))


def physical_only(job):
    return [{axis: row[axis] for axis in FUGAKU} for row in job]


def hops(row, other):
    """The distance on Fugaku, where X, Z and b wrap."""
    apart = {axis: abs(row[axis] - other[axis]) for axis in FUGAKU}
    return sum(min(d, FUGAKU[axis] - d) if axis in "xzb" else d for axis, d in apart.items())


def write_job(path, job):
    """Write the coordinate file, and return its path as text."""
    lines = [["rank", *job[0]], *([rank, *row.values()] for rank, row in enumerate(job))]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return str(path)
