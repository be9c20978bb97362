"""The C core: `lib` holds its functions, and `check` turns their statuses into errors."""

from __future__ import annotations

import threading

from pycoll._errors import CollectiveTimeout, Error, MismatchError, PeerError, TopologyError

try:
    from pycoll._core import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pycoll._core":
        raise
    raise ImportError(
        "pycoll's C extension is not built for this Python. Run `pip install .` in the checkout."
    ) from error

__all__ = ["check", "ffi", "lib", "raise_if_interrupted"]

_ERRORS: dict[int, type[Exception]] = {
    lib.PYCOLL_ERR_ARGUMENT: ValueError,
    lib.PYCOLL_ERR_TOPOLOGY: TopologyError,
    lib.PYCOLL_ERR_MISMATCH: MismatchError,
    lib.PYCOLL_ERR_TIMEOUT: CollectiveTimeout,
    lib.PYCOLL_ERR_PEER: PeerError,
    lib.PYCOLL_ERR_MEMORY: MemoryError,
    lib.PYCOLL_ERR_MPI: Error,
}


_this_thread = threading.local()


def _keep_interrupt(kind: object, interrupt: BaseException, traceback: object) -> None:
    _this_thread.interrupt = interrupt


@ffi.def_extern(error=True, onerror=_keep_interrupt)  # type: ignore[untyped-decorator]
def pycoll_python_interrupted() -> bool:
    """Called by the waiting engine. Running Python at all lets a signal handler raise."""
    return False


def raise_if_interrupted() -> None:
    """Raise what a signal handler raised while this thread last waited in the engine."""
    interrupt = vars(_this_thread).pop("interrupt", None)
    if interrupt is not None:
        raise interrupt


def check(status: int) -> None:
    """Raise this thread's last error if `status` is a failure, which PYCOLL_PENDING is not."""
    if status in _ERRORS:
        raise_if_interrupted()
        raise _ERRORS[status](ffi.string(lib.pycoll_last_error()).decode(errors="replace"))
