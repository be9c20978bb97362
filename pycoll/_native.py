"""The C core. `lib` holds its functions, and `front` makes the calls; see c/python/front.c.

`check(status)` raises what a signal handler raised while this thread waited in the engine, or else
the thread's last error if `status` is a failure.
"""

from __future__ import annotations

import importlib.util
import sys
from typing import TYPE_CHECKING

from pycoll._errors import CollectiveTimeout, Error, MismatchError, PeerError, TopologyError

try:
    from pycoll._core import __file__ as _library
    from pycoll._core import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pycoll._core":
        raise
    raise ImportError(
        "pycoll's C extension is not built for this Python. Run `pip install .` in the checkout."
    ) from error

if TYPE_CHECKING:
    from pycoll import _front as front
else:  # a second module in the same library, so that both use one engine
    front = sys.modules["pycoll._front"] = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("pycoll._front", _library)
    )

__all__ = ["check", "error_for", "ffi", "front", "lib"]

check = front.check

_ERRORS: dict[int, type[Exception]] = {
    lib.PYCOLL_ERR_ARGUMENT: ValueError,
    lib.PYCOLL_ERR_TOPOLOGY: TopologyError,
    lib.PYCOLL_ERR_MISMATCH: MismatchError,
    lib.PYCOLL_ERR_TIMEOUT: CollectiveTimeout,
    lib.PYCOLL_ERR_PEER: PeerError,
    lib.PYCOLL_ERR_MEMORY: MemoryError,
}


def error_for(status: int, message: str, ranks: tuple[int, ...]) -> Exception:
    error = _ERRORS.get(status, Error)(message)
    if isinstance(error, Error):
        error.ranks = ranks
    return error
