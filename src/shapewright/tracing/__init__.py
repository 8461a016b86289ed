"""Exports a NumPy function to ONNX by running it on arrays that record what is done to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from ..inference.specs import Inputs

if TYPE_CHECKING:
    from .tracer import Export

__all__ = ["DEFAULT_OPSET", "export"]

DEFAULT_OPSET = 20


def export(fn: Callable[..., Any], examples: Sequence[Any], inputs: Inputs | None, opset: int) -> Export:
    """Returns the model of `fn`. The tracer is loaded only here, since it cannot be under NumPy 1."""
    if int(np.__version__.partition(".")[0]) < 2:
        raise UsageError(
            f"trace needs NumPy 2, whose rules for types it follows, and this is NumPy {np.__version__}",
            hint='run `pip install "numpy>=2"`, in an environment of its own if another tool needs NumPy 1; '
            "every other command works with NumPy 1.26",
        )
    from .tracer import traced_model

    return traced_model(fn, examples, inputs, opset)
