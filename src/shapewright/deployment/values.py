"""Reads the value that a user gives to an input."""

from __future__ import annotations

import json
import math
import os
import re
from typing import Any

import numpy as np

from ..dims import Shape, format_shape
from ..errors import UsageError
from ..graph import Array, dtypes

_FORMS = "a value is a number, true, false, a comma-separated list or an .npy file"
_FLAGS = {"true": True, "false": False}


def read_value(name: str, given: Any, dtype: int, shape: Shape | None) -> Array:
    """Returns `given` in the input's type and rank. One number stays a scalar, which stands for any shape."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".npy")):
        given = _loaded(given)
    elif isinstance(given, str) and dtype != dtypes.STRING:
        given = _parsed(name, given)
    array = _cast(name, given, dtype)
    return array if shape is None or not array.ndim else _fitted(name, array, shape)


def _loaded(path: str | os.PathLike[str]) -> Array:
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            array: Array = np.lib.format.read_array(stream, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise UsageError(
            f"{os.fspath(path)} holds no array of numbers",
            details=[str(error)],
            hint="write it with numpy.save(path, array)",
        ) from None
    return array


def _parsed(name: str, text: str) -> Any:
    try:
        if text.count("[") > 1:
            return json.loads(text.lower())
        words = re.split(r"\s*,\s*|\s+", text.strip().strip("[]()").strip().removesuffix(","))
        numbers = [_number(word) for word in words]
    except (ValueError, RecursionError):
        raise UsageError(f'cannot read {text!r} as a value for "{name}"', hint=_FORMS) from None
    return numbers[0] if len(numbers) == 1 and "[" not in text else numbers


def _number(word: str) -> float:
    if word.lower() in _FLAGS:
        return _FLAGS[word.lower()]
    try:
        return int(word)
    except ValueError:
        return float(word)


def _cast(name: str, given: Any, dtype: int) -> Array:
    """Rounds floats to the input's precision. Any other change of a value is an error."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise UsageError(f'the value for "{name}" is no array: its rows differ in length') from None
    wanted = dtypes.to_numpy(dtype)
    if array.dtype == wanted or (dtype == dtypes.STRING and array.dtype.kind == "U"):
        return array.astype(wanted)
    if dtype != dtypes.STRING and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if dtype in dtypes.FLOATS:
            fits = np.array_equal(np.isfinite(cast), np.isfinite(array))
        else:
            fits = np.array_equal(cast, array)
        if fits:
            return cast
    shown = repr(array.item()) if array.size == 1 else "the given values"
    raise UsageError(f'the input "{name}" is {dtypes.name_of(dtype)}, which cannot hold {shown}', hint=_FORMS)


def _fitted(name: str, array: Array, shape: Shape) -> Array:
    """A flat list fills a fixed shape, and leading axes of size 1 may be left out."""
    given = array.shape
    sizes = [dim for dim in shape if isinstance(dim, int)]
    if array.ndim == 1 and len(sizes) == len(shape) and math.prod(sizes) == array.size:
        return array.reshape(sizes)
    array = array.reshape((1,) * (len(shape) - array.ndim) + given)
    if array.ndim != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape)):
        raise UsageError(
            f'the value for "{name}" has the shape {format_shape(given)}, '
            f"but the input has {format_shape(shape)}",
            hint="give an array of that shape, or one number for all its elements",
        )
    return array
