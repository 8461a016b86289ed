"""Arrays from a user: reads them, and fits them to a model's inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..dims import Dim, format_shape, symbol
from ..errors import UsageError
from ..graph import Array, Graph, Info, Model, Value, dtypes
from .differences import is_inexact
from .records import Feeds, InferredModel, Sample, Sizes
from .sizes import ValidSizes

SampleSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_SAVE_HINT = "write it with numpy.savez(path, **{input_name: array})"


def load_sample(source: SampleSource, model: Model) -> Sample:
    """Reads a sample, at any sizes. Keys are plain names, or `in:<name>` and `out:<position or name>`."""
    label = "the sample" if isinstance(source, Mapping) else f"the sample {os.fspath(source)}"
    arrays = source if isinstance(source, Mapping) else _read(source, label)
    names = {value.name for value in model.graph.inputs}
    positions: dict[str, int] = {}
    for index, port in enumerate(model.graph.ports):
        positions |= dict.fromkeys([port.name, f"out:{port.name}", f"out:{index}"], index)
    inputs, outputs = {}, {}
    for key, array in arrays.items():
        if key in positions and key not in names:
            declared = model.graph.ports[positions[key]].declared
            dtype = declared.dtype if declared else dtypes.UNDEFINED
            outputs[positions[key]] = _typed(array, dtype, f'"{key}" in {label}')
        elif key not in names and key.startswith("out:"):
            raise UsageError(f'{label} has "{key}", which is no output of the model')
        else:
            inputs[key if key in names else key.removeprefix("in:")] = array
    feeds = model.graph.feeds
    if len(inputs) == len(feeds) and all(re.fullmatch(r"arr_\d+", key) for key in inputs.keys() - names):
        # numpy.savez numbers the arrays that are given without names.
        inputs = {value.name: inputs.get(value.name, inputs.get(f"arr_{i}")) for i, value in enumerate(feeds)}
        inputs = {name: array for name, array in inputs.items() if array is not None}
    return Sample(conformed(model.graph, inputs, label), outputs)


def load_samples(sources: SampleSource | Sequence[SampleSource] | None, model: Model) -> list[Sample]:
    """Loads no sample, one or several."""
    if isinstance(sources, str | os.PathLike | Mapping):
        sources = [sources]
    return [load_sample(source, model) for source in sources or ()]


def _read(path: str | os.PathLike[str], label: str) -> dict[str, Array]:
    import zipfile
    import zlib

    try:
        with open(path, "rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise UsageError(f"{label} is not an .npz file", hint=_SAVE_HINT)
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                arrays = dict(archive)
    except OSError as error:
        raise UsageError(f"cannot read {label}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        why = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else error
        raise UsageError(f"cannot read {label}: {why}", hint=_SAVE_HINT) from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise UsageError(f"{label} is a zip file, but not an .npz file", hint=_SAVE_HINT)
    return arrays


def conformed(graph: Graph, given: Mapping[str, Any], source: str) -> Feeds:
    """Returns `given` in the inputs' own element types. Names and ranks are checked, but not sizes."""
    inputs = {value.name: value for value in graph.inputs}
    takes = "the model takes " + (", ".join(f'"{value.name}"' for value in graph.feeds) or "no inputs")
    for name in given:
        if name not in inputs:
            raise UsageError(f'{source} has "{name}", which is no input of the model', hint=takes)
    for value in graph.feeds:
        if value.name not in given and "optional" not in _known(value).container:
            raise UsageError(f'{source} lacks the input "{value.name}"', hint=takes)
    return {name: _conformed(inputs[name], content, source) for name, content in given.items()}


def _known(value: Value) -> Info:
    """Returns what is known of an input, whether or not the model has been inferred."""
    if value.info.dtype or value.declared is None:
        return value.info
    dtype, dims, container = value.declared
    shape = tuple(dim if isinstance(dim, int) else symbol(dim or "?") for dim in dims or ())
    return Info(dtype, None if dims is None else shape, container=container)


def _conformed(value: Value, content: Any, source: str) -> Any:
    info, what = _known(value), f'"{value.name}" in {source}'
    if info.container == "other" or not info.dtype or (content is None and "optional" in info.container):
        return content
    if "sequence" in info.container:
        return [_cast(item, info.dtype, what) for item in content]
    array = _cast(content, info.dtype, what)
    if info.shape is not None and array.ndim != len(info.shape):
        raise UsageError(
            f"{what} has the shape {format_shape(array.shape)}, "
            f"but the model takes {format_shape(info.shape)}",
            hint="add the batch axis" if array.ndim == len(info.shape) - 1 else "",
        )
    return array


def _typed(content: Any, dtype: int, what: str) -> Array:
    """Returns an array. numpy.savez stores bfloat16 and its like as raw bytes, which are read as `dtype`."""
    try:
        array = np.asarray(content)
    except ValueError:
        raise UsageError(f"{what} is not an array: its rows differ in length") from None
    if array.dtype.type is not np.void:
        return array
    if array.dtype.names or dtypes.is_native(dtype) or dtypes.BITS.get(dtype) != 8 * array.itemsize:
        raise UsageError(
            f"{what} holds raw bytes that are not the model's {dtypes.name_of(dtype)}",
            hint="convert it with .astype(numpy.float32) before saving it",
        )
    return array.view(dtypes.to_numpy(dtype))


def _cast(content: Any, dtype: int, what: str) -> Array:
    """Rounds floats to the model's precision; any other change of a value is an error."""
    wanted, array = dtypes.to_numpy(dtype), _typed(content, dtype, what)
    if array.dtype == wanted:
        return array
    if array.dtype.kind in "US" and dtype == dtypes.STRING:
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(
            object
        )
    if dtype != dtypes.STRING and (array.dtype.kind in "biuf" or "float" in array.dtype.name):
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if np.array_equal(*((np.isfinite(cast), np.isfinite(array)) if is_inexact(cast) else (cast, array))):
            return cast
    raise UsageError(
        f"{what} holds {array.dtype.name} values that do not fit the model's {dtypes.name_of(dtype)}"
    )


def matching(space: ValidSizes, side: int, subject: InferredModel, feeds: Feeds) -> ValidSizes | None:
    """Returns the part of `space` in which the subject's inputs have the shapes of `feeds`."""
    pairs: list[tuple[Dim, Dim]] = []
    for name, shape in subject.shapes.items():
        if shape is not None and name in feeds:
            if np.ndim(feeds[name]) != len(shape):
                return None
            pairs += [(space.dim(side, dim), size) for dim, size in zip(shape, np.shape(feeds[name]))]
    return space.where(*pairs)


def sizes_of(subject: InferredModel, feeds: Feeds) -> Sizes | None:
    """Returns the sizes at which the subject takes `feeds`, if it does."""
    space = matching(ValidSizes.of(subject), 0, subject, feeds)
    chosen = space and space.choose()
    return chosen[0] if chosen else None
