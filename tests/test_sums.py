"""Sums that never change, and sums that take half the bytes."""

import functools
import math
import runpy
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import pycoll
from harness import ROOT
from pycoll._native import ffi, lib
from pycoll._tools.plan.planner import Call, Placement, Planner

pytestmark = pytest.mark.ranks(6)

BFLOAT16 = ml_dtypes.bfloat16
FLOATS = [np.float16, BFLOAT16, np.float32, np.float64]
TERMS, WORDS = 5, 120  # the sixth rank gives zeros
LONG = 6 * 22_000  # elements that are narrow in any float type

COORDINATES = {
    "uneven": [(0, 0), (1, 0), (0, 0), (1, 1), (1, 0), (1, 0)],
    "branched": [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2), (3, 1)],
}
NETWORKS = ["6", "2x3", "2x3:mesh", "switch", "3", "2", *COORDINATES]


@pytest.fixture
def topology(request, tmp_path):
    if request.param not in COORDINATES:
        return request.param
    path = tmp_path / "ranks.txt"
    path.write_text("".join(f"({x},{y})\n" for x, y in COORDINATES[request.param]))
    return path


@functools.cache
def awkward_terms(dtype):
    """Terms over 60 binades, or all that there are, placed anywhere in the type's range."""
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    lowest, spread = info.minexp - info.nmant, min(60, info.maxexp - info.minexp)
    tops = np.resize([info.maxexp - 1, lowest + spread // 2, 3, 0], WORDS)
    exponents = tops - rng.integers(spread, size=(TERMS, WORDS)) // rng.choice([1, 1, 9], WORDS)
    terms = np.ldexp(rng.uniform(-1.9, 1.9, (TERMS, WORDS)), exponents).astype(dtype)
    terms[1, ::3] = -terms[0, ::3]
    terms[:, :7] = np.transpose(
        [
            [np.inf, 1, 2, 3, 4],
            [-np.inf, info.max, info.max, 0, 0],
            [np.inf, -np.inf, 0, 0, 0],
            [-np.nan, 1, 2, 3, 4],
            [-0.0] * 5,
            [info.max, info.max, -info.max, 0, 0],
            [info.max] * 5,
        ]
    )
    return terms


def exponent_of(number):
    guess = abs(number.numerator).bit_length() - number.denominator.bit_length()
    return guess - (abs(number) < Fraction(2) ** guess)


def rounded(number, info):
    """To nearest, with no largest number."""
    unit = Fraction(2) ** (max(exponent_of(number), info.minexp) - info.nmant) if number else 1
    return round(number / unit) * unit


def as_documented(terms, info, divisor):
    """The definition in docs/sums.md, in exact arithmetic."""
    if not all(map(math.isfinite, terms)):
        special = sum(term for term in terms if not math.isfinite(term))
        return math.nan if math.isnan(special) else special
    terms = [Fraction(term) for term in terms if term]
    kept_bits = 65 if info.bits == 64 else 26
    quantum = Fraction(2) ** (max(map(exponent_of, terms), default=0) - kept_bits)
    total = Fraction(0)
    for term in terms:
        whole, rest = divmod(abs(term), quantum)
        total += (whole | 1 if whole and rest else whole) * quantum * (1 if term > 0 else -1)
    total = rounded(total, info)

    exact, largest = sum(terms), max(map(abs, terms), default=0)
    loss, unit_roundoff = (len(terms) - 1) * largest / 2**kept_bits, Fraction(1, 2 << info.nmant)
    assert abs(total - exact) <= unit_roundoff * (abs(exact) + loss) + loss
    assert abs(total - exact) <= (len(terms) - 1) * unit_roundoff * sum(map(abs, terms))

    result = rounded(total / divisor, info)
    size = math.inf if abs(result) > float(info.max) else float(abs(result))
    return -size if total < 0 else size


@functools.cache
def expected(dtype, divisor=1):
    columns = awkward_terms(dtype).astype(np.float64).T.tolist()
    results = [as_documented(terms, ml_dtypes.finfo(dtype), divisor) for terms in columns]
    return np.array(results).astype(dtype)


def own_terms(dtype, group, seed):
    """The terms dealt out to the ranks in another order for each element."""
    zeros = np.zeros((group.size - TERMS, WORDS), dtype)
    dealt = np.random.default_rng(seed).permuted(np.vstack([awkward_terms(dtype), zeros]), axis=0)
    return dealt[group.rank].copy()


def assert_bits(got, wanted):
    unsigned = f"u{wanted.itemsize}"
    np.testing.assert_array_equal(got.view(unsigned), wanted.view(unsigned))


def assert_reproduced(group, seed, repeats=1):
    for dtype, view in [*zip(FLOATS, FLOATS), (np.float32, "c8"), (np.float64, "c16")]:
        for op, divisor in (("sum", 1), ("avg", group.size)):
            mine = np.tile(own_terms(dtype, group, seed), repeats).view(view)
            wanted = np.tile(expected(dtype, divisor), repeats)
            root = seed % group.size

            part = pycoll.reduce_scatter(group, mine, op=op)
            assert_bits(part, np.split(wanted, group.size)[group.rank])
            at_root = pycoll.reduce(group, mine.copy(), op=op, root=root)
            if group.rank == root:
                assert_bits(at_root, wanted)
            assert_bits(pycoll.allreduce(group, mine, op=op), wanted)


@pytest.mark.parametrize("topology", [None, *NETWORKS], indirect=True)
def test_a_reproducible_sum_has_the_documented_bits_on_every_network(comm, topology):
    for seed, algorithm in enumerate(["auto", "ring", "torus", "swing", "mpi"]):
        options = {"algorithm": algorithm, "chunk_bytes": [None, 512][seed % 2]}
        with pycoll.Group(comm, topology, sums="reproducible", **options) as group:
            assert_reproduced(group, seed)


@pytest.mark.parametrize("topology", [None, "2x3", "3"])
def test_nor_do_length_place_order_or_ranks_that_give_zero_matter(comm, topology):
    with pycoll.Group(comm, topology, sums="reproducible") as group:
        assert_reproduced(group, 0, repeats=201)
        for seed in range(20):
            mine = own_terms(np.float32, group, seed)[seed:]
            assert_bits(pycoll.allreduce(group, mine), expected(np.float32)[seed:])
        if comm.rank < 5:
            assert_reproduced(group.subgroup([4, 2, 0, 1, 3]), 1)


@pytest.mark.parametrize("topology", [None, "2x3"])
def test_nor_do_threads_or_instruction_sets_even_if_ranks_differ_in_them(comm, topology):
    usual = ffi.string(lib.pycoll_kernel_name())
    lib.pycoll_kernel_select([usual, b"scalar", b"avx2"][comm.rank % 3])
    try:
        with pycoll.Group(comm, topology, sums="reproducible", threads=1 + comm.rank % 2) as group:
            mine = np.tile(own_terms(np.float32, group, 0), 8000)
            assert_bits(pycoll.allreduce(group, mine), np.tile(expected(np.float32), 8000))
    finally:
        lib.pycoll_kernel_select(usual)


@pytest.mark.parametrize("topology", [None, "2x3", "uneven", "branched"], indirect=True)
def test_nor_do_uneven_parts(comm, topology):
    splits = [0, 61, 1, 0, 9, 49]
    with pycoll.Group(comm, topology, sums="reproducible", chunk_bytes=128) as group:
        for dtype in FLOATS:
            part = pycoll.reduce_scatter(group, own_terms(dtype, group, 0), splits=splits)
            assert_bits(part, np.split(expected(dtype), np.cumsum(splits))[group.rank])


@pytest.mark.parametrize("topology", [None, "2x3"])
def test_a_reproducible_sum_of_one_or_two_ranks_is_ieees_but_for_minus_zero(comm, topology):
    with pycoll.Group(comm, topology, sums="reproducible") as group, np.errstate(all="ignore"):
        pair, alone = group.subgroup([comm.rank & 6, comm.rank | 1]), group.subgroup([comm.rank])
        for dtype in FLOATS:
            terms, zero = awkward_terms(dtype)[1:3, 4:], dtype(0)
            mine, wanted = terms[pair.rank], terms[0] + terms[1] + zero
            assert_bits(pycoll.allreduce(pair, mine.copy()), wanted)
            assert_bits(pycoll.reduce_scatter(pair, mine), np.split(wanted, 2)[pair.rank])
            assert_bits(pycoll.allreduce(alone, mine.copy()), mine + zero)


@pytest.mark.parametrize("topology", [None, "switch", "3"])
def test_aggregators_and_shared_arrays_give_the_same_bits(comm, topology):
    with pycoll.Group(comm, topology, sums="reproducible") as group:
        shared = pycoll.empty(group, 100 * WORDS, np.float32)
        shared[:] = np.tile(own_terms(np.float32, group, 0), 100)
        assert_bits(pycoll.allreduce(group, shared), np.tile(expected(np.float32), 100))
    group = pycoll.with_aggregators(comm, 1, topology="switch", sums="reproducible")
    if group is not None:
        with group:
            assert_reproduced(group, 0)


def test_a_product_of_floats_is_refused_by_name(comm):
    with pycoll.Group(comm, sums="reproducible") as group:
        with pytest.raises(ValueError, match=r"prod.*reproducible"):
            pycoll.allreduce(group, np.ones(3), op="prod")
        assert pycoll.allreduce(group, np.array([2]), op="prod") == 64
        assert pycoll.allreduce(group, np.array([comm.rank + 0.5]), op="max") == 5.5


def test_the_setting_comes_from_its_variable_and_must_match(comm, monkeypatch):
    monkeypatch.setenv("PYCOLL_SUMS", " Reproducible")
    with pycoll.Group(comm) as group:
        assert_bits(pycoll.allreduce(group, np.array([-0.0])), np.array([0.0]))
    with pytest.raises(pycoll.MismatchError, match=r"sums=narrow"):
        pycoll.Group(comm, sums="narrow" if comm.rank == 4 else None)
    with pytest.raises(ValueError, match=r"'exact'.*accurate, narrow or reproducible"):
        pycoll.Group(comm, sums="exact")


def relative_error(got, exact):
    return np.linalg.norm(got.astype(np.float64) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("topology", NETWORKS, indirect=True)
def test_a_narrow_sum_is_close_and_the_same_on_all_ranks(comm, topology):
    normal = np.random.default_rng(0).normal(size=(6, LONG))
    cases = [(np.float32, 1e30), (np.float32, 1e-30), (BFLOAT16, 1e30), (np.float16, 1)]
    for algorithm, op in [("auto", "sum"), ("torus", "avg"), ("swing", "sum")]:
        with pycoll.Group(comm, topology, sums="narrow", algorithm=algorithm) as group:
            for dtype, scale in cases:
                terms = (normal * scale).astype(dtype)
                mine = terms[comm.rank]
                exact = terms.astype(np.float64).sum(0) / (6 if op == "avg" else 1)

                part = pycoll.reduce_scatter(group, mine, op=op)
                at_root = pycoll.reduce(group, mine.copy(), op=op, root=3)
                pycoll.allreduce(group, mine, op=op)

                assert relative_error(part, np.split(exact, 6)[comm.rank]) < 0.005
                assert comm.rank != 3 or relative_error(at_root, exact) < 0.005
                assert 0.001 < relative_error(mine, exact) < 0.005
                assert len(set(comm.allgather(mine.tobytes()))) == 1


@pytest.mark.parametrize("topology", ["2x3", "uneven", "branched"], indirect=True)
def test_the_error_benchmarks_replay_gives_the_engines_bits(comm, topology):
    terms = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    with pycoll.Group(comm, topology, sums="narrow") as group:
        sums = np.transpose([pycoll.allreduce(group, np.full(LONG, x)) for x in terms[comm.rank]])
        machine = ffi.addressof(lib.pycoll_group_setup(group._handle), "machine")
        planner = Planner(Placement(group.topology), machine, sums="narrow")
    if comm.rank == 0:
        replay = runpy.run_path(ROOT / "benchmarks/sums_error.py")["Replay"]
        elements, replayed = zip(*replay(planner, Call(LONG), terms).results(8))
        assert_bits(np.array(replayed), sums[list(elements)])


def test_partial_sums_beyond_float16_survive_a_narrow_sum(comm):
    with pycoll.Group(comm, "6", sums="narrow") as group:
        mine = np.full(LONG, 49152 if comm.rank < 3 else -32768, np.float16)
        assert (pycoll.allreduce(group, mine) == 49152).all()


@pytest.mark.parametrize(
    ("topology", "dtype", "count", "op"),
    [
        ("2x3", "f4", (64 << 10) - 1, "sum"),
        ("2x3", "f8", LONG, "sum"),
        ("2x3", "c8", LONG, "sum"),
        ("2x3", "f4", LONG, "max"),
        ("2x3", "f4", LONG, "prod"),
        (None, "f4", LONG, "sum"),
    ],
)
def test_all_else_stays_accurate_under_narrow(comm, topology, dtype, count, op):
    mine = np.random.default_rng(comm.rank).normal(size=count).astype(dtype)
    results = []
    for sums in ("accurate", "narrow"):
        with pycoll.Group(comm, topology, sums=sums) as group:
            results.append(pycoll.allreduce(group, mine.copy(), op=op).tobytes())
    assert results[0] == results[1]
