"""All that the integrations may use of pycoll beyond its public API."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pycoll._errors import Error
from pycoll._exit import before_finalize
from pycoll._group import Group
from pycoll._mpi import locked as mpi_turn
from pycoll._mpi import own_all_calls
from pycoll._mpi import start as start_mpi
from pycoll._output import (
    format_bytes,
    format_seconds,
    format_table,
    new_figure,
    save_figure,
    write_atomically,
)

__all__ = [
    "before_finalize",
    "blame",
    "format_bytes",
    "format_seconds",
    "format_table",
    "is_within_node",
    "mpi_turn",
    "new_figure",
    "own_all_calls",
    "predict_seconds",
    "reject",
    "save_figure",
    "set_timeout",
    "start_mpi",
    "write_atomically",
]


def blame(error: Error, *ranks: int) -> Error:
    """`error`, with the ranks that are at fault."""
    error.ranks = tuple(sorted(ranks))
    return error


def reject(group: Group, error: Exception) -> None:
    """Tell the other ranks that `error` keeps this one from making its next call."""
    group._reject(error)


def set_timeout(group: Group, timeout_s: float) -> float:
    """Change how long this rank's calls may make no progress, and return the former value."""
    return group._set_timeout(timeout_s)


def is_within_node(group: Group) -> bool:
    return group._count_nodes() == 1


def predict_seconds(group: Group, nbytes: int, dtype: DTypeLike) -> float:
    """The cost model's time for an allreduce."""
    return group._predict_seconds(nbytes, dtype)
