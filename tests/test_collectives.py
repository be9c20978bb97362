"""Every collective gives the right answer on every kind of network."""

import ml_dtypes
import numpy as np
import pytest

import pycoll
from harness import float_mode

# Ranks and topology. None is shared memory; "3" and "2x3" at 12 ranks put several on each node.
NETWORKS = [
    (2, None),
    (3, None),
    (6, None),
    (2, "2"),
    (3, "3:mesh"),
    (6, "2x3:mesh"),
    (6, "switch"),
    (6, "3"),
    (6, "uneven"),
    (6, "branched"),
    (6, "scattered"),
    (12, "tofu:1x1x1x2x3x2"),
    (12, "3x4"),
]
COORDINATES = {
    "uneven": [(0, 0), (1, 0), (0, 0), (1, 1), (1, 0), (1, 0)],
    "branched": [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2), (3, 1)],  # no path visits them all
    "scattered": [(0, 0), (1, 0), (4, 4), (4, 5), (2, 2), (7, 7)],
}
COUNTS = [0, 1, 5, 1009, 70_001]


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.ranks(n), id=f"{n}-{name}") for n, name in NETWORKS
    ]
)
def topology(request, tmp_path):
    if request.param not in COORDINATES:
        return request.param
    path = tmp_path / "ranks.txt"
    path.write_text("".join(f"({x},{y})\n" for x, y in COORDINATES[request.param]))
    return path


@pytest.fixture
def group(comm, topology):
    with pycoll.Group(comm, topology, chunk_bytes=4096, timeout_s=60) as group:
        yield group


def ramp(rank, count, dtype=np.int64):
    """A lost, repeated or misplaced rank or element changes any sum of these."""
    return (np.arange(1, count + 1) << rank).astype(dtype)


def total(ranks, count):
    return np.arange(1, count + 1) * (2**ranks - 1)


def assert_same_bits(group, array):
    assert len(set(group.comm.allgather(array.tobytes()))) == 1


@pytest.mark.parametrize("algorithm", ["auto", "ring", "torus", "swing", "mpi"])
def test_allreduce_is_exact_in_place_and_into_out(group, algorithm):
    for count in COUNTS:
        arr, out = ramp(group.rank, count), np.zeros(count, np.int64)

        assert pycoll.allreduce(group, arr, out=out, algorithm=algorithm) is out
        np.testing.assert_array_equal(out, total(group.size, count))
        np.testing.assert_array_equal(arr, ramp(group.rank, count))

        assert pycoll.allreduce(group, arr, algorithm=algorithm) is arr
        np.testing.assert_array_equal(arr, total(group.size, count))


@pytest.mark.parametrize("algorithm", ["auto", "ring", "torus", "swing", "mpi"])
def test_one_rank_may_pass_out_and_flush_subnormals_while_the_others_do_not(group, algorithm):
    for count in (1, 10_000):
        arr = np.full(count, 1000, np.uint32).view(np.float32)
        out, mode = (np.zeros_like(arr), float_mode.FLUSH) if group.rank == 1 else (None, 0)

        with float_mode.using(mode):
            result = pycoll.allreduce(group, arr, out=out, algorithm=algorithm)

        np.testing.assert_array_equal(result.view(np.uint32), 1000 * group.size)


@pytest.mark.parametrize("algorithm", ["auto", "ring", "torus", "swing"])
def test_random_floats_end_with_the_same_bits_everywhere(group, algorithm):
    for count in (3, 5003):
        everyone = np.random.default_rng(count).normal(size=(group.size, count)).astype(np.float32)

        result = pycoll.allreduce(group, everyone[group.rank].copy(), algorithm=algorithm)

        np.testing.assert_allclose(result, everyone.sum(axis=0, dtype=np.float64), atol=1e-5)
        assert_same_bits(group, result)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_sums_are_rounded_once(group, dtype):
    count = group.size * 501
    everyone = np.random.default_rng(1).integers(1, 256, (group.size, count)).astype(dtype)
    expected = everyone.astype(np.float32).sum(axis=0).astype(dtype)
    own = everyone[group.rank]

    for algorithm in ("auto", "ring", "torus", "swing", "mpi"):
        result = pycoll.allreduce(group, own.copy(), algorithm=algorithm)
        assert result.tobytes() == expected.tobytes()
    part = pycoll.reduce_scatter(group, own)
    assert part.tobytes() == np.split(expected, group.size)[group.rank].tobytes()
    result = pycoll.reduce(group, own.copy(), root=1)
    assert group.rank != 1 or result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_avg_is_the_mean_even_where_the_sum_overflows(group, dtype):
    largest = float(np.finfo(dtype).max)
    shares = np.linspace(0.5, 0.9, group.size * 4 * group.size).reshape(group.size, -1)
    own, mean = (shares[group.rank] * largest).astype(dtype), shares.mean(axis=0) * largest

    np.testing.assert_allclose(pycoll.allreduce(group, own.copy(), op="avg"), mean, rtol=2e-3)
    part = pycoll.reduce_scatter(group, own, op="avg")
    np.testing.assert_allclose(part, np.split(mean, group.size)[group.rank], rtol=2e-3)
    result = pycoll.reduce(group, own.copy(), op="avg")
    if group.rank == 0:
        np.testing.assert_allclose(result, mean, rtol=2e-3)


@pytest.mark.parametrize("algorithm", ["auto", "ring", "mpi"])
def test_edge_values_come_out_alike_at_any_length(group, algorithm):
    for count in (1, 7, 1001):
        for op in ("min", "max"):
            arr = np.full(count, np.nan if group.rank == 1 else group.rank, np.float32)
            assert np.isnan(pycoll.allreduce(group, arr, op=op, algorithm=algorithm)).all()

        wrapped = pycoll.allreduce(group, np.full(count, 100, np.int8), algorithm=algorithm)
        assert (wrapped == (100 * group.size + 128) % 256 - 128).all()

        flags = np.arange(count) % 3 != 1
        truth = pycoll.allreduce(group, flags.copy(), algorithm=algorithm)
        np.testing.assert_array_equal(truth.view(np.uint8), flags.astype(np.uint8))


def test_reduce_scatter_also_works_in_place(group):
    for count in COUNTS[:-1]:
        arr = ramp(group.rank, group.size * count)
        expected = np.split(total(group.size, group.size * count), group.size)[group.rank]

        np.testing.assert_array_equal(pycoll.reduce_scatter(group, arr), expected)
        np.testing.assert_array_equal(arr, ramp(group.rank, group.size * count))

        own = np.split(arr, group.size)[group.rank]
        pycoll.reduce_scatter(group, arr, out=own)
        np.testing.assert_array_equal(own, expected)


def test_allgather_also_works_in_place(group):
    for count in COUNTS:
        expected = np.arange(group.size * count, dtype=np.int32)
        own = np.split(expected, group.size)[group.rank]

        np.testing.assert_array_equal(pycoll.allgather(group, own), expected)

        out = np.full_like(expected, -1)
        place = np.split(out, group.size)[group.rank]
        place[:] = own
        pycoll.allgather(group, place, out=out)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("in_place", [False, True])
def test_reduce_scatter_and_allgather_take_uneven_splits(group, in_place):
    for rows in ([0], [0, 1, 0], [5, 0, 1009, 1, 64]):
        splits = np.resize(rows, group.size)
        arr = ramp(group.rank, 3 * splits.sum()).reshape(-1, 3)
        expected = total(group.size, arr.size).reshape(arr.shape)
        own = slice(splits[: group.rank].sum(), splits[: group.rank + 1].sum())

        part = pycoll.reduce_scatter(group, arr, out=arr[own] if in_place else None, splits=splits)
        np.testing.assert_array_equal(part, expected[own], strict=True)

        whole = pycoll.allgather(group, part, out=arr if in_place else None, splits=splits)
        np.testing.assert_array_equal(whole, expected, strict=True)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("chunk_bytes", [None, 40_000])
@pytest.mark.parametrize("last_fragment", [0, 1, 3, 9, 1009])
@pytest.mark.parametrize("shared_on", [None, 1])
def test_two_ranks_hand_results_back_at_any_alignment(comm, chunk_bytes, last_fragment, shared_on):
    count = 2**14 * 5 + last_fragment
    with pycoll.Group(comm, chunk_bytes=chunk_bytes) as group:
        shared = pycoll.empty(group, count + 8, np.int64)
        around = shared if comm.rank == shared_on else np.empty_like(shared)
        for skew in (1, 2 + 3 * comm.rank):
            around[:] = 0
            arr = around[skew:][:count]
            arr[:] = ramp(comm.rank, count)
            out = pycoll.allreduce(group, arr, out=np.empty_like(arr))
            pycoll.allreduce(group, arr)

            np.testing.assert_array_equal(out, total(2, count))
            np.testing.assert_array_equal(around, np.pad(out, (skew, 8 - skew)))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("nodes", [None, "3"])
def test_an_allgather_too_long_for_the_caches_fills_just_its_output(comm, nodes):
    expected = np.random.default_rng(0).integers(1, 256, 3 * 3_000_017, np.uint8)
    around = np.zeros(expected.size + 10, np.uint8)

    with pycoll.Group(comm, nodes) as group:
        pycoll.allgather(group, np.split(expected, 3)[comm.rank], out=around[5:-5])

    np.testing.assert_array_equal(around, np.pad(expected, 5))


def test_broadcast_and_reduce_work_from_every_root(group):
    for root in range(group.size):
        count = COUNTS[(root + 3) % len(COUNTS)]

        spread = pycoll.broadcast(group, ramp(group.rank, count), root=root)
        np.testing.assert_array_equal(spread, ramp(root, count))

        arr = ramp(group.rank, count)
        result = pycoll.reduce(group, arr, root=root)
        assert result is (arr if group.rank == root else None)
        expected = total(group.size, count) if group.rank == root else ramp(group.rank, count)
        np.testing.assert_array_equal(arr, expected)


def test_gather_scatter_and_alltoall_move_the_right_parts(group):
    rank, size, root = group.rank, group.size, group.size - 1
    for count in (0, 3, 20_001, 40_001):  # the last is copied by the kernel, among few ranks
        parts = np.arange(size * size * count, dtype=np.float32).reshape(size, size, count)

        gathered = pycoll.gather(group, parts[0, rank], root=root)
        if rank == root:
            np.testing.assert_array_equal(gathered, parts[0].ravel())
        else:
            assert gathered is None

        out = np.empty((1, count), np.float32)
        pycoll.scatter(group, parts[0] if rank == root else None, root=root, out=out)
        np.testing.assert_array_equal(out[0], parts[0, rank])

        np.testing.assert_array_equal(pycoll.alltoall(group, parts[rank]), parts[:, rank])


@pytest.mark.parametrize("knows_out_splits", [False, True])
def test_alltoall_takes_uneven_splits(group, knows_out_splits):
    def rows(source, dest):
        return np.full(((2 * source + dest) % 4, 3), 100 * source + dest, np.int16)

    given = [rows(group.rank, dest) for dest in range(group.size)]
    taken = [rows(source, group.rank) for source in range(group.size)]

    result = pycoll.alltoall(
        group,
        np.concatenate(given),
        splits=[len(part) for part in given],
        out_splits=[len(part) for part in taken] if knows_out_splits else None,
    )

    np.testing.assert_array_equal(result, np.concatenate(taken))


def test_no_rank_leaves_a_barrier_before_all_have_entered(group, shared_path):
    (shared_path / f"{group.rank}.here").touch()

    pycoll.barrier(group)

    assert len(list(shared_path.glob("*.here"))) == group.size


def test_shared_arrays_give_the_same_results(group):
    count = group.size * 9001
    shared = pycoll.empty(group, count, np.int64)
    own = np.split(shared, group.size)[group.rank]

    shared[:] = ramp(group.rank, count)
    np.testing.assert_array_equal(pycoll.allreduce(group, shared), total(group.size, count))

    shared[:] = ramp(group.rank, count)
    pycoll.reduce_scatter(group, shared, out=own)
    pycoll.allgather(group, own, out=shared)
    np.testing.assert_array_equal(shared, total(group.size, count))

    shared[:] = ramp(group.rank, count)
    np.testing.assert_array_equal(pycoll.broadcast(group, shared, root=1), ramp(1, count))

    # A different slice on each rank, and on rank 0 an ordinary array.
    for ordinary in (-1, 0):
        arr = np.empty(5000, np.int64) if group.rank == ordinary else shared[group.rank :][:5000]
        arr[:] = ramp(group.rank, 5000)
        np.testing.assert_array_equal(pycoll.allreduce(group, arr), total(group.size, 5000))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("shares", [False, True])
def test_parts_longer_than_the_caches_arrive_at_any_alignment(comm, shares):
    count, rank = 2**21 + 1009, comm.rank
    parts = np.arange(4 * count, dtype=np.int32).reshape(2, 2, count)
    shared = pycoll.empty(comm, 2 * count + 3, np.int32)
    arr = (shared if shares and rank == 0 else np.empty_like(shared))[3 * rank :][: 2 * count]
    arr[:] = parts[rank].ravel()
    out = np.zeros(2 * count + 5, np.int32)[5:]

    np.testing.assert_array_equal(pycoll.alltoall(comm, arr, out=out), parts[:, rank].ravel())
    np.testing.assert_array_equal(pycoll.allgather(comm, arr[:count], out=out), parts[:, 0].ravel())


def test_a_shared_array_on_one_rank_mixes_with_ordinary_ones(group):
    count = 25_001  # long enough for the kernel to copy the ordinary ones
    shared = pycoll.empty(group, count, np.int64)
    arr = shared if group.rank == 0 else np.empty_like(shared)
    parts = [ramp(rank, count) for rank in range(group.size)]
    arr[:] = parts[group.rank]

    np.testing.assert_array_equal(pycoll.allgather(group, arr).ravel(), np.concatenate(parts))
    np.testing.assert_array_equal(pycoll.broadcast(group, arr, root=1), parts[1])
