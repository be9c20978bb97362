"""The all-to-all plans deliver every part, load the links as they claim, and swamp no node."""

import json

import numpy as np
import pytest

from pycoll._native import lib
from pycoll._tools.cli import main
from pycoll._tools.plan.fan_in import most_senders
from pycoll._tools.plan.planner import Call, Placement, Planner, method_name
from pycoll._tools.plan.program import extract
from pycoll._tools.plan.symbolic import PlanError
from pycoll._tools.plan.traffic import flows, link_load
from pycoll._tools.plan.verify import verify

ALL = {"pairs", "relay", "bruck"}


def schedules(planner, call):
    return {method_name(schedule): schedule for schedule in planner.candidates(call)}


@pytest.mark.parametrize(
    ("placed", "methods"),
    [
        (("4x3x2",), ALL),
        (("5x4:mesh",), ALL),
        (("13",), ALL),
        (("tofu:1x1x1x2x3x2", 24), ALL),
        (("4", 12, [7, 0, 3, 11, 1, 9, 2, 5, 10, 4, 8, 6]), ALL),
        (("3x3", 18, range(17)), {"pairs", "bruck"}),
        (("switch", 11), {"pairs", "bruck"}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("part_bytes", "chunk_bytes"), [(1, 0), (101, 40)])
def test_every_part_arrives(placed, methods, part_bytes, chunk_bytes):
    planner = Planner(Placement(*placed), chunk_bytes=chunk_bytes)
    call = Call(part_bytes, "alltoall", "uint8")
    found = schedules(planner, call)
    assert set(found) == methods
    for name, schedule in found.items():
        one_hop = name == "relay" and "mesh" not in placed[0]
        verify(extract(planner, call, schedule), in_place=False, one_hop=one_hop)


@pytest.mark.parametrize("radix", [2, 3, 5, 8])
def test_short_parts_combine_in_any_radix(radix):
    planner, call = Planner(Placement("11x2")), Call(3, "alltoall")
    schedule = schedules(planner, call)["bruck"]
    schedule.radix = radix
    verify(extract(planner, call, schedule), in_place=False, one_hop=False)


@pytest.mark.parametrize(("topology", "longest"), [("4x4x4", 4), ("8x4x2", 8), ("6x3:mesh", 12)])
def test_a_relay_loads_the_busiest_link_with_the_bisection_bound(topology, longest):
    planner, call = Planner(Placement(topology)), Call(1000, "alltoall", "uint8")
    ranks, schedule = planner.placement.ranks, schedules(planner, call)["relay"]
    traffic = flows(planner, call, schedule, range(ranks))
    assert link_load(planner.placement, traffic).busiest_bytes == 1000 * ranks * longest / 8

    sent = {}
    for slot in extract(planner, call, schedule).slots:
        for send in (send for step in slot[0] for send in step.sends):
            sent[send.peer] = sent.get(send.peer, 0) + send.units
    assert sent == {peer: count for rank, peer, count in traffic.tolist() if rank == 0}


@pytest.mark.parametrize(("part_bytes", "method"), [(8, "bruck"), (1 << 20, "relay")])
def test_short_parts_are_combined_and_long_ones_relayed(part_bytes, method):
    planner = Planner(Placement("8x8x8"))
    assert method_name(planner.select(Call(part_bytes, "alltoall", "uint8"))) == method


@pytest.mark.parametrize("placed", [("6x6",), ("3", 39), ("2", 66)], ids=str)
@pytest.mark.parametrize("collective", ["gather", "scatter", "alltoall"])
def test_no_node_awaits_more_than_32_senders(placed, collective):
    planner, call = Planner(Placement(*placed)), Call(2, collective, root=3)
    for schedule in planner.candidates(call):
        program = extract(planner, call, schedule)
        assert 1 <= most_senders(program) <= 32
        if collective != "alltoall":  # the simulator's tests check its data at these sizes
            verify(program, in_place=False, one_hop=False)


def test_the_verifier_refuses_too_many_senders():
    planner, call = Planner(Placement("6x6")), Call(2, "gather")
    program = extract(planner, call, planner.select(call))
    steps = program.slots[0][0]
    steps[-1] = steps[-1]._replace(receives=[t for step in steps for t in step.receives])
    with pytest.raises(PlanError, match="35 senders"):
        verify(program, in_place=False, one_hop=False)


def test_a_large_gathers_senders_wait_to_be_invited():
    planner, call = Planner(Placement("6x6")), Call(2, "gather", root=5)
    for rank, steps in enumerate(extract(planner, call, planner.select(call)).slots[0]):
        if rank != 5:
            assert [t.peer for t in steps[-2].receives] == [t.peer for t in steps[-1].sends] == [5]


@pytest.mark.parametrize("placed", [("7x5",), ("2", 66)], ids=str)
@pytest.mark.parametrize(("largest", "method"), [(9, "bruck"), (2**30 + 1, "pairs")])
def test_uneven_parts_arrive_on_a_large_job_however_sparse(placed, largest, method):
    planner, call = Planner(Placement(*placed)), Call(largest, "alltoall", "uint8", root=-1)
    ranks = planner.placement.ranks
    splits = np.random.default_rng(ranks).choice([0] * 30 + [1, 5, largest], (ranks, ranks))
    splits[:, 0] = 7
    program = extract(planner, call, schedules(planner, call)[method], splits.tolist())
    verify(program, in_place=False, one_hop=False)
    assert len(program.slots) <= lib.pycoll_most_slots(planner.setup)


@pytest.mark.parametrize(
    ("least", "most", "root", "count"),
    [
        (0, 0, -1, 1),
        (0, 28, -1, 7),
        (4, 4004, -1, 1024),
        (4, 4100, -1, 1280),
        (4004, 4004, 0, 1001),
    ],
)
def test_the_extremes_of_the_splits_decide_the_plan(least, most, root, count):
    call = Call(1, "alltoall", "float32", root=-1).native()
    lib.pycoll_call_bound_parts(call, least, most)
    assert (call.root, call.count) == (root, count)


@pytest.mark.parametrize(("size", "method"), [("64MiB", "relay"), ("1KiB", "bruck")])
def test_the_plan_command_covers_it(capsys, size, method):
    words = ["plan", "--topology", "4x4x4", "--collective", "alltoall", "--bytes", size, "--json"]
    assert main(words) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["method"] == method
    assert report["predicted_seconds"] < report["alternatives"]["pairs"]
