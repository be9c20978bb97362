"""A thread's floating-point mode, as a library built with -ffast-math might leave it."""

import contextlib
import ctypes
import platform

import numpy as np

_libm = ctypes.CDLL("libm.so.6")
# The word of fenv_t that holds the mode, its bits that flush to zero, and those that round up.
_WORD, FLUSH, UPWARD = {"x86_64": (7, 0x8040, 0x4000), "aarch64": (0, 1 << 24, 1 << 22)}.get(
    platform.machine(), (0, 0, 0)
)


def environment(bits=0):
    """This thread's fenv_t, with `bits` set too."""
    fenv = np.zeros(16, np.uint32)
    _libm.fegetenv(ctypes.c_void_p(fenv.ctypes.data))
    fenv[_WORD] |= bits
    return fenv


def bits_of(fenv):
    return int(fenv[_WORD]) & (FLUSH | UPWARD)


@contextlib.contextmanager
def using(bits):
    usual, wanted = environment(), environment(bits)
    _libm.fesetenv(ctypes.c_void_p(wanted.ctypes.data))
    try:
        yield
    finally:
        _libm.fesetenv(ctypes.c_void_p(usual.ctypes.data))
