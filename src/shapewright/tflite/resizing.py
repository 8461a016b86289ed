"""Has the solver give the view its new sizes, and turns the outcome into a file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..builder import lift_guards
from ..dims import Condition
from ..errors import Refusal, UsageError
from ..inference import (
    Inference,
    Inputs,
    NodeError,
    Rows,
    Shapes,
    asked_shapes,
    explained,
    infer,
    size_refusal,
    sizes_of,
    substituted,
    wanted_shapes,
)
from ..retargeting import Freed, ModelSource, Policy, Request, Unclear
from .edit import PIN_INSTEAD, Inexpressible, Solved
from .model import LiteModel
from .patching import patch

Opener = Callable[[], LiteModel]
"""Gives the original anew, since patching edits it."""

_MEMORY_PLAN, _OP_ORDER = "OfflineMemoryAllocation", "model_control_dependencies"
_RUNTIME_VERSION = "min_runtime_version"
_FIRST_WITH_BROADCAST = "2.5.0"
_MAX_TEXT = 1 << 16


@dataclass
class Resized:
    model: LiteModel
    request: Request
    freed: Freed | None
    changes: Counter[str]
    """How many operators of each kind were edited."""
    notes: list[str]
    at_baked_batch: Opener
    """Gives the model with the new lengths and the old batch."""


def resize(
    reopen: Opener,
    inputs: Inputs | None,
    batch: bool | int | str | None,
    dims: Mapping[str, Any],
    policy: Callable[[Request], Policy],
) -> Resized:
    """Returns the model with the input shapes that are asked for."""
    original = reopen()
    try:
        request, freed = _solved(original, _named(original, inputs), batch, dims, policy)
    except NodeError as error:
        raise explained(error, original.view.model.copy(), None) from None
    old_shapes = [tensor.shape for tensor in original.file.main.inputs]
    model, changes = _written(original, request, freed, request.wanted)
    notes = [*request.notes, *(freed.notes if freed else ()), *_metadata_notes(model, old_shapes)]
    if followers := [name for name in request.followers if name in model.view.input_names]:
        notes.append(f'the graph ties "{followers[0]}" to the shapes asked for, so that follows')
    if others := [own.key for own in model.file.signatures if own.subgraph is not model.file.main]:
        notes.append(f"only the first graph was resized, and not that of the signature {', '.join(others)}")

    def at_baked_batch() -> LiteModel:
        pins = sizes_of(request.freed, request.wanted) | {
            name: request.hints[name] for name in request.batches
        }
        return _written(reopen(), request, freed, substituted(request.freed, pins))[0]

    return Resized(model, request, freed, changes, notes, at_baked_batch)


def restate(model: LiteModel, inputs: Inputs | None) -> LiteModel:
    """Returns the model with the shapes stored that follow from `inputs`. No size inside is changed."""
    shapes = wanted_shapes(model.input_shapes, asked_shapes(_named(model, inputs), model.input_shapes))
    patch(model.view, model.infer(model.view.model.copy(), shapes), _stored_sizes(model, shapes), folds=False)
    return LiteModel(model.file, shapes)


def require_writable(model: LiteModel, request: Request, freed: Freed) -> None:
    """Refuses if the format cannot hold the freed model at the shapes that are asked for."""
    _written(model, request, freed, request.wanted)


def rows_of(model: LiteModel) -> list[Rows]:
    """Returns where the rows of a batch would lie in the model's inputs and outputs, if it can take one."""
    with suppress(Refusal, UsageError):
        _, freed = _solved(model, None, True, {}, lambda _: Policy())
        return freed.rows if freed else []
    return []


def _named(model: LiteModel, inputs: Inputs | None) -> Inputs | None:
    """Returns `inputs` under the view's names.

    An input also answers to its name in a signature, and a bare shape or a glob must not meet a state.
    """
    if not inputs:
        return None
    own = dict(zip(model.file.main.inputs, model.view.input_names))
    namings = [{name: name for name in own.values()}]
    namings += [{key: own[x] for key, x in one.inputs.items() if x in own} for one in model.file.signatures]
    for names in namings:
        with suppress(UsageError):
            asked = asked_shapes(inputs, {key: model.input_shapes[name] for key, name in names.items()})
            if names is namings[0] and not model.view.variables:
                break
            return {names[key]: ["?" if dim is None else dim for dim in dims] for key, dims in asked.items()}
    return inputs


def _solved(
    model: LiteModel,
    inputs: Inputs | None,
    batch: bool | int | str | None,
    dims: Mapping[str, Any],
    policy: Callable[[Request], Policy],
) -> tuple[Request, Freed | None]:
    view = model.view.model
    work = ModelSource(view.copy(), view.copy, inputs)

    def free(request: Request) -> tuple[Request, Freed | None]:
        if not request.hints:
            return request, None
        own = policy(request)
        freed = work.free(request, own)
        for decision in freed.decisions:  # the laws that might settle one need onnxruntime
            if decision.is_open and not own.tentative:
                raise Unclear(decision)
        return request, freed

    # A caller cannot give the states their shapes, so they must follow.
    request = work.request(
        batch, dims, thorough=True, follow_numbers=bool(model.view.variables and batch is None)
    )
    try:
        return free(request)
    except Refusal as first:
        with suppress(Refusal, UsageError):
            follows = not model.view.variables
            other = work.request(batch, dims, thorough=True, follow_numbers=follows)
            if other.wanted != request.wanted:
                return free(other)
        raise first from None


def _stored_sizes(model: LiteModel, shapes: Shapes) -> dict[str, int]:
    """Returns the number that the file stores for each dim that `shapes` names."""
    return sizes_of(
        shapes, {name: x.shape for name, x in zip(model.view.input_names, model.file.main.inputs)}
    )


def _written(
    model: LiteModel, request: Request, freed: Freed | None, shapes: Shapes
) -> tuple[LiteModel, Counter[str]]:
    """Patches `model` to be the freed one at `shapes`."""
    sizes, file = sizes_of(request.freed, shapes), model.file
    conditions = freed.inference.conditions() if freed else []
    if any(c.symbols <= sizes.keys() and not c.holds(sizes) for c in conditions):
        raise _bounded(size_refusal(conditions, sizes, None), freed, sizes)
    if freed is None:
        inference = model.infer(model.view.model.copy(), shapes)
    else:
        solved = freed.inference.model.copy()
        lift_guards(solved)
        try:
            inference = infer(solved, shapes)
        except NodeError as error:
            raise size_refusal(conditions, sizes, error) from None
    had_broadcast = any(op.kind == "BROADCAST_TO" for op in file.operators())
    order = list(file.operators())
    changes = patch(model.view, inference, _stored_sizes(model, shapes), folds=request.pins)
    is_resized = any(x.stored and x.shape != x.stored[0] for graph in file.subgraphs for x in graph.tensors)
    for name, is_stale in (_MEMORY_PLAN, is_resized), (_OP_ORDER, order != list(file.operators())):
        if is_stale and name in file.metadata:
            raise Inexpressible(f'the metadata "{name}"', "fits only the old model")
    if not had_broadcast and any(op.kind == "BROADCAST_TO" for op in file.operators()):
        _raise_runtime_version(model, _FIRST_WITH_BROADCAST)
    result = LiteModel(file, shapes)
    _require_same(result, [c.substituted(sizes) for c in conditions if not c.symbols <= sizes.keys()])
    return result, changes


def _bounded(refusal: Refusal, freed: Freed | None, sizes: Mapping[str, int]) -> Refusal:
    doubts = [d for d in freed.decisions if d.grade == "bounded" and d.dims & sizes.keys()] if freed else []
    refusal.details += [f"{doubt.node} {doubt.unclear or doubt.what}" for doubt in doubts[:1]]
    return refusal


def _require_same(result: LiteModel, conditions: list[Condition]) -> None:
    """Infers the patched file afresh. It must have the shapes that it stores, and enforce `conditions`."""
    try:
        inference = infer(result.view.model.copy(), result.input_shapes)
    except NodeError as error:
        raise Inexpressible(error.node, f"cannot be written at the new size: it {error.reason}") from None
    for tensor, dims in Solved(result.view, inference).dims.items():
        stated = tensor.stated
        pairs = [(dim, size) for dim, size in zip(dims, stated) if isinstance(dim, int) and size >= 0]
        if len(dims) != len(stated) or any(dim != size for dim, size in pairs):
            raise Inexpressible(f'"{tensor.name}"', "would not have the shape that was solved for it")
    for condition in conditions:
        if not _enforces(inference, condition):
            why = f"needs {condition}, and the format has no guard that would hold a caller to that"
            raise Inexpressible(condition.node, why, PIN_INSTEAD)


def _enforces(inference: Inference, condition: Condition) -> bool:
    is_listed = str(condition) in map(str, inference.conditions())
    return is_listed or any(inference.facts.decide(option) for option in condition.options)


def _raise_runtime_version(model: LiteModel, version: str) -> None:
    old = bytes(model.file.metadata.get(_RUNTIME_VERSION, b""))

    def parts(text: bytes) -> list[int]:
        return [int(part) for part in re.findall(rb"\d{1,9}", text)]

    if old and parts(old) < parts(version.encode()):
        model.file.metadata[_RUNTIME_VERSION] = version.encode().ljust(16, b"\0")


def _metadata_notes(model: LiteModel, old_shapes: list[tuple[int, ...]]) -> Iterator[str]:
    """Names the metadata that may state a size which has changed."""
    pairs = [pair for old, x in zip(old_shapes, model.file.main.inputs) for pair in zip(old, x.stated)]
    changed = {old for old, new in pairs if old != new and old > 1}
    if not changed:
        return
    for name, content in model.file.metadata.items():
        if name == "TFLITE_METADATA":
            yield f"{name} is unchanged; any image size or anchors in it are those of the old input"
        elif name != _RUNTIME_VERSION and len(content) <= _MAX_TEXT and bytes(content).isascii():
            found = changed & {
                int(number) for number in re.findall(rb"(?<![\d.])\d{1,9}(?![\d.])", bytes(content))
            }
            if found:
                yield f'the metadata "{name}" is unchanged, and holds the old size {min(found)}'
