"""Normalises images of any size, pads them to whole patches, and lists the patches."""

import numpy as np

import shapewright as sw

PATCH = 16
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def patchify(images):
    batch, height, width, channels = images.shape
    x = (images.astype(np.float32) / 255 - MEAN) / STD
    x = np.pad(x, ((0, 0), (0, -height % PATCH), (0, -width % PATCH), (0, 0)))
    rows, columns = x.shape[1] // PATCH, x.shape[2] // PATCH
    x = x.reshape(batch, rows, PATCH, columns, PATCH, channels).swapaxes(2, 3)
    return x.reshape(batch, rows * columns, PATCH * PATCH * channels)


def export():
    example = np.random.default_rng(0).integers(0, 256, (1, 64, 48, 3), np.uint8)
    return sw.trace(patchify, example, inputs={"images": ["batch", "height", "width", 3]})


if __name__ == "__main__":
    result = export()
    result.save("patches.onnx")
    print(result.report)
