"""A seeded share of the random programs, and proof that they find faults.

benchmarks/many_programs.py runs 50,000 of them.
"""

import types

import numpy as np
import pytest
from random_programs import on_loopback, on_mpi, program

import pycoll
from harness import require

STALL = program.FAULT_PERIODS["stall"]
MOST_TRIES = 900  # programs, to find a planted fault


def on_ranks(count):
    return pytest.param(count, marks=pytest.mark.ranks(count))


@pytest.mark.parametrize("ranks", [on_ranks(2), on_ranks(3), on_ranks(4)])
def test_programs_on_real_ranks_end_in_the_right_values_or_the_right_error(comm, ranks):
    seeds = [*range(100 * ranks, 100 * ranks + 60), *[STALL] * (ranks == 3)]
    assert [each for seed in seeds for each in on_mpi.run(seed, comm)] == []


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    require("cc")
    return on_loopback.ffi.dlopen(str(on_loopback.build(tmp_path_factory.mktemp("driver"))))


def complaints_on_loopback(driver, seeds):
    return (each for seed in seeds for each in on_loopback.run(seed, 2 + seed % 5, driver))


def test_programs_in_c_with_delayed_messages_do_the_same(driver):
    assert list(complaints_on_loopback(driver, [*range(1, 120), STALL])) == []


IN_THE_ENGINE = {
    "a remainder is not added": "gave",
    "calls on one array overlap": "gave",
    "the caller's floating-point mode stays": "gave",
    "rank 0 gets the blame": "blamed ranks (0,)",
    "a byte past the output is written": "wrote outside its output",
    "a mismatch is not reported": "had to fail",
}


@pytest.mark.parametrize("fault", IN_THE_ENGINE)
def test_a_fault_planted_in_the_engine_is_found(driver, fault):
    usual = driver.planted
    driver.planted = name = on_loopback.ffi.new("char[]", fault.encode())
    try:
        found = complaints_on_loopback(driver, range(1, MOST_TRIES))
        assert any(IN_THE_ENGINE[fault] in each for each in found), name
    finally:
        driver.planted = usual


def copies_views_back_only_in_wait(group, arr, *, out=None, **options):
    if out is not None or not isinstance(arr, np.ndarray) or arr.flags.c_contiguous:
        return pycoll.iallreduce(group, arr, out=out, **options)
    request = pycoll.iallreduce(group, arr.copy(), **options)
    return types.SimpleNamespace(
        wait=lambda: np.copyto(arr, request.wait()), test=request.test, source=None
    )


def ignores_byte_order(group, arr, **options):
    if isinstance(arr, np.ndarray) and arr.dtype.kind in "iuf":
        arr = arr.view(arr.dtype.newbyteorder("="))
    return pycoll.broadcast(group, arr, **options)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "planted",
    [{"iallreduce": copies_views_back_only_in_wait}, {"broadcast": ignores_byte_order}],
    ids="".join,
)
def test_a_fault_planted_in_the_front_end_is_found(comm, planted):
    library = types.SimpleNamespace(**{**vars(pycoll), **planted})
    assert any(
        comm.allreduce(any("gave" in each for each in on_mpi.run(seed, comm, library)))
        for seed in range(1, MOST_TRIES)
    )
