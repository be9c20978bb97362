"""A call that finishes in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from pycoll import _exit
from pycoll._native import check, ffi, lib
from pycoll._operation import Operation


class _Call:
    """What must outlive a request that the user drops before it is over."""

    __slots__ = ("error", "handle", "lock", "operation", "result", "sender")

    def __init__(self, handle: Any, operation: Operation, sender: Any) -> None:
        self.handle = handle
        self.operation: Operation | None = operation
        self.sender = sender
        self.result: Any = None
        self.error: BaseException | None = None
        self.lock = threading.Lock()

    def settle(self, conclude: Callable[[Any], int], *, block: bool) -> bool:
        """Whether the call is over, after `conclude`. The engine frees the handle when it is."""
        if not self.lock.acquire(block):
            return False
        try:
            operation = self.operation
            if operation is None:
                return True
            self.operation = None  # first, in case an interrupt strikes as `conclude` returns
            status = conclude(self.handle)
            if status == lib.PYCOLL_PENDING:
                self.operation = operation
                return False
            try:
                check(status)
            except BaseException as error:
                operation.abandon()
                self.error = error
            else:
                self.result = operation.finish()
            return True
        except BaseException as error:
            if self.operation is None and operation is not None:
                operation.abandon()
                self.error = error
            raise
        finally:
            self.lock.release()


_dropped: list[_Call] = []


def _discard(handle: Any) -> int:
    status: int = lib.pycoll_request_status(handle)
    if status != lib.PYCOLL_PENDING:
        lib.pycoll_request_free(handle)
    return status


def _reap() -> None:
    for _ in range(len(_dropped)):
        try:
            call = _dropped.pop(0)
        except IndexError:  # another thread was quicker
            return
        if not call.settle(_discard, block=False):
            _dropped.append(call)


_exit.before_finalize(_reap)


class Request:
    """A call under way. Leave its arrays untouched until `wait` returns or `test` gives True.

    A request that is dropped still completes, and keeps its arrays alive until then.
    """

    __module__ = "pycoll"
    __slots__ = ("_call",)

    def __init__(self, handle: Any, operation: Operation, sender: Any = ffi.NULL) -> None:
        self._call = _Call(handle, operation, sender)
        if _dropped:
            _reap()

    def wait(self) -> Any:
        """Wait for the call, without the GIL, and return what its blocking form returns."""
        self._call.settle(lib.pycoll_wait, block=True)
        if self._call.error is not None:
            raise self._call.error
        return self._call.result

    def test(self) -> bool:
        """Whether the call is over. Raises its error if it has failed."""
        over = self._call.settle(lib.pycoll_test, block=False)
        if self._call.error is not None:
            raise self._call.error
        return over

    @property
    def source(self) -> int | None:
        """The rank that sent the message, once a receive is over; otherwise None."""
        call = self._call
        return None if call.sender == ffi.NULL or call.result is None else int(call.sender[0])

    def __del__(self, dropped: list[_Call] = _dropped) -> None:
        if self._call.operation is not None:
            dropped.append(self._call)
