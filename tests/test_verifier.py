"""The verifier rejects plans that were broken on purpose, each for the right reason."""

import copy

import pytest

from pycoll._native import lib
from pycoll._tools.plan.planner import Call, Placement, Planner, method_name
from pycoll._tools.plan.program import Step, Transfer, extract
from pycoll._tools.plan.symbolic import PlanError
from pycoll._tools.plan.verify import IN, OUT, STAGE, verify


def sound_program(topology="4", ranks=None, method="ring", dtype="float32"):
    planner = Planner(Placement(topology, ranks))
    call = Call(48, dtype=dtype, algorithm="ring" if method == "ring" else "swing")
    schedule = next(s for s in planner.candidates(call) if method_name(s) == method)
    program = extract(planner, call, schedule)
    verify(program, in_place=False, one_hop=True)
    return program


def assert_rejected(program, reason, in_place=False):
    with pytest.raises(PlanError, match=reason):
        verify(program, in_place=in_place, one_hop=True)


def change(transfers, index, **fields):
    transfers[index] = transfers[index]._replace(**fields)


def copy_step(*receives, within_node=False):
    return Step(lib.PYCOLL_COPY, OUT, OUT, within_node, False, False, [], list(receives))


def own_index(step, rank):
    return [receive.peer for receive in step.receives].index(rank)


def test_a_lost_contribution():
    program = sound_program()
    step = program.slots[0][0][0]
    del step.receives[own_index(step, 0)]
    assert_rejected(program, r"of ranks \[1, 2, 3\], not element \d+ of ranks \[0, 1, 2, 3\]")


def test_a_contribution_counted_twice():
    program = sound_program()
    step = program.slots[0][2][1]
    step.receives.append(step.receives[own_index(step, 2)])
    assert_rejected(program, r"ranks \[2\] is counted twice")


def test_the_wrong_elements():
    program = sound_program()
    sends = program.slots[0][1][0].sends
    change(sends, 0, offset=sends[0].offset + 1)
    assert_rejected(program, "is combined with element")


def test_another_order_of_summation_on_one_rank():
    program = sound_program("3", method="swing (latency)")
    program.slots[0][1][0].receives.reverse()
    assert_rejected(program, "ranks 0 and 1 add in different orders")


def test_a_message_beyond_one_hop():
    program = sound_program()
    program.hops = Placement("4:mesh").hops
    assert_rejected(program, "3 hops away")


def test_sending_before_receiving_which_only_eager_sends_survive():
    program = sound_program()
    for steps in program.slots[0]:
        steps[:1] = [steps[0]._replace(receives=[]), steps[0]._replace(sends=[])]
    assert_rejected(program, "deadlocks")


def test_a_rank_that_skips_a_step_of_its_node():
    program = sound_program("2", 4)
    program.slots[0][0].append(copy_step(within_node=True))
    assert_rejected(program, "deadlocks")


def test_a_step_between_a_reduction_and_the_return_of_its_result():
    program = sound_program("1", 2, method="node")
    for steps in program.slots[0]:
        steps.insert(1, copy_step(within_node=True))
    assert_rejected(program, "does not return")


def test_a_part_that_no_slot_covers():
    program = sound_program()
    program.slots.pop()
    assert_rejected(program, "never written")


def test_two_slots_on_one_part():
    program = sound_program()
    program.slots.append(copy.deepcopy(program.slots[0]))
    assert_rejected(program, "race")


def test_a_short_message():
    program = sound_program()
    change(program.slots[0][1][0].sends, 0, units=1)
    assert_rejected(program, "meet a receive of")


def test_a_write_past_the_end():
    program = sound_program()
    change(program.slots[0][1][-1].receives, 0, offset=47)
    assert_rejected(program, "out of the bounds of the output")


def test_a_write_to_the_input():
    program = sound_program()
    steps = program.slots[0][3]
    steps[0] = steps[0]._replace(target=IN)
    assert_rejected(program, "the input is written to")


def test_a_receive_into_data_in_flight():
    program = sound_program()
    step = program.slots[0][1][-1]
    change(step.receives, 0, offset=step.sends[0].offset)
    assert_rejected(program, "being sent")


def test_a_plan_that_works_only_in_place():
    program = sound_program()
    step = program.slots[0][0][1]
    change(step.sends, 0, buffer=IN)
    verify(program, in_place=True, one_hop=True)
    assert_rejected(program, "output is wrong", in_place=False)


@pytest.mark.parametrize(
    ("field", "too_small", "reason"),
    [
        ("stage_bytes", [8] * 4, "bounds of the stage"),
        ("inbox_bytes", [1] * 4, "overflow an inbox"),
        ("mailbox_buffer_bytes", 8, "overflows the mailbox buffer"),
        ("step_capacity", 1, "more than 1 transfers"),
    ],
)
def test_too_little_room(field, too_small, reason):
    program = sound_program("2", 4, dtype="bfloat16")
    setattr(program, field, too_small)
    assert_rejected(program, reason)


def test_a_message_in_the_wrong_form():
    program = sound_program(dtype="bfloat16")
    step = next(step for step in program.slots[0][0] if step.sends and step.origin == STAGE)
    change(step.sends, 0, buffer=IN)
    assert_rejected(program, "another form")


def test_rounding_at_every_hop():
    program = sound_program()
    program.call = Call(48, dtype="bfloat16")
    assert_rejected(program, "already rounded")


def test_a_copy_that_overlaps_itself():
    program = sound_program()
    shifted = Transfer(peer=0, buffer=OUT, offset=1, units=4, source=0)
    program.slots[0][0].append(copy_step(shifted))
    assert_rejected(program, "overlaps its operand")


def zero_copy_program(collective, reach):
    planner, call = Planner(Placement("1", 2)), Call(2**16, collective)
    return extract(planner, call, planner.select_zero_copy(call, reach))


def test_a_result_that_comes_back_for_another_range():
    program = sound_program("1", 2, method="node")
    change(program.slots[0][0][1].receives, 0, offset=0)
    assert_rejected(program, "does not return")


def test_shared_arrays_out_of_place():
    assert_rejected(zero_copy_program("allreduce", lib.PYCOLL_SHARED_ARRAYS), "into the input")


@pytest.mark.parametrize(
    ("index", "reason"), [(slice(1), "of one kind"), (slice(2), "wrong place")]
)
def test_a_head_that_both_ends_wait_for(index, reason):
    program = zero_copy_program("broadcast", lib.PYCOLL_KERNEL_COPY)
    receives = program.slots[0][1][0].receives
    receives[index] = [receive._replace(pushed=not receive.pushed) for receive in receives[index]]
    assert_rejected(program, reason)
