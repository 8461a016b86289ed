"""The ways from an exporter's files to a dynamic model. None of them compares it with the source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dims import Expr, substitute
from ..errors import Refusal
from ..graph import Model
from ..inference import Inference, Shapes, infer, substituted
from ..retargeting import Evidence, Freed, ModelSource, resize
from ..retargeting.evidence import spelled
from ..verification import InferredModel
from .budget import Budget
from .runs import Sizes, SourceRuns
from .source import Exporter


class Candidate(NamedTuple):
    inference: Inference
    seen: Sequence[Sizes]
    """The sizes of the exports that it was made from."""
    notes: Sequence[str]
    """How it was made."""
    freed: Sequence[Freed] = ()


class Routes:
    """Makes candidates from one exporter, and calls it once for each size."""

    def __init__(self, exporter: Exporter, runs: SourceRuns, budget: Budget) -> None:
        self.exporter, self._runs, self._budget = exporter, runs, budget
        self._exports: dict[object, Model | Refusal] = {}

    def as_it_is(self, sizes: Sizes) -> Candidate:
        """Returns the exporter's own dynamic export."""
        return self._freed(lambda: self.export(sizes, True), [], [sizes], {}, "exported")

    def repaired(self, sizes: Sequence[Sizes], dynamic: bool) -> Candidate:
        """Returns the export at the first of `sizes`, freed with the others as references."""
        references = [_inferred(self._stated(own, dynamic)) for own in sizes[1:]]
        how = f"freed from {'dynamic' if dynamic else 'static'} exports"
        return self._freed(lambda: self._stated(sizes[0], dynamic), references, sizes, {}, how)

    def for_one_length(self, sizes: Sizes) -> Candidate:
        """Returns a static export in which only the batch is freed."""
        lengths = {name: size for name, size in sizes.items() if not self._runs.is_batch(name)}
        return self._freed(lambda: self._stated(sizes, False), [], [sizes], lengths, "exported")

    def unedited(self, sizes: Sizes, dynamic: bool) -> Inference:
        return infer(self._stated(sizes, dynamic))

    def _freed(
        self,
        fresh: Callable[[], Model],
        references: Sequence[InferredModel],
        seen: Sequence[Sizes],
        fixed: Sizes,
        how: str,
    ) -> Candidate:
        self._budget.require_time()
        model = fresh()
        asked = substituted({value.name: self._runs.shapes[value.name] for value in model.graph.feeds}, fixed)
        evidence = Evidence(
            lambda shapes: _inferred(fresh(), shapes), references, [], False, False, self._runs.progress
        )
        resized = resize(ModelSource(model, fresh, asked), None, None, evidence)  # type: ignore[arg-type]
        freed = [resized.freed] if resized.freed else []
        route = f"{how} by {self.exporter.name} at {'; '.join(map(spelled, seen))}"
        return Candidate(
            resized.inference, seen, [route, *[note for own in freed for note in own.notes]], freed
        )

    def can_export(self, sizes: Sizes, dynamic: bool) -> bool:
        try:
            self.export(sizes, dynamic)
        except Refusal:
            return False
        return True

    def export(self, sizes: Sizes, dynamic: bool) -> Model:
        """Returns a copy of an export, with the source's names on its inputs and outputs."""
        dynamic, runs = dynamic and self.exporter.takes_axes, self._runs
        key = dynamic, *sizes.values()
        if key not in self._exports:
            self._budget.require_time()
            runs.progress(f"exporting at {spelled(sizes)}")
            axes = {
                name: {axis: str(dim) for axis, dim in enumerate(shape) if isinstance(dim, Expr)}
                for name, shape in runs.shapes.items()
            }
            try:
                model = self.exporter.export(runs.inputs(sizes), axes if dynamic else {})
                self._exports[key] = _with_names(model, list(runs.shapes), list(runs.outputs))
            except Refusal as error:
                self._exports[key] = error
            self._budget.set_limit()
        made = self._exports[key]
        if isinstance(made, Refusal):
            raise made
        return made.copy()

    def _stated(self, sizes: Sizes, dynamic: bool) -> Model:
        """Returns an export that states the sizes at which it was made. A dynamic one keeps its batch."""
        model = self.export(sizes, dynamic)
        fixed = {name: size for name, size in sizes.items() if not (dynamic and self._runs.is_batch(name))}
        for value in model.graph.feeds:
            dims = [substitute(dim, fixed) for dim in self._runs.shapes[value.name]]
            if value.declared:
                spelling = tuple([dim if isinstance(dim, int) else str(dim) for dim in dims])
                value.declared = value.declared._replace(dims=spelling)
        return model


def _inferred(model: Model, shapes: Shapes | None = None) -> InferredModel:
    return InferredModel(model, infer(model, shapes))


def _with_names(model: Model, inputs: list[str], outputs: list[str]) -> Model:
    """Gives the ports the source's names, by position. An exporter may drop an input that nothing reads."""
    feeds, ports = model.graph.feeds, model.graph.ports
    is_named = {value.name for value in feeds} <= set(inputs)
    if len(ports) != len(outputs) or not (is_named or len(feeds) == len(inputs)):
        raise Refusal(
            f"the export has {len(feeds)} inputs and {len(ports)} outputs, "
            f"but the source has {len(inputs)} and {len(outputs)}"
        )
    model.names.update(inputs, outputs)
    if not is_named:
        for value in [*model.graph.initializers, *[x for node in model.graph.walk() for x in node.outputs]]:
            if value.name in inputs:
                value.rename(model.fresh_name(value.name))
        for value, name in zip(feeds, inputs):
            value.rename(name)
    if {port.name for port in ports} != set(outputs):
        for port, name in zip(ports, outputs):
            port.name = name
    model.tidy()
    return model
