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
from .budget import Budget, OutOfTime
from .join import joined
from .plan import Plan, asked_ranges, boundary, strides_of
from .routes import Candidate, Routes
from .runs import Ranges, Sizes, SourceRuns, meets, range_conditions
from .source import Source

_LEAST_UNSEEN = 2
"""At how many sizes that no export had a result must equal the source."""
_MOST_EXPORTS = 6
"""How many exports one repair may draw on."""
_FEW_SIZES = 4
_MOST_PARTS = 16
"""How many models may be joined into one."""
_FAILURES = (Refusal, InvalidModel, TooComplex)


_Joined = tuple[Candidate, list[Sizes]]
"""A model, and the sizes that test each of its parts."""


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

    def missed(self, wanted: Sequence[Sizes]) -> list[Sizes]:
        conditions = [*self.guarded.conditions(), *range_conditions(self.ranges)]
        return [sizes for sizes in wanted if not meets(conditions, sizes)]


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
    budget = Budget()
    passed, wanted = list[_Passed](), plan.tests({})
    for exporter in source.exporters:
        passed += _Search(Routes(exporter, runs, budget), runs, plan, limited, failures).results()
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
    best = min(usable, key=lambda own: len(own.missed(wanted)))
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
        for index, (route, make) in enumerate(self._candidates(plan, found)):
            candidate = None
            try:
                candidate = make()
                found.append(self._compared(candidate, plan))
            except _FAILURES as error:
                if plan is self._plan and not (isinstance(error, OutOfTime) and route in self._failures):
                    self._failures[route] = error
                if (
                    candidate is not None
                    and isinstance(error, Mismatch)
                    and self._is_mostly_right(candidate, plan)
                ):
                    differing.append(candidate)
            if found and not found[-1].missed(wanted):
                return found
            # The second trace may have the more general path. After it, no repair mends a Python branch.
            if index and (part := self._first_branch(differing, plan)):
                return [*found, part]
        part = self._first_branch(differing, plan)
        return [*found, part] if part else found

    def _is_mostly_right(self, candidate: Candidate, plan: Plan) -> bool:
        """Returns whether it equals the source at some new size, as it would not with a baked number."""
        near = (plan.awkward(turn, 1) for turn in (6, 7))
        return any(sizes and sizes not in candidate.seen and self._agrees(candidate, sizes) for sizes in near)

    def _agrees(self, candidate: Candidate, sizes: Sizes) -> bool:
        try:
            return self._runs.check(candidate.inference, [sizes]).complete
        except Refusal:  # it differs, or cannot be run
            return False

    def _first_branch(self, differing: list[Candidate], plan: Plan) -> _Passed | None:
        """Returns the first of `differing` that is right on one side of a boundary, and uses them up."""
        while differing:
            with suppress(*_FAILURES):
                part = self._within_branch(differing.pop(0), plan)
                if self._is_branch(part, plan):
                    return part
        return None

    def _candidates(
        self, plan: Plan, passed: Sequence[_Passed]
    ) -> Iterator[tuple[str, Callable[[], Candidate]]]:
        """Yields each route's name, and the function that takes it. `passed` grows meanwhile."""
        routes, exporter = self._routes, self._routes.exporter
        name = f"{exporter.name}, with dynamic axes" if exporter.takes_axes else exporter.name
        # An export at a batch of 1 may lose the batch axis in a broadcast.
        batch = 2 if exporter.takes_axes else 1
        first, second = [plan.awkward(turn, batch) or plan.centre for turn in (0, 3)]
        if self._faithful.get(True, True):
            yield name, partial(routes.as_it_is, first)
        if plan.all_sizes(_FEW_SIZES):
            return  # a repair would take as many exports as there are sizes
        if exporter.takes_axes and exporter.is_quick and self._is_faithful(plan, name, dynamic=True):
            yield name, partial(routes.as_it_is, second)
            yield from ((f"{name}, repaired", make) for make in self._repairs(plan, passed, dynamic=True))
        name = f"{exporter.name}, at fixed sizes"
        if self._is_faithful(plan, name, dynamic=False):
            yield from ((name, make) for make in self._repairs(plan, passed, dynamic=False))

    def _repairs(
        self, plan: Plan, passed: Sequence[_Passed], dynamic: bool
    ) -> Iterator[Callable[[], Candidate]]:
        """Yields repairs from ever more exports. If one leaves sizes out, the next has an export there."""
        sizes: list[Sizes] = []
        while len(sizes) < _MOST_EXPORTS:
            more: list[Sizes] = []
            if passed and passed[-1].candidate.seen == sizes:
                batches = {name: size for name, size in sizes[0].items() if self._runs.is_batch(name)}
                telling = passed[-1].missed(plan.tests({}))[-1] | batches
                if telling not in sizes and self._routes.can_export(telling, dynamic):
                    more = [telling]
            if not more and len(sizes) < 4:
                with suppress(Refusal):
                    more = [
                        own
                        for own in self._export_sizes(plan, 4 if sizes else 2, dynamic)
                        if own not in sizes
                    ]
            if not more:
                return
            sizes = [*sizes, *more]
            yield partial(self._routes.repaired, sizes, dynamic)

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
                verdicts[key] = self._agrees(candidate, sizes)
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

    def _in_parts(self, plan: Plan, found: Sequence[_Passed] | None = None) -> _Joined:
        """Returns one model for each part of the ranges, joined by Ifs."""
        few = plan.all_sizes(_MOST_PARTS)
        if found is None:
            found = [] if few and len(few) <= _LEAST_UNSEEN else self._single(plan)
        whole = [own for own in found if self._is_branch(own, plan)]
        if whole:
            return self._around(plan, min(whole, key=lambda own: len(own.missed(plan.tests({})))))
        if not few or not self._is_faithful(plan, self._routes.exporter.name, dynamic=False):
            raise Refusal("no export equals the source on a part of the range")
        return self._each(few)

    def _each(self, sizes: Sequence[Sizes]) -> _Joined:
        """Returns a static export for each of `sizes`, joined by Ifs."""
        name = next((name for name in sizes[0] if any(own[name] != sizes[0][name] for own in sizes)), None)
        if name is None:
            return self._routes.for_one_length(sizes[0]), list(sizes)
        values = sorted({own[name] for own in sizes})
        limit = values[(len(values) - 1) // 2]
        below, above = (
            [own for own in sizes if own[name] <= limit],
            [own for own in sizes if own[name] > limit],
        )
        return self._joined(name, limit, self._each(below), self._each(above))

    def _is_branch(self, part: _Passed, plan: Plan) -> bool:
        """Returns whether `part` takes all sizes between its ends, and is more than one step of a stair."""
        for name, (low, high) in plan.ranges.items():
            if 4 * (part.ranges[name][1] - part.ranges[name][0]) < high - low:
                return False
        return not part.missed(Plan(self._runs, part.ranges, plan.conditions).tests({}))

    def _around(self, plan: Plan, part: _Passed) -> _Joined:
        """Returns `part`, joined with models for whatever lies outside its ranges."""
        for name, (low, high) in plan.ranges.items():
            start, end = part.ranges[name]
            if (start, end) == (low, high):
                continue
            limit = start - 1 if start > low else end
            below, above = [
                Plan(self._runs, {**plan.ranges, name: ends}, plan.conditions)
                for ends in ((low, limit), (limit + 1, high))
            ]
            if start > low:
                return self._joined(name, limit, self._in_parts(below), self._around(above, part))
            return self._joined(name, limit, self._around(below, part), self._in_parts(above))
        return part.candidate, list(part.tests)

    def _joined(self, name: str, limit: int, first: _Joined, second: _Joined) -> _Joined:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Refusal("the source takes too many paths")
        below, above = first[0], second[0]
        inference = joined(name, limit, below.inference.model, above.inference.model, self._runs.shapes)
        notes = [f"an If chooses between two graphs by {name} <= {limit}", *below.notes, *above.notes]
        both = Candidate(inference, (), list(dict.fromkeys(notes)), [*below.freed, *above.freed])
        return both, first[1] + second[1]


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
