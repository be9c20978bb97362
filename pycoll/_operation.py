"""The names and numbers that calls take, with the errors for wrong ones."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pycoll._arrays import DTYPES, ELEMENTS, OPAQUE
from pycoll._native import ffi, lib

OPS = {ffi.string(lib.pycoll_op_name(code)).decode(): code for code in range(lib.PYCOLL_OPS)}
ALGORITHMS = {
    ffi.string(lib.pycoll_algorithm_name(code)).decode(): code
    for code in range(lib.PYCOLL_ALGORITHMS)
}


def integer(value: Any, name: str, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}. Pass an integer from {least} to {most}.") from None
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}. Pass an integer from {least} to {most}.")
    return number


def algorithm_code(algorithm: object) -> int:
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm]
    raise ValueError(f"algorithm is {algorithm!r}. Use one of {', '.join(ALGORITHMS)}.")


@functools.cache
def _mpi_ops() -> dict[int, str]:
    """The name of each of MPI's ops that has one here, by its handle."""
    from mpi4py import MPI

    return {getattr(MPI, name.upper()).handle: name for name in OPS if name != "avg"}


def op_code(dtype: np.dtype[Any], op: object = "sum") -> int:
    code = ELEMENTS[dtype].code
    if code == OPAQUE:
        raise TypeError(
            f"arr has dtype {dtype}, which cannot be reduced. Use one of {', '.join(DTYPES)}."
        )
    op = _mpi_ops().get(getattr(op, "handle", 0), op)
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"op is {op!r}. Use one of {', '.join(OPS)}, or the matching MPI.Op.")
    if not lib.pycoll_op_applies(code, OPS[op]):
        fitting = [name for name in OPS if lib.pycoll_op_applies(code, OPS[name])]
        raise TypeError(
            f"op {op!r} does not apply to {dtype}. Use one of {', '.join(fitting)}, "
            "or convert the array."
        )
    return OPS[op]
