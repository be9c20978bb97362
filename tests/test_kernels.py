"""The C kernels agree with NumPy and ml_dtypes, in every instruction set that this CPU has."""

import functools
import platform

import ml_dtypes
import numpy as np
import pytest

from pycoll._native import ffi, lib

UFUNCS = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
    "land": np.logical_and,
    "lor": np.logical_or,
}
VECTOR_SETS = {"x86_64": ["avx2", "avx512"], "aarch64": ["neon", "sve"]}
INTEGERS = ["bool", *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
OPS = {
    **dict.fromkeys(INTEGERS, frozenset(UFUNCS) - {"avg"}),
    **dict.fromkeys(["float16", "bfloat16", "float32", "float64"], frozenset(list(UFUNCS)[:5])),
    **dict.fromkeys(["complex64", "complex128"], frozenset(["sum", "avg", "prod"])),
}


def code(name):
    return getattr(lib, f"PYCOLL_{name.upper()}")


@pytest.fixture(params=["scalar", *VECTOR_SETS.get(platform.machine(), [])])
def instruction_set(request):
    default = lib.pycoll_kernel_name()
    if not lib.pycoll_kernel_select(request.param.encode()):
        pytest.skip(f"this CPU has no {request.param}")
    yield
    lib.pycoll_kernel_select(default)


def reduce(op, arrays, out):
    reduction = ffi.new("pycoll_reduction *", (code(out.dtype.name), code(op), len(arrays)))
    target, *inputs = (ffi.cast("void *", array.ctypes.data) for array in (out, *arrays))
    value = lib.PYCOLL_VALUE
    lib.pycoll_reduce(reduction, target, value, inputs, len(inputs), value, out.size)
    return out


def sample(rng, dtype, count):
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind in "iu":
        return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype) * (rng.random(count) < 0.8)
    numbers = rng.normal(size=2 * count) * 10.0 ** rng.integers(-6, 4, size=2 * count)
    numbers[rng.integers(count, size=30)] = rng.choice([0, np.inf, -np.inf, np.nan], size=30)
    return (numbers.view(complex) if dtype.kind == "c" else numbers[:count]).astype(dtype)


def complex_product(left, right):
    """NumPy's own product is fused on some CPUs."""
    product = np.empty_like(left)
    product.real = left.real * right.real - left.imag * right.imag
    product.imag = left.real * right.imag + left.imag * right.real
    return product


def reference(op, arrays):
    dtype = arrays[0].dtype
    if dtype.name in ("float16", "bfloat16"):
        arrays = [array.astype(np.float32) for array in arrays]
    combine = complex_product if (dtype.kind, op) == ("c", "prod") else UFUNCS[op]
    result = functools.reduce(combine, arrays)
    if op == "avg":
        result = (result.view(result.real.dtype) / len(arrays)).view(result.dtype)
    return result.astype(dtype)


def assert_same(got, expected, message):
    if got.dtype == ml_dtypes.bfloat16:  # NumPy does not know its NaNs
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    parts = got.real.dtype
    np.testing.assert_array_equal(got.view(parts), expected.view(parts), err_msg=message)


def test_names_sizes_and_ops_are_numpys():
    for name, ops in OPS.items():
        assert ffi.string(lib.pycoll_dtype_name(code(name))).decode() == name
        assert lib.pycoll_dtype_bytes(code(name)) == np.dtype(name).itemsize
        assert {op for op in UFUNCS if lib.pycoll_op_applies(code(name), code(op))} == ops
    assert [ffi.string(lib.pycoll_op_name(code(op))).decode() for op in UFUNCS] == list(UFUNCS)
    assert not lib.pycoll_op_applies(99, lib.PYCOLL_SUM)


@pytest.mark.usefixtures("instruction_set")
@np.errstate(all="ignore")
def test_every_dtype_and_op_matches_numpy_exactly():
    rng = np.random.default_rng(1)
    for name, ops in OPS.items():
        for inputs in (2, 5):
            arrays = [sample(rng, np.dtype(name), 9001) for _ in range(inputs)]
            for op in ops:
                got = reduce(op, arrays, np.empty_like(arrays[0]))
                assert_same(got, reference(op, arrays), f"{op} of {inputs} x {name}")


@pytest.mark.usefixtures("instruction_set")
@np.errstate(all="ignore")
def test_every_16_bit_float_adds_and_multiplies_as_numpy_does():
    rng = np.random.default_rng(2)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        every = np.arange(2**16, dtype=np.uint16).view(dtype)
        for other in (np.roll(every, 1), np.roll(every, 777), rng.permutation(every)):
            for op in ("sum", "prod", "min", "max"):
                got = reduce(op, [every, other], np.empty_like(every))
                assert_same(got, UFUNCS[op](every, other), f"{op} of {every.dtype}")


@pytest.mark.parametrize("inputs", [2, 3])
def test_counts_go_beyond_32_bit_integers(inputs):
    marks = [0, 2**31 - 1, 2**31, 2**31 + 100]
    array = np.zeros(marks[-1] + 1, np.uint8)
    array[marks] = [1, 2, 3, 4]

    reduce("sum", [array] * inputs, out=array)

    assert array[marks].tolist() == [inputs, 2 * inputs, 3 * inputs, 4 * inputs]
