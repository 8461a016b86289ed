"""The commands for .tflite and .circle files. Importing it costs the ONNX paths next to nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import InvalidModel, Mismatch, Refusal, UsageError
from .result import Result, Results
from .variants import asked_variants, paths_for

if TYPE_CHECKING:
    from ..dims import Shape
    from ..graph import Model
    from ..inference import Dims, Inputs
    from ..report import Report
    from ..retargeting import Freed, Policy, Request
    from ..tflite import LiteModel, Resized
    from ..verification import Sample

Progress = Callable[[str], None] | None

_IDENTIFIERS = (b"TFL3", b"CIR0")
_FLAGS = {"values": "--set", "target": "--for"}
"""The options whose flag is not their Python name."""


class LiteResult(Result):
    """A .tflite or .circle model with its shapes."""

    def __init__(self, model: LiteModel, report: Callable[[Result], Report] | None = None) -> None:
        super().__init__(model.inference, report)
        self._lite = model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model in the format that it came in. The file is replaced whole or not at all."""
        if os.fspath(path).lower().endswith(".onnx"):
            raise UsageError(
                f"{os.fspath(path)} would not be an ONNX file", hint="keep the suffix of the source"
            )
        self._lite.save(path)

    def to_bytes(self) -> bytes:
        return self._lite.to_bytes()

    def to_proto(self) -> NoReturn:
        raise UsageError("a .tflite or .circle model is no ONNX model", hint="use save() or to_bytes()")

    @cached_property
    def shapes(self) -> dict[str, Shape | None]:
        return self._lite.tensor_shapes()

    def run(self, feeds: Mapping[str, Any] | None = None, /, **named: Any) -> list[Any]:
        """The outputs of one call in LiteRT, from the model's first state."""
        from ..tflite import LiteRT, RunFailed
        from ..verification import load_sample

        inputs = load_sample({**(feeds or {}), **named}, self._model).inputs
        try:
            with LiteRT() as runtime:
                return list(runtime.run(self._lite, inputs, xnnpack=True).outputs.values())
        except RunFailed as failure:
            hint = "check the inputs against the shapes that the model takes"
            raise Refusal("LiteRT cannot run the model", details=[str(failure)], hint=hint) from None

    def __reduce__(self) -> tuple[Any, ...]:
        known = {"conditions": self.conditions, "shapes": self.shapes, "report": self.report}
        return _unpickled, (self.to_bytes(),), known


def _unpickled(content: bytes) -> LiteResult:
    return LiteResult(opened(content))


class LiteResults(Results):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes each model to `path`, with its size in place of `{name}`."""
        for result, own in zip(self, paths_for(path, self.sizes)):
            result.save(own)

    def __reduce__(self) -> tuple[Any, ...]:
        return LiteResults, (list(self), self.sizes)


def is_tflite(source: object) -> bool:
    """Returns whether `source` has the identifier of TFLite or of Circle, whatever its name."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source[4:8]) in _IDENTIFIERS
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with suppress(OSError), open(source, "rb", buffering=0) as stream:
            return stream.read(8)[4:] in _IDENTIFIERS
    return isinstance(source, LiteResult)


def refuse(source: object) -> None:
    """Raises if a .tflite or .circle model is given where only ONNX will do."""
    if is_tflite(source):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
        raise UsageError(
            f"{name} is a TFLite or Circle model, and this needs an ONNX one",
            hint="such files work as the model of reshape, infer and explain, and as both models of verify",
        )


def opened(source: Any) -> LiteModel:
    from ..tflite import LiteModel

    return LiteModel.open(source.to_bytes() if isinstance(source, LiteResult) else source)


def _refuse_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if value not in (None, False, (), []) and (name, value) != ("cache_output", "full"):
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise UsageError(
                f"{flag} is for ONNX models alone, and this one is TFLite or Circle",
                hint="leave it out; such files take the options for sizes and for evidence",
            )


def _samples(sample: Any, model: LiteModel) -> list[Sample]:
    if sample is None:
        return []
    from ..verification import load_samples

    return load_samples(sample, model.inference.model)


def reshape(
    model: Any,
    inputs: Inputs | None,
    *,
    batch: bool | int | str | None,
    dims: Dims | None,
    reference: Any,
    sample: Any,
    assume: bool,
    assume_at: str | Sequence[str] | None,
    interpolate: str | None,
    verify: bool,
    progress: Progress,
    **for_onnx: Any,
) -> Result:
    from ..inference import names_in
    from ..retargeting import Policy
    from ..tflite import check_resized, resize

    _refuse_options(for_onnx)
    batch = None if batch is False else batch
    if not (inputs or dims) and batch is None:
        raise UsageError("no shape is asked for", hint="give --batch, --input NAME:SHAPE or --dim NAME=SIZE")
    original, variants = opened(model), asked_variants(dims, None, "full")
    samples = _samples(sample, original)
    complete = [own for own in samples if len(own.outputs) == len(original.view.output_names)]
    references = _references(reference)
    nodes = [assume_at] if isinstance(assume_at, str) else assume_at or ()

    def policy(request: Request) -> Policy:
        # A result of one size that gives the right outputs at that size needs no other evidence.
        is_settled = any(_has_shapes(own, request) for own in complete)
        is_settled |= bool(references) and not names_in(request.wanted)
        return Policy(assume=assume, assume_at=nodes, interpolate=interpolate, tentative=is_settled)

    results, unused = [], {id(own) for own in samples if own.outputs}
    for variant in variants:
        if progress:
            progress("resizing")
        resized, checked = resize(partial(opened, model), inputs, batch, variant.sizes, policy), None
        own = [one for one in samples if len(variants) == 1 or _has_shapes(one, resized.request)]
        unused -= set(map(id, own))
        if verify or references or any(one.outputs for one in own):
            checked = check_resized(original, resized, own, references, verify, progress)
        results.append(LiteResult(resized.model, partial(_reshape_report, original, resized, checked)))
    if unused:
        raise Refusal(
            "a sample has the shapes of none of the results", hint="leave it out, or ask for its sizes"
        )
    return results[0] if len(results) == 1 else LiteResults(results, [variant.named for variant in variants])


def _references(reference: Any) -> list[LiteModel]:
    given = reference if isinstance(reference, list | tuple) else [reference]
    others = [other for other in given if other is not None]
    for other in others:
        _require_tflite(other, "a reference must have the format of the model")
    return list(map(opened, others))


def _require_tflite(source: object, hint: str) -> None:
    if not is_tflite(source):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the other model"
        is_missing = isinstance(source, str | os.PathLike) and not os.path.exists(source)
        if is_missing:
            raise InvalidModel(f"{name} does not exist", hint="check the path")
        raise UsageError(f"{name} is no TFLite or Circle model", hint=hint)


def _has_shapes(sample: Sample, request: Request) -> bool:
    return all(array.shape == request.wanted[name] for name, array in sample.inputs.items())


def _reshape_report(original: LiteModel, resized: Resized, checked: Any, result: Result) -> Report:
    from ..inference import names_in
    from ..report import Report, ports, signature

    freed, before, after = resized.freed, original.op_counts(), resized.model.op_counts()
    free_rows = (
        [rows for rows in freed.rows if rows.name in names_in(resized.request.wanted)] if freed else []
    )
    graphs = original.view.model.graph, resized.model.inference.model.graph
    return Report(
        "reshape",
        *ports(graphs[1], signature(graphs[0]), free_rows),
        conditions=result.conditions,
        rewritten=resized.changes,
        decisions=[d._replace(grade="confirmed") if d.is_open else d for d in freed.decisions]
        if freed
        else (),
        ops={op: (before[op], after[op]) for op in sorted({*before, *after})}
        if resized.request.pins and before != after
        else {},
        notes=[*resized.notes, *unknown_op_notes(resized.model)],
        verification=checked,
    )


def unknown_op_notes(model: LiteModel) -> list[str]:
    unknown = {op.kind: op for op, part in reversed(model.view.parts.items()) if not part.is_known}
    return [f"no rule for {op}, so the sizes after it are unknown" for op in unknown.values()]


def infer(model: Any, inputs: Inputs | None) -> Result:
    from ..dims import symbols_of
    from ..report import Report, ports
    from ..tflite import restate

    lite = restate(opened(model), inputs)

    def report(result: Result) -> Report:
        names = lite.inference.facts.order.keys()
        shapes = [result.shapes[x.name] for op in lite.file.main.operators for x in op.outputs]
        exact = sum(shape is not None and symbols_of(*shape) <= names for shape in shapes)
        return Report(
            "infer",
            *ports(lite.inference.model.graph),
            conditions=result.conditions,
            tensors={"exact": exact, "all": len(shapes)},
            notes=unknown_op_notes(lite),
        )

    return LiteResult(lite, report)


def as_onnx(model: Any, **for_onnx: Any) -> Model:
    """Returns the ONNX view that `explain` reads."""
    _refuse_options(for_onnx)
    return opened(model).view.model


def require_writable(model: object, request: Request, freed: Freed) -> None:
    """Refuses, for a .tflite or .circle model, the edits of `freed` that its format cannot express."""
    if is_tflite(model):
        from .. import tflite

        tflite.require_writable(opened(model), request, freed)


def verify(a: Any, b: Any, *, dims: Dims | None, sample: Any, progress: Progress, **for_onnx: Any) -> Report:
    from ..inference import names_in
    from ..inference.specs import asked_sizes
    from ..report import Report, ports, signature
    from ..tflite import check_pair
    from ..verification import OUR_FAULT

    _refuse_options(for_onnx)
    for source in a, b:
        _require_tflite(source, "verify needs two models of one format")
    first, second = opened(a), opened(b)
    sizes = asked_sizes(dims, names_in(second.subject.shapes) + names_in(first.subject.shapes))
    try:
        checked, rows = check_pair(first, second, sizes, _samples(sample, second), progress)
    except Mismatch as error:
        if error.hint == OUR_FAULT:  # here the second model is not of our making
            error.hint = "check that both come from one model, with the same weights and quantization"
        raise
    if checked.difference is None:
        raise Refusal(
            "the models could not be compared",
            details=checked.skipped or checked.notes,
            hint="both must run in LiteRT, and take the same sizes but for the batch",
        )
    graphs = first.inference.model.graph, second.inference.model.graph
    return Report("verify", *ports(graphs[1], signature(graphs[0]), rows), verification=checked)
