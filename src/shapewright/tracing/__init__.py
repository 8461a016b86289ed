"""Exports a NumPy function to ONNX by running it on arrays that record what is done to them."""

from .exporting import DEFAULT_OPSET, Export, export

__all__ = ["DEFAULT_OPSET", "Export", "export"]
