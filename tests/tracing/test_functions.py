"""Each expression runs in NumPy and, traced, in onnxruntime, at sizes that it was not traced at."""

import math

import numpy as np
import pytest
from support import floats

from shapewright.dialects import Reshape

LAYOUT = """
x.reshape(x.shape[0], -1)
x.reshape(-1)
x.reshape((n * b, 2, 2))
x.reshape(*x.shape[:-1], 2, -1)
x.reshape(np.prod(x.shape[:2]), 4)
x.reshape(math.prod(x.shape))
x.reshape(len(x), x.size // len(x))
x.reshape(np.array(x.shape)[::-1])
x.reshape(n, -1, order="F")
x.ravel(), x.T.ravel(), x.flatten("F")
x.T, x.mT, x.transpose(1, 0, 2), x.transpose((2, 0, 1)), np.swapaxes(x, 0, -1)
np.moveaxis(x, [0, 1], [-1, 0]), np.moveaxis(x, -1, 0)
np.expand_dims(x, (0, -1)).squeeze(0), x[..., :1].squeeze(-1)
np.atleast_2d(x[0, 0]), np.atleast_3d(x[0, 0]), np.atleast_3d(x[0]), np.atleast_1d(x.sum())
np.flip(x), np.flip(x, 1), np.fliplr(x), np.flipud(x)
np.rot90(x), np.rot90(x, 2), np.rot90(x, -1, (1, 2)), np.rot90(x, 4)
np.broadcast_to(x[:, :1], (3, b, n, 4)), np.broadcast_to(W[0], (b, 5))
np.broadcast_arrays(x[:, :1], x[0, :, :1])
np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 2), (1, 2))
x.astype(np.int32), x.astype(bool), x.astype("float64"), np.astype(x, np.float16)
np.asarray(x, np.float64), np.array(x), np.ascontiguousarray(x.T), x.copy(), np.array(x[0, 0], ndmin=3)
np.array([x[0, 0, 0], 2, n]), np.array([[b, n], [1, 2]]), np.asarray([x, x + 1])
Reshape([-2, -5], dialect="mxnet-npx")(x), Reshape([0, -1], "onnx")(x), Reshape([n, -1])(x)
Reshape([4, -1], "numpy")(Reshape([0, -4, -1, 1, -2], "mxnet-legacy")(x))
"""
JOINING = """
np.concatenate([x, x[:, :1] * 2], 1), np.concatenate((x, i[..., None]), axis=-1), np.concatenate([x, W], None)
np.stack([x, -x], -2), np.vstack([x[0, 0], x[0]]), np.hstack([x, x]), np.hstack([i[0], 5]), np.dstack([i, i])
np.column_stack([i[0], x[0]]), np.append(x, 1.5), np.append(x, x, axis=1)
np.split(x, 2, -1)
np.split(x, [1, n - 1], axis=1)
np.split(np.repeat(x, 3, 1), 3, axis=1)
np.array_split(x, 3, axis=1)
np.tile(x, 2), np.tile(x, (2, 1, n, 1)), np.tile(W, (b, 1, 1)), np.tile(i > 0, (2, 2))
np.repeat(x, 2), x.repeat(n, 1), np.repeat(x, [1, 0, 2, 3], -1), W.repeat(b, axis=0)
np.roll(x, 1), np.roll(x, -3, 1), np.roll(x, (n // 2, 5), (1, 2)), np.roll(x, 9, -1)
np.pad(x, 1), np.pad(x, ((0, 0), (0, -n % 4), (1, 2)), constant_values=-1.5), np.pad(i > 0, (1, 0))
np.pad(i, (1, 2), constant_values=((7, 8), (9, 10))), np.pad(x, (2, 1), "edge")
np.pad(x, (3, 2), "reflect"), np.pad(x, ((0, 0), (0, 0), (1, 3)), mode="reflect")
np.pad(x, (3, 2), "symmetric"), np.pad(x, (5, n), "wrap")
"""
INDEXING = """
x[0], x[-1, -1], x[0, 0, 1], x[..., 1], x[None, :, None, ..., None], x[()], x[...]
x[:, 1:], x[:, :-1], x[:, 2:5], x[:, -3:], x[:, 1::2], x[:, 7:3], x[:, -100:100]
x[:, ::-1], x[:, ::-2, ::-3], x[:, 3::-1], x[:, :1:-1], x[:, -3::-1], x[:, -2:-5:-2], x[:, 100:-100:-1]
x[:, : n // 2], x[:, n // 2 :], x[:, n - 3 :], x[:, b:n], x[:, n - 1], x[:, n // 2], x[:, -b:]
x[:, n - 3 :: -1], x[:, : n - 3 : -1], x[:, ::b], x[:, ::-b], x[:, : np.minimum(n, 3)]
x[..., i], x[..., [3, 0, -1]], x[0, :, i], x[:, 0, i], x[:, None, :, i[0]], x[..., []]
x[np.arange(b)[:, None], np.arange(n), i], x[np.arange(b), :, i[:, 0]], x[:, np.arange(n), i[0]]
x[:, i[0] % n, ..., i[0]], x[np.arange(b), x[:, :, 0].argmax(1)], x[0, 0][i[0, 0]]
W[i], W[i, 1:], W.T[:, i], W[:n], W[n % 4], (W * 2)[i, i], np.arange(9)[:n], np.eye(4)[i]
x[x > 0], x[i > 0], x[..., np.array([True, False, True, True])], x[i > 0, 1:], x[x > 9]
np.take(x, i, -1), np.take(x, [1, 2]), np.take(W, i + 3, 0, mode="wrap"), W.take(i * 2, 0, mode="clip")
np.take_along_axis(x, i[..., None], -1), np.take_along_axis(x[:1], i[..., None], 2)
np.nonzero(i), np.argwhere(x > 0)[:, 0], np.flatnonzero(i)
np.where(i > 0)
[row for row in x.T]
"""
REDUCTIONS = """
x.sum(), x.sum(1), np.sum(x, (0, -1), keepdims=True), i.sum(0), (x > 0).sum(), x.sum(()), i.sum(dtype=np.int8)
x.prod(-1), x.max(), x.min(1), np.amax(i, axis=0, keepdims=True), (i > 0).max(1), x.max(1, initial=0.5)
x.mean(), x.mean(1, keepdims=True), i.mean(0), x.mean(dtype=np.float64), (i > 0).mean()
x.var(-1), x.std((0, 2), ddof=1), i.var(), np.ptp(x, 1)
x.argmax(), x.argmin(1), np.argmax(i, -1, keepdims=True), (i > 0).argmax(1), x.argmax(keepdims=True)
(x > 0).any(), (x > -1).all(1), np.any(i, axis=0, keepdims=True), x[:, 9:].all(1), np.count_nonzero(i, 1)
x.cumsum(), x.cumsum(1), np.cumsum(i > 0, -1), np.diff(x, axis=1), np.diff(i, 2), np.diff(i > 0)
np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x), np.logical_or.reduce(i > 0, axis=None)
np.linalg.norm(x), np.linalg.norm(x, axis=-1, keepdims=True), np.linalg.norm(x, 1, 1)
np.linalg.norm(i, np.inf, 1)
np.sort(x, 1), np.argsort(i, kind="stable"), np.argsort(-x, None), np.sort(i > 0)
"""
PRODUCTS = """
x @ W, W.T @ x.mT, x @ W[:, 0], x[0, 0] @ W, x[0, 0] @ x[0, 0], x @ x.mT, i @ i.T
(i > 0) @ (i.T > 1), i[:, None] @ x
np.dot(x, W), x.dot(x.mT), W.T.dot(x[0, 0]), np.dot(x, 2), np.inner(x, x), np.outer(i, x[0, 0])
np.tensordot(x, W, 1), np.tensordot(x, x, ([0, 2], [0, 2])), np.tensordot(x[0], i, 0), np.multiply.outer(i, W)
np.einsum("bnd,bmd->bnm", x, x), np.einsum("...d, dk", x, W), np.einsum("BnA", x), np.einsum("bn,bn", i, i)
np.einsum("...i,...i->...", x, x[0]), np.einsum("bii->b", x @ x.mT), np.einsum("bn,bnd,dk->k", i, x, W)
"""
SELECTION = """
np.where(x > 0, x, 0), np.where(i, 1.5, i), np.where(i > 0, 1, -1), np.where(x > 0, x < 1, False)
np.clip(x, -0.5, 0.5), x.clip(0), x.clip(max=0), np.clip(i, 0.5, 2), np.clip(x, x[0], 1), np.clip(i, 0, n - 1)
np.clip(x, 1, -1), np.clip(x / 0, 0, None), np.clip(i.astype(np.uint8), -5, 300)
np.tril(x), np.triu(x, 1), np.tril(i > 0, n - 3), np.triu(i[0]), np.tril(np.ones((n, n), np.int8), -1)
np.round(x), np.round(x * 10, 1), (i * 7).round(-1), np.nan_to_num(x / np.round(x) * np.round(x * 2))
np.isclose(x, x.round(), atol=0.2), np.add(x, 1, dtype=np.float64), *divmod(x, 0.75)
"""
CREATION = """
np.zeros(x.shape), np.ones((b, 2, n), np.int32), np.zeros(n, bool), np.empty(x.shape).size
np.full((b, n), 2.5), np.full(n, b), np.full((b, 4), x[0, 0]), np.full(shape=(n,), fill_value=True)
np.zeros_like(x), np.ones_like(x, np.uint8), np.full_like(i, 2.7), np.zeros_like(W, shape=(n, 2))
np.arange(n), np.arange(b, n), np.arange(n - 1, -1, -2), np.arange(n, dtype=np.float32), np.arange(0, 9, b)
np.arange(0.5, n), np.arange(0, n / 2, 0.25), np.arange(-n, n) // 3, np.arange(n) % b, np.arange(stop=n)
np.eye(n), np.eye(b, n, 1, dtype=bool), np.identity(n, np.float32), np.tri(n, k=-1), np.eye(3, k=n - 4)
np.linspace(0, 1, n), np.linspace(-1, b, n, endpoint=False), np.linspace(x[0, 0], 1, 3)
np.linspace(0, n, 3, dtype=int)
*np.meshgrid(np.arange(b), np.arange(n), W[0]), *np.meshgrid(i[0], W[0], indexing="ij", sparse=True)
np.indices((b, n))
"""
SIZES = """
x * n, x / n, x * n**-0.5, x / np.sqrt(n), x / math.sqrt(n), x * (n / b), x + 0.1 * n, x * np.float32(2) * n
i.astype(np.int32) * n, i.astype(np.int8) < n * 100, x * np.int64(2), x / np.prod(x.shape)
n + 1, 7 - n, n * b, n // b, n % b, -n // 2, (b - n) % 3, n**2, abs(b - n), n << 2, n >> 1, n & 3
n | 4, 9 // n
n // -2, n % -3, *divmod(n, 2), x.size, np.size(x, 1), np.ndim(x), *np.shape(i), x.nbytes, 2**n
math.ceil(n / 2), math.floor(n * 1.5), round(n / 2), round(n / b), math.ceil(n / b), n / 4 + 0.5, n / b * 3
x / np.float32(n), x * np.float32(1 / np.sqrt(n)), np.float64(x), np.zeros(np.int64(n)), np.float32([b, n])
x * (x.dtype.type is np.float32), np.dtype(np.float32).itemsize, np.float32(2) * x
np.zeros(math.ceil(n / 4) * 4), np.asarray(n, np.float32), x.astype(np.result_type(x, n))
"""
FAMILIES = LAYOUT, JOINING, INDEXING, REDUCTIONS, PRODUCTS, SELECTION, CREATION, SIZES
EXPRESSIONS = [line for family in FAMILIES for line in family.strip().splitlines()]
SHAPES = [(2, 5), (3, 8), (1, 1), (4, 2)]


def function_of(expression):
    scope = {"np": np, "math": math, "Reshape": Reshape, "W": floats(4, 5, seed=1), "__name__": "expression"}
    scope["flat"] = lambda items: [x for item in items for x in (item if type(item) is tuple else [item])]
    source = f"def fn(x, i):\n b, n = i.shape\n y = {expression}\n return flat(y) if type(y) is tuple else y"
    exec(source, scope)
    return scope["fn"]


def arrays(b, n):
    return [floats(b, n, 4, seed=n), np.random.default_rng(n).integers(-2, 4, (b, n))]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_right_at_other_sizes(agrees, expression):
    result = agrees(function_of(expression), *[arrays(*shape) for shape in SHAPES], inputs="x:b,n,4 i:b,n")

    assert result.conditions == []


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_right_without_variable_sizes(agrees, expression):
    agrees(function_of(expression), arrays(2, 5), opset=18)
