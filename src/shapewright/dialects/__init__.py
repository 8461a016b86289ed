"""Reshape patterns to shapes, and back, in the dialect of each framework."""

from .matrices import GemmRepair, flatten, flatten_for_matmul, matmul_compatible, repair_gemm
from .positional import resolve_onnx

__all__ = ["GemmRepair", "flatten", "flatten_for_matmul", "matmul_compatible", "repair_gemm", "resolve_onnx"]
