"""Real inputs from a user, and the check against the outputs that come with them."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import UsageError
from ..graph import Array, Model
from .differences import Pair, paired
from .feeding import conformed, sizes_of
from .judging import Judge
from .noise import has_fixable_draws
from .records import (
    CannotCheck,
    Feeds,
    Outputs,
    Progress,
    Sample,
    Samples,
    Subject,
    Verification,
    each_sample,
)
from .sessions import RunFailure
from .sizes import Footprint
from .trials import Oracle, Trial, load

SampleSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_SAVE_HINT = "write it with numpy.savez(path, **{input_name: array})"


def load_sample(source: SampleSource, model: Model) -> Sample:
    """Keys are `in:<name>` and `out:<position or name>`, or plain names. Sizes need not be the model's."""
    label = "the sample" if isinstance(source, Mapping) else f"the sample {os.fspath(source)}"
    arrays = source if isinstance(source, Mapping) else _read(source, label)
    names = {value.name for value in model.graph.inputs}
    positions: dict[str, int] = {}
    for index, port in enumerate(model.graph.ports):
        positions |= dict.fromkeys([port.name, f"out:{port.name}", f"out:{index}"], index)
    inputs, outputs = {}, {}
    for key, array in arrays.items():
        if key in positions and key not in names:
            outputs[positions[key]] = np.asarray(array)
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


def check_sample(result: Subject, sample: Samples, *, progress: Progress = None) -> Verification:
    """Compares with the outputs of each sample. The record is empty if they have none."""
    return sum((_check_sample(result, own, progress) for own in each_sample(sample)), Verification())


def _check_sample(result: Subject, sample: Sample, progress: Progress) -> Verification:
    if not sample.outputs:
        return Verification()
    names = result.output_names

    def pairs(_: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        for index, expected in sample.outputs.items():
            yield from paired(names[index], expected, outputs[index])

    try:
        sizes = sizes_of(result, sample.inputs)
        if sizes is None:
            raise CannotCheck("the sample's outputs were not compared: the result does not take its sizes")
        Footprint(result).require_room(sizes)
        with load(result, "the result", progress) as session:
            if has_fixable_draws(result.model) and _varies(session, sample.inputs):
                raise CannotCheck("the sample's outputs were not compared: the model draws random numbers")
            trial = Trial("equal to the sample's outputs", sizes, [], sample.inputs, pairs)
            return Judge(result, "the sample", progress).verdict(session, [trial])
    except CannotCheck as reason:
        return reason.record()


def _varies(run: Oracle, feeds: Feeds) -> bool:
    """A sample may turn the noise off, with a scale of 0."""
    try:
        first, second = run(feeds), run(feeds)
    except RunFailure:
        return False
    return not all(np.array_equal(*pair[1:]) for a, b in zip(first, second) for pair in paired("", a, b))
