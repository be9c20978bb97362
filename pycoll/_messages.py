"""Messages between two ranks. Those with the same ranks and tag arrive in the order of sending."""

from __future__ import annotations

from typing import Any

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
        sender = ffi.NULL
    else:
        operation.write(arr, _arrays.writable(array, "the receiving array"))
        sender = ffi.new("int *")
    handle = ffi.new("pycoll_request **")
    arguments = operation.arguments()
    arguments.tag, arguments.source = tag, sender
    check(lib.pycoll_start(group._live_handle(), arguments, handle))
    return Request(handle[0], operation, sender)


def _user_tag(tag: object) -> int:
    return integer(tag, "tag", 0, 2**63 - 1)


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
