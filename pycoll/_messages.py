"""Messages between two ranks. Those with the same ranks and tag arrive in the order of sending."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll import _arrays
from pycoll._group import Comm, Group, group_for
from pycoll._native import check, ffi, lib
from pycoll._operation import integer, moving
from pycoll._request import Request


def _start(group: Group, collective: int, arr: object, peer: int, tag: int) -> Request:
    array = _arrays.view(arr, "arr")
    operation = moving(collective, array, array.size, peer)
    if collective == lib.PYCOLL_SEND:
        operation.read(array)
        buffer, sender = operation.source, ffi.NULL
    else:
        operation.write(arr, _arrays.writable(array, "the receiving array"))
        buffer, sender = operation.target, ffi.new("int *")
    handle = ffi.new("pycoll_request **")
    check(
        lib.pycoll_start_message(group._live_handle(), operation.call, buffer, tag, sender, handle)
    )
    return Request(handle[0], operation, sender)


def _user_tag(tag: object) -> int:
    return integer(tag, "tag", 0, lib.pycoll_largest_tag() - 1)


def isend(comm: Comm, arr: Any, dest: int, *, tag: int = 0) -> Request:
    """Start a `send`."""
    group = group_for(comm)
    dest = integer(dest, "dest", 0, group.size - 1)
    return _start(group, lib.PYCOLL_SEND, arr, dest, _user_tag(tag))


def irecv(comm: Comm, arr: Any, source: int | None = None, *, tag: int = 0) -> Request:
    """Start a `recv`. The request's `source` then tells who sent the message."""
    group = group_for(comm)
    peer = -1 if source is None else integer(source, "source", 0, group.size - 1)
    return _start(group, lib.PYCOLL_RECV, arr, peer, _user_tag(tag))


def send(comm: Comm, arr: Any, dest: int, *, tag: int = 0) -> None:
    """Send `arr` to rank `dest`. This may wait until that rank receives it.

    A communicator's first use makes its group, which all its ranks must join.
    """
    isend(comm, arr, dest, tag=tag).wait()


def recv(comm: Comm, arr: Any, source: int | None = None, *, tag: int = 0) -> Any:
    """Fill `arr` with a message of its size and dtype from `source` (default: any); return it."""
    return irecv(comm, arr, source, tag=tag).wait()


def meet(group: Group, members: list[int]) -> None:
    """Return once all `members` have called this with the same list."""
    tag, own = lib.pycoll_largest_tag(), np.array(members, np.int32)
    host = min(members)
    if group.rank != host:
        _start(group, lib.PYCOLL_SEND, own, host, tag).wait()
        _start(group, lib.PYCOLL_RECV, np.empty(0, np.int32), host, tag).wait()
        return
    guests = [rank for rank in members if rank != host]
    for rank in guests:
        theirs = _start(group, lib.PYCOLL_RECV, np.empty_like(own), rank, tag).wait()
        if not np.array_equal(theirs, own):
            cause = (
                f"ranks disagree on a subgroup:\n  rank {host}: {own}\n  rank {rank}: {theirs}\n"
                "Pass the same ranks in the same order on every member."
            )
            check(lib.pycoll_group_mismatch(group._live_handle(), cause.encode()))
    for reply in [_start(group, lib.PYCOLL_SEND, own[:0], rank, tag) for rank in guests]:
        reply.wait()
