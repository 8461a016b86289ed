"""What a file is, when it is not a model."""

from __future__ import annotations

import re

from ..errors import InvalidModel, ShapewrightError, TooComplex
from ..graph.wire import MAX_UNMODELLED, Oversized, Truncated

_AGAIN = "download or export it again"
_EXPORT = "export the model to ONNX first, for example with torch.onnx.export"
_LOOKALIKES = [
    (rb"\Z", "is empty", _AGAIN),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model itself", "run `git lfs pull`"),
    (
        rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\b",
        "is an OpenVINO model, not an ONNX model",
        "use the .onnx file that it was converted from",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)",
        "is a web page, not an ONNX model",
        "download it again from the link to the raw file",
    ),
    (
        rb"PK\x03\x04",
        "is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
        f"unpack it, or {_EXPORT}",
    ),
    (rb"\x80[\x02-\x05]", "is a Python pickle, such as a PyTorch checkpoint, not an ONNX model", _EXPORT),
    (rb'.{4}\0{4}\{\s*"', "is a safetensors file, which holds weights but no graph", _EXPORT),
    (rb"GGUF", "is a GGUF file, not an ONNX model", _EXPORT),
    (rb"\x89HDF", "is an HDF5 file, such as a Keras model, not an ONNX model", "convert it with tf2onnx"),
    (rb".{4}ORTM", "is in onnxruntime's own format", "use the .onnx file that it was made from"),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd", "is compressed", "unpack it first"),
    (
        rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z",
        "is text, not a binary ONNX model",
        "if it is a model in one of ONNX's text forms, convert it with onnx.load and onnx.save",
    ),
]


def not_a_model(label: str, start: bytes, error: Exception) -> ShapewrightError:
    """`start` is the file's first bytes."""
    for pattern, what, hint in _LOOKALIKES:
        if re.match(pattern, start, re.DOTALL):
            return InvalidModel(f"{label} {what}", hint=hint)
    if not start.startswith(b"\x08"):  # models start with their IR version
        return InvalidModel(f"{label} is not an ONNX model", hint="name the .onnx file, not its data file")
    if isinstance(error, Truncated):
        return InvalidModel(f"{label} is truncated: it ends before the model does", hint=_AGAIN)
    if isinstance(error, Oversized):
        return TooComplex(
            f"{label} has a field of over {MAX_UNMODELLED >> 20} MiB that is not a tensor",
            hint="remove large metadata, doc strings and training information",
        )
    if "UTF-8" in str(error):
        return InvalidModel(f"{label} has a name that is not UTF-8 text", hint=_AGAIN)
    return InvalidModel(f"{label} is damaged, or is not an ONNX model", hint=_AGAIN)
