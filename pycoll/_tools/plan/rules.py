"""What the engine takes for granted about any one step, whatever data it carries."""

from __future__ import annotations

from pycoll._native import lib
from pycoll._tools.plan.program import Program, Step, Transfer
from pycoll._tools.plan.symbolic import PlanError


def route_of(step: Step, transfer: Transfer) -> tuple[int, ...]:
    """How a transfer travels. Its two ends must agree on that."""
    posted_at = transfer.source if step.within_node and not step.zero_copy else 0
    return step.within_node, step.zero_copy, transfer.pushed, posted_at


def _incoming(rank: int, step: Step) -> list[Transfer]:
    return [receive for receive in step.receives if receive.peer != rank]


def check_limits(program: Program, rank: int, step: Step, unit_bytes: int, one_hop: bool) -> None:
    if max(len(step.sends), len(step.receives)) > program.step_capacity:
        raise PlanError(f"the step has more than {program.step_capacity} transfers")
    for transfer in (*step.sends, *_incoming(rank, step)):
        peer = transfer.peer
        if peer == rank or not 0 <= peer < len(program.stage_bytes):
            raise PlanError(f"rank {peer} is no peer")
        hops = program.hops(rank, peer) if max(rank, peer) < program.workers else 1
        if step.within_node and hops > 0:
            raise PlanError(f"rank {peer} shares no memory with this one")
        if one_hop and hops > 1:
            raise PlanError(f"rank {peer} is {hops} hops away")
    if step.action != lib.PYCOLL_COPY and any(t.scattered for t in step.receives):
        raise PlanError("a result is scattered")
    if step.zero_copy:
        _check_zero_copy(rank, step)
    else:
        _check_sizes(program, rank, step, unit_bytes)


def _check_zero_copy(rank: int, step: Step) -> None:
    if not step.within_node:
        raise PlanError("a step without copies leaves the node")
    for transfers in (step.sends, _incoming(rank, step)):
        if len({(t.peer, t.pushed) for t in transfers}) < len(transfers):
            raise PlanError("two ranks have two transfers of one kind in a step without copies")
        if step.action != lib.PYCOLL_COPY and any(t.pushed for t in transfers):
            raise PlanError("an operand is pushed")


def _check_sizes(program: Program, rank: int, step: Step, unit_bytes: int) -> None:
    incoming = _incoming(rank, step)
    combined = sum(receive.units for receive in incoming) * unit_bytes
    uses_inbox = step.action == lib.PYCOLL_COMBINE or any(t.scattered for t in incoming)
    if uses_inbox and combined > program.inbox_bytes[rank]:
        raise PlanError(f"{combined} bytes overflow an inbox of {program.inbox_bytes[rank]}")
    for transfer in (*step.sends, *incoming):
        if transfer.pushed:
            raise PlanError("a message is pushed")
        if transfer.units * unit_bytes > lib.PYCOLL_MAX_MESSAGE_BYTES:
            raise PlanError(f"a message of {transfer.units} units is too long for MPI")
        end = (transfer.source + transfer.units) * unit_bytes
        if step.within_node and end > program.mailbox_buffer_bytes:
            raise PlanError("a transfer overflows the mailbox buffer")
    if step.within_node:
        published = sorted({(t.source, t.units, t.buffer, t.offset) for t in step.sends})
        if any(a[0] + a[1] > b[0] for a, b in zip(published, published[1:])):
            raise PlanError("two sends overlap in the mailbox buffer")


def check_return(rank: int, step: Step, following: list[Step]) -> None:
    """A step that claims `returns_result` has one result, and the next step is its mirror."""

    def ranges(transfers: list[Transfer]) -> list[tuple[int, int, int]]:
        return sorted((t.peer, t.offset, t.units) for t in transfers)

    if step.action != lib.PYCOLL_COMBINE or len({t.offset for t in step.receives}) > 1:
        raise PlanError("the step has no single result to return")
    if not any(
        (later.action, later.origin, later.target) == (lib.PYCOLL_COPY, step.target, step.target)
        and (later.within_node, later.zero_copy) == (step.within_node, step.zero_copy)
        and all(send.buffer == step.target for send in later.sends)
        and ranges(later.sends) == ranges(_incoming(rank, step))
        and ranges(later.receives) == ranges(step.sends)
        for later in following
    ):
        raise PlanError("the next step does not return this one's result")
