"""Every plan that the planner can make passes the verifier."""

import dataclasses
import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pycoll._native import lib
from pycoll._tools.plan.planner import COLLECTIVES, DTYPES, Call, Placement, Planner, method_name
from pycoll._tools.plan.program import extract
from pycoll._tools.plan.symbolic import PlanError
from pycoll._tools.plan.verify import verify

ROUTED = ["allreduce", "reduce_scatter", "allgather", "broadcast", "reduce"]
NEIGHBOUR_ONLY = ("ring", "torus", "tree", "forest", "forest (parts)", "strips")
KINDS = [
    ("float32", "sum"),
    ("bfloat16", "sum"),
    ("float64", "avg"),
    ("int8", "max"),
    ("bool", "lor"),
    ("complex128", "prod"),
]


def verify_all(planner, call, in_place, splits=None):
    """Verify each candidate, and return the methods that they use."""
    placement, methods = planner.placement, set()
    connected = is_connected(placement)
    for schedule in planner.candidates(call):
        method = method_name(schedule)
        one_hop = (
            connected and method != "pairs" and (method in NEIGHBOUR_ONLY or planner.setup.strict)
        )
        program = extract(planner, call, schedule, splits)
        try:
            verify(program, in_place=in_place, one_hop=one_hop)
        except PlanError as error:
            pytest.fail(f"{method}, {schedule.lanes} lanes, {placement.name}, {call}: {error}")
        assert len(program.slots) <= lib.pycoll_most_slots(planner.setup)
        for stage, inbox in zip(program.stage_bytes, program.inbox_bytes):
            assert (stage + inbox + program.results_bytes) * len(program.slots) <= 32 * 2**20
        methods.add(method)
    return methods


def is_connected(placement):
    """Found here, so that an embedding cannot excuse its own long hops."""
    reached, frontier = {0}, [0]
    while frontier:
        rank = frontier.pop()
        near = {o for o in range(placement.ranks) if placement.hops(rank, o) <= 1} - reached
        reached |= near
        frontier += near
    return len(reached) == placement.ranks


@st.composite
def shapes(draw):
    """A topology's text and its number of nodes."""
    kind = draw(st.sampled_from(["torus", "mesh", "tofu", "switch"]))
    if kind == "switch":
        return kind, draw(st.integers(1, 20))
    if kind == "tofu":
        box = draw(st.sampled_from([(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 3)]))
        return "tofu:{}x{}x{}x2x3x2".format(*box), 12 * math.prod(box)
    sides = draw(st.lists(st.integers(1, 7), min_size=1, max_size=5))
    while math.prod(sides) > 36:
        sides.pop()
    return "x".join(map(str, sides)) + f":{kind}", math.prod(sides)


@st.composite
def placements(draw):
    text, nodes = draw(shapes())
    ranks = nodes * draw(st.sampled_from([1, 1, 2, 3] if nodes <= 12 else [1]))
    everyone = range(ranks)
    kind = draw(st.sampled_from(["whole", "holes", "strided", "scattered"]))
    if kind == "holes":  # with several ranks on a node, this leaves uneven nodes too
        missing = draw(st.sets(st.sampled_from(everyone), max_size=min(3, ranks - 1)))
        members = [rank for rank in everyone if rank not in missing]
    elif kind == "strided":
        members = everyone[draw(st.sampled_from(everyone[:2])) :: draw(st.integers(2, 4))]
    elif kind == "scattered":
        members = draw(st.lists(st.sampled_from(everyone), min_size=1, unique=True))
    else:
        members = everyone
    if draw(st.booleans()):
        members = draw(st.permutations(members))
    return text, ranks, list(members)


@pytest.mark.parametrize("collective", ROUTED)
@settings(max_examples=30)
@given(data=st.data(), placed=placements(), kind=st.sampled_from(KINDS), in_place=st.booleans())
def test_plans_hold_on_any_group(collective, data, placed, kind, in_place):
    placement = Placement(*placed)
    count = data.draw(st.integers(1, 70) | st.integers(1, 100_000), label="count")
    parts = placement.ranks if collective in ("reduce_scatter", "allgather") else 1
    chunks = data.draw(st.sampled_from([0, 3, 20]), label="chunks")
    planner = Planner(
        placement,
        chunk_bytes=chunks and 4 * count * parts // chunks + 1,
        strict=data.draw(st.booleans(), label="strict"),
    )
    algorithm = data.draw(st.sampled_from(["auto", "ring", "torus", "swing"]), label="algorithm")
    root = data.draw(st.integers(0, placement.ranks - 1), label="root")

    verify_all(planner, Call(count, collective, *kind, algorithm, root), in_place)


@pytest.mark.parametrize(
    "placed",
    [
        ("1", 1),
        ("1", 5),
        ("2", 2),
        ("2", 6, [0, 1, 2, 4]),
        ("3x3:mesh", 9),
        ("4x3", 12),
        ("2x2", 8),
        ("3x3:mesh", 9, [1, 3, 4, 5, 7]),
        ("8", 8, [0, 2, 5]),
        ("switch", 11),
    ],
    ids=str,
)
def test_every_collective_has_a_sound_plan(placed):
    placement = Placement(*placed)
    planner = Planner(placement, chunk_bytes=16 * placement.ranks)
    for collective, (count, dtype, in_place) in itertools.product(
        COLLECTIVES, [(1, "float32", False), (37, "bfloat16", True)]
    ):
        call = Call(count, collective, dtype, root=placement.ranks // 2)
        assert verify_all(planner, call, in_place)


@pytest.mark.parametrize("collective", ROUTED)
@pytest.mark.parametrize(
    "placed",
    [
        ("tofu:2x1x2x2x3x2", 48, [rank for rank in range(48) if rank not in (5, 30)]),
        ("4x4", 32, range(2, 32)),  # two ranks on each of 15 nodes
        ("4x4", 32, range(3, 32)),  # and one node with only one
    ],
    ids=["holes", "two-a-node", "uneven"],
)
def test_forests_hold_around_holes(placed, collective):
    placement = Placement(*placed)
    parts = placement.ranks if collective in ("reduce_scatter", "allgather") else 1
    planner = Planner(placement, chunk_bytes=100)
    call = Call(1500 // parts, collective, "bfloat16", algorithm="torus", root=7)
    assert "forest" in verify_all(planner, call, in_place=True)


@pytest.mark.parametrize("topology", ["16", "4x8", "10", "switch"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_swing_holds_on_long_axes(topology, dtype):
    planner = Planner(Placement(topology, 21 if topology == "switch" else None))
    methods = verify_all(planner, Call(101, dtype=dtype, algorithm="swing"), in_place=True)
    assert methods == {"swing (bandwidth)", "swing (latency)"}


@pytest.mark.parametrize("topology", ["3x3", "4x5", "8x3", "3x4x3", "tofu:2x2x2x2x3x2"])
@pytest.mark.parametrize("in_place", [False, True])
def test_most_places_in_a_strip_only_send(topology, in_place):
    planner = Planner(Placement(topology), chunk_bytes=8)
    call, ranks = Call(17, "reduce_scatter"), planner.placement.ranks
    schedule = next(each for each in planner.candidates(call) if method_name(each) == "strips")
    program = extract(planner, call, schedule)
    verify(program, in_place=in_place, one_hop=True)

    steps = [step for slot in program.slots for step in slot[0]]
    added = sum(step.receives[0].units for step in steps if step.sends)
    assert sum(send.units for step in steps for send in step.sends) == 17 * (ranks - 1)
    assert added < 17 * ranks * 2 / 3


@pytest.mark.parametrize(
    "placed", [("8x4",), ("4x3x4",), ("2x16",), ("4x4", 32), ("4x8:mesh",)], ids=str
)
@pytest.mark.parametrize(
    ("dtype", "sums"),
    [("float32", "accurate"), ("bfloat16", "accurate"), ("float32", "reproducible")],
)
@pytest.mark.parametrize("segment", [0, 3])
def test_swing_can_follow_a_ring_in_segments(placed, dtype, sums, segment):
    planner, call = Planner(Placement(*placed), sums=sums), Call(1013, dtype=dtype)
    offered = planner.candidates(call)
    schedule = next(each for each in offered if method_name(each) == "ring, then swing")
    schedule.segment = segment
    verify(extract(planner, call, schedule), in_place=True, one_hop=False)


def test_a_long_float32_allreduce_keeps_to_neighbours_unasked():
    assert method_name(Planner(Placement("4x6x16")).select(Call(2**27))) == "torus"


def halving_swing(planner, call):
    offered = planner.candidates(dataclasses.replace(call, algorithm="swing"))
    return next(each for each in offered if method_name(each) == "swing (bandwidth)")


@pytest.mark.parametrize("placed", [("16",), ("4x8",), ("3x4",), ("2x11",), ("4", 8)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("swaps", [1, 2])
def test_swing_gives_equal_bits_if_it_ends_by_swapping(placed, dtype, swaps):
    planner, call = Planner(Placement(*placed)), Call(1009, dtype=dtype)
    schedule = halving_swing(planner, call)
    schedule.swaps = swaps
    program = extract(planner, call, schedule)
    verify(program, in_place=True, one_hop=False)
    assert any(step.overwrites_sends for step in program.slots[0][0])


@pytest.mark.parametrize("placed", [("16",), ("4x4",), ("3x8",), ("11",), ("8", 16)], ids=str)
@pytest.mark.parametrize("in_place", [False, True])
def test_halvings_add_the_operands_of_several_rounds_at_once(placed, in_place):
    planner, call = Planner(Placement(*placed)), Call(3_000_017)
    program = extract(planner, call, halving_swing(planner, call))
    verify(program, in_place=in_place, one_hop=False)
    steps = [step for step in program.slots[0][0] if not step.within_node]
    assert max(len(step.receives) for step in steps) >= 4


@pytest.mark.parametrize("topology", ["4x3", "5:mesh", "2x2"])
def test_16_bit_sums_are_not_widened_before_their_first_hop(topology):
    planner, call = Planner(Placement(topology)), Call(1009, dtype="bfloat16", algorithm="torus")
    schedule = next(each for each in planner.candidates(call) if method_name(each) == "torus")
    program = extract(planner, call, schedule)
    verify(program, in_place=True, one_hop=True)
    assert [send.buffer for send in program.slots[0][0][0].sends] == [lib.PYCOLL_IN]


@pytest.mark.parametrize("collective", ["allreduce", "broadcast", "alltoall"])
def test_counts_beyond_32_bit_integers_are_cut_into_messages_that_mpi_takes(collective):
    planner = Planner(Placement("2"), chunk_bytes=2**31)
    assert verify_all(planner, Call(2**31 + 5, collective, "int8", algorithm="ring"), True)


@settings(max_examples=25)
@given(data=st.data(), ranks=st.integers(1, 11))
def test_uneven_alltoall_delivers_every_part(data, ranks):
    row = st.lists(st.sampled_from([0, 0, 1, 9, 2**30 + 1]), min_size=ranks, max_size=ranks)
    splits = data.draw(st.lists(row, min_size=ranks, max_size=ranks))
    planner = Planner(Placement("switch", ranks))
    largest = max(1, *map(max, splits))
    call = Call(largest, "alltoall", "uint8", root=-1)
    assert "pairs" in verify_all(planner, call, False, splits)


@settings(max_examples=30)
@given(
    placed=placements(),
    kind=st.sampled_from(KINDS),
    aggregators=st.integers(1, 5),
    count=st.integers(1, 70) | st.integers(1, 100_000),
    in_place=st.booleans(),
)
def test_aggregators_serve_any_group(placed, kind, aggregators, count, in_place):
    planner = Planner(Placement(*placed), aggregators=aggregators)
    assert "aggregators" in verify_all(planner, Call(count, "allreduce", *kind), in_place)


@pytest.mark.parametrize(("aggregators", "chunk_bytes"), [(1, 0), (1, 24), (3, 64)])
def test_aggregators_add_in_rank_order_however_the_work_is_cut(aggregators, chunk_bytes):
    planner = Planner(Placement("switch", 4), aggregators=aggregators, chunk_bytes=chunk_bytes)
    call = Call(500, dtype="bfloat16")

    outputs = verify(extract(planner, call, planner.select(call)), in_place=True, one_hop=True)

    assert [[str(run.term) for run in runs] for runs in outputs] == [
        ["(((r0 + r1) + r2) + r3)"]
    ] * 4


REACHES = {"allreduce": lib.PYCOLL_SHARED_ARRAYS}


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("count", [2**16 + 1, 2**18])
@pytest.mark.parametrize("collective", sorted(set(COLLECTIVES) - {"reduce", "reduce_scatter"}))
def test_plans_without_copies_hold(collective, count, ranks):
    planner, call = Planner(Placement("1", ranks)), Call(count, collective, root=ranks - 1)
    schedule = planner.select_zero_copy(call, REACHES.get(collective, lib.PYCOLL_KERNEL_COPY))
    program = extract(planner, call, schedule)
    for in_place in {True, collective == "allreduce"}:
        verify(program, in_place=in_place, one_hop=True)
    assert program.stage_bytes == program.inbox_bytes == [0] * ranks
    assert schedule.seconds < planner.select(call).seconds


def test_shared_arrays_are_split_at_cache_lines_even_if_some_ranks_get_nothing():
    planner, call = Planner(Placement("1", 12)), Call(1025, dtype="bfloat16")
    program = extract(planner, call, planner.select_zero_copy(call, lib.PYCOLL_SHARED_ARRAYS))
    verify(program, in_place=True, one_hop=True)
    owned = [{t.offset for t in steps[0].receives} for steps in program.slots[0]]
    assert owned == [{128 * rank} for rank in range(9)] + [set()] * 3


@pytest.mark.parametrize("collective", ["gather", "scatter", "alltoall"])
@pytest.mark.parametrize("ranks", [2, 7])
def test_long_parts_cross_a_node_in_several_rounds(collective, ranks):
    call = Call(200_001, collective, root=1)
    assert verify_all(Planner(Placement("1", ranks)), call, False) == {"node"}


def uneven(collective, sizes, dtype="float32", **more):
    """A call with these parts, and their units by sender and receiver."""
    call = Call(max(sizes), collective, dtype, total=sum(sizes), **more)
    if collective == "reduce_scatter":
        return call, [sizes] * len(sizes)
    return call, [[size * lib.pycoll_dtype_bytes(DTYPES[dtype])] * len(sizes) for size in sizes]


@pytest.mark.parametrize("collective", ["reduce_scatter", "allgather"])
@settings(max_examples=25)
@given(data=st.data(), placed=placements(), in_place=st.booleans())
def test_uneven_parts_reach_their_owners_on_any_group(collective, data, placed, in_place):
    placement = Placement(*placed)
    size = st.sampled_from([0, 0, 1, 2, 37, 1000, 70_001])
    sizes = data.draw(
        st.lists(size, min_size=placement.ranks, max_size=placement.ranks).filter(any)
    )
    call, splits = uneven(collective, sizes, data.draw(st.sampled_from(["float32", "bfloat16"])))
    planner = Planner(placement, chunk_bytes=data.draw(st.sampled_from([0, sum(sizes) // 3 + 1])))
    assert verify_all(planner, call, in_place, splits)


@pytest.mark.parametrize("collective", ["reduce_scatter", "allgather"])
@pytest.mark.parametrize(
    "sizes",
    [[120] * 15, [0, 3, 170, 0, 0, 9, 1, 64, 0, 33, 90, 2, 0, 0, 51]],
    ids=["even", "uneven"],
)
def test_a_forest_streams_parts_through_a_short_stage(collective, sizes):
    planner = Planner(Placement("4x4", 16, range(1, 16)), chunk_bytes=24)
    call, splits = uneven(collective, sizes, algorithm="torus")
    if len(set(sizes)) == 1:
        call, splits = Call(sizes[0], collective, algorithm="torus"), None
    (schedule,) = (s for s in planner.candidates(call) if method_name(s) == "forest (parts)")
    share = max(lane.range.count for lane in schedule.lane[0 : schedule.lanes])
    schedule.window, schedule.fragment = 2, (share + 1) // 2  # one long fragment in each slot
    program = extract(planner, call, schedule, splits)

    verify(program, in_place=True, one_hop=True)
    assert splits or max(program.stage_bytes) < 4 * sum(sizes) / len(program.slots)


@pytest.mark.parametrize("collective", ["reduce_scatter", "allgather"])
def test_one_long_part_costs_about_its_own_size_and_not_that_of_as_many_as_ranks(collective):
    planner = Planner(Placement("3x3x3"))
    call, splits = uneven(collective, [0] * 13 + [2**22] + [5] * 13)
    schedule = planner.select(call)
    verify(extract(planner, call, schedule, splits), in_place=False, one_hop=True)
    assert schedule.seconds < planner.select(Call(2**22, collective)).seconds / 4


@pytest.mark.parametrize("placed", [("7x6",), ("7:mesh",), ("2", 8)], ids=str)
@pytest.mark.parametrize(
    ("collective", "dtype"),
    [("allreduce", "bfloat16"), ("reduce_scatter", "float32"), ("allgather", "float32")],
)
def test_the_stage_holds_less_than_a_fragment(placed, collective, dtype):
    planner = Planner(Placement(*placed), chunk_bytes=2**18)
    parts = 1 if collective == "allreduce" else planner.placement.ranks
    call = Call(2**20 // parts + 1, collective, dtype, algorithm="torus")
    schedule = planner.select(call)
    program = extract(planner, call, schedule)
    verify(program, in_place=True, one_hop=True)
    unit_bytes = 1 if collective == "allgather" else 4
    assert max(program.stage_bytes) < 0.75 * schedule.fragment * parts * unit_bytes


@pytest.mark.parametrize("placed", [("3x3",), ("7:mesh",), ("3x2:mesh",), ("3", 6)], ids=str)
@pytest.mark.parametrize(
    ("collective", "dtype"),
    [
        ("allreduce", "float32"),
        ("allreduce", "bfloat16"),
        ("reduce_scatter", "float32"),
        ("allgather", "float32"),
    ],
)
def test_blocks_go_round_in_segments(placed, collective, dtype):
    planner = Planner(Placement(*placed))
    ranks = planner.placement.ranks
    cases = [(Call(11 if collective != "allreduce" else 23 * ranks + 5, collective, dtype), None)]
    if collective != "allreduce":
        cases.append(uneven(collective, [rank * 7 % 13 for rank in range(ranks)]))
    for call, splits in cases:
        offered = planner.candidates(dataclasses.replace(call, algorithm="torus"))
        schedule = next(each for each in offered if method_name(each) == "torus")
        schedule.unstaged, schedule.segment = False, 3
        program = extract(planner, call, schedule, splits)
        verify(program, in_place=True, one_hop=True)
        steps = [step for slot in program.slots for rank in slot for step in rank]
        native = call.native()
        sent = {(t.units, t.buffer) for s in steps if not s.within_node for t in s.sends}
        longest_bytes = max(units * lib.pycoll_unit_bytes(native, buffer) for units, buffer in sent)
        assert longest_bytes <= 3 * lib.pycoll_unit_bytes(native, lib.PYCOLL_STAGE)


@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter", "allgather"])
@pytest.mark.parametrize(("count", "dtype"), [(1, "float32"), (32_771, "bfloat16")])
def test_ranks_reduce_within_their_memory_domain_first(collective, count, dtype):
    planner = Planner(Placement("2", 12))
    planner.setup.machine.domains = 2
    call = Call(count * 13 if collective == "allreduce" else count, collective, dtype)
    assert verify_all(planner, call, in_place=True)

    program = extract(planner, call, planner.select(call))
    steps = [step for slot in program.slots for step in slot[1] if step.within_node]
    assert {send.peer for step in steps for send in step.sends} == {0, 2, 4}


@pytest.mark.parametrize("local", [1, 2, 4, 12, 48])
def test_scratch_and_mailboxes_stay_within_32_mib(local):
    planner = Planner(Placement("8x4x3", 96 * local))
    buffers = 3 * lib.pycoll_most_slots(planner.setup) * (local > 1)
    mailbox_bytes = buffers * lib.pycoll_mailbox_buffer_bytes(planner.setup)
    counts = [2**power for power in range(20, 29, 2)]
    for collective, dtype, count in itertools.product(ROUTED, ["float32", "bfloat16"], counts):
        parts = 96 * local if collective in ("reduce_scatter", "allgather") else 1
        call = Call(count // parts, collective, dtype)
        for schedule in planner.candidates(call):
            each = lib.pycoll_plan_scratch(planner.plan(call, schedule, 0))
            slots = schedule.banks * schedule.lanes * schedule.window
            assert slots * (each.stage_bytes + each.inbox_bytes) + mailbox_bytes <= 32 * 2**20


def test_workers_and_aggregators_agree_on_counts_beyond_32_bit_integers():
    planner = Planner(Placement("switch", 2), aggregators=1, chunk_bytes=2**31)
    assert verify_all(planner, Call(2**31 + 5, dtype="int8"), True) == {"aggregators"}


def test_a_long_allgather_goes_from_output_to_output():
    planner, call = Planner(Placement("3x4x3")), Call(2**20 + 1, "allgather")
    program = extract(planner, call, planner.select(call))
    verify(program, in_place=False, one_hop=True)
    assert set(program.stage_bytes + program.inbox_bytes) == {0}
