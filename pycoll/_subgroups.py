"""The communicator of a subgroup, which only its members make."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pycoll import _mpi
from pycoll._native import check, ffi, lib

if TYPE_CHECKING:
    from mpi4py import MPI

_TAG = -1  # no user's
_SHOWN = 30


def _summary(members: Sequence[int]) -> NDArray[np.int64]:
    """A hash of the list, its length and its beginning."""
    digest = hashlib.sha256(np.array(members, np.int64).data).digest()
    shown = [*members[:_SHOWN], *[0] * (_SHOWN - len(members))]
    return np.array([int.from_bytes(digest[:7], "little"), len(members), *shown], np.int64)


def _describe(summary: NDArray[np.int64]) -> str:
    count = int(summary[1])
    return f"{summary[2 : 2 + count]}" + (f" and {count - _SHOWN} more" if count > _SHOWN else "")


def _move(group: Any, collective: int, peer: int, summary: NDArray[np.int64]) -> None:
    """So short a message is copied by the engine, which keeps no pointer to it after a failure."""
    call = {
        "collective": collective,
        "dtype": lib.PYCOLL_INT64,
        "root": peer,
        "count": len(summary),
    }
    data = ffi.from_buffer(summary)
    arguments = ffi.new("pycoll_arguments *", {"call": call, "in": data, "out": data, "tag": _TAG})
    check(lib.pycoll_run(group, arguments))


def meet(group: Any, members: Sequence[int]) -> None:
    """Return once all `members` have called this with the same list, up and down a binomial tree.

    Unlike MPI's own call, this has a timeout, and lets pending calls go on.
    """
    rank, ranks = lib.pycoll_group_rank(group), sorted(members)
    index = ranks.index(rank)
    subtree = min(index & -index or len(ranks), len(ranks) - index)
    children = [ranks[index + (1 << bit)] for bit in range((subtree - 1).bit_length())]
    own = _summary(members)
    theirs = np.empty_like(own)
    for child in children:
        _move(group, lib.PYCOLL_RECV, child, theirs)
        if theirs[0] != own[0]:
            cause = (
                f"ranks disagree on a subgroup:\n  rank {rank}: {_describe(own)}\n"
                f"  rank {child}: {_describe(theirs)}\n"
                "Pass the same ranks in the same order on every member."
            )
            check(lib.pycoll_group_mismatch(group, rank, child, cause.encode()))
    if index > 0:
        _move(group, lib.PYCOLL_SEND, ranks[index & (index - 1)], own)
        _move(group, lib.PYCOLL_RECV, ranks[index & (index - 1)], theirs)
    for child in reversed(children):
        _move(group, lib.PYCOLL_SEND, child, own)


# Each list holds a communicator that nothing else refers to, unless its user has freed it.
_spent: list[list[MPI.Intracomm]] = []


@functools.cache
def _keyval() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, holder: holder.clear())


def make_communicator(group: Any, members: Sequence[int]) -> MPI.Intracomm:
    """It comes from the group's private one, where MPI's messages cannot meet the program's."""
    from mpi4py import MPI

    with _mpi.blocking():
        private = MPI.Intracomm(MPI.Comm.fromhandle(lib.pycoll_group_mpi_comm(group)))
        everyone = private.Get_group()
        chosen = everyone.Incl(members)
        comm = MPI.Intracomm(private.Create_group(chosen, MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 0))
        chosen.Free()
        everyone.Free()
        holder = [MPI.Intracomm(comm)]
        comm.Set_attr(_keyval(), holder)
    weakref.finalize(comm, _spent.append, holder).atexit = False
    return comm


def free_spent_communicators() -> None:
    """Called when the next group is made, because a garbage collector must not call MPI."""
    with _mpi.locked():
        while _spent:
            for comm in _spent.pop().copy():
                comm.Free()
