"""Arrays as users have them, and the errors for those that cannot work."""

import array
import ctypes

import ml_dtypes
import numpy as np
import pytest

import pycoll

pytestmark = pytest.mark.ranks(2)

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
LOGICAL = {"land": np.logical_and, "lor": np.logical_or}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
ARITHMETIC = {"sum": np.add, "prod": np.multiply}
ORDERED = {"min": np.minimum, "max": np.maximum}
MEAN = {"avg": lambda a, b: (a + b) / 2}
OPS_BY_DTYPE = [
    *[(dtype, ARITHMETIC | ORDERED | BITWISE | LOGICAL) for dtype in [*INTEGERS, "bool"]],
    *[(dtype, ARITHMETIC | ORDERED | MEAN) for dtype in FLOATS],
    *[(dtype, ARITHMETIC | MEAN) for dtype in ("complex64", "complex128")],
]


@pytest.fixture(params=[None, "2"], ids=["shared-memory", "mpi"])
def group(comm, request):
    return pycoll.Group(comm, request.param, timeout_s=60)


class OnlyDLPack:
    def __init__(self, array, versioned):
        self.array, self.versioned = array, versioned

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


def test_every_dtype_takes_every_op_that_makes_sense(group):
    for dtype, ops in OPS_BY_DTYPE:
        values = np.random.default_rng(0).integers(0, 12, (2, 203))
        both = (values + 1j * values[:, ::-1] if "complex" in str(dtype) else values).astype(dtype)
        for op, function in ops.items():
            result = pycoll.allreduce(group, both[group.rank].copy(), op=op)
            assert result.tobytes() == function(*both).astype(dtype).tobytes(), (dtype, op)


def test_mpi_ops_stand_for_their_names(comm):
    from mpi4py import MPI

    assert pycoll.allreduce(comm, np.array([comm.rank + 3]), op=MPI.PROD) == 12
    assert pycoll.allreduce(comm, np.array([comm.rank + 3]), op=MPI.MAX) == 4


def test_c_order_on_one_rank_meets_fortran_order_on_the_other(group):
    values = np.arange(6.0).reshape(2, 3)
    arr = np.asfortranarray(values) if group.rank else values.copy()

    np.testing.assert_array_equal(pycoll.allgather(group, arr), np.vstack([values, values]))
    np.testing.assert_array_equal(pycoll.reduce_scatter(group, arr), 2 * values[[group.rank]])
    np.testing.assert_array_equal(pycoll.allreduce(group, arr), 2 * values)
    np.testing.assert_array_equal(pycoll.broadcast(group, arr), 2 * values)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize(
    "part",
    [lambda a: a[:, 1], lambda a: a.T, lambda a: a[::-1, ::2], lambda a: a[1, 1, ...]],
    ids=["column", "transposed", "reversed", "0-d"],
)
def test_a_view_changes_and_nothing_around_it(group, part, blocking):
    whole, expected = np.arange(1.0, 10).reshape(3, 3), np.arange(1.0, 10).reshape(3, 3)
    part(expected)[...] *= 2

    if blocking:
        pycoll.allreduce(group, part(whole))
    else:
        pycoll.iallreduce(group, part(whole)).wait()

    np.testing.assert_array_equal(whole, expected)


def test_unaligned_and_byte_swapped_arrays_work(group):
    unaligned = np.frombuffer(bytearray(8 * 1001 + 1), np.float64, offset=1)
    swapped = np.empty(1001, np.dtype(np.float64).newbyteorder())
    for arr in (unaligned, swapped, swapped if group.rank else unaligned):
        arr[:] = np.arange(1001)
        np.testing.assert_array_equal(pycoll.allreduce(group, arr), 2 * np.arange(1001))


def test_out_may_overlap_the_input_anyhow(group):
    whole = np.arange(100_001.0)

    pycoll.allreduce(group, whole[:-1], out=whole[1:])

    np.testing.assert_array_equal(whole[1:], 2 * np.arange(100_000))


def test_buffers_are_reduced_in_place(comm):
    for buffer in (array.array("d", [1, 2]), bytearray([1, 2]), (ctypes.c_int32 * 2)(1, 2)):
        assert pycoll.allreduce(comm, buffer) is buffer
        assert list(buffer) == [2, 4]


@pytest.mark.parametrize("versioned", [True, False])
def test_dlpack_tensors_are_reduced_in_place(comm, versioned):
    whole = np.arange(12, dtype=np.float32).reshape(3, 4)

    pycoll.allreduce(comm, OnlyDLPack(whole[:, 1:], versioned))

    np.testing.assert_array_equal(whole, np.arange(12).reshape(3, 4) * [1, 2, 2, 2])


def test_any_dtype_without_pointers_can_be_moved(group):
    records = np.array([(group.rank, b"abc")], [("rank", "i4"), ("text", "S3")])
    assert pycoll.allgather(group, records).tolist() == [(0, b"abc"), (1, b"abc")]


def test_a_read_only_array_can_be_an_input(group):
    frozen = np.broadcast_to(np.float32(group.rank + 1), (5,))
    assert (pycoll.allreduce(group, frozen, out=np.empty(5, np.float32)) == 3).all()
    assert (pycoll.broadcast(group, frozen if group.rank == 0 else frozen.copy()) == 1).all()


def frozen():
    return np.frombuffer(bytes(8))


WRONG_CALLS = {
    r"read-only.*out=": (ValueError, lambda c: pycoll.allreduce(c, frozen())),
    r"out is read-only": (ValueError, lambda c: pycoll.allreduce(c, np.ones(1), out=frozen())),
    r"type list.*NumPy array": (TypeError, lambda c: pycoll.allreduce(c, [1.0])),
    r"dtype object.*float32": (TypeError, lambda c: pycoll.allreduce(c, np.ones(2, object))),
    r"pointers": (TypeError, lambda c: pycoll.allgather(c, np.ones(2, object))),
    r"masked": (TypeError, lambda c: pycoll.allreduce(c, np.ma.ones(2))),
    r"op is 'mean'.*avg": (ValueError, lambda c: pycoll.allreduce(c, np.ones(2), op="mean")),
    r"'avg' does not.*int32.*sum": (
        TypeError,
        lambda c: pycoll.allreduce(c, np.ones(2, np.int32), op="avg"),
    ),
    r"'fast'.*torus": (ValueError, lambda c: pycoll.allreduce(c, np.ones(2), algorithm="fast")),
    r"shape \(3,\).*shape \(2,\)": (
        ValueError,
        lambda c: pycoll.allreduce(c, np.ones(2), out=np.ones(3)),
    ),
    r"float32.*float64": (
        ValueError,
        lambda c: pycoll.allgather(c, np.ones(2), out=np.ones(4, np.float32)),
    ),
    r"\(3,\).*multiple of 2": (ValueError, lambda c: pycoll.reduce_scatter(c, np.ones(3))),
    r"root is 2.*0 to 1": (ValueError, lambda c: pycoll.broadcast(c, np.ones(2), root=2)),
    r"add up to 3.*2 rows": (ValueError, lambda c: pycoll.alltoall(c, np.ones(2), splits=[1, 2])),
    r"shape is -1": (ValueError, lambda c: pycoll.empty(c, -1)),
    r"dest is 2": (ValueError, lambda c: pycoll.send(c, np.ones(2), 2)),
    r"comm is of type str": (TypeError, lambda c: pycoll.allreduce("world", np.ones(2))),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_call_that_is_wrong_on_all_ranks_says_why_and_leaves_the_group_usable(comm, message):
    error, call = WRONG_CALLS[message]

    with pytest.raises(error, match=message):
        call(comm)

    assert pycoll.allreduce(comm, np.ones(1)) == 2


@pytest.mark.unsanitized
def test_counts_beyond_2_to_the_31(comm):
    count, period = 2**31 + 8, 1 << 20
    arr = np.empty(count, np.int8)
    pattern = (np.arange(period) % 29).astype(np.int8)

    def assert_holds(factor):
        for row in arr[:-8].reshape(-1, period)[::61]:
            np.testing.assert_array_equal(row, factor * pattern)
        np.testing.assert_array_equal(arr[-8 - period : -8], factor * pattern)
        np.testing.assert_array_equal(arr[-8:], factor * np.arange(8))

    arr[:-8].reshape(-1, period)[:] = pattern
    arr[-8:] = np.arange(8)
    pycoll.allreduce(comm, arr)
    assert_holds(2)
    apart = pycoll.Group(comm, "2")
    pycoll.allreduce(apart, arr)
    assert_holds(4)

    if comm.rank == 0:
        pycoll.send(apart, arr, 1)
    else:
        arr[:] = 0
        pycoll.recv(apart, arr, 0)
    assert_holds(4)

    if comm.rank == 1:
        arr[:] = 0
    given, taken = ([0, count], [0, 0]) if comm.rank == 0 else ([0, 0], [count, 0])
    source, out = arr[: sum(given)], arr[: sum(taken)]
    pycoll.alltoall(apart, source, out=out, splits=given, out_splits=taken)
    assert_holds(4)
