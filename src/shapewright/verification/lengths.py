"""Checks at a length that the original cannot take, by laws that the original is first seen to obey."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ..dims import Expr, symbols_of
from ..graph import Array, Value
from .differences import Difference, Pair, Unlike, is_telling, tolerance_of
from .feeding import matching
from .inputs import LEVELS, Maker
from .ports import Ports
from .records import CannotCheck, Feeds, Outputs, Progress, Sizes, Subject, Verification
from .roles import Role
from .samples import Sample
from .schedule import Schedule
from .sessions import RunFailure
from .sizes import Space, shape_at
from .trials import Oracle, Recorder, Trial, against_original

_STRICTER = 20  # masking is exact, so even a faint dependence counts
_MAX_TRIED = 256


def check_padding(
    original: Subject,
    result: Subject,
    name: str,
    baked: int,
    *,
    sample: Sample | None = None,
    progress: Progress = None,
) -> Verification | None:
    """The result on a shorter input equals the original on that input padded and masked.

    None if no input acts as a mask along `name`. `complete` tells whether all outputs were covered.
    """
    return _checked(original, result, name, baked, sample, progress, _Lengths.padding_plan)


def check_prefix(
    original: Subject,
    result: Subject,
    name: str,
    baked: int,
    *,
    sample: Sample | None = None,
    progress: Progress = None,
) -> Verification | None:
    """The result agrees with the original on a common prefix, below the baked length and beyond it.

    None if the original is not causal along `name`. `complete` tells whether all outputs were covered.
    """
    return _checked(original, result, name, baked, sample, progress, _Lengths.prefix_plan)


Plan = Callable[[Recorder], None]


def _checked(
    original: Subject,
    result: Subject,
    name: str,
    baked: int,
    sample: Sample | None,
    progress: Progress,
    planner: Callable[[_Lengths], Plan | None],
) -> Verification | None:
    try:
        plan = planner(_Lengths(original, result, name, baked, sample))
        verification = plan and against_original(original, result, plan, progress)
    except CannotCheck:
        return None
    return verification if verification and verification.checks else None


class _Law(NamedTuple):
    """How a short input is laid into a longer one."""

    kind: str
    masks: Mapping[str, Role]
    """Those that hide the added positions."""
    leading: bool = False
    """Whether the added positions come first."""

    def kept(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(-size, None) if self.leading and size else slice(size) for size in shape)

    def cut(self, array: Array, shape: tuple[int, ...]) -> Array:
        return np.asarray(array[self.kept(shape)])


class _Lengths:
    def __init__(
        self, original: Subject, result: Subject, name: str, baked: int, sample: Sample | None
    ) -> None:
        self._ports, self._result, self._name, self._baked = Ports(original, result), result, name, baked
        self._maker = Maker(result, sample.inputs if sample else None)
        self._tolerance = tolerance_of(original.model) / _STRICTER
        space = self._ports.space().fixing(1, {name: baked})
        schedule = Schedule(original, result)
        fitting = sample and schedule.choose(matching(space, 0, original, sample.inputs))
        self._sample = sample.inputs if sample and fitting else None
        chosen = fitting or schedule.choose(space)
        if chosen is None or name not in chosen[1]:
            raise CannotCheck
        self._full = chosen[1]
        self._space, self._schedule = Space(result), Schedule(result)
        self._along = [v for v in result.model.graph.feeds if name in symbols_of(*v.info.shape or ())]

    def _sizes(self, lengths: range) -> Sizes | None:
        """At the first of `lengths` that the result takes. Other dims move only if they must."""
        others = {name: size for name, size in self._full.items() if name != self._name}
        conditions = self._result.inference.facts.conditions.values()
        tied = {name for c in conditions if self._name in c.symbols for name in c.symbols}
        for loose in [set(), *[{name} for name in others if name in tied]]:
            space = self._space.fixing(0, {name: size for name, size in others.items() if name not in loose})
            for length in lengths[:_MAX_TRIED]:
                chosen = self._schedule.choose(space.fixing(0, {self._name: length}))
                if chosen and all((chosen[0][n] - others[n]) * (length - self._baked) >= 0 for n in loose):
                    return chosen[0]
        return None

    def _shorter(self) -> list[Sizes]:
        most = self._baked * 3 // 4
        first = self._sizes(range(most, 0, -1)) or self._sizes(range(most + 1, self._baked))
        second = first and self._sizes(range(first[self._name] // 2, 0, -1))
        return [sizes for sizes in (first, second) if sizes]

    def padding_plan(self) -> Plan | None:
        roles = self._maker.roles
        masks = {value.name: roles[value.name] for value in self._along if roles[value.name].kind == "mask"}
        counted = any(r.kind == "length" and self._name in symbols_of(*r.limits) for r in roles.values())
        if not masks and not counted:
            return None
        flipped = {name: role._replace(on=role.off, off=role.on) for name, role in masks.items()}
        laws = [_Law("equal to the original on a padded, masked input", m) for m in (masks, flipped)]
        if self._is_cache(masks):
            laws.append(_Law("equal to the original with its oldest positions masked", masks, leading=True))
        shorter = self._shorter()

        def plan(recorder: Recorder) -> None:
            for law in laws if masks else laws[:1]:
                recorder.trials += filter(None, (self._shortened(recorder.oracle, law, s) for s in shorter))
                if recorder.trials:
                    return

        return plan if shorter else None

    def _is_cache(self, masks: Mapping[str, Role]) -> bool:
        """Masking the oldest entries stands for a shorter cache only if positions do not count them."""
        shapes = self._result.shapes
        dims = [dim for name in masks for dim in shapes[name] or () if self._name in symbols_of(dim)]
        alone = {dim for value in self._along if value.name not in masks for dim in value.info.dims}
        spans_more = any(isinstance(dim, Expr) and dim not in alone for dim in dims) or len(self._full) > 1
        positions = [name for name, role in self._maker.roles.items() if role.kind == "position"]
        return spans_more and any(self._name not in symbols_of(*shapes[name] or ()) for name in positions)

    def prefix_plan(self) -> Plan | None:
        law, shorter = _Law("equal to a prefix of the original", {}), self._shorter()
        start = self._baked + max(2, min(self._baked // 2, 64))
        longer = self._sizes(range(start, 2 * start + 1)) or self._sizes(range(start - 1, self._baked, -1))
        # With no shorter size to take, the original is still tested on one.
        probes = shorter or [self._full | {self._name: self._baked // 2}]

        def plan(recorder: Recorder) -> None:
            covered: list[set[int]] = []
            for sizes in probes if self._baked > 1 else ():
                trial = self._shortened(recorder.oracle, law, sizes, covered)
                if trial is None:
                    recorder.trials.clear()
                    return
                recorder.trials += [trial] * bool(shorter)
            if longer and covered:
                recorder.add([self._lengthened(law, longer, set.intersection(*covered))])

        return plan if shorter or longer else None

    def _made(self, sizes: Sizes, law: _Law, level: int = 0) -> Feeds:
        feeds = self._maker.feeds(sizes, level=level, padded=False)
        return feeds | {name: np.full_like(feeds[name], role.on) for name, role in law.masks.items()}

    def _extended(self, short: Feeds, filler: Feeds, law: _Law) -> Feeds:
        """`short` at the sizes of `filler`, which supplies the added positions."""
        feeds = dict(short)
        for name, array in short.items():
            if isinstance(array, np.ndarray) and array.shape != filler[name].shape:
                feeds[name] = filler[name].copy()
                if name in law.masks:
                    feeds[name][...] = law.masks[name].off
                feeds[name][law.kept(array.shape)] = array
        return feeds

    def _for_original(self, feeds: Feeds) -> Feeds:
        return {a.name: feeds[b.name] for a, b in self._ports.inputs}

    def _shortened(
        self, original: Oracle, law: _Law, sizes: Sizes, covered: list[set[int]] | None = None
    ) -> Trial | None:
        """A trial of the outputs for which the original obeys the law; they are added to `covered`."""
        for level in LEVELS[:-1]:
            short, other = self._made(sizes, law, level), self._made(sizes, law, level)
            fillers = [self._made(self._full, law, level) for _ in range(3)]
            tokens = [
                v.name for v in self._along if self._maker.roles[v.name].kind not in ("mask", "position")
            ]
            if self._sample and not level:
                real = self._ports.renamed(self._sample)
                short |= {name: law.cut(real[name], short[name].shape).copy() for name in tokens}
            if not law.masks and law.kind.endswith("original"):  # lengths must not act as masks here
                counts = [n for n, role in self._maker.roles.items() if role.kind in ("length", "total")]
            else:
                counts = []
            inputs = [self._extended(short, filler, law) for filler in fillers]
            inputs.append(self._extended(short | {name: other[name] for name in tokens}, fillers[0], law))
            asked = [self._for_original(feeds | {n: fillers[0][n] for n in counts}) for feeds in inputs]
            try:
                answers = [original(feeds) for feeds in asked]
            except RunFailure:
                continue
            shapes = self._obeying(law, sizes, answers, causal=covered is not None)
            if not shapes:
                return None
            if covered is not None:
                covered.append(set(shapes))
            pairs = partial(self._pairs, law, shapes)
            return Trial(law.kind, sizes, asked[:1], short, pairs, answers[:1])
        return None

    def _obeying(
        self, law: _Law, sizes: Sizes, answers: list[Outputs], causal: bool
    ) -> dict[int, tuple[int, ...]]:
        """The outputs, with their short shapes, that ignore the added positions and heed the kept ones."""
        outputs, reached = self._result.model.graph.outputs, _reached(self._result, self._along)
        shapes, shown = {}, False
        for position, index in enumerate(self._ports.outputs):
            base, *refilled, changed = (answer[position] for answer in answers)
            shape = shape_at(outputs[index].info.shape, sizes)
            if shape is None or not isinstance(base, np.ndarray) or base.ndim != len(shape):
                continue
            kept = law.cut(base, shape)
            if kept.shape != shape or not all(self._same(kept, law.cut(a, shape)) for a in refilled):
                continue
            heeds = is_telling(kept) and not self._same(kept, law.cut(changed, shape))
            if heeds or outputs[index] not in reached:
                shapes[position] = shape
            # Where positions never meet, a prefix says nothing of how a table should be cut.
            shown |= heeds and (not causal or self._carries_on(law, base, changed, shape))
        return shapes if shown else {}

    def _carries_on(self, law: _Law, base: Array, changed: Array, shape: tuple[int, ...]) -> bool:
        if base.shape != changed.shape:
            return False
        later = changed.copy()
        later[law.kept(shape)] = base[law.kept(shape)]
        return not self._same(base, later)

    def _same(self, a: Array, b: Array) -> bool:
        return a.shape == b.shape and Difference(Pair("", a, b), self._tolerance).within()

    def _pairs(
        self, law: _Law, shapes: dict[int, tuple[int, ...]], answers: list[Outputs], outputs: Outputs
    ) -> Iterator[Pair]:
        for position, shape in shapes.items():
            index = self._ports.outputs[position]
            yield Pair(self._result.output_names[index], law.cut(answers[0][position], shape), outputs[index])

    def _lengthened(self, law: _Law, sizes: Sizes, covered: set[int]) -> Trial:
        def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
            for position in sorted(covered):
                index, expected = self._ports.outputs[position], answers[0][position]
                name, actual = self._result.output_names[index], outputs[index]
                if actual.ndim != expected.ndim:
                    raise Unlike(name, f"its rank is {actual.ndim} instead of {expected.ndim}")
                yield Pair(name, expected, law.cut(actual, expected.shape))

        long, full = self._made(sizes, law), self._made(self._full, law)
        counts = {n: long[n] for n, role in self._maker.roles.items() if role.kind in ("length", "total")}
        feeds = self._extended(full, long, law) | counts
        return Trial("a prefix of it equal to the original", sizes, [self._for_original(full)], feeds, pairs)


def _reached(subject: Subject, inputs: list[Value]) -> set[Value]:
    """The values that depend on `inputs`."""
    reached = set(inputs)
    for node in subject.model.graph.nodes:
        captured = [value for graph in node.graphs.values() for value in graph.captures()]
        if not reached.isdisjoint([*node.inputs, *captured]):
            reached.update(node.outputs)
    return reached
