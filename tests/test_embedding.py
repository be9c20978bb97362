"""Which rings jobs get. tests/c/test_embedding.c checks that any embedding is sound."""

import numpy as np
import pytest
from jobs_like_fugaku import hops, job_3d, job_in_box, physical_only, shuffled, write_job

from pycoll._native import check, ffi, lib
from pycoll._topology import Topology


def embed(text, members=None, size=None):
    topology = Topology.parse(text)
    size = size or lib.pycoll_topology_ranks(topology._handle)
    members = list(range(size) if members is None else members)
    placed, made = ffi.new("pycoll_topology **"), ffi.new("pycoll_embedding **")
    check(lib.pycoll_topology_select(topology._handle, size, members, len(members), placed))
    check(lib.pycoll_embed(placed[0], made))
    lib.pycoll_topology_free(placed[0])
    return ffi.gc(made[0], lib.pycoll_embedding_free)


def axes(grid):
    """Such as "4o 3-" for a cycle of 4 times a line of 3."""
    return " ".join(f"{a.length}{'o' if a.closed else '-'}" for a in grid.axis[0 : grid.axes])


def peers(embedding, grid):
    """For each node's lowest rank, those of its neighbours in the grid."""
    lengths = [axis.length for axis in grid.axis[0 : grid.axes]]
    nodes = ffi.unpack(grid.node_at, embedding.nodes)
    ranks = np.reshape([embedding.members[embedding.first_member[n]] for n in nodes], lengths, "F")
    around = [np.roll(ranks, step, axis).ravel() for axis in range(grid.axes) for step in (1, -1)]
    return dict(zip(ranks.ravel(), map(set, zip(*around))))


def assert_cycles(job, embedding, grid, cycles):
    assert axes(grid).count("o") == grid.axes == cycles
    for rank, others in peers(embedding, grid).items():
        assert [hops(job[rank], job[other]) for other in others] == [1] * 2 * cycles


@pytest.mark.parametrize(
    ("text", "ring", "torus"),
    [
        ("1", "", ""),
        ("2", "2-", "2-"),
        ("5:mesh", "5-", "5-"),
        ("2x2", "4o", "2- 2-"),
        ("4x4:mesh", "16o", "4- 4-"),
        ("3x5:mesh", "15-", "3- 5-"),
        ("3x5:mesh,torus", "15o", "3- 5o"),
        ("3x1x3x3", "27o", "3o 3o 3o"),
        ("tofu:1x1x1x2x3x2", "12o", "4o 3o"),
        ("tofu:2x2x2x2x3x2", "96o", "4o 4o 6o"),
        ("tofu:24x2x24x2x3x2", "13824o", "24o 24o 24o"),
        ("tofu:24x23x24x2x3x2", "158976o", "48o 69o 48o"),
    ],
)
def test_shapes_get_their_best_rings(text, ring, torus):
    embedding = embed(text)
    assert (axes(embedding.ring), axes(embedding.torus)) == (ring, torus)


def test_cells_follow_ranks_on_a_plain_shape():
    embedding = embed("3x4x2:mesh,torus,torus")
    assert ffi.unpack(embedding.torus.node_at, 24) == list(range(24))


def test_a_switch_has_one_cycle_and_a_binary_tree():
    embedding = embed("switch", size=9)
    assert axes(embedding.ring) == axes(embedding.torus) == "9o"
    assert (embedding.tree.max_children, embedding.tree.height) == (2, 3)


@pytest.mark.parametrize("scramble", [list, shuffled, lambda job: shuffled(physical_only(job))])
@pytest.mark.parametrize(
    ("shape", "origin", "ranks_per_node"),
    [
        ((4, 3, 4), (0, 0, 0), 1),
        ((8, 8, 8), (14, 10, 8), 4),
        ((16, 16, 8), (22, 8, 16), 1),
        ((6, 11, 4), (1, 19, 23), 1),
    ],
)
def test_3d_jobs_use_six_links(tmp_path, scramble, shape, origin, ranks_per_node):
    job = scramble(job_3d(shape, origin, ranks_per_node))
    embedding = embed(write_job(tmp_path / "job", job))
    assert embedding.fewest_local == embedding.most_local == ranks_per_node
    assert_cycles(job, embedding, embedding.ring, 1)
    assert_cycles(job, embedding, embedding.torus, 3)


@pytest.mark.parametrize(("units", "broken"), [((22, 2, 1), 2), ((7, 4, 9), 1), ((7, 4, 9), 40)])
def test_a_ring_goes_around_broken_nodes_in_any_rank_order(tmp_path, units, broken):
    job = shuffled(job_in_box(units, (20, 14, 17), broken))
    embedding = embed(write_job(tmp_path / "job", job))
    assert_cycles(job, embedding, embedding.ring, 1)


def test_a_rank_order_that_is_a_ring_is_kept():
    order = [0, 4, 5, 1, 2, 3, 7, 6, 10, 11, 15, 14, 13, 9, 8, 12]
    embedding = embed("4x4", order)
    assert ffi.unpack(embedding.ring.node_at, 16) == list(range(16))


def test_logical_coordinates_are_not_trusted(tmp_path):
    job = [{"lx": i, "x": i, "y": 0, "z": 0, "a": 0, "b": 0, "c": 0} for i in range(5)]
    embedding = embed(write_job(tmp_path / "job", job))
    assert axes(embedding.ring) == axes(embedding.torus) == "5-"


@pytest.mark.parametrize(
    ("keep", "ring", "torus"),
    [
        (lambda row: row["ly"] == row["lz"] == 0, "8o", "4- 2-"),
        (lambda row: row["lx"] == row["lz"] == 0, "8o", "8o"),
        (lambda row: row["lx"] in (3, 4) and row["ly"] == 0 and row["lz"] in (0, 3), "4o", "4o"),
        (lambda row: row["lx"] in (2, 3, 4, 5), "128o", "4o 8o 4o"),
    ],
)
def test_sub_groups_find_the_cycles_that_folding_hides(tmp_path, keep, ring, torus):
    job = job_3d((8, 8, 4), (22, 0, 0))
    members = [rank for rank, row in enumerate(job) if keep(row)]
    embedding = embed(write_job(tmp_path / "job", job), members)
    assert (axes(embedding.ring), axes(embedding.torus), embedding.gap.hops) == (ring, torus, 1)


def test_a_connected_set_without_a_path_gets_only_a_tree():
    embedding = embed("3x3:mesh", [1, 3, 4, 5, 7])
    assert (embedding.ring.axes, embedding.torus.axes) == (0, 0)
    assert (embedding.gap.hops, embedding.tree.height) == (1, 1)


def test_every_other_node_of_a_torus_is_a_torus_of_longer_edges():
    embedding = embed("8x4", range(0, 32, 2))
    assert (axes(embedding.torus), embedding.gap.hops) == ("4o 4o", 2)


def test_the_gap_names_the_nearest_ranks_of_separate_parts():
    embedding = embed("12:mesh", [0, 1, 2, 8, 7, 6])
    assert (embedding.gap.hops, list(embedding.gap.ranks)) == (4, [2, 5])
