"""Tries the ways to a dynamic model, the quickest first, until one equals the source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..builder import place_guards, record_conditions
from ..dims import Dim, Expr, substitute
from ..errors import InvalidModel, Mismatch, Refusal, TooComplex, UsageError
from ..graph import Model
from ..inference import Inference, Inputs, infer
from ..retargeting import Evidence, Freed, ModelSource, resize
from ..retargeting.evidence import spelled
from ..tracing.signature import input_dims
from ..verification import Subject, Verification, check_law
from .sizes import Plan, Ranges, Sizes, SourceRuns, asked_ranges, boundary, meets, range_conditions
from .source import Exporter, Source

_LEAST_UNSEEN = 2
"""At how many sizes that no export had a result must equal the source."""
_FAILURES = (Refusal, InvalidModel, TooComplex)


@dataclass
class Candidate:
    """A dynamic model that has yet to be compared with the source."""

    inference: Inference
    route: str
    seen: Sequence[Sizes]
    """The sizes of the exports that it was made from."""
    freed: Freed | None = None
    notes: list[str] = field(default_factory=list)


class Exported(NamedTuple):
    inference: Inference
    freed: Freed | None
    notes: Sequence[str]
    verification: Verification
    reach: int
    """How many of the sizes that the source was tried at it takes."""


def export(
    source: Source,
    inputs: Inputs | None,
    sizes: Mapping[str, Any] | None,
    progress: Callable[[str], None] | None,
) -> Exported:
    """Returns the first model that equals the source at all sizes, or else the one that takes the most."""
    shapes, example = input_dims(source.examples, inputs)
    if not example:
        raise UsageError(
            "`inputs` names no dim", hint='write it as inputs={"x": ["batch", 3, "height", "width"]}'
        )
    runs = SourceRuns(source, shapes, example, progress or (lambda _: None))
    return _Routes(source, runs, asked_ranges(runs, sizes), set(sizes or ()), progress).best()


class _Routes:
    def __init__(
        self,
        source: Source,
        runs: SourceRuns,
        ranges: Ranges,
        asked: set[str],
        progress: Callable[[str], None] | None,
    ) -> None:
        self._source, self._runs, self._progress = source, runs, progress
        self._say = progress or (lambda _: None)
        first = Plan(runs, ranges)
        first.tests({})
        self._source_conditions = runs.conditions(first.ranges)
        self._plan = Plan(runs, first.ranges, self._source_conditions)
        self._wanted = self._plan.tests({})
        self._guarded = [name for name in ranges if name in asked or not runs.is_batch(name)]
        self._unasked = [name for name in self._guarded if name not in asked]
        self._exports: dict[object, Model] = {}
        self._unable: set[str] = set()
        """The exporters whose last export failed."""
        self._failures: dict[str, Exception] = {}

    def best(self) -> Exported:
        passed: list[Exported] = []
        differing: list[Candidate] = []
        for route, make in self._routes():
            candidate = None
            try:
                candidate = make()
                passed.append(self._compared(candidate, self._plan.ranges))
            except _FAILURES as error:
                self._failures[route] = error
                if candidate is not None and isinstance(error, Mismatch):
                    differing.append(candidate)
            if passed and passed[-1].reach == len(self._wanted):
                return passed[-1]
        for candidate in differing:
            try:
                passed.append(self._within_branch(candidate))
                break
            except _FAILURES:
                continue
        if not passed:
            raise self._refusal()
        return max(passed, key=lambda exported: exported.reach)

    def _routes(self) -> Iterator[tuple[str, Callable[[], Candidate]]]:
        """Yields each route's name, and the function that takes it."""
        for index, exporter in enumerate(self._source.exporters):
            # An export at a batch of 1 may lose the batch axis in a broadcast.
            batch = 2 if exporter.takes_axes else 1
            name = f"{exporter.name}, with dynamic axes" if exporter.takes_axes else exporter.name
            yield name, partial(self._as_it_is, exporter, self._export_sizes(batch, 1)[0])
            if exporter.takes_axes and index == 0 and exporter.name not in self._unable:
                yield (
                    name,
                    partial(self._as_it_is, exporter, self._plan.awkward(1, batch) or self._runs.example),
                )
                for count in 2, 4:
                    yield f"{name}, repaired", partial(self._repaired, exporter, count, dynamic=True)
            for count in 2, 4:
                yield (
                    f"{exporter.name}, at fixed sizes",
                    partial(self._repaired, exporter, count, dynamic=False),
                )

    def _export_sizes(self, batch: int, count: int) -> list[Sizes]:
        """Returns up to `count` sizes. The second is the greatest: a pattern holds as far as it is seen."""
        plan, found = self._plan, list[Sizes]()
        for turn in 0, None, 2, 1, 4, 5:
            sizes = plan.greatest(batch) if turn is None else plan.awkward(turn, batch)
            if sizes and sizes not in found:
                found.append(sizes)
            if len(found) == count:
                break
        return found or [self._runs.example]

    def _export(self, exporter: Exporter, sizes: Sizes, dynamic: bool) -> Model:
        """Returns a copy of an export, with the source's names on its inputs and outputs."""
        dynamic, runs = dynamic and exporter.takes_axes, self._runs
        key = exporter.name, dynamic, *sizes.values()
        if key not in self._exports:
            self._say(f"exporting at {spelled(sizes)}")
            axes = {
                name: {axis: str(dim) for axis, dim in enumerate(shape) if isinstance(dim, Expr)}
                for name, shape in runs.shapes.items()
            }
            self._unable.add(exporter.name)
            model = exporter.export(runs.inputs(sizes), axes if dynamic else {})
            self._unable.remove(exporter.name)
            self._exports[key] = _with_names(model, list(runs.shapes), list(runs.outputs), exporter)
        return self._exports[key].copy()

    def _fixed(self, exporter: Exporter, sizes: Sizes, dynamic: bool) -> Model:
        """Returns an export that states the sizes at which it was made. A dynamic one keeps its batch."""
        model = self._export(exporter, sizes, dynamic)
        fixed = {name: size for name, size in sizes.items() if not (dynamic and self._runs.is_batch(name))}
        for value in model.graph.feeds:
            dims = [substitute(dim, fixed) for dim in self._runs.shapes[value.name]]
            if value.declared:
                value.declared = value.declared._replace(
                    dims=tuple([d if isinstance(d, int) else str(d) for d in dims])
                )
        return model

    def _as_it_is(self, exporter: Exporter, sizes: Sizes) -> Candidate:
        fresh = partial(self._export, exporter, sizes, dynamic=True)
        return self._freed(fresh, [], f"exported by {exporter.name} at {spelled(sizes)}", [sizes])

    def _repaired(self, exporter: Exporter, count: int, dynamic: bool) -> Candidate:
        sizes = self._export_sizes(2 if dynamic else 1, count)
        fresh, *others = [partial(self._fixed, exporter, own, dynamic) for own in sizes]
        references = [_subject(other()) for other in others]
        kind, listed = "dynamic" if dynamic else "static", "; ".join(map(spelled, sizes))
        return self._freed(
            fresh, references, f"freed from {kind} exports by {exporter.name} at {listed}", sizes
        )

    def _freed(
        self, fresh: Callable[[], Model], references: Sequence[Subject], route: str, seen: Sequence[Sizes]
    ) -> Candidate:
        model = fresh()
        asked = {value.name: self._runs.shapes[value.name] for value in model.graph.feeds}
        evidence = Evidence(
            lambda shapes: _subject(fresh(), shapes), references, [], False, False, self._progress
        )
        resized = resize(ModelSource(model, fresh, asked), None, None, evidence)
        return Candidate(
            resized.inference, route, seen, resized.freed, list(resized.freed.notes if resized.freed else ())
        )

    def _compared(self, candidate: Candidate, ranges: Ranges) -> Exported:
        """Guards a copy of the candidate to the sizes that can be checked, and checks it."""
        own = candidate.inference.conditions()
        plan = Plan(self._runs, ranges, [*own, *self._source_conditions])
        tests = plan.tests(_strides(candidate.inference))
        unseen = [sizes for sizes in tests if sizes not in candidate.seen]
        held = [
            name
            for name, (low, high) in self._plan.ranges.items()
            if low < high and len({s[name] for s in tests}) < 2
        ]
        if held or len(unseen) < min(_LEAST_UNSEEN, len(self._wanted) - 1):
            tight = next((c for c in own if not c.symbols.isdisjoint(held or ranges)), None)
            why = f": it needs {tight}  (from {tight.node})" if tight else ""
            raise Refusal(
                f"the export takes too few sizes to be compared{why}", node=tight.node if tight else ""
            )
        graph = candidate.inference.model.graph
        inference = infer(
            candidate.inference.model.copy(), {value.name: value.info.shape for value in graph.feeds}
        )
        checked = range_conditions({name: plan.ranges[name] for name in self._guarded})
        place_guards(inference, [*own, *self._source_conditions, *checked])
        conditions = inference.conditions()
        record_conditions(inference.model, conditions)
        verification = self._check(inference, tests)
        notes = [candidate.route, *candidate.notes]
        notes += [f"{route} would not do: {_first_line(error)}" for route, error in self._failures.items()]
        if self._unasked:
            notes.append(f"`sizes` sets another range for {' and '.join(self._unasked)}")
        reach = sum(meets(conditions, sizes) for sizes in self._wanted)
        return Exported(inference, candidate.freed, notes, verification, reach)

    def _check(self, inference: Inference, tests: Sequence[Sizes]) -> Verification:
        runs, names = self._runs, [value.name for value in inference.model.graph.feeds]
        feeds = [{name: runs.inputs(sizes)[name] for name in names} for sizes in tests]
        answers = {_shapes_of(own): runs.answer(sizes) or {} for own, sizes in zip(feeds, tests)}
        return check_law(
            "equal to the source",
            lambda given: answers[_shapes_of(given)],
            Subject(inference.model, inference),
            feeds=feeds,
            sizes=[],
            against="the source",
            required=True,
            progress=self._progress,
        )

    def _within_branch(self, candidate: Candidate) -> Exported:
        """Returns the candidate held to the side of each Python branch on which it was exported."""
        start, ranges = candidate.seen[0], dict(self._plan.ranges)
        conditions = [*candidate.inference.conditions(), *self._source_conditions]

        def agrees(name: str, size: int) -> bool:
            sizes = self._runs.near({**start, name: size}, self._plan.ranges, conditions)
            try:
                return sizes is not None and self._check(candidate.inference, [sizes]).complete
            except Mismatch:
                return False

        for name, ends in self._plan.ranges.items():
            found = [
                end if agrees(name, end) else boundary(start[name], end, partial(agrees, name))
                for end in ends
            ]
            ranges[name] = found[0], found[1]
            if ranges[name] != ends:
                self._guarded.append(name)
                candidate.notes.append(
                    f"the source takes another path outside {found[0]} <= {name} <= {found[1]}"
                )
        if not meets(range_conditions(ranges), self._runs.example):
            raise Refusal("the export does not hold at the example's size")
        return self._compared(candidate, ranges)

    def _refusal(self) -> Refusal:
        details = [f"{route}: {_first_line(error)}" for route, error in self._failures.items()]
        node = next((own for error in self._failures.values() if (own := getattr(error, "node", ""))), "")
        return Refusal(
            "no export equals the source at other sizes",
            node=node,
            details=details,
            hint="give a narrower range in `sizes`, or a number in `inputs` for each dim that need not vary",
        )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _shapes_of(feeds: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple([feeds[name].shape for name in sorted(feeds)])


def _subject(model: Model, shapes: Any = None) -> Subject:
    return Subject(model, infer(model, shapes))


def _with_names(model: Model, inputs: list[str], outputs: list[str], exporter: Exporter) -> Model:
    """Gives the ports the source's names, by position. An exporter may drop an input that nothing reads."""
    feeds, ports = model.graph.feeds, model.graph.ports
    is_named = {value.name for value in feeds} <= set(inputs)
    if len(ports) != len(outputs) or not (is_named or len(feeds) == len(inputs)):
        raise Refusal(
            f"{exporter.name} gives {len(feeds)} inputs and {len(ports)} outputs, "
            f"but the source has {len(inputs)} and {len(outputs)}"
        )
    if not is_named:
        for value in [*model.graph.initializers, *[x for node in model.graph.walk() for x in node.outputs]]:
            if value.name in inputs:
                value.rename(model.fresh_name(value.name))
        for value, name in zip(feeds, inputs):
            value.rename(name)
    if {port.name for port in ports} != set(outputs):
        for port, name in zip(ports, outputs):
            port.name = name
    model.names.update(inputs, outputs)
    model.tidy()
    return model


def _strides(inference: Inference) -> dict[str, set[int]]:
    """Returns for each input dim the numbers that the model divides it by: its strides and windows."""
    found: dict[str, set[int]] = defaultdict(set)
    shapes = {value.info.shape for node in inference.model.graph.walk() for value in node.outputs}
    pending: list[Dim] = list({dim for shape in shapes for dim in shape or ()})
    while pending:
        dim = pending.pop()
        for atom in [atom for atoms, _ in getattr(dim, "terms", ()) for atom in atoms]:
            pending += atom.args
            if atom.kind == "floor" and isinstance(atom.args[1], int):
                for name in atom.symbols:
                    found[name].add(atom.args[1])
    return found
