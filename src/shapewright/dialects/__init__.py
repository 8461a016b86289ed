"""Reshape patterns to shapes, and back, in the dialect of each framework."""

from .grammar import DIALECTS, EntryError
from .matrices import GemmRepair, flatten, flatten_for_matmul, matmul_compatible, repair_gemm
from .reshape import Inferred, Reshape
from .resolver import resolve_onnx

__all__ = [
    "DIALECTS",
    "EntryError",
    "GemmRepair",
    "Inferred",
    "Reshape",
    "flatten",
    "flatten_for_matmul",
    "matmul_compatible",
    "repair_gemm",
    "resolve_onnx",
]
