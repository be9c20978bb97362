"""The C API's reduce-scatter and allgather with uneven parts, on real ranks."""

import ml_dtypes
import numpy as np
import pytest

import pycoll
from pycoll._native import check, ffi, lib

NETWORKS = [(2, None), (3, None), (6, "2x3:mesh"), (6, "switch"), (6, "2")]
on_each_network = pytest.mark.parametrize(
    "topology", [pytest.param(name, marks=pytest.mark.ranks(n)) for n, name in NETWORKS]
)
SIZES = [[0] * 6, [7] * 6, [0, 1, 0, 0, 0, 0], [5, 0, 1009, 1, 0, 64], [3, 70_001, 0, 40_000, 2, 9]]


def run(start, group, given, result, counts, *kind):
    request = ffi.new("pycoll_request **")
    buffers = (ffi.from_buffer(array.view(np.uint8)) for array in (given, result))
    check(start(group._handle, *buffers, counts, *kind, request))
    check(lib.pycoll_wait(request[0]))


def own_part(comm, counts):
    return slice(sum(counts[: comm.rank]), sum(counts[: comm.rank + 1]))


@on_each_network
def test_each_rank_gets_the_sum_of_its_own_part(comm, topology):
    kinds = [(np.float32, lib.PYCOLL_FLOAT32), (ml_dtypes.bfloat16, lib.PYCOLL_BFLOAT16)]
    with pycoll.Group(comm, topology, chunk_bytes=2**15) as group:
        for counts in (sizes[: comm.size] for sizes in SIZES):
            ramp, own = np.arange(sum(counts)) % 251, own_part(comm, counts)
            for (dtype, code), in_place in zip(kinds, (True, False)):
                given = pycoll.empty(group, sum(counts), dtype)  # so that it may be lent
                given[:] = ramp << comm.rank
                result = given[own] if in_place else np.empty_like(given[own])
                run(lib.pycoll_ireduce_scatterv, group, given, result, counts, code, lib.PYCOLL_SUM)
                sums = ramp[own] * (2**comm.size - 1)
                np.testing.assert_array_equal(result, sums.astype(dtype))


@on_each_network
def test_every_rank_gets_all_parts_and_nothing_beyond_them(comm, topology):
    with pycoll.Group(comm, topology) as group:
        for counts in (sizes[: comm.size] for sizes in SIZES):
            ramp, own = np.arange(sum(counts), dtype=np.int32), own_part(comm, counts)
            for in_place in (True, False):
                guarded = np.full(len(ramp) + 2, -1, np.int32)
                result = guarded[1:-1]
                given = result[own] if in_place else np.empty_like(result[own])
                given[:] = ramp[own]
                run(lib.pycoll_iallgatherv, group, given, result, counts, lib.PYCOLL_INT32)
                np.testing.assert_array_equal(guarded, [-1, *ramp, -1])


@pytest.mark.ranks(2)
@pytest.mark.parametrize("topology", [None, "2"])
def test_ranks_that_divide_the_same_total_differently_disagree(comm, topology):
    counts = [1, 3] if comm.rank else [3, 1]
    with pytest.raises(pycoll.MismatchError, match="splits"), pycoll.Group(comm, topology) as group:
        run(lib.pycoll_iallgatherv, group, np.ones(3), np.ones(4), counts, lib.PYCOLL_FLOAT64)


@pytest.mark.ranks(2)
def test_a_negative_count_is_refused_and_the_group_lives_on(comm):
    with pycoll.Group(comm) as group:
        arrays = np.ones(1), np.ones(2)
        with pytest.raises(ValueError, match=r"counts\[1\] is \d+"):
            run(lib.pycoll_iallgatherv, group, *arrays, [1, 2**64 - 1], lib.PYCOLL_FLOAT64)
        run(lib.pycoll_iallgatherv, group, *arrays, [1, 1], lib.PYCOLL_FLOAT64)
