"""The C core: `lib` holds its functions, and `check` turns their statuses into errors."""

from __future__ import annotations

from pycoll._errors import CollectiveTimeout, Error, MismatchError, PeerError, TopologyError

try:
    from pycoll._core import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pycoll._core":
        raise
    raise ImportError(
        "pycoll's C extension is not built for this Python. Run `pip install .` in the checkout."
    ) from error

__all__ = ["check", "ffi", "lib"]

_ERRORS: dict[int, type[Exception]] = {
    lib.PYCOLL_ERR_ARGUMENT: ValueError,
    lib.PYCOLL_ERR_TOPOLOGY: TopologyError,
    lib.PYCOLL_ERR_MISMATCH: MismatchError,
    lib.PYCOLL_ERR_TIMEOUT: CollectiveTimeout,
    lib.PYCOLL_ERR_PEER: PeerError,
    lib.PYCOLL_ERR_MEMORY: MemoryError,
    lib.PYCOLL_ERR_MPI: Error,
}


def check(status: int) -> None:
    """Raise this thread's last error if `status` is a failure, which PYCOLL_PENDING is not."""
    if status in _ERRORS:
        raise _ERRORS[status](ffi.string(lib.pycoll_last_error()).decode(errors="replace"))
