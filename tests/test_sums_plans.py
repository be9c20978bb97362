"""The plans of narrow and reproducible sums."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_plans import placements, uneven, verify_all

from pycoll._native import lib
from pycoll._tools.cli import main
from pycoll._tools.plan.planner import SUMS, Call, Placement, Planner, bytes_per_count, method_name
from pycoll._tools.plan.program import extract
from pycoll._tools.plan.symbolic import PlanError
from pycoll._tools.plan.verify import verify

THRESHOLD_BYTES = 256 << 10


@pytest.mark.parametrize("sums", ["narrow", "reproducible"])
@settings(max_examples=10)
@given(data=st.data(), placed=placements(), in_place=st.booleans())
def test_plans_hold_on_any_group(sums, data, placed, in_place):
    placement = Placement(*placed)
    collective = data.draw(st.sampled_from(["allreduce", "reduce_scatter", "reduce"]))
    dtype = data.draw(st.sampled_from(["float32", "float32", "bfloat16", "float16", "complex128"]))
    unit = bytes_per_count(collective, dtype, placement.ranks)
    count = data.draw(st.integers(1, 70)) + (sums == "narrow") * THRESHOLD_BYTES // unit
    chunks = data.draw(st.sampled_from([0, 3]), label="chunks")
    planner = Planner(
        placement,
        chunk_bytes=chunks and count * unit // chunks + 1,
        aggregators=data.draw(st.sampled_from([0, 0, 0, 2]), label="aggregators"),
        sums=sums,
    )
    op = data.draw(st.sampled_from(["sum", "avg"]))
    algorithm = data.draw(st.sampled_from(["auto", "ring", "swing"]))
    root = data.draw(st.integers(0, placement.ranks - 1)) if collective == "reduce" else 0

    assert verify_all(planner, Call(count, collective, dtype, op, algorithm, root), in_place)


def test_the_verifier_notices_scales_that_are_misplaced_or_missing():
    planner, call = Planner(Placement("3x3"), sums="reproducible"), Call(90, algorithm="ring")
    for fault, complaint in [
        (lambda step: step._replace(scales_origin=step.scales_origin + 1), "element|never written"),
        (lambda step: step._replace(sends=[], receives=[]) if is_telling(step) else step, "leaves"),
    ]:
        program = extract(planner, call, planner.select(call))
        verify(program, in_place=True, one_hop=True)
        program.slots = [[list(map(fault, steps)) for steps in slot] for slot in program.slots]
        with pytest.raises(PlanError, match=complaint):
            verify(program, in_place=True, one_hop=True)


@pytest.mark.parametrize("topology", ["16", "17", "5x3", "4x3:mesh", "2x4"])
@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter"])
@pytest.mark.parametrize("segment", [0, 3])
def test_a_first_ring_of_up_to_16_nodes_passes_on_short_sums(topology, collective, segment):
    planner = Planner(Placement(topology), sums="reproducible")
    call = Call(1013 if collective == "allreduce" else 29, collective, algorithm="torus")
    schedule = next(each for each in planner.candidates(call) if method_name(each) == "torus")
    schedule.segment = segment
    program = extract(planner, call, schedule)
    verify(program, in_place=True, one_hop=True)
    sent = {send.buffer for slot in program.slots for step in slot[1] for send in step.sends}
    assert (lib.PYCOLL_SHORT_SUMS in sent) == (topology != "17")


@pytest.mark.parametrize("topology", ["6", "3x2:mesh"])
def test_uneven_parts_have_room_for_their_reproducible_sums(topology):
    planner = Planner(Placement(topology), sums="reproducible", chunk_bytes=128)
    call, splits = uneven("reduce_scatter", [0, 61, 1, 0, 9, 49])
    assert "torus" in verify_all(planner, call, False, splits)


@pytest.mark.parametrize("topology", ["8x8x8", "3x3:mesh", "4x3x5:mesh", "2x16"])
@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter"])
def test_reproducible_sums_stay_within_32_mib_of_scratch(topology, collective):
    planner = Planner(Placement(topology), sums="reproducible")
    for power in range(20, 29):
        call = Call(
            2**power * 4 // bytes_per_count(collective, "float32", planner.placement.ranks),
            collective,
        )
        for schedule in planner.candidates(call):
            each = lib.pycoll_plan_scratch(planner.plan(call, schedule, 1))
            slot_bytes = (
                each.stage_bytes + each.inbox_bytes + each.scales_bytes + each.short_sums_bytes
            )
            assert schedule.banks * schedule.lanes * schedule.window * slot_bytes <= 32 * 2**20


def test_the_verifier_notices_a_short_sum_that_could_overflow(monkeypatch):
    planner, call = Planner(Placement("5"), sums="reproducible"), Call(90, algorithm="ring")
    program = extract(planner, call, planner.select(call))
    monkeypatch.setattr("pycoll._tools.plan.verify.MOST_SHORT_TERMS", 4)
    with pytest.raises(PlanError, match="more terms than"):
        verify(program, in_place=True, one_hop=True)


def is_telling(step):
    return (step.action, step.target) == (lib.PYCOLL_COPY, lib.PYCOLL_SCALES)


@pytest.mark.parametrize(
    ("topology", "call", "is_narrow"),
    [
        ("4x4", Call(THRESHOLD_BYTES // 4), True),
        ("4x4", Call(THRESHOLD_BYTES // 4 - 1), False),
        ("4x4", Call(THRESHOLD_BYTES // 32, "reduce_scatter", "bfloat16"), True),
        ("16x16x16", Call(1 << 27), True),
        ("16x16x16", Call(1 << 27, algorithm="ring"), False),
        ("64", Call(1 << 27, algorithm="ring"), True),
        ("66", Call(1 << 27, algorithm="ring"), False),
    ],
)
def test_only_long_vectors_on_short_chains_are_narrow(topology, call, is_narrow):
    planner = Planner(Placement(topology), sums="narrow")
    assert (planner.native(call).sums == lib.PYCOLL_NARROW) == is_narrow


def report_of(capsys, *words):
    assert main([*words, "--topology=4x4", "--bytes=1MiB", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_plan_counts_the_bytes_of_each_kind(capsys):
    reports = {
        sums: report_of(capsys, "plan", "--algorithm=torus", "--sums", sums) for sums in SUMS
    }

    reproducible = 1.25 + 0.5 / 5  # on 4x4, a fifth of the reducing comes after the short sums
    loads = [report["busiest_link_bytes"] for report in reports.values()]
    assert [report["sums"] for report in reports.values()] == list(SUMS)
    assert [load / loads[0] for load in loads] == pytest.approx([1, 0.5, reproducible], rel=0.02)


@pytest.mark.parametrize("sums", ["narrow", "reproducible"])
def test_simulate_runs_and_checks_each_kind(capsys, monkeypatch, sums):
    monkeypatch.setenv("PYCOLL_SUMS", sums)

    report = report_of(capsys, "simulate", "--peers=none")

    assert (report["sums"], report["checked"]) == (sums, True)
    assert report["seconds"]["pycoll"] > report["bound_s"]
