"""Tries the routes to a dynamic model, the quickest first, until one equals the source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..builder import place_guards, record_conditions
from ..dims import Condition
from ..errors import InvalidModel, Mismatch, Refusal, TooComplex, UsageError
from ..inference import Inference, Inputs, infer
from ..retargeting import Freed
from ..tracing.signature import input_dims
from ..verification import Verification
from .join import joined
from .plan import Plan, asked_ranges, boundary, strides_of
from .routes import Candidate, Routes
from .runs import Ranges, Sizes, SourceRuns, meets, range_conditions
from .source import Source

_LEAST_UNSEEN = 2
"""At how many sizes that no export had a result must equal the source."""
_MOST_PARTS = 16
"""How many models may be joined into one."""
_FAILURES = (Refusal, InvalidModel, TooComplex)


class Exported(NamedTuple):
    inference: Inference
    freed: Sequence[Freed]
    notes: Sequence[str]
    verification: Verification


class _Passed(NamedTuple):
    """A candidate that equals the source at `tests`, which span `ranges`."""

    candidate: Candidate
    ranges: Ranges
    tests: Sequence[Sizes]
    guarded: Inference
    verification: Verification

    def missed(self, wanted: Sequence[Sizes]) -> int:
        conditions = [*self.guarded.conditions(), *range_conditions(self.ranges)]
        return sum(not meets(conditions, sizes) for sizes in wanted)


def export(
    source: Source,
    inputs: Inputs | None,
    sizes: Mapping[str, Any] | None,
    progress: Callable[[str], None] | None,
) -> Exported:
    """Returns the first model that equals the source at all sizes, or else the one that takes the most."""
    shapes, example = input_dims(source.examples, inputs)
    if not example:
        hint = 'write it as inputs={"x": ["batch", 3, "height", "width"]}'
        raise UsageError("`inputs` names no dim", hint=hint)
    runs = SourceRuns(source, shapes, example, progress or (lambda _: None))
    first = Plan(runs, asked_ranges(runs, sizes))
    first.tests({})
    plan = Plan(runs, first.ranges, runs.conditions(first.ranges))
    limited = [name for name in example if name in (sizes or ()) or not runs.is_batch(name)]
    failures: dict[str, Exception] = {}
    passed, wanted = list[_Passed](), plan.tests({})
    for exporter in source.exporters:
        passed += _Search(Routes(exporter, runs), runs, plan, limited, failures).results()
        if passed and not passed[-1].missed(wanted):
            break
    reasons = {route: str(error).partition("\n")[0] for route, error in failures.items()}
    usable = [own for own in passed if meets(range_conditions(own.ranges), example)]
    if not usable:
        raise Refusal(
            "no export equals the source at other sizes",
            node=next((node for error in failures.values() if (node := getattr(error, "node", ""))), ""),
            details=[f"{route}: {reason}" for route, reason in reasons.items()],
            hint="give a narrower range in `sizes`, or a number in `inputs` for each dim that need not vary",
        )
    best = min(usable, key=lambda own: own.missed(wanted))
    notes = [*best.candidate.notes, *[f"{route} would not do: {reason}" for route, reason in reasons.items()]]
    if unasked := [name for name in limited if name not in (sizes or ())]:
        notes.append(f"`sizes` sets another range for {' and '.join(unasked)}")
    return Exported(best.guarded, best.candidate.freed, notes, best.verification)


class _Search:
    """Looks for a model from one exporter that equals the source throughout the ranges of `plan`."""

    def __init__(
        self,
        routes: Routes,
        runs: SourceRuns,
        plan: Plan,
        limited: Sequence[str],
        failures: dict[str, Exception],
    ) -> None:
        self._routes, self._runs, self._plan = routes, runs, plan
        self._limited, self._failures = limited, failures
        self._faithful: dict[bool, bool] = {}
        self._parts = 1

    def results(self) -> list[_Passed]:
        """Returns the models that passed. If one takes every size, it is the last."""
        found = self._single(self._plan)
        if not found or found[-1].missed(self._plan.tests({})):
            with suppress(*_FAILURES):
                candidate, tests = self._in_parts(self._plan, found)
                found.append(self._compared(candidate, self._plan, tests))
        return found

    def _single(self, plan: Plan) -> list[_Passed]:
        """Returns the models of one graph that passed, on all of the ranges or on a part of them."""
        found, differing, wanted = list[_Passed](), list[Candidate](), plan.tests({})
        for route, make in self._candidates(plan):
            candidate = None
            try:
                candidate = make()
                found.append(self._compared(candidate, plan))
            except _FAILURES as error:
                if plan is self._plan:
                    self._failures[route] = error
                if candidate is not None and isinstance(error, Mismatch):
                    differing.append(candidate)
            if found and not found[-1].missed(wanted):
                return found
        for candidate in differing:
            with suppress(*_FAILURES):
                return [*found, self._within_branch(candidate, plan)]
        return found

    def _candidates(self, plan: Plan) -> Iterator[tuple[str, Callable[[], Candidate]]]:
        """Yields each route's name, and the function that takes it."""
        routes, exporter = self._routes, self._routes.exporter
        name = f"{exporter.name}, with dynamic axes" if exporter.takes_axes else exporter.name
        # An export at a batch of 1 may lose the batch axis in a broadcast.
        batch = 2 if exporter.takes_axes else 1
        first, second = [plan.awkward(turn, batch) or plan.centre for turn in (0, 3)]
        if self._faithful.get(True, True):
            yield name, partial(routes.as_it_is, first)
        if exporter.takes_axes and self._is_faithful(plan, name, dynamic=True):
            yield name, partial(routes.as_it_is, second)
            for count in 2, 4:
                yield f"{name}, repaired", partial(self._repaired, plan, count, dynamic=True)
        name = f"{exporter.name}, at fixed sizes"
        if self._is_faithful(plan, name, dynamic=False):
            for count in 2, 4:
                yield name, partial(self._repaired, plan, count, dynamic=False)

    def _repaired(self, plan: Plan, count: int, dynamic: bool) -> Candidate:
        return self._routes.repaired(self._export_sizes(plan, count, dynamic), dynamic)

    def _export_sizes(self, plan: Plan, count: int, dynamic: bool) -> list[Sizes]:
        """Returns up to `count` sizes at which the exporter works. Raises its error if there are none."""
        batch, failure = 2 if dynamic else 1, Refusal("the source takes no size in the range")
        found: list[Sizes] = []
        for rounded in [False] if dynamic else [False, True]:
            for sizes in plan.export_sizes(batch, rounded):
                try:
                    self._routes.export(sizes, dynamic)
                except Refusal as error:
                    failure = error
                    if not found:
                        break
                    continue
                if sizes not in found:
                    found.append(sizes)
                if len(found) == count:
                    return found
        if not found:
            raise failure
        return found

    def _is_faithful(self, plan: Plan, route: str, dynamic: bool) -> bool:
        """Returns whether an export equals the source at its own size. If not, no repair can help."""
        if dynamic not in self._faithful:
            try:
                (sizes,) = self._export_sizes(plan, 1, dynamic)
                self._runs.check(self._routes.unedited(sizes, dynamic), [sizes])
                self._faithful[dynamic] = True
            except _FAILURES as error:
                self._faithful[dynamic], self._failures[route] = False, error
        return self._faithful[dynamic]

    def _compared(self, candidate: Candidate, within: Plan, more: Sequence[Sizes] = ()) -> _Passed:
        """Guards a copy of the candidate to the sizes that can be checked. Checks it there and at `more`."""
        own = candidate.inference.conditions()
        plan = Plan(self._runs, within.ranges, [*own, *within.conditions])
        tests = plan.tests(strides_of(candidate.inference))
        tests += [sizes for sizes in more if sizes not in tests]
        _require_enough(candidate, own, tests, within)
        model = candidate.inference.model.copy()
        guarded = infer(model, {value.name: value.info.shape for value in model.graph.feeds})
        limits = {
            name: ends
            for name, ends in plan.ranges.items()
            if name in self._limited or ends != self._plan.ranges[name]
        }
        place_guards(guarded, [*own, *within.conditions, *range_conditions(limits)])
        record_conditions(model, guarded.conditions())
        return _Passed(candidate, plan.ranges, tests, guarded, self._runs.check(guarded, tests))

    def _within_branch(self, candidate: Candidate, plan: Plan) -> _Passed:
        """Returns the candidate held to the side of each Python branch on which it was exported."""
        start, ranges, notes = candidate.seen[0], dict(plan.ranges), list(candidate.notes)
        conditions = [*candidate.inference.conditions(), *plan.conditions]
        verdicts: dict[tuple[int, ...], bool] = {}

        def agrees(name: str, size: int) -> bool:
            sizes = self._runs.near({**start, name: size}, plan.ranges, conditions) or start
            key = tuple(sizes.values())
            if key not in verdicts:
                verdicts[key] = False
                with suppress(Mismatch):
                    verdicts[key] = self._runs.check(candidate.inference, [sizes]).complete
            return verdicts[key]

        for name, ends in plan.ranges.items():
            low, high = [
                end if agrees(name, end) else boundary(start[name], end, partial(agrees, name))
                for end in ends
            ]
            ranges[name] = low, high
            if (low, high) != ends:
                notes.append(f"the source takes another path outside {low} <= {name} <= {high}")
        if ranges == plan.ranges:
            raise Refusal("the export differs from the source at sizes that no boundary divides")
        return self._compared(candidate._replace(notes=notes), Plan(self._runs, ranges, plan.conditions))

    def _in_parts(self, plan: Plan, found: Sequence[_Passed] | None = None) -> tuple[Candidate, list[Sizes]]:
        """Returns one model for each part of the ranges, joined by Ifs, and sizes that test each part."""
        few = plan.all_sizes(_MOST_PARTS)
        if few and len(few) == 1 and self._is_faithful(plan, self._routes.exporter.name, dynamic=False):
            return self._routes.for_one_length(few[0]), few
        if few:
            name = next((name for name in plan.ranges if few[0][name] != few[-1][name]), "")
            if not name:
                raise Refusal("no static export equals the source")
            sizes = sorted({own[name] for own in few})
            return self._split(plan, name, sizes[(len(sizes) - 1) // 2], [None, None])
        found = self._single(plan) if found is None else found
        # Only a part that takes all sizes between its ends can be told from the others by a boundary.
        whole = [
            own for own in found if not own.missed(Plan(self._runs, own.ranges, plan.conditions).tests({}))
        ]
        if not whole:
            raise Refusal("no export equals the source on a part of the range")
        return self._around(plan, min(whole, key=lambda own: own.missed(plan.tests({}))))

    def _around(self, plan: Plan, part: _Passed) -> tuple[Candidate, list[Sizes]]:
        """Returns `part`, joined with models for whatever lies outside its ranges."""
        for name, (low, high) in part.ranges.items():
            if low > plan.ranges[name][0]:
                return self._split(plan, name, low - 1, [None, part])
            if high < plan.ranges[name][1]:
                return self._split(plan, name, high, [part, None])
        return part.candidate, list(part.tests)

    def _split(
        self, plan: Plan, name: str, limit: int, known: Sequence[_Passed | None]
    ) -> tuple[Candidate, list[Sizes]]:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Refusal("the source takes too many paths")
        (low, high), sides = plan.ranges[name], []
        for ends, part in zip([(low, limit), (limit + 1, high)], known):
            half = Plan(self._runs, {**plan.ranges, name: ends}, plan.conditions)
            sides.append(self._in_parts(half) if part is None else self._around(half, part))
        (below, first), (above, second) = sides
        inference = joined(name, limit, below.inference.model, above.inference.model, self._runs.shapes)
        notes = [f"an If chooses between two graphs by {name} <= {limit}", *below.notes, *above.notes]
        both = Candidate(inference, (), list(dict.fromkeys(notes)), [*below.freed, *above.freed])
        return both, first + second


def _require_enough(
    candidate: Candidate, conditions: Sequence[Condition], tests: Sequence[Sizes], plan: Plan
) -> None:
    """Refuses a candidate that holds a dim at one size, or that takes too few sizes which no export had."""
    unseen = [sizes for sizes in tests if sizes not in candidate.seen]
    held = [
        name
        for name, (low, high) in plan.ranges.items()
        if low < high and len({own[name] for own in tests}) < 2
    ]
    if held or len(unseen) < min(_LEAST_UNSEEN, len(plan.tests({}))):
        tight = next(
            (own for own in reversed(conditions) if not own.symbols.isdisjoint(held or plan.ranges)), None
        )
        why = f": it needs {tight}  (from {tight.node})" if tight else ""
        raise Refusal(f"the export takes too few sizes to be compared{why}", node=tight.node if tight else "")
