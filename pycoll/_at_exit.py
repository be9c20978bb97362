"""What happens when a rank's interpreter ends: the others find out, and the job does not hang."""

from __future__ import annotations

import sys

from pycoll import _exit, _mpi
from pycoll._native import lib

# Time for the other ranks to learn of an uncaught exception and print their own errors.
_AFTER_EXCEPTION_S = 6
_LEAST_AFTER_TIMEOUT_S = 10


def _uncaught_exception() -> BaseException | None:
    # Test runners and prompts set sys.last_value too, for exceptions that they have handled.
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or traceback.tb_frame.f_back is not None or hasattr(sys, "ps1"):
        return None
    return getattr(sys, "last_value", None)


def end_rank() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or _exit.is_forked_child() or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    rank, size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
    error = _uncaught_exception()
    how = "exited"
    if error is not None:
        first_line = str(error).partition("\n")[0]
        how = f"raised {type(error).__name__}: {first_line[:300]}".rstrip(".: ")

    # MPI_Finalize waits for all ranks, including one that is stuck elsewhere for good.
    timeout_s = lib.pycoll_longest_timeout_met()
    if size > 1 and (error is not None or timeout_s):
        sys.stdout.flush()
        grace_s = _AFTER_EXCEPTION_S if error else max(timeout_s, _LEAST_AFTER_TIMEOUT_S)
        reason = f"rank {rank} {how}. After {grace_s:g} s some ranks still run, so it ends the job."
        lib.pycoll_exit_within(grace_s, reason.encode(errors="replace"))
    if size > 1 and error is not None:
        _mpi.decline_first_call(how)
    _exit.leave(how)
