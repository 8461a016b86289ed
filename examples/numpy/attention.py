"""Multi-head attention with a causal mask, for any batch size and length."""

import math

import numpy as np

import shapewright as sw

WIDTH, HEADS = 32, 4
rng = np.random.default_rng(0)
W_QKV = rng.standard_normal((WIDTH, 3 * WIDTH), np.float32) / 6
W_OUT = rng.standard_normal((WIDTH, WIDTH), np.float32) / 6


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def attend(x):
    batch, seq, width = x.shape
    q, k, v = (
        part.reshape(batch, seq, HEADS, -1).transpose(0, 2, 1, 3) for part in np.split(x @ W_QKV, 3, axis=-1)
    )
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    visible = np.tril(np.ones((seq, seq), bool))
    heads = softmax(np.where(visible, scores, -np.inf)) @ v
    return heads.transpose(0, 2, 1, 3).reshape(batch, seq, width) @ W_OUT


def export():
    example = rng.standard_normal((2, 5, WIDTH), np.float32)
    return sw.trace(attend, example, inputs={"x": ["batch", "seq", WIDTH]})


if __name__ == "__main__":
    result = export()
    result.save("attention.onnx")
    print(result.report)
