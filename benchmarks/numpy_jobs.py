"""The jobs that start from NumPy code and not from a file. Each returns the call to time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from cases import RESHAPES

import shapewright as sw

_LAYERS, _WIDTH, _HEADS = 12, 64, 4


def _normalised(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def _layer(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    batch, seq, width = x.shape
    normal = _normalised(x)
    q, k, v = ((normal @ w).reshape(batch, seq, _HEADS, -1).transpose(0, 2, 1, 3) for w in weights[:3])
    scores = q @ k.swapaxes(-1, -2) * (width // _HEADS) ** -0.5
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = (powers / powers.sum(axis=-1, keepdims=True)) @ v
    x = x + mixed.transpose(0, 2, 1, 3).reshape(batch, seq, width) @ weights[3]
    return x + np.maximum(_normalised(x) @ weights[4], 0) @ weights[5]


def trace(target: str) -> Callable[[], object]:
    random, export = np.random.default_rng(0), sw.trace
    layers = random.standard_normal((_LAYERS, 6, _WIDTH, _WIDTH), np.float32) * _WIDTH**-0.5
    example = random.standard_normal((2, 5, _WIDTH), np.float32)

    def transformer(x: np.ndarray) -> np.ndarray:
        for weights in layers:
            x = _layer(x, weights)
        return x

    return lambda: export(transformer, example, inputs={"x": ["b", "n", _WIDTH]}, verify=False).save(target)


def _repeated(function: Callable[..., object], *arguments: object) -> Callable[[], object]:
    def call() -> None:
        for _ in range(RESHAPES):
            function(*arguments)

    return call


def dialect_reshape(_: str) -> Callable[[], object]:
    return _repeated(sw.dialects.Reshape([-2, -5], dialect="mxnet-npx"), np.zeros((2, 3, 4)))


def numpy_reshape(_: str) -> Callable[[], object]:
    return _repeated(np.reshape, np.zeros((2, 3, 4)), (2, 12))
