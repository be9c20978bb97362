"""What a rank got wrong: each call must end in the right values or the right error."""

from __future__ import annotations

import numpy as np

from random_programs.program import Program
from random_programs.script import POISON, Script

ERRORS = {
    "mismatch": "MismatchError",
    "reject": "PeerError",
    "leave": "PeerError",
    "stall": "CollectiveTimeout",
}


def _wrong_error(fault, part):
    kind, ranks, text = part.error
    if not part.may_fail:
        return f"failed with {kind}: {text}"
    if part.wrong and kind in ("ValueError", "TypeError"):
        return None
    if kind != ERRORS[fault.kind]:
        return f"raised {kind}, not {ERRORS[fault.kind]}: {text}"
    # A mismatch has two sides, and a busy machine can make other ranks as late as one that stalls.
    most = {"mismatch": 2, "stall": len(part.call.group.members) - 1}.get(fault.kind, 1)
    if fault.culprit not in ranks or len(ranks) > most:
        return f"blamed ranks {ranks}, not {fault.culprit}: {text}"
    block = part.block.copy()  # whose output is undefined
    if part.out:
        part.out.view(block)[...] = part.out.view(part.initial)
    return None if np.array_equal(block, part.initial) else "wrote outside its output, and failed"


def _wrong_result(part):
    if part.must_fail:
        return "returned, although it had to fail"
    expected = part.initial
    if part.out:
        expected = expected.copy()
        part.out.view(expected)[...] = part.result
    if part.seen.tobytes() != expected.tobytes():
        if part.out and part.out.view(part.seen).tobytes() != part.out.view(expected).tobytes():
            return f"gave\n{part.out.view(part.seen).T}\nand not\n{part.result.T}"
        return f"wrote outside its output, at bytes {np.flatnonzero(part.seen != expected)}"
    if part.block.tobytes() != bytes([POISON]) * part.block.size:
        return "wrote to its memory after it was over"
    if part.name == "recv" and part.manner != "block" and part.source != part.call.root:
        return f"named {part.source} as the source"
    if part.out or part.manner == "drop":
        return None
    got, right = (
        None if each is None else (each.dtype, each.shape, each.tobytes())
        for each in (part.returned, part.result)
    )
    return None if got == right else f"returned\n{part.returned!r}\nand not\n{part.result!r}"


def complaints(program: Program, script: Script) -> list[str]:
    """One text for each thing that went wrong in `script`, which has been run."""
    found = []
    for part in script.parts:
        wrong = _wrong_error(program.fault, part) if part.error else _wrong_result(part)
        if wrong:
            found.append(
                f"{part.name} {wrong}\n  {part.call}\n  {part.manner}, arr={part.arr}, "
                f"out={part.out}\n  {program.fault}"
            )
    if script.mode_after != script.mode:
        found.append("its floating-point mode was changed")
    return [f"seed {program.seed}, rank {script.rank} of {program.size}: {each}" for each in found]
