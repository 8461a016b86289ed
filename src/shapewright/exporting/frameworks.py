"""Makes a `Source` of what the user passes: a torch module, or a function with its exporter."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import UsageError
from ..graph import Array
from ..inference import Inputs
from .source import Call, Exporter, Source, as_arrays


def opened_source(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Inputs | None,
    exporter: Callable[[tuple[Array, ...], str], object] | None,
    opset: int | None,
) -> Source:
    """Returns the source. torch is imported only if `model` is a torch module."""
    if not callable(model):
        raise UsageError(f"cannot export a {type(model).__name__}", hint="call export(model, example, ...)")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        from .pytorch import TorchModule

        call = Call(model.forward, args, kwargs, inputs)
        module = TorchModule(model, call, opset)
        source = Source(call.examples, module.run, module.exporters())
    elif exporter is None:
        raise UsageError(
            f"a {type(model).__name__} is no torch.nn.Module, so it needs `exporter`",
            hint="give exporter=lambda arrays, path: ..., which saves it as ONNX; or `trace` NumPy code",
        )
    else:
        call = Call(model, args, kwargs, inputs)
        source = Source(call.examples, lambda arrays: as_arrays(call(model, list(arrays.values()))), [])
    if exporter is None:
        return source
    if opset is not None:
        raise UsageError("`opset` does not reach your own `exporter`", hint="set the opset there")
    own = Exporter(
        "your exporter", lambda arrays, _, path: exporter(tuple(arrays.values()), str(path)), False
    )
    return source._replace(exporters=[own])
