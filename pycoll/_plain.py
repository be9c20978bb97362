"""The short way into the engine, for blocking calls on plain NumPy arrays; see c/python/plain.c."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll import _arrays
from pycoll._group import Group, groups_in_use
from pycoll._native import check, ffi, lib
from pycoll._operation import ALGORITHMS, OPS, OPS_FOR, keep_forever


class _Codes(dict["np.dtype[Any]", int]):
    """The code of one collective, algorithm and op for each dtype, worked out on first use."""

    def __init__(self, collective: int, algorithm: str, op: str) -> None:
        self.op = op
        self.code = OPS[op] << 4 | ALGORITHMS[algorithm] << 8 | collective << 12

    def __missing__(self, dtype: np.dtype[Any]) -> int:
        code = _arrays.code_of(dtype)
        if code is None or not dtype.isnative or self.op not in OPS_FOR[code]:
            raise KeyError(dtype)
        return self.setdefault(dtype, self.code | code)


def _table(collective: int) -> dict[str, dict[str, _Codes]]:
    return {name: {op: _Codes(collective, name, op) for op in OPS} for name in ALGORITHMS}


ALLREDUCE = _table(lib.PYCOLL_ALLREDUCE)
REDUCE_SCATTER = _table(lib.PYCOLL_REDUCE_SCATTER)
ALLGATHER = _table(lib.PYCOLL_ALLGATHER)
BROADCAST = _table(lib.PYCOLL_BROADCAST)


def _raise_failure(status: int, *arrays: object) -> None:
    keep_forever(arrays)
    check(status)


_shared_with_c: list[Any] = [np.ndarray, Group, groups_in_use, _raise_failure]
lib.pycoll_install_plain(ffi.cast("void *", id(_shared_with_c)))

# ran_plain(comm, table, algorithm, op, arr, out, root) makes the call, or returns False.
ran_plain: Callable[..., bool] = _shared_with_c[-1]
