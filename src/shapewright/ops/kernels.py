"""The common ops in NumPy, for folding constants. A test shows each to equal onnxruntime's own kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..graph import Array, Info, dtypes
from .call import Op
from .joining import padding, split_sizes
from .layout import permutation
from .properties import has_trait
from .reductions import reduced_axes
from .slicing import cuts

Kernel = Callable[..., Any]
"""`kernel(op, *arrays)` gives an array, a list of them, or NotImplemented. It raises if the op would fail."""

KERNELS: dict[str, Kernel] = {}
TOTAL = frozenset(["Transpose", "Cast", "Concat", "Slice", "Split", "Expand", "Tile", "Add", "Sub", "Mul"])
TOTAL |= {"Neg", "Abs", "Sqrt", "Exp", "Reciprocal", "Where", "ConstantOfShape"}
"""The kernels that cannot fail once shapes are inferred, so that they may run as the file is written."""
APPROXIMATE = frozenset(["Cos", "Cosh", "Exp", "Log", "Sin", "Sinh", "Tan", "Tanh", "Atan", "Erf", "Pow"])
APPROXIMATE |= {"Sigmoid", "Softmax", "MatMul", "Gemm", "Einsum", "ReduceSum", "ReduceMean", "ReduceProd"}
APPROXIMATE |= {"ReduceL2", "Sqrt", "Reciprocal"}
"""The kernels whose floats may differ from a runtime's in the last bits. The others are equal to the bit."""

_EXACT_IN_DOUBLES = 2**53


def has_kernel(op: Op, to_the_bit: bool = False) -> bool:
    """Returns whether `run_kernel` knows the op at these element types."""
    types = {x.dtype for x in (*op.inputs, *op.outputs) if x is not None}
    if op.name not in KERNELS or dtypes.STRING in types or (op.name == "Tile" and op.opset < 6):
        return False
    if to_the_bit and op.name in APPROXIMATE and not types.isdisjoint(dtypes.FLOATS):
        return False
    foreign = {dtype for dtype in types if not dtypes.is_native(dtype)}
    if op.name == "Cast":
        return not foreign or types == {dtypes.BFLOAT16, dtypes.FLOAT}
    return not foreign or has_trait(op.node, "reorders", "repeats", "cuts", "joins", "gathers")


def run_kernel(op: Op, arrays: Sequence[Array | None]) -> list[Array]:
    """Returns the outputs, or nothing for a form of the op that its kernel does not have."""
    if op.name in APPROXIMATE or has_trait(op.node, "adds", "accumulates"):
        arrays = [_widened(op, x) for x in arrays]
    with np.errstate(all="ignore"):
        results = KERNELS[op.name](op, *arrays)
        if results is NotImplemented:
            return []
        pairs = zip(results if isinstance(results, list) else [results], op.outputs)
        return [np.asarray(x).astype(dtypes.to_numpy(info.dtype), copy=False) for x, info in pairs]


def _widened(op: Op, x: Array | None) -> Array | None:
    """Half precision is summed in single, as runtimes do; a function's value is rounded once, from double."""
    if x is None or x.dtype.kind != "f":
        return x
    if op.name in APPROXIMATE - TOTAL and has_trait(op.node, "elementwise"):
        return x.astype(np.float64, copy=False)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _kernel(name: str) -> Callable[[Kernel], Kernel]:
    return lambda kernel: KERNELS.setdefault(name, kernel)


def _shape(op: Op) -> Any:
    return op.outputs[0].dims


def _plain(function: Callable[..., Any], _: Op, *arrays: Array) -> Any:
    return function(*arrays) if len(arrays) == 1 else reduce(function, arrays)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError
    return (a - np.fmod(a, b)) // b


_SAME_NAME = (
    "Abs Ceil Cos Cosh Exp Floor Log Reciprocal Sign Sin Sinh Sqrt Tan Tanh Add Equal Less Greater IsNaN"
)
_PLAIN: dict[str, Callable[..., Any]] = {name: getattr(np, name.lower()) for name in _SAME_NAME.split()} | {
    "Neg": np.negative,
    "Not": np.logical_not,
    "Round": np.rint,
    "Atan": np.arctan,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(float))),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "MatMul": np.matmul,
}
KERNELS |= {name: partial(_plain, function) for name, function in _PLAIN.items()}
KERNELS |= {
    "Min": lambda _, *arrays: reduce(np.minimum, arrays),
    "Max": lambda _, *arrays: reduce(np.maximum, arrays),
    "Sum": lambda _, *arrays: reduce(np.add, arrays),
    "Where": lambda _, condition, a, b: np.where(condition, a, b),
    "Cast": lambda op, x: x.astype(dtypes.to_numpy(op.outputs[0].dtype)),
    "Transpose": lambda op, x: x.transpose(permutation(op, x.ndim)),
    "Expand": lambda op, x, _: np.broadcast_to(x, _shape(op)),
    "Tile": lambda _, x, repeats: np.tile(x, repeats),
    "Concat": lambda op, *xs: np.concatenate([x for x in xs if x.size] or xs, op.attr("axis", 1)),
    "Gather": lambda op, x, indices: x.take(indices, op.attr("axis", 0)),
    "NonZero": lambda _, x: np.argwhere(x).T if x.ndim else NotImplemented,
    "Einsum": lambda op, *xs: np.einsum(op.attr("equation"), *xs),
}


def _reduction(function: Callable[..., Any], op: Op, x: Array, *_: Array | None) -> Any:
    axes = tuple(reduced_axes(op, x.ndim))
    if not axes or not x.size or np.isnan(x).any():
        return NotImplemented
    if x.dtype.kind in "iu" and function not in (np.max, np.min):  # runtimes differ on an overflow
        peak = (np.prod if function is np.prod else np.sum)(np.abs(x.astype(float)), axes).max()
        if peak >= min(np.iinfo(x.dtype).max, _EXACT_IN_DOUBLES):
            return NotImplemented
    return function(x, axes, keepdims=bool(op.attr("keepdims", 1)))


KERNELS |= {
    f"Reduce{name}": partial(_reduction, getattr(np, name.lower()))
    for name in ("Sum", "Mean", "Max", "Min", "Prod")
}


@_kernel("ReduceL2")
def _norm(op: Op, x: Array, *_: Array | None) -> Any:
    total = _reduction(np.sum, op, np.square(x, dtype=float)) if x.dtype.kind == "f" else NotImplemented
    return total if total is NotImplemented else np.sqrt(total)


@_kernel("Pow")
def _pow(_: Op, base: Array, exponent: Array) -> Any:
    result = np.power(base.astype(float), exponent)
    if base.dtype.kind == "f":
        return result
    is_whole = (np.abs(result) < min(np.iinfo(base.dtype).max, _EXACT_IN_DOUBLES)) & (result % 1 == 0)
    return result if is_whole.all() else NotImplemented


@_kernel("Range")
def _range(op: Op, start: Array, _: Array, step: Array) -> Any:
    counts = np.arange(_shape(op)[0])
    numbers = start.item() + step.item() * counts
    # Where steps round, it matters whether a runtime adds them up or multiplies.
    is_exact = (numbers * 1024 % 1 == 0) & (numbers.astype(start.dtype) == numbers)
    return numbers if is_exact.all() else NotImplemented


@_kernel("ConstantOfShape")
def _constant_of_shape(op: Op, _: Array) -> Any:
    fill = op.attr("value")
    return np.broadcast_to(np.float32(0) if fill is None else fill.array().reshape(()), _shape(op))


@_kernel("Mod")
def _mod(op: Op, a: Array, b: Array) -> Any:
    if not b.all():
        raise ZeroDivisionError
    return (np.fmod if op.attr("fmod") else np.mod)(a, b)


@_kernel("Clip")
def _clip(op: Op, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    widest: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    lowest = op.attr("min", widest.min if low is None else low.reshape(()))
    highest = op.attr("max", widest.max if high is None else high.reshape(()))
    return np.minimum(np.maximum(x, lowest), highest)


@_kernel("Slice")
def _slice(op: Op, x: Array, *_: Array | None) -> Any:
    taken: dict[int, Any] = cuts(op, Info(shape=x.shape))
    for axis, (first, count, step) in taken.items():
        x = x[(slice(None),) * axis + (slice(first, None, step),)][(slice(None),) * axis + (slice(count),)]
    return x


@_kernel("Split")
def _split(op: Op, x: Array, *_: Array | None) -> Any:
    axis = op.axis(x.ndim)
    sizes: Any = split_sizes(op, x.shape[axis])
    return np.split(x, np.cumsum(sizes)[:-1], axis)


@_kernel("Pad")
def _pad(op: Op, x: Array, _: Array | None = None, fill: Array | None = None, *__: Array | None) -> Any:
    pads, mode = padding(op, x.ndim), op.attr("mode", "constant")
    widths: Any = [pads.get(axis, (0, 0)) for axis in range(x.ndim)]
    if min(map(min, widths), default=-1) < 0 or (mode != "constant" and (np.max(widths, 1) >= x.shape).any()):
        return NotImplemented
    if mode != "constant":
        return np.pad(x, widths, mode)
    return np.pad(x, widths, constant_values=op.attr("value", 0) if fill is None else fill.item())


@_kernel("Trilu")
def _trilu(op: Op, x: Array, k: Array | None = None) -> Any:
    return (np.triu if op.attr("upper", 1) else np.tril)(x, 0 if k is None else k.item())


@_kernel("CumSum")
def _cumsum(op: Op, x: Array, axis: Array) -> Any:
    if op.attr("exclusive") or op.attr("reverse"):
        return NotImplemented
    return np.cumsum(x, axis.item(), x.dtype)


@_kernel("GatherElements")
def _gather_elements(op: Op, x: Array, indices: Array) -> Any:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.attr("axis", 0)] = indices
    return x[tuple(places)]


@_kernel("GatherND")
def _gather_nd(op: Op, x: Array, indices: Array) -> Any:
    rows = np.indices(indices.shape[:-1], sparse=True)[: op.attr("batch_dims", 0)]
    return x[(*rows, *np.moveaxis(indices, -1, 0))]


@_kernel("ScatterND")
def _scatter_nd(op: Op, x: Array, indices: Array, updates: Array) -> Any:
    if op.attr("reduction", "none") != "none":
        return NotImplemented
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@_kernel("Gemm")
def _gemm(op: Op, a: Array, b: Array, c: Array | None = None) -> Any:
    if a.ndim != 2 or b.ndim != 2 or a.dtype.kind != "f":
        return NotImplemented
    y = op.attr("alpha", 1.0) * ((a.T if op.attr("transA") else a) @ (b.T if op.attr("transB") else b))
    return y if c is None or not op.attr("beta", 1.0) else y + op.attr("beta", 1.0) * c


@_kernel("Softmax")
def _softmax(op: Op, x: Array) -> Any:
    if not np.isfinite(x).all():
        return NotImplemented
    axis = op.axis(x.ndim, -1 if op.opset >= 13 else 1)
    axes = (axis,) if op.opset >= 13 else tuple(range(axis, x.ndim))
    powers = np.exp(x.astype(float) - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)
