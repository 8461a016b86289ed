"""Compares a result with its original in LiteRT, with its own kernels and with XNNPACK."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..dims import evaluate, format_shape
from ..errors import Mismatch, UsageError
from ..graph import Array
from ..inference import BatchPlace, Rows, Shapes, names_in, sizes_of
from ..verification import Feeds, FreedDim, Run, Sample, Verification, check_law
from .model import LiteModel
from .resizing import Resized, rows_of
from .runtime import LiteRT, Outcome, RunFailed

Progress = Callable[[str], None] | None

_RUNTIME = "LiteRT"
_STEPS = {False: 1, True: 3}
"""By how many steps a quantized output may differ, without and with XNNPACK."""
_WITH_XNNPACK = ", with XNNPACK"
_CALLS_WITH_STATE = 4
_MOST_RUNS = 7
"""A larger batch repeats its rows, since the original has to be run once for each."""
_SAME_MODEL = "it must be the same model, converted at the new size or with dynamic sizes"
_OUR_FAULT = "shapewright cannot change this model faithfully; convert it again at the size you need"


class _Checker:
    """Runs the checks of one result."""

    def __init__(
        self, runtime: LiteRT, result: LiteModel, samples: Sequence[Sample], progress: Progress
    ) -> None:
        self._runtime, self._result, self._samples, self._progress = runtime, result, samples, progress
        has_state = result.view.variables or any(x.is_variable for x in result.file.main.tensors)
        self._calls = _CALLS_WITH_STATE if has_state else 1
        self.false_shape = ""
        """The first shape that the result stores and a run contradicts."""

    def runner(self, model: LiteModel, xnnpack: bool, calls: int = 0) -> Run:
        def run(feeds: Feeds) -> Mapping[str, Array]:
            outcome = self._runtime.run(model, feeds, xnnpack, calls or self._calls)
            if model is self._result:
                self.false_shape = self.false_shape or _false_shape(model, outcome)
            return outcome.outputs

        return run

    def law(self, kind: str, oracle: Run, result: Run, xnnpack: bool, **options: Any) -> Verification:
        model = self._result
        slack = {
            name: _STEPS[xnnpack] * step for name, step in zip(model.view.output_names, _steps(model)) if step
        }
        options = {"inputs_of": model.subject, "slack": slack, **options}
        return check_law(kind, oracle, result, runtime=_RUNTIME, progress=self._progress, **options)

    def with_both_kernels(self, kind: str, oracle: LiteModel, **options: Any) -> Verification:
        """Compares the result with `oracle` under each set of kernels that runs the oracle."""
        found = []
        for xnnpack in False, True:
            runs = self.runner(oracle, xnnpack), self.runner(self._result, xnnpack)
            own = kind + _WITH_XNNPACK if xnnpack else kind
            found.append(self.law(own, *runs, xnnpack, sample=self._samples, **options))
        ran = [verification for verification in found if verification.checks]
        if len(ran) == 1:
            other = "XNNPACK" if ran[0] is found[0] else "LiteRT's own kernels"
            ran.append(Verification(notes=(f"the original does not run with {other}",)))
        return sum(ran, Verification()) if ran else found[0]

    def by_rows(
        self, kind: str, oracle: LiteModel, batches: Sequence[Rows], shapes: Shapes, **options: Any
    ) -> Verification:
        """Compares each row with `oracle` on that row. `shapes` names the dims that `batches` refer to."""
        return self.with_both_kernels(
            kind,
            oracle,
            expected=partial(_by_rows, batches, shapes),
            actual=lambda run, feeds, _: run(_with_few_rows(batches, feeds)),
            **options,
        )

    def against_samples(self) -> Verification:
        found = Verification()
        for sample in [own for own in self._samples if own.outputs]:
            found += self._against_sample(sample)
        return found

    def against_reference(self, reference: LiteModel) -> Verification:
        """Compares with another conversion of the model. Their inputs and outputs pair up by position."""
        ours, theirs = self._result.view, reference.view
        counts = {(len(view.input_names), len(view.output_names)) for view in (ours, theirs)}
        if len(counts) > 1:
            raise UsageError("the reference has other inputs or outputs than the model", hint=_SAME_MODEL)

        def oracle(feeds: Feeds) -> Mapping[str, Array]:
            own = {other: feeds[name] for name, other in zip(ours.input_names, theirs.input_names)}
            return dict(zip(ours.output_names, self._with_any_kernels(reference, own).values()))

        sizes = sizes_of(
            self._result.subject.shapes, dict(zip(ours.input_names, reference.subject.shapes.values()))
        )
        return self.law(
            "equal to the reference",
            oracle,
            partial(self._with_any_kernels, self._result),
            xnnpack=True,
            sizes=[sizes] if sizes else None,
            against="the reference",
            required=True,
        )

    def _against_sample(self, sample: Sample) -> Verification:
        answers = {self._result.view.output_names[index]: array for index, array in sample.outputs.items()}
        run = partial(self._with_any_kernels, self._result)
        return self.law(
            "equal to the sample's outputs",
            lambda _: answers,
            lambda feeds: {name: array for name, array in run(feeds).items() if name in answers},
            xnnpack=True,
            feeds=[sample.inputs],
            sizes=[],
            against="the sample",
            required=True,
        )

    def _with_any_kernels(self, model: LiteModel, feeds: Feeds) -> Mapping[str, Array]:
        try:
            return self.runner(model, xnnpack=False, calls=1)(feeds)
        except RunFailed:  # some custom ops are only in XNNPACK
            return self.runner(model, xnnpack=True, calls=1)(feeds)

    def runs(self, original: LiteModel) -> Verification:
        """Checks that the result runs at its new sizes wherever the original runs at its own."""
        stored = dict(zip(original.view.input_names, original.file.main.inputs))

        def expected(run: Run, feeds: Feeds) -> Mapping[str, Array]:
            run({name: np.resize(feeds[name], tensor.shape) for name, tensor in stored.items()})
            return {"ran": np.ones(1)}

        def actual(run: Run, feeds: Feeds, wanted: Mapping[str, Array]) -> Mapping[str, Array]:
            run(feeds)
            return wanted

        found = self.with_both_kernels("runs", original, expected=expected, actual=actual)
        plain = [check for check in found.checks if check.kind.removesuffix(_WITH_XNNPACK) == "runs"]
        checks = {(c.kind, str(c.sizes)): c._replace(difference=None) for c in plain}
        return replace(found, checks=tuple(checks.values()))


def check_resized(
    original: LiteModel,
    resized: Resized,
    samples: Sequence[Sample],
    references: Sequence[LiteModel],
    verify: bool,
    progress: Progress,
) -> Verification:
    """Raises Mismatch unless the result passes. Without `verify`, it meets only samples and references."""
    request, freed = resized.request, resized.freed
    pins = sizes_of(request.freed, request.wanted)
    lengths = {name: size for name, size in request.hints.items() if name not in request.batches}
    batches = {name: pins[name] for name in request.batches if name in pins}
    with LiteRT() as runtime:
        checker = _Checker(runtime, resized.model, samples, progress)
        found = _at(sum(map(checker.against_reference, references), checker.against_samples()), pins)
        try:
            if verify and freed and freed.rows:
                oracle = resized.at_baked_batch() if lengths else original
                kind = f"each row equals {'the result for one row' if lengths else 'the original'}"
                rows = checker.by_rows(kind, oracle, freed.rows, request.freed)
                found += _at(rows, batches, without=lengths)
            elif verify and not lengths:
                found += _at(checker.with_both_kernels("equal to the original", original), pins)
            elif verify and pins.keys().isdisjoint(lengths):
                sizes = [lengths]
                found += checker.with_both_kernels("equal to the original", original, sizes=sizes)
            if verify and lengths:
                found += _at(checker.runs(original), pins)
        except Mismatch as error:
            error.hint = _OUR_FAULT
            raise
    if checker.false_shape:
        raise Mismatch(f"the result stores a false shape: {checker.false_shape}", hint=_OUR_FAULT)
    dims = [FreedDim(name, size, name in request.batches) for name, size in request.hints.items()]
    return found + Verification(runtime=_RUNTIME, freed=tuple(dims))


def check_pair(
    first: LiteModel,
    second: LiteModel,
    sizes: Mapping[str, int],
    samples: Sequence[Sample],
    progress: Progress,
) -> tuple[Verification, list[Rows]]:
    """Raises Mismatch unless `second` gives the results of `first`, row by row if it has another batch."""
    ports = [(model.view.input_names, model.view.output_names) for model in (first, second)]
    if [sorted(names) for names in ports[0]] != [sorted(names) for names in ports[1]]:
        details = [f"{', '.join(inputs)} -> {', '.join(outputs)}" for inputs, outputs in ports]
        hint = "only models with the same inputs and outputs can be compared; `explain` lists them"
        raise Mismatch("the models have different inputs or outputs", details=details, hint=hint)
    rows = _rows_between(first, second)
    with LiteRT() as runtime:
        checker = _Checker(runtime, second, samples, progress)
        if rows:
            options = {"sizes": [sizes]} if sizes else {}
            found = checker.by_rows(
                "each row equals the original", first, rows, first.input_shapes, **options
            )
        else:
            narrower = min(second, first, key=lambda model: len(names_in(model.subject.shapes)))
            options = {"sizes": [sizes]} if sizes and names_in(narrower.subject.shapes) else {}
            found = checker.with_both_kernels(
                "equal to the original", first, inputs_of=narrower.subject, **options
            )
        return found + checker.against_samples(), rows


def _rows_between(first: LiteModel, second: LiteModel) -> list[Rows]:
    """Returns where the rows lie, if `second` differs from `first` in its batch alone."""
    changed = {
        (name, axis)
        for name in first.view.input_names
        for axis, (old, new) in enumerate(
            zip(first.input_shapes[name] or (), second.input_shapes[name] or ())
        )
        if isinstance(old, int) and old != new
    }
    batches = rows_of(first) if changed else []
    return batches if changed <= {place for rows in batches for place in rows.inputs.items()} else []


def _at(
    found: Verification, sizes: Mapping[str, int], without: Mapping[str, int] | None = None
) -> Verification:
    """Adds to each check the sizes that are numbers in the result, and drops those that it does not prove."""

    def own(given: Mapping[str, int]) -> dict[str, int]:
        return {name: size for name, size in {**sizes, **given}.items() if name not in (without or ())}

    return replace(found, checks=tuple([check._replace(sizes=own(check.sizes)) for check in found.checks]))


def _steps(model: LiteModel) -> list[float]:
    """Returns the size of one step of quantization in each output, or 0."""
    main, steps = model.file.main, []
    for tensor in main.outputs:
        op = main.producer(tensor)
        scale = op.input(0).scale if op and op.kind == "DEQUANTIZE" else ()
        steps.append(1 if tensor.is_quantized else max(scale, default=0))
    return steps


def _false_shape(model: LiteModel, outcome: Outcome) -> str:
    """Returns a line on the first tensor of the main graph whose stated shape is not the one that it had."""
    main = model.file.main
    known = {x for op, part in model.view.parts.items() if part.is_known for x in op.outputs}
    for index, tensor in enumerate(main.tensors):
        real, stated = outcome.shapes.get((0, index)), tensor.stated
        is_ours = tensor.stored != (tensor.shape, tensor.signature)
        if real is None or tensor not in known or not is_ours:
            continue
        if len(real) != len(stated) or any(size not in (own, -1) for size, own in zip(stated, real)):
            return f'"{tensor.name}" is {format_shape(real)}, and not {format_shape(stated)}'
    return ""


def _with_few_rows(batches: Sequence[Rows], feeds: Feeds) -> Feeds:
    few = dict(feeds)
    for rows in batches:
        for name in few.keys() & rows.inputs.keys():
            count = few[name].shape[rows.inputs[name]]
            few[name] = few[name].take(np.arange(count) % (_MOST_RUNS * rows.baked), rows.inputs[name])
    return few


def _by_rows(batches: Sequence[Rows], shapes: Shapes, run: Run, feeds: Feeds) -> Mapping[str, Array]:
    """Returns the outputs for `feeds`, made of runs that each take as many rows as were baked."""
    if not batches:
        return run(feeds)
    rows, *others = batches
    axes = {name: axis for name, axis in rows.inputs.items() if name in feeds}
    count = next(feeds[name].shape[axis] for name, axis in axes.items())
    parts = []
    starts = range(0, count, rows.baked)
    for first in starts[:_MOST_RUNS]:
        taken = np.arange(first, first + rows.baked) % count
        own = {name: feeds[name].take(taken, axis) for name, axis in axes.items()}
        parts.append(_by_rows(others, shapes, run, feeds | own))
    parts = [parts[index % _MOST_RUNS] for index in range(len(starts))]
    sizes = sizes_of(shapes, {name: array.shape for name, array in feeds.items()})
    return {
        name: _joined([part[name] for part in parts], rows.outputs[name], rows.baked, count, sizes)
        if name in rows.outputs
        else array
        for name, array in parts[0].items()
    }


def _joined(parts: list[Array], place: BatchPlace, baked: int, count: int, sizes: Mapping[str, int]) -> Array:
    shape, axis = (1,) * max(-place.axis, 0) + parts[0].shape, max(place.axis, 0)
    outer = math.prod(shape[:axis]) * evaluate(place.outer, sizes)
    whole = np.concatenate([part.reshape(outer, baked, -1) for part in parts], 1)[:, :count]
    return whole.reshape(*shape[:axis], -1, *shape[axis + 1 :])
