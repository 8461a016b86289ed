"""A flatten-and-dense classifier for any batch size."""

import numpy as np

import shapewright as sw

rng = np.random.default_rng(0)
W1, B1 = rng.standard_normal((3 * 8 * 8, 32), np.float32) / 14, rng.standard_normal(32, np.float32)
W2, B2 = rng.standard_normal((32, 10), np.float32) / 6, rng.standard_normal(10, np.float32)


def classify(images):
    features = images.reshape(images.shape[0], -1)
    logits = np.maximum(features @ W1 + B1, 0) @ W2 + B2
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return {"probabilities": powers / powers.sum(axis=-1, keepdims=True), "label": logits.argmax(axis=-1)}


def export():
    example = rng.standard_normal((2, 3, 8, 8), np.float32)
    return sw.trace(classify, example, inputs={"images": ["batch", 3, 8, 8]})


if __name__ == "__main__":
    result = export()
    result.save("classifier.onnx")
    print(result.report)
