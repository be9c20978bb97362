"""One rank's part of a key-value store that is spread over all ranks.

A key lives on the rank that its hash names. A request travels there in at most log4(P) hops, each
of which clears one base-4 digit of the distance, and its answer retraces them. So a rank has
O(log P) peers, and the routes to one owner form a tree.

Many ranks often read one key, or add to it. A rank therefore keeps one such request in flight, and
those that arrive meanwhile follow as one (a combining tree: Yew, Tzeng and Lawrie, 1987). They
cannot share the answer to the first, which may be older than they are.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

Reply = Callable[[Any], None]

_RADIX = 4
_COMBINABLE = ("get", "check", "add")


class Request(NamedTuple):
    owner: int
    method: str
    key: str
    value: Any = None


class _Table:
    """The keys of one rank, with the semantics of torch's TCPStore."""

    def __init__(self) -> None:
        self.values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes) -> None:
        self.values[key] = value

    def add(self, key: str, amount: int) -> int | ValueError:
        try:
            total = int(self.values.get(key, b"0")) + amount
        except ValueError:
            return ValueError(f"cannot add to {key!r} in the store: it holds {self.values[key]!r}")
        self.values[key] = str(total).encode()
        return total

    def append(self, key: str, value: bytes) -> None:
        self.values[key] = self.values.get(key, b"") + value

    def compare_set(self, key: str, change: tuple[bytes, bytes]) -> bytes:
        expected, desired = change
        if self.values.get(key, b"") == expected:
            self.values[key] = desired
        return self.values.get(key, expected)

    def delete_key(self, key: str, _: object) -> bool:
        return self.values.pop(key, None) is not None

    def check(self, key: str, _: object) -> bool:
        return key in self.values

    def num_keys(self, *_: object) -> int:
        return len(self.values)


class Node:
    """Knows no network: it calls `send(rank, message)`, and is given that rank's by `receive`."""

    def __init__(self, rank: int, size: int, send: Callable[[int, Any], None]) -> None:
        self._rank, self._size, self._send = rank, size, send
        self._table = _Table()
        self._readers: dict[str, list[Reply]] = {}  # of this rank's keys that are not set yet
        self._tickets = itertools.count()
        self._in_flight: dict[int, Reply] = {}
        self._following: dict[Request, list[tuple[Any, Reply]]] = {}

    def owner_of(self, key: str) -> int:
        return zlib.crc32(key.encode()) % self._size

    def ask(self, request: Request, reply: Reply) -> None:
        """Call `reply` with the answer, now or from `receive`. A "get" waits for its key."""
        kind = request._replace(value=None)
        if request.owner == self._rank:
            self._serve(request, reply)
        elif request.method not in _COMBINABLE:
            self._forward(request, reply)
        elif kind in self._following:
            self._following[kind].append((request.value, reply))
        else:
            self._forward_as_one(kind, [(request.value, reply)])

    def receive(self, message: tuple[int | None, int, Any]) -> None:
        asker, ticket, content = message
        if asker is None:
            self._in_flight.pop(ticket)(content)
        else:
            self.ask(Request(*content), functools.partial(self._answer, asker, ticket))

    def _answer(self, asker: int, ticket: int, answer: Any) -> None:
        self._send(asker, (None, ticket, answer))

    def _serve(self, request: Request, reply: Reply) -> None:
        key, values = request.key, self._table.values
        if request.method == "get":
            self._readers.setdefault(key, []).append(reply)
        else:
            reply(getattr(self._table, request.method)(key, request.value))
        if key in values:
            for reader in self._readers.pop(key, ()):
                reader(values[key])

    def _forward(self, request: Request, reply: Reply) -> None:
        distance, weight = (request.owner - self._rank) % self._size, _RADIX
        while distance % weight == 0:
            weight *= _RADIX
        ticket = next(self._tickets)
        self._in_flight[ticket] = reply
        next_hop = (self._rank + distance % weight) % self._size
        self._send(next_hop, (self._rank, ticket, tuple(request)))

    def _forward_as_one(self, kind: Request, batch: list[tuple[Any, Reply]]) -> None:
        def share(answer: Any) -> None:
            # Each addition gets the total that it would have seen had they arrived one by one.
            for amount, reply in reversed(batch):
                reply(answer)
                if amount and not isinstance(answer, Exception):
                    answer -= amount
            if following := self._following.pop(kind):
                self._forward_as_one(kind, following)

        self._following[kind] = []
        self._forward(kind._replace(value=sum(amount or 0 for amount, _ in batch)), share)
