"""The plans that look ahead, which only uTofu gets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_plans import KINDS, placements

from pycoll._native import lib
from pycoll._tools.cost import Profile
from pycoll._tools.plan.planner import Call, Placement, Planner
from pycoll._tools.plan.program import extract
from pycoll._tools.plan.symbolic import PlanError
from pycoll._tools.plan.verify import verify


def planner_for(*placed, register_s=10e-6, **options):
    machine = Profile(register_s=register_s).over("utofu").machine
    return Planner(Placement(*placed), machine, **options)


def verify_ahead(planner, call, in_place=True):
    """Verify the candidates that look ahead, and return them."""
    ahead = [schedule for schedule in planner.candidates(call) if schedule.looks_ahead]
    for schedule in ahead:
        program = extract(planner, call, schedule)
        verify(program, in_place=in_place, one_hop=False)
        each_bytes = max(program.stage_bytes) + max(program.inbox_bytes) + program.results_bytes
        assert each_bytes * len(program.slots) * schedule.banks <= 32 * 2**20
    return ahead


@settings(max_examples=40)
@given(
    placed=placements(),
    kind=st.sampled_from(KINDS),
    count=st.integers(1, 3_000_000),
    register_s=st.sampled_from([0, 1e-4]),
    sums=st.sampled_from(["accurate", "accurate", "narrow"]),
    in_place=st.booleans(),
)
def test_plans_hold_on_any_group(placed, kind, count, register_s, sums, in_place):
    planner = planner_for(*placed, register_s=register_s, sums=sums)

    verify_ahead(planner, Call(count, "allreduce", *kind), in_place)


@pytest.mark.parametrize("topology", ["8", "2x8", "4x4x2", "3x8", "12", "4x5:mesh"])
@pytest.mark.parametrize(("count", "register_s"), [(70_001, 1e-4), (1_500_001, 0)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_middling_allreduce_looks_ahead(topology, count, register_s, dtype):
    planner, call = planner_for(topology, register_s=register_s), Call(count, dtype=dtype)

    ahead = verify_ahead(planner, call)

    assert any(schedule.results_in_scratch == (register_s > 0) for schedule in ahead)


@pytest.mark.parametrize("topology", ["2", "3", "2x2"])
@pytest.mark.parametrize("sums", ["accurate", "narrow", "reproducible"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_kind_of_sum_holds_on_few_ranks(topology, sums, dtype):
    for count in (20_000, 200_001):
        verify_ahead(planner_for(topology, sums=sums), Call(count, dtype=dtype))


@pytest.fixture
def program():
    """Its first message goes in halves, so step 1 overlaps step 2."""
    planner, call = planner_for("4x4", register_s=0), Call(2_000_000, algorithm="swing")
    program = extract(planner, call, planner.select(call))
    verify(program, in_place=False, one_hop=True)
    assert program.slots[0][0][1].overlaps_next
    return program


def assert_rejected(program, reason):
    with pytest.raises(PlanError, match=reason):
        verify(program, in_place=False, one_hop=True)


def test_a_place_that_is_used_twice_is_rejected(program):
    first, second = program.slots[0][0][:2]
    second.receives[0] = second.receives[0]._replace(offset=first.receives[0].offset)
    assert_rejected(program, "lands where an earlier step works")


def test_an_addition_of_what_is_under_way_is_rejected(program):
    exchange, addition = program.slots[0][0][1:3]
    assert addition.receives[1].buffer == lib.PYCOLL_STAGE
    addition.receives[1] = addition.receives[1]._replace(source=exchange.receives[0].offset)
    assert_rejected(program, "uses a message that is still under way")


def test_two_exchanges_at_once_are_rejected(program):
    steps = program.slots[0][0]
    steps[0] = steps[0]._replace(overlaps_next=True)
    assert_rejected(program, "overlaps another has messages")


def test_an_inbox_for_only_one_step_is_rejected(program):
    program.inbox_bytes[0] = 256
    assert_rejected(program, "overflow an inbox")
