"""Decodes one YOLOv5 head into boxes and scores, for any batch size and grid."""

import numpy as np

import shapewright as sw

STRIDE, CLASSES = 8, 4
ANCHORS = np.float32([[10, 13], [16, 30], [33, 23]])


def decode(head):
    batch, _, rows, columns = head.shape
    y = head.reshape(batch, len(ANCHORS), 5 + CLASSES, rows, columns).transpose(0, 1, 3, 4, 2)
    y = 1 / (1 + np.exp(-y))
    grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).astype(np.float32)
    y[..., :2] = (y[..., :2] * 2 - 0.5 + grid) * STRIDE
    y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * ANCHORS[:, None, None]
    y = y.reshape(batch, -1, 5 + CLASSES)

    boxes = np.empty(y[..., :4].shape, y.dtype)
    boxes[..., :2] = y[..., :2] - y[..., 2:4] / 2
    boxes[..., 2:] = y[..., :2] + y[..., 2:4] / 2
    return {"boxes": boxes, "scores": y[..., 4:5] * y[..., 5:]}


def export():
    example = np.random.default_rng(0).standard_normal((1, 3 * (5 + CLASSES), 4, 6), np.float32)
    return sw.trace(decode, example, inputs={"head": ["batch", 3 * (5 + CLASSES), "rows", "columns"]})


if __name__ == "__main__":
    result = export()
    result.save("yolo.onnx")
    print(result.report)
