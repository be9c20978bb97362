"""Arrays as users have them, and the errors for those that cannot work."""

import array
import ctypes

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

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


def test_fujitsus_mpi_gets_a_copy_of_a_read_only_array(comm):
    group, memory = pycoll.Group(comm, "2"), np.ones(100_000)
    read_only = np.broadcast_to(memory, memory.shape)
    pycoll._mpi._adapt_to("FUJITSU MPI Library 4.0.0 (4.0.1fj4.0.0)")
    try:
        request = pycoll.isend(group, read_only, 1 - comm.rank)
        total = pycoll.allreduce(group, read_only, out=np.empty_like(memory))
    finally:
        pycoll._mpi._adapt_to("")
    memory[:] = 7
    comm.Barrier()

    assert (total == 2).all() and (pycoll.recv(group, total, 1 - comm.rank) == 1).all()
    request.wait()


def test_a_read_only_array_can_be_an_input(group):
    frozen = np.broadcast_to(np.float32(group.rank + 1), (5,))
    assert (pycoll.allreduce(group, frozen, out=np.empty(5, np.float32)) == 3).all()
    assert (pycoll.broadcast(group, frozen if group.rank == 0 else frozen.copy()) == 1).all()


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", ">c8", "c16"])
def test_any_slicing_of_any_order_of_axes_is_read_and_written_exactly(comm, dtype):
    choose = np.random.default_rng(0)
    for _ in range(60):
        shape = choose.integers(1, 6, choose.integers(1, 6))
        index = tuple(slice(None, None, step) for step in choose.choice([1, 1, -1, 2], len(shape)))
        order = choose.permutation(len(shape))
        whole = choose.integers(0, 100, shape).astype(dtype)
        expected = whole.copy()
        expected[index] *= 2

        pycoll.allreduce(comm, whole[index].transpose(order))

        np.testing.assert_array_equal(whole, expected)


def test_fields_in_the_other_byte_order_keep_their_values(group):
    def record(order):
        inner = [("z", f"{order}c8"), ("flag", "u1")]
        return [("pair", f"{order}i4", 2), ("text", f"{order}U2"), ("inner", inner, 2)]

    values = np.array([([1, 2], "ab", [(3 + 4j, 5), (6j, 7)])], record("="))
    own = values.astype(record(">" if group.rank else "<"))

    for out in (None, np.empty(2, record(">"))):
        assert (pycoll.allgather(group, own, out=out) == values).all()


def test_an_array_that_overlaps_itself_can_be_read_but_not_written(comm):
    memory = np.arange(13.0)
    for shape, steps in [((3,), (0,)), ((4, 3), (1, 1)), ((3, 3), (2, 4)), ((3,), (0.5,))]:
        view = as_strided(memory, shape, [int(8 * step) for step in steps])
        np.testing.assert_array_equal(pycoll.allgather(comm, view), np.concatenate([view, view]))
        for write in (pycoll.allreduce, lambda c, v: pycoll.iallreduce(c, v.copy(), out=v)):
            with pytest.raises(ValueError, match="elements that share memory"):
                write(comm, view)
        with pytest.raises(ValueError, match="elements that share memory"):
            pycoll.recv(comm, view)
    np.testing.assert_array_equal(memory, np.arange(13))


def test_axes_may_interleave_if_no_elements_meet(comm):
    memory = np.ones(8)
    pycoll.allreduce(comm, as_strided(memory, (3, 2), (16, 24)))
    assert memory.tolist() == [2, 1, 2, 2, 2, 2, 1, 2]


@pytest.mark.parametrize("dtype", ["(2,)f4", "(2,3)i2", "S", "V0", "M8[s]", "i4,(2,)f4"])
@pytest.mark.parametrize("shape", [(), 0, (5000, 2)], ids=str)
def test_a_shared_array_has_the_shape_and_dtype_that_numpy_gives(comm, shape, dtype):
    arr, like = pycoll.empty(comm, shape, dtype), np.empty(shape, dtype)
    assert (arr.shape, arr.dtype) == (like.shape, like.dtype)


MANY_FIELDS = [(f"field_{number}", "u1") for number in range(300)]
DTYPES_OF_ONE_SIZE = [
    ("M8[s]", "M8[ns]"),
    ("M8[s]", "m8[s]"),
    ("U1", "S4"),
    ("S1", "u1"),
    (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz),
    ([("id", "i4"), ("x", "f4")], [("x", "f4"), ("id", "i4")]),
    ([("a", "i2", (2, 3))], [("a", "i2", (3, 2))]),
    ([*MANY_FIELDS, ("last", "u1")], [*MANY_FIELDS, ("last", "i1")]),
]


def test_ranks_must_agree_on_the_whole_of_a_dtype(comm):
    def message(group, arr):
        return (pycoll.irecv if group.rank else pycoll.isend)(group, arr, 1 - group.rank)

    started = []
    for pair in DTYPES_OF_ONE_SIZE:
        for start in (pycoll.iallgather, pycoll.ibroadcast, pycoll.ialltoall, message):
            group = pycoll.Group(comm, timeout_s=60)
            started.append((group, start(group, np.zeros(2, pair[comm.rank]))))

    for group, request in started:
        with pytest.raises(pycoll.MismatchError):
            request.wait()
            pycoll.barrier(group)  # a short send may be over before its receive objects
    with pytest.raises(pycoll.MismatchError, match=r"datetime64\[s\].*\n.*datetime64\[ns\]"):
        pycoll.empty(pycoll.Group(comm), 2, DTYPES_OF_ONE_SIZE[0][comm.rank])


def test_two_spellings_of_one_dtype_agree(comm):
    fields = {"names": ["a", "b"], "formats": ["u1", "i4"]}
    by_hand = np.dtype({**fields, "offsets": [0, 4], "titles": ["first", None]})
    arr = np.ones(1, np.dtype(fields, align=True) if comm.rank else by_hand)

    assert pycoll.allgather(comm, arr).tolist() == [(1, 1), (1, 1)]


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
    r"add up to 1.*3 rows": (
        ValueError,
        lambda c: pycoll.reduce_scatter(c, np.ones(3), splits=[1, 0]),
    ),
    r"splits\[\d\] is 1, but arr has 2": (
        ValueError,
        lambda c: pycoll.allgather(c, np.ones(2), splits=[1, 1]),
    ),
    r"shape \(2,\).*result has shape \(0,\)": (
        ValueError,
        lambda c: pycoll.allgather(c, np.ones(0), out=np.ones(2), splits=[0, 0]),
    ),
    r"splits is 2.*each of 2": (ValueError, lambda c: pycoll.alltoall(c, np.ones(2), splits=2)),
    r"entry of out_splits is 9223372036854775807": (
        ValueError,
        lambda c: pycoll.alltoall(c, np.ones(2), out=np.ones(0), out_splits=[2, 2**63 - 1]),
    ),
    r"root is 0.0": (TypeError, lambda c: pycoll.gather(c, np.ones(2), root=0.0)),
    r"tag is -1": (ValueError, lambda c: pycoll.send(c, np.ones(2), 0, tag=-1)),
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
