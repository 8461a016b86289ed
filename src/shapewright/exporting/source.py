"""The model in its own framework: its examples, how to run it, and how to export it."""

from __future__ import annotations

import dataclasses
import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import Refusal, UsageError
from ..graph import Array, Model
from ..inference import Inputs
from ..onnx_file import load

Arrays = dict[str, Array]
Axes = Mapping[str, Mapping[int, str]]
"""For each input, the axes to leave dynamic, with their names."""
Write = Callable[[Arrays, Axes, Path], object]

_MAX_REASON = 300


class Exporter(NamedTuple):
    name: str
    write: Write
    takes_axes: bool
    """Whether it can be told which axes to leave dynamic."""
    is_quick: bool = True
    """Whether it is worth calling again with dynamic axes, once that has failed."""

    def export(self, arrays: Arrays, axes: Axes) -> Model:
        """Returns the exported model, held in memory."""
        with tempfile.TemporaryDirectory(prefix="shapewright-") as folder:
            path = Path(folder, "model.onnx")
            try:
                self.write(arrays, axes, path)
            except Exception as error:
                raise Refusal(f"{self.name} fails: {short_reason(error)}") from error
            if not path.is_file():
                raise UsageError(
                    "`exporter` wrote no file", hint="it must save the model at its second argument"
                )
            if len(list(Path(folder).iterdir())) == 1:
                return load(path.read_bytes())
            import onnx

            return load(onnx.load(path))


class Source(NamedTuple):
    examples: Arrays
    run: Callable[[Arrays], Arrays]
    exporters: Sequence[Exporter]
    """The quickest first."""


def short_reason(error: BaseException) -> str:
    """Returns the first sentence of the innermost cause, since exporters wrap it in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = next(iter(str(error).strip().splitlines()), "").partition(". ")[0]
    return f"{type(error).__name__}: {line[:_MAX_REASON]}{'...' if len(line) > _MAX_REASON else ''}"


class Call:
    """The arguments of a model. Its arrays, however nested, are the inputs; all else is passed as it is."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Inputs | None,
    ) -> None:
        self._args, self._kwargs = tuple(args), dict(kwargs)
        self.given = _leaves(dict(zip(_parameter_names(function, len(args)), args)) | self._kwargs)
        if not self.given:
            raise UsageError("there is no example to export with", hint="pass a tensor for each input")
        names = list(self.given)
        if isinstance(inputs, Mapping) and len(inputs) == len(names):
            spare = iter([name for name in inputs if name not in names])
            names = [name if name in inputs else next(spare) for name in names]
        self.examples = dict(zip(names, as_arrays(self.given).values()))

    def __call__(self, function: Callable[..., Any], tensors: Sequence[Any]) -> dict[str, Any]:
        """Calls `function` with `tensors` in place of the examples. Returns its tensors by name."""
        args, kwargs = _replaced((self._args, self._kwargs), iter(tensors).__next__)
        returned = function(*args, **kwargs)
        is_named = (
            isinstance(returned, Mapping)
            or hasattr(returned, "_fields")
            or dataclasses.is_dataclass(returned)
        )
        outputs = _leaves(returned, "" if is_named else "output")
        return {f"{name}_out" if name in self.examples else name: value for name, value in outputs.items()}


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a compiled function may not tell
        parameters = {}.values()
    names = [own.name for own in parameters if own.kind <= own.POSITIONAL_OR_KEYWORD]
    return [*names, *[f"input_{index}" for index in range(len(names), count)]][:count]


def _is_tensor(item: Any) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def _leaves(item: Any, path: str = "") -> dict[str, Any]:
    """Returns the tensors in nested tuples, lists, dicts and dataclasses, each named by its path."""
    if _is_tensor(item):
        return {path: item}
    if hasattr(item, "_fields"):
        item = item._asdict()
    elif dataclasses.is_dataclass(item) and not isinstance(item, Mapping):
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    elif isinstance(item, tuple | list):
        item = dict(enumerate(item))
    found: dict[str, Any] = {}
    if isinstance(item, Mapping):
        for key, part in item.items():
            found |= _leaves(part, f"{path}_{key}" if path else str(key))
    return found


def _replaced(item: Any, take: Callable[[], Any]) -> Any:
    """Returns a copy of `item` with `take()` in place of each tensor, in the order of `_leaves`."""
    if _is_tensor(item):
        return take()
    if isinstance(item, Mapping):
        return {key: _replaced(part, take) for key, part in item.items()}
    if isinstance(item, tuple | list):
        parts = [_replaced(part, take) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return dataclasses.replace(item, **_replaced(fields, take))
    return item


def as_arrays(tensors: Mapping[str, Any]) -> Arrays:
    """Returns copies in NumPy, since a model may write to what it is given or reuse what it returns."""
    arrays = {}
    for name, tensor in tensors.items():
        try:
            arrays[name] = np.array(tensor.detach().cpu().numpy() if hasattr(tensor, "detach") else tensor)
        except TypeError:
            raise UsageError(
                f'"{name}" has the type {tensor.dtype}, which NumPy lacks',
                hint="export the model in float32 or float16",
            ) from None
    return arrays
