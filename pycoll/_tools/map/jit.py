"""The one place that imports numba."""

from __future__ import annotations

from typing import Any, Callable, TypeVar, cast

from pycoll._errors import Error

try:
    import numba
except ImportError as error:
    raise Error("placement needs numba. Run `pip install numba`.") from error

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # no folder for the cache is writable
        return cast(Function, numba.njit(function))
