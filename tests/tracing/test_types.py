"""Every ufunc in every element type: the model must load in onnxruntime, and give NumPy's type and values."""

from contextlib import suppress

import numpy as np
import onnxruntime
import pytest

from shapewright import Refusal
from shapewright.tracing.dispatch import FUNCTIONS

pytestmark = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32),
    reason="older releases of onnxruntime lack kernels for some types, or get large integers wrong",
)
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
UFUNCS = sorted((f for f in FUNCTIONS if isinstance(f, np.ufunc)), key=lambda f: f.__name__)
OTHERS = [
    lambda a, b: np.where(a > b, a, b),
    lambda a, b: np.clip(a, b[0, 0], b[0, 1]),
    lambda a, b: np.pad(a, 1),
    lambda a, b: np.pad(a, 1, "edge"),
    lambda a, b: np.tile(a, 2),
    lambda a, b: np.tril(a),
    lambda a, b: np.einsum("ij,ij->i", a, b),
    lambda a, b: np.full(a.shape, 1, a.dtype),
    lambda a, b: np.full_like(a, b[0, 0]),
    lambda a, b: a.sum(0),
    lambda a, b: (a % 5).prod(0),
    lambda a, b: a.mean(0),
    lambda a, b: a.std(0),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.all(0),
    lambda a, b: a[::-1, [0, 2]],
    lambda a, b: a**3,
]
ORDERING = [lambda a, b: a.max(0), lambda a, b: a.min(), lambda a, b: a.argmax(1), lambda a, b: np.sort(a)]


def operands(dtype):
    a = np.array([[-7, 7, 0, 5], [100, -100, 3, 1], [-1, 2, 6, -6], [12, 9, -3, 4]])
    b = np.array([[2, 3, 1, 5], [3, 7, -2, 1], [-3, 2, -3, -4], [5, -9, 2, 4]])
    if np.dtype(dtype).kind == "f":
        a, b = a / 8, b / 4
    return [a.astype(dtype), b.astype(dtype)]


def defined(functions, arrays):
    """Those that NumPy itself has for these types."""
    kept = []
    for function in functions:
        with suppress(TypeError, OverflowError), np.errstate(all="ignore"):
            function(*arrays)
            kept.append(function)
    return kept


def of_ufunc(ufunc):
    if ufunc is np.power:
        return lambda a, b: np.power(a % 4, b % 4)
    if ufunc is np.reciprocal:
        return lambda a, b: np.reciprocal(b)
    return lambda *arrays: ufunc(*arrays[: ufunc.nin])


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_function_in_each_type(agrees, dtype):
    arrays = operands(dtype)
    functions = [of_ufunc(f) for f in UFUNCS if not (dtype == "uint64" and f is np.power)] + OTHERS
    if dtype == "bool":
        arrays[1][:] = True  # it is a divisor
    functions = defined(functions + ORDERING * (dtype != "uint64"), arrays)

    agrees(lambda a, b: [f(a, b) for f in functions], arrays, inputs="a:n,4 b:n,4")


@pytest.mark.parametrize("dtype", DTYPES)
def test_promotion_with_arrays_and_weak_scalars(agrees, dtype):
    others = [True, 3, 2.5, np.float32(2), np.float64(2), np.int8(2), np.array(2), np.uint8([1, 2, 3, 4])]
    functions = [
        lambda a, f=f, other=other: f(a, other)
        for f in (np.add, np.divide, np.floor_divide, np.maximum, lambda a, b: np.where(a > 1, b, a))
        for other in others
    ]
    functions += [lambda a: a < 1000, lambda a: a == 2.5, lambda a: 2 - a, lambda a: a * a.shape[0]]
    (a, _) = operands(dtype)
    functions = defined(functions, [a])

    agrees(lambda a: [f(a) for f in functions], [a], inputs="n,4")


def test_integers_keep_every_digit(agrees):
    a = np.array([[2**62 + 1, 3], [-(2**60) - 1, 2**53 + 1], [2**31, 2**32 + 5], [5, -(2**31) - 7]])

    def fn(a):
        wide = [
            a // 3,
            a % 7,
            np.fmod(a, 7),
            a >> 3,
            a << 1,
            a**2,
            np.maximum(a, 9),
            np.minimum(a, 9),
            abs(a),
        ]
        return [*wide, a.max(0), a.min(), a.cumsum(0), a.argmax(0), a @ a.T]

    agrees(fn, [a])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infinities_and_nans(agrees, dtype):
    a = np.array([np.inf, -np.inf, np.nan, 0, 1, -1, 1e-20, 1e30] * 3, dtype)
    names = [
        "isnan",
        "isinf",
        "isfinite",
        "sign",
        "log1p",
        "expm1",
        "arctan",
        "arcsinh",
        "sinh",
        "trunc",
        "tanh",
    ]

    def fn(a):
        limited = [np.maximum(a, 0), np.minimum(a, 2), np.clip(a, -2, 2), np.fmax(a, 0), np.nan_to_num(a)]
        return [*[getattr(np, name)(a) for name in names], *limited, np.logaddexp(a, a), 1 / (1 + np.exp(-a))]

    agrees(fn, [a])


def test_float_floor_division_is_not_the_floor_of_the_quotient(agrees):
    agrees(lambda a: (a // 0.1, a % 0.1, a // -0.1, a // (a - 1)), [np.array([1.0, -1.0, 0.3, 0.0])])


def test_a_python_number_as_an_example_stays_weak(agrees):
    agrees(lambda x, gain: x * (gain + 1), [np.ones(3, np.float32), 0.5], [np.ones(3, np.float32), 4.0])


def test_what_onnxruntime_cannot_order_is_refused(agrees):
    with pytest.raises(Refusal, match="uint64"):
        agrees(lambda a: a.max(), [np.ones(3, np.uint64)])
