"""Where ranks sit. Parsing and checking are the C core's, so that all its users read alike."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import Any

from pycoll._errors import TopologyError
from pycoll._native import check, ffi, lib

_INT_MAX = 2**31 - 1


class Topology:
    """A network, and the node of each rank in it. Immutable.

    `Topology((4, 6, 16))` is a torus whose first axis varies fastest with rank. `wrap=False` makes
    it a mesh, and one flag for each axis makes a mixture. A job of k times as many ranks as nodes
    has k consecutive ranks on each node.

    Topologies are equal if they put the same ranks at the same places on the same network.

    Raises:
        TopologyError: there are not 1 to 6 positive lengths, or more than 2**24 nodes.
    """

    __module__ = "pycoll"
    __slots__ = ("_handle", "_source")
    _handle: Any  # pycoll_topology *
    _source: tuple[Any, tuple[str]] | None  # the call that makes it again; None for a group's

    def __init__(self, shape: int | Iterable[int], wrap: bool | Iterable[bool] = True) -> None:
        lengths = _lengths(shape)
        flags = _flags(wrap, len(lengths))
        clamped = [max(-_INT_MAX, min(length, _INT_MAX)) for length in lengths]
        try:
            self._handle = _make(lib.pycoll_topology_from_shape, len(lengths), clamped, flags)
        except TopologyError as error:
            raise TopologyError(f"shape {tuple(lengths)}: {error}") from None
        self._source = (Topology.parse, (str(self),))

    @classmethod
    def parse(cls, text: str) -> Topology:
        """Read `4x6x16`, `3x5:mesh`, `tofu:2x2x2x2x3x2`, `switch` or a coordinate file's path."""
        if not isinstance(text, (str, os.PathLike)):
            raise TypeError(
                f"text is {text!r}. Pass a string such as '4x4', or call Topology(shape)."
            )
        topology = cls._own(_make(lib.pycoll_topology_parse, _encode(text)))
        topology._source = (cls.parse, (str(topology),))
        return topology

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Topology:
        """Read a table of ranks and coordinates, or a rank map of one `(x,y,z)` for each rank."""
        topology = cls._own(_make(lib.pycoll_topology_from_file, _encode(path), True))
        topology._source = (cls.from_file, (os.fsdecode(path),))
        return topology

    @classmethod
    def _own(cls, handle: Any) -> Topology:
        topology = object.__new__(cls)
        topology._handle = handle
        topology._source = None
        return topology

    def __str__(self) -> str:
        """The shape or path that it came from."""
        return os.fsdecode(ffi.string(lib.pycoll_topology_name(self._handle)))

    def __repr__(self) -> str:
        if self._source is None:
            return f"<Topology of {lib.pycoll_topology_ranks(self._handle)} ranks on {self}>"
        make, (text,) = self._source
        return f"Topology.{make.__name__}({text!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Topology):
            return NotImplemented
        return bool(lib.pycoll_topology_equal(self._handle, other._handle))

    def __hash__(self) -> int:
        return hash(lib.pycoll_topology_hash(self._handle))

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        if self._source is None:
            raise TypeError(f"cannot pickle {self!r}. Pass on the text or path that it came from.")
        return self._source

    def __copy__(self) -> Topology:
        return self

    def __deepcopy__(self, memo: object) -> Topology:
        return self


def _make(constructor: Any, *arguments: object) -> Any:
    made = ffi.new("pycoll_topology **")
    check(constructor(*arguments, made))
    return ffi.gc(made[0], lib.pycoll_topology_free)


def _encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise TopologyError(f"topology {text!r} has a zero byte. Remove it.")
    return encoded


def _lengths(shape: int | Iterable[int]) -> list[int]:
    if isinstance(shape, (str, bytes)):
        raise TypeError(f"shape is {shape!r}. Pass lengths such as (4, 4), or use Topology.parse.")
    try:
        return [operator.index(n) for n in (shape if isinstance(shape, Iterable) else [shape])]
    except TypeError:
        raise TypeError(f"shape is {shape!r}. Pass whole lengths such as (4, 4).") from None


def _flags(wrap: bool | Iterable[bool], axes: int) -> list[bool]:
    flags = list(wrap) if isinstance(wrap, Iterable) else [wrap] * axes
    if any(flag not in (True, False) for flag in flags):
        raise TypeError(f"wrap is {wrap!r}. Pass True, False, or one of them for each axis.")
    if len(flags) != axes:
        raise TopologyError(f"wrap has {len(flags)} flags for {axes} axes. Pass one for each.")
    return [bool(flag) for flag in flags]
