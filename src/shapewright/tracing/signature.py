"""The model's inputs, from the function's parameters and examples; and its outputs, from what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..dims import Condition, Dim, Shape, equal, format_shape, nearest_sizes, symbols_of
from ..errors import Refusal, UsageError
from ..graph import Array
from ..inference.requests import wanted_shapes
from ..inference.specs import Inputs, asked_shapes
from .symbolic import Symbolic
from .tape import element_type


def named_examples(fn: Callable[..., Any], examples: Sequence[Any]) -> dict[str, Array]:
    if not callable(fn):
        raise UsageError(f"cannot trace a {type(fn).__name__}", hint="call trace(fn, example, ...)")
    if not examples:
        raise UsageError("there is no example to trace with", hint="pass one array for each parameter")
    return {name: _array(name, example) for name, example in zip(_parameters(fn, len(examples)), examples)}


def _parameters(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a compiled function may not tell
        return [f"input_{index}" for index in range(count)]
    try:
        bound = signature.bind(*range(count)).arguments
    except TypeError as error:
        raise UsageError(
            f"the function cannot be called with {count} example{'s' * (count > 1)}: {error}",
            hint="pass one array for each input, and bind other arguments with functools.partial",
        ) from None
    names: list[str] = []
    for name, given in bound.items():
        names += [f"{name}_{index}" for index in range(len(given))] if isinstance(given, tuple) else [name]
    if len(set(names)) < count:
        raise UsageError(f"two inputs would have one name: {', '.join(names)}", hint="rename a parameter")
    return names


def _array(name: str, example: Any) -> Array:
    try:
        array = np.asarray(example)
        element_type(array.dtype)
    except (ValueError, TypeError, Refusal):
        raise UsageError(
            f'the example for "{name}" is no array of booleans, integers or floats',
            hint="pass one array for each input, and bind other arguments with functools.partial",
        ) from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def input_dims(
    examples: Mapping[str, Array], inputs: Inputs | None
) -> tuple[dict[str, Shape], dict[str, int]]:
    """Each input's shape, and the values that its symbols have in the examples."""
    current = {name: example.shape for name, example in examples.items()}
    wanted = wanted_shapes(current, asked_shapes(inputs, current))
    shapes = {name: wanted[name] or () for name in examples}
    axes = [(name, dim, size) for name in shapes for dim, size in zip(shapes[name], current[name])]
    hints = _solved([(dim, size) for _, dim, size in axes])
    for name, dim, size in axes:
        if not symbols_of(dim) <= hints.keys():
            raise UsageError(
                f'the example for "{name}" has the shape {format_shape(current[name])}, '
                f"which gives no value to the names in {dim}",
                hint="pass an example that fits, and give each name an axis where it is the only new one",
            )
        if not equal(dim, size).holds(hints):
            where = ", ".join(f"{symbol}={hints[symbol]}" for symbol in sorted(symbols_of(dim)))
            raise UsageError(
                f'the example for "{name}" has the shape {format_shape(current[name])}, '
                f"but `inputs` asks for {format_shape(shapes[name])}" + (where and f" with {where}"),
                hint="pass an example of that shape; axes that may differ need different names",
            )
    return shapes, hints


def _solved(equations: list[tuple[Dim, int]]) -> dict[str, int]:
    hints: dict[str, int] = {}
    for dim, size in equations:
        if name := getattr(dim, "name", ""):
            hints.setdefault(name, size)
    for dim, size in equations * len(equations) if not symbols_of(*dict(equations)) <= hints.keys() else ():
        if len(unknown := symbols_of(dim) - hints.keys()) == 1:
            (name,) = unknown
            condition = Condition((equal(dim, size),)).substituted(hints)
            found = [1] if condition.holds({name: 1}) else nearest_sizes([condition], {name: 1}).get(name, [])
            for guess in (0, *found):
                if condition.holds({name: guess}):
                    hints[name] = guess
    return hints


def named_outputs(returned: Any, inputs: Sequence[str]) -> dict[str, Any]:
    pairs = list(_leaves(returned, ""))
    if not pairs:
        raise UsageError("the function returns no array", hint="return the arrays that the model should give")
    outputs: dict[str, Any] = {}
    for path, item in pairs:
        name = f"output{path}" if not path or path.startswith("_") else path[1:]
        if not name or name in outputs or (name in inputs and path.startswith(".")):
            raise UsageError(
                f'an output cannot be named "{name}", which is empty or taken', hint="use another key"
            )
        if not isinstance(item, Symbolic | np.ndarray | np.generic | int | float):
            raise UsageError(
                f'the function returns {"None" if item is None else f"a {type(item).__name__}"} for "{name}"',
                hint="return an array, or a tuple, list or dict of arrays",
            )
        while name in inputs:
            name += "_"
        outputs[name] = item
    return outputs


def _leaves(item: Any, path: str) -> Iterator[tuple[str, Any]]:
    item = item._asdict() if isinstance(item, tuple) and hasattr(item, "_asdict") else item
    if isinstance(item, Mapping):
        for key, part in item.items():
            yield from _leaves(part, f"{path}.{key}")
    elif isinstance(item, tuple | list):
        for index, part in enumerate(item):
            yield from _leaves(part, f"{path}_{index}")
    else:
        yield path, item
