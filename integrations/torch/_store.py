"""torch's key-value store over MPI, for machines where ranks have no TCP address to meet at.

pycoll itself never uses it. gloo sub-groups, torch's start-up barrier and scripts do.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, NamedTuple

from mpi4py import MPI
from torch._C._distributed_c10d import Store

import pycoll
from pycoll import _exit, _mpi
from pycoll.integrations.torch._polling import poll

Turn = Callable[[], AbstractContextManager[None]]  # a thread's turn to call MPI

_QUESTION_TAG = 0
_ANSWER_TAGS = range(1, 32768)  # every MPI has these
_IDLE_PAUSE_S = 0.1
_ANSWER_GRACE_S = 10.0


class _Question(NamedTuple):
    source: int
    answer_tag: int
    deadline: float
    needed_keys: list[str]
    method: str
    args: tuple[Any, ...]


class _Table:
    """The data, with the semantics of torch's TCPStore."""

    def __init__(self) -> None:
        self.values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes) -> None:
        self.values[key] = value

    def get(self, key: str) -> bytes:
        return self.values[key]

    def add(self, key: str, amount: int) -> int:
        total = int(self.values.get(key, b"0")) + amount
        self.values[key] = str(total).encode()
        return total

    def append(self, key: str, value: bytes) -> None:
        self.values[key] = self.values.get(key, b"") + value

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        if self.values.get(key, b"") == expected:
            self.values[key] = desired
        return self.values.get(key, expected)

    def delete_key(self, key: str) -> bool:
        return self.values.pop(key, None) is not None

    def check(self, keys: list[str]) -> bool:
        return all(key in self.values for key in keys)

    def num_keys(self) -> int:
        return len(self.values)


class _Server:
    """A thread of rank 0. It answers each question once: when its keys exist, or too late."""

    def __init__(self, comm: MPI.Intracomm, turn: Turn) -> None:
        self._comm = comm
        self._turn = turn
        self._table = _Table()
        self._questions: list[_Question] = []
        self._answers: list[MPI.Request] = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="pycoll-store", daemon=True)
        self._thread.start()
        _exit.before_finalize(self._stop)

    def _stop(self) -> None:
        self._stopping = True
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping:
            poll(lambda: self._stopping or self._serve(), math.inf, _IDLE_PAUSE_S)

    def _serve(self) -> bool:
        """Whether there was a new question."""
        known = len(self._questions)
        with self._turn():
            while message := self._comm.improbe(tag=_QUESTION_TAG):
                source, answer_tag, timeout_s, *rest = message.recv()
                deadline = time.monotonic() + timeout_s
                self._questions.append(_Question(source, answer_tag, deadline, *rest))
            asked = len(self._questions) > known
            self._questions = [q for q in self._questions if not self._try_to_answer(q)]
            self._answers = [request for request in self._answers if not request.Test()]
        return asked

    def _try_to_answer(self, question: _Question) -> bool:
        answer: Any
        if self._table.check(question.needed_keys):
            try:
                answer = getattr(self._table, question.method)(*question.args)
            except ValueError as error:
                answer = error
        elif time.monotonic() > question.deadline:
            missing = [key for key in question.needed_keys if key not in self._table.values]
            answer = pycoll.CollectiveTimeout(
                f"no rank set {missing} in the store in time. "
                "Check that all ranks make the same groups in the same order."
            )
        else:
            return False
        self._answers.append(self._comm.isend(answer, question.source, question.answer_tag))
        return True


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class MpiStore(Store):
    """Takes over `comm`. Keep a reference to it: torch's own does not keep the Python half."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        self._comm = comm
        self._answer_tags = itertools.cycle(_ANSWER_TAGS)
        with _mpi.locked():
            self._rank = comm.rank
            # Whoever holds the engine's lock while waiting for the GIL stalls all collectives.
            self._turn: Turn = (
                nullcontext if MPI.Query_thread() == MPI.THREAD_MULTIPLE else _mpi.locked
            )
        self._server = _Server(comm, self._turn) if self._rank == 0 else None

    def _ask(
        self,
        method: str,
        *args: Any,
        once_set: list[str] | None = None,
        timeout: timedelta | None = None,
    ) -> Any:
        timeout = timeout or self.timeout  # type: ignore[attr-defined]
        timeout_s = timeout.total_seconds() or math.inf
        answers = []
        with self._turn():
            tag = next(self._answer_tags)
            question = (self._rank, tag, timeout_s, once_set or [], method, args)
            sending = self._comm.isend(question, 0, _QUESTION_TAG)

        def answered() -> bool:
            with self._turn():
                if sending.Test() and (message := self._comm.improbe(0, tag)):
                    answers.append(message.recv())
            return bool(answers)

        if not poll(answered, timeout_s + _ANSWER_GRACE_S, longest_pause_s=5e-3):
            raise pycoll.CollectiveTimeout(
                f"rank 0, which holds the store, did not answer {method}{args} in {timeout_s:g} s. "
                "Check that it is running."
            )
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, _as_bytes(value))

    def get(self, key: str) -> Any:
        return self._ask("get", key, once_set=[key])

    def add(self, key: str, value: int) -> Any:
        return self._ask("add", key, value)

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", key, _as_bytes(value))

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> Any:
        return self._ask("compare_set", key, _as_bytes(expected_value), _as_bytes(desired_value))

    def delete_key(self, key: str) -> Any:
        return self._ask("delete_key", key)

    def check(self, keys: list[str]) -> Any:
        return self._ask("check", keys)

    def num_keys(self) -> Any:
        return self._ask("num_keys")

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        self._ask("check", keys, once_set=keys, timeout=timeout)

    def clone(self) -> MpiStore:
        return self  # any thread may use it

    # The spellings that torch's C++ looks for.
    deleteKey = delete_key
    getNumKeys = num_keys
