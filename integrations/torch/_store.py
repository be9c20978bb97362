"""torch's key-value store over MPI, for machines where ranks have no TCP address to meet at.

pycoll itself never uses it. gloo sub-groups and scripts do.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

from mpi4py import MPI
from torch._C._distributed_c10d import Store

import pycoll
from pycoll._integration import before_finalize, blame, mpi_turn
from pycoll.integrations.torch._polling import poll
from pycoll.integrations.torch._store_node import Node, Request

_IDLE_PAUSE_S = 0.1
_WAITING_PAUSE_S = 5e-3
_ROUTING_GRACE_S = 10.0


class _Service:
    """A rank's node on MPI. A thread serves the other ranks until all have left."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        """Collective."""
        with mpi_turn():
            self.size = comm.size
            self.node = Node(comm.rank, comm.size, self._send)
            self._comm, duplicating = comm.Idup()
            # Whoever holds the engine's lock while waiting for the GIL stalls all collectives.
            self._mpi_turn: Callable[[], AbstractContextManager[None]] = (
                nullcontext if MPI.Query_thread() == MPI.THREAD_MULTIPLE else mpi_turn
            )
        self._lock = threading.RLock()  # a signal handler may use the store too
        self._sending: list[MPI.Request] = []
        poll(lambda: self._is_complete(duplicating), math.inf)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="pycoll-store", daemon=True)
        self._thread.start()
        before_finalize(self._stop)

    def ask(self, requests: Sequence[Request], timeout_s: float) -> dict[int, Any]:
        """The answers that came in time, by the index of their request."""
        answers: dict[int, Any] = {}
        with self._lock:
            for index, request in enumerate(requests):
                self.node.ask(request, functools.partial(answers.__setitem__, index))
        self._serve_until(lambda: len(answers) == len(requests), timeout_s)
        return answers

    def _is_complete(self, request: MPI.Request) -> bool:
        with self._mpi_turn():
            return request.Test()

    def _send(self, rank: int, message: Any) -> None:
        with self._mpi_turn():
            self._sending.append(self._comm.isend(message, rank))

    def _serve(self) -> bool:
        """Whether a message had arrived."""
        with self._lock:
            arrived = []
            with self._mpi_turn():
                while message := self._comm.improbe():
                    arrived.append(message.recv())
                self._sending = [request for request in self._sending if not request.Test()]
            for content in arrived:
                self.node.receive(content)
        return bool(arrived)

    def _serve_until(self, done: Callable[[], bool], timeout_s: float) -> None:
        def served_and_done() -> bool:
            self._serve()
            return done()

        poll(served_and_done, timeout_s, _WAITING_PAUSE_S)

    def _run(self) -> None:
        while not self._stopping:
            poll(lambda: self._stopping or self._serve(), math.inf, _IDLE_PAUSE_S)

    def _stop(self) -> None:
        self._stopping = True
        with self._lock, self._mpi_turn():
            everyone_has_left = self._comm.Ibarrier()
        self._serve_until(lambda: self._is_complete(everyone_has_left), math.inf)
        self._thread.join()


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class MpiStore(Store):
    """Making one is collective. Keep a reference to it: torch's does not keep the Python half."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        self._service = _Service(comm)

    def _request(self, method: str, key: str, value: object = None) -> Request:
        return Request(self._service.node.owner_of(key), method, key, value)

    def _seconds(self, timeout: timedelta | None = None) -> float:
        timeout = timeout or self.timeout  # type: ignore[attr-defined]
        return timeout.total_seconds() or math.inf

    def _ask_all(self, requests: Sequence[Request]) -> list[Any]:
        timeout_s = self._seconds() + _ROUTING_GRACE_S
        answers = self._service.ask(requests, timeout_s)
        for index, request in enumerate(requests):
            if index not in answers:
                error = pycoll.CollectiveTimeout(
                    f"the store did not answer {request.method}({request.key!r}) in "
                    f"{timeout_s:g} s. Check that rank {request.owner}, which holds that key, "
                    "and all other ranks are running."
                )
                raise blame(error, request.owner)
            if isinstance(answers[index], Exception):
                raise answers[index]
        return [answers[index] for index in range(len(requests))]

    def _ask(self, method: str, key: str, value: object = None) -> Any:
        return self._ask_all([self._request(method, key, value)])[0]

    def _get_all(self, keys: list[str], timeout: timedelta | None) -> dict[int, bytes]:
        requests = [self._request("get", key) for key in keys]
        values = self._service.ask(requests, self._seconds(timeout))
        late = [index for index in range(len(keys)) if index not in values]
        # A short timeout may pass while the requests travel, which says nothing of the keys.
        are_set = self._ask_all([self._request("check", keys[index]) for index in late])
        if missing := [keys[index] for index, is_set in zip(late, are_set) if not is_set]:
            raise pycoll.CollectiveTimeout(
                f"no rank set {missing} in the store in time. "
                "Check that all ranks make the same groups in the same order."
            )
        return dict(zip(late, self._ask_all([requests[index] for index in late]))) | values

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, _as_bytes(value))

    def get(self, key: str) -> Any:
        return self._get_all([key], None)[0]

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        self._get_all(keys, timeout)

    def add(self, key: str, value: int) -> Any:
        return self._ask("add", key, value)

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", key, _as_bytes(value))

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> Any:
        return self._ask("compare_set", key, (_as_bytes(expected_value), _as_bytes(desired_value)))

    def delete_key(self, key: str) -> Any:
        return self._ask("delete_key", key)

    def check(self, keys: list[str]) -> bool:
        return all(self._ask_all([self._request("check", key) for key in keys]))

    def num_keys(self) -> int:
        ranks = range(self._service.size)
        return sum(self._ask_all([Request(rank, "num_keys", "") for rank in ranks]))

    def clone(self) -> MpiStore:
        return self  # any thread may use it

    # The spellings that torch's C++ looks for.
    deleteKey = delete_key
    getNumKeys = num_keys
