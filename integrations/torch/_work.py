"""One torch call in flight, and the thread that completes futures."""

from __future__ import annotations

import atexit
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d
from torch.futures import Future

import pycoll
from pycoll.integrations.torch._polling import poll

_handover = threading.Lock()  # orders a work's completion against the making of its future


class Work(c10d.Work):
    """The pycoll requests behind one torch call. Whichever thread waits, completes them."""

    def __init__(
        self, group: pycoll.Group, name: str, blocking: bool, timeout: timedelta | None = None
    ) -> None:
        """`timeout` is for the waits that give none."""
        super().__init__()
        self.group = group
        self.outputs: list[Any] = []
        self.refusal: Exception | None = None  # an error that pycoll has told the other ranks of
        self._name = name
        self._blocking = blocking
        self._timeout = timeout if timeout and timeout > timedelta(0) else None
        self._runs_at_once = blocking and self._timeout is None
        self._requests: deque[Any] = deque()
        self._last_request: Any = None
        self._unpack: list[Callable[[], None]] = []
        self._advancing = threading.Lock()
        self._done = False
        self._error: BaseException | None = None
        self._future: Future[Any] | None = None
        self._trigger: Future[Any] | None = None

    def run(self, operation: str, *args: Any, **options: Any) -> None:
        """Call `pycoll.<operation>` on the group; unless the torch call blocks, only start it."""
        if self._runs_at_once:
            self._call(operation, args, options)
        else:
            self.start(operation, *args, **options)

    def expect_calls(self, count: int) -> None:
        """Several are started together, so that they overlap."""
        self._runs_at_once &= count == 1

    def start(self, operation: str, *args: Any, **options: Any) -> None:
        self._last_request = self._call("i" + operation, args, options)
        self._requests.append(self._last_request)

    def _call(self, function: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        try:
            return getattr(pycoll, function)(self.group, *args, **options)
        except (TypeError, ValueError) as error:
            self.refusal = error
            raise

    def then(self, unpack: Callable[[], None]) -> None:
        """Call `unpack` once all that was run has completed."""
        self._unpack.append(unpack)

    def include(self, works: Iterable[Work]) -> None:
        self._requests.extend(works)

    def seal(self) -> None:
        """Nothing more will be run."""
        if not self._requests and not self._unpack:
            self._done = True
        elif self._blocking:
            self.wait()
        elif self._unpack:
            _watcher.watch(self)  # the outputs must appear even if nobody waits

    def advance(self, *, block: bool = False) -> bool:
        """Whether the call has ended, well or not."""
        if self._done:
            return True
        if not self._advancing.acquire(blocking=block):
            return False
        try:
            if self._done:
                return True
            try:
                if not self._complete_requests(block):
                    return False
            except BaseException as error:
                self._error = error
            self._requests.clear()
            self._unpack.clear()
            with _handover:
                self._done = True
                trigger, self._trigger = self._trigger, None
        finally:
            self._advancing.release()
        if trigger is not None:
            trigger.set_result(None)
        if isinstance(self._error, KeyboardInterrupt):
            raise self._error
        return True

    def _complete_requests(self, block: bool) -> bool:
        while self._requests:
            if block:
                self._requests[0].wait()
            elif not self._requests[0].test():
                return False
            self._requests.popleft()
        for unpack in self._unpack:
            unpack()
        return True

    def test(self) -> bool:
        """As `pycoll.Request.test`, so that one work can include others."""
        return self.advance() and self.wait()

    def for_cpp(self) -> Any:
        """A work that stays whole when only C++ holds it."""
        return c10d._create_work_from_future(self.get_future())  # type: ignore[attr-defined]

    # The rest is torch's interface.

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout is None or timeout <= timedelta(0):
            timeout = self._timeout
        if timeout is None:
            self.advance(block=True)
        elif not poll(self.advance, timeout.total_seconds()):
            raise pycoll.CollectiveTimeout(
                f"{self._name} has not completed on rank {self.group.rank} after the "
                f"{timeout.total_seconds():g} s given to this wait. It is still running: "
                "wait again, or check that all ranks make the call."
            )
        if self._error is not None:
            raise self._error
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self.advance()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def result(self) -> list[Any]:
        self.wait()
        return self.outputs

    def source_rank(self) -> int:
        self.wait()
        return int(self._last_request.source)

    _source_rank = source_rank

    def get_future(self) -> Future[Any]:
        with _handover:
            if self._future is not None:
                return self._future
            trigger: Future[Any] = Future()
            # Only a callback that raises can fail a future in a way that C++ sees:
            # set_exception() would hand DDP the exception as if it were the gradients.
            future = self._future = trigger.then(lambda _: self.result())
            pending = not self._done
            if pending:
                self._trigger = trigger
        if not pending:
            trigger.set_result(None)
        elif _watcher.is_current_thread():
            self.advance(block=True)  # a callback may wait for this future, as PowerSGD's do
        else:
            _watcher.watch(self)
            if self._name == "all_reduce" and _in_outermost_backward():
                # DDP would wait in C++, deaf to Ctrl-C, and reduce our error to a RuntimeError.
                # Its own callback is queued after this one.
                torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
        return future


def _in_outermost_backward() -> bool:
    """Reentrant checkpointing nests backward passes; waiting after each would end all overlap."""
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        depth += frame.f_code is _BACKWARD_CODE
        frame = frame.f_back
    return depth == 1


_BACKWARD_CODE = torch.autograd.backward.__code__


class _Watcher:
    """Notices the end of calls that nobody waits for. The engine's own thread moves their data."""

    def __init__(self) -> None:
        self._arrivals: deque[Work] = deque()
        self._works: list[Work] = []
        self._wake = threading.Event()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False

    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def watch(self, work: Work) -> None:
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, name="pycoll-futures", daemon=True
                )
                self._thread.start()
                atexit.register(self._stop)
        self._arrivals.append(work)
        self._wake.set()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait()
            self._wake.clear()
            while (self._arrivals or self._works) and not self._stopping:
                poll(self._sweep, math.inf)

    def _sweep(self) -> bool:
        """Whether anything changed."""
        changed = bool(self._arrivals)
        while self._arrivals:
            self._works.append(self._arrivals.popleft())
        before = len(self._works)
        self._works = [work for work in self._works if not work.advance()]
        return changed or len(self._works) < before or self._stopping

    def _stop(self) -> None:
        # A daemon thread that is inside torch when the interpreter ends aborts the process.
        self._stopping = True
        self._wake.set()
        assert self._thread is not None
        self._thread.join(timeout=5)


_watcher = _Watcher()
