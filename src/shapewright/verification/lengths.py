"""Checks at a length that the original cannot take, by laws that the original is first seen to obey."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..dims import symbols_of
from .differences import Pair, Unlike, tolerance_of
from .feeding import matching
from .inputs import LEVELS, Maker
from .invariance import Law, reached
from .judging import against_original
from .ports import Ports
from .records import CannotCheck, Feeds, Outputs, Progress, Samples, Sizes, Subject, Verification, each_sample
from .schedule import Schedule
from .sessions import RunFailure
from .sizes import Space, shape_at
from .trials import Oracle, Recorder, Trial

_MAX_TRIED = 256
_FILLERS = 3


def check_padding(
    original: Subject,
    result: Subject,
    name: str,
    baked: int,
    *,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification | None:
    """The result on a shorter input equals the original on that input padded and masked.

    None if no input acts as a mask along `name`. `complete` tells whether all outputs were covered.
    """
    return _Lengths(original, result, name, baked, sample).check(_Lengths.plan_padding, progress)


def check_prefix(
    original: Subject,
    result: Subject,
    name: str,
    baked: int,
    *,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification | None:
    """The result agrees with the original on a common prefix, below the baked length and beyond it.

    None if the original is not causal along `name`. `complete` tells whether all outputs were covered.
    """
    return _Lengths(original, result, name, baked, sample).check(_Lengths.plan_prefix, progress)


class _Shortened(NamedTuple):
    trial: Trial
    certain: set[int]
    """The outputs that can be compared whatever the added positions hold."""


class _Lengths:
    def __init__(self, original: Subject, result: Subject, name: str, baked: int, sample: Samples) -> None:
        self._ports, self._result, self._name, self._baked = Ports(original, result), result, name, baked
        sample = next(iter(each_sample(sample)), None)
        self._maker, self._tolerance = Maker(result, sample), tolerance_of(original.model)
        self._space, self._schedule = Space(result), Schedule(result)
        both, space = Schedule(original, result), self._ports.space().fixing(1, {name: baked})
        fitting = both.choose(matching(space, 0, original, sample.inputs)) if sample else None
        self._sample = self._ports.for_result(sample.inputs) if sample and fitting else None
        self._full = (fitting or both.choose(space) or [{}, {}])[1]
        self._shorter = self._shorter_sizes() if name in self._full else []
        self._moved = {n for sizes in self._shorter for n in sizes if sizes[n] != self._full[n]}
        self._along = [v for v in result.model.graph.feeds if self._moved & symbols_of(*v.info.shape or ())]
        self._reached = reached(result.model.graph, self._along)

    def check(
        self, planner: Callable[[_Lengths], Callable[[Recorder], None] | None], progress: Progress
    ) -> Verification | None:
        plan = planner(self) if self._shorter else None
        try:
            found = plan and against_original(self._ports.original, self._result, plan, progress)
        except CannotCheck:
            return None
        return found if found and found.checks else None

    def _sizes(self, lengths: range) -> Sizes | None:
        """At the first of `lengths` that the result takes. Another dim moves along only if it must."""
        others = {name: size for name, size in self._full.items() if name != self._name}
        conditions = self._result.inference.facts.conditions.values()
        tied = {name for c in conditions if self._name in c.symbols for name in c.symbols}
        for loose in [set(), *[{name} for name in others if name in tied]]:
            space = self._space.fixing(0, {name: size for name, size in others.items() if name not in loose})
            for length in lengths[:_MAX_TRIED]:
                chosen = self._schedule.choose(space.fixing(0, {self._name: length}))
                if chosen and all(chosen[0][name] - others[name] == length - self._baked for name in loose):
                    return chosen[0]
        return None

    def _shorter_sizes(self) -> list[Sizes]:
        most = self._baked * 3 // 4
        first = self._sizes(range(most, 0, -1)) or self._sizes(range(most + 1, self._baked))
        second = first and self._sizes(range(first[self._name] // 2, 0, -1))
        return [sizes for sizes in (first, second) if sizes]

    def _named(self, *kinds: str) -> list[str]:
        return [name for name, role in self._maker.roles.items() if role.kind in kinds]

    def plan_padding(self) -> Callable[[Recorder], None] | None:
        roles, along = self._maker.roles, {value.name for value in self._along}
        masks = {name: roles[name] for name in self._named("mask") if name in along}
        laws = [Law("equal to the original on a padded, masked input", masks)]
        if masks:
            flipped = {name: role._replace(on=role.off, off=role.on) for name, role in masks.items()}
            laws.append(laws[0]._replace(masks=flipped))
            # Masking its oldest entries stands for a shorter cache only if positions do not count them.
            if set(self._named("position")) - along:
                laws.append(
                    Law("equal to the original with its oldest positions masked", masks, leading=True)
                )
        elif not any(self._moved & symbols_of(*roles[name].limits) for name in self._named("length")):
            return None

        def plan(recorder: Recorder) -> None:
            for law in laws:
                found = (self._shortened(recorder.oracle, law, sizes) for sizes in self._shorter)
                recorder.trials += [shortened.trial for shortened in found if shortened]
                if recorder.trials:
                    return

        return plan

    def plan_prefix(self) -> Callable[[Recorder], None]:
        law = Law("equal to a prefix of the original", {}, causal=True)
        start = self._baked + max(2, min(self._baked // 2, 64))
        longer = self._sizes(range(start, 2 * start + 1)) or self._sizes(range(start - 1, self._baked, -1))

        def plan(recorder: Recorder) -> None:
            found = []
            for sizes in self._shorter:
                if (shortened := self._shortened(recorder.oracle, law, sizes)) is None:
                    return
                found.append(shortened)
            recorder.trials += [shortened.trial for shortened in found]
            if longer:
                recorder.add([self._lengthened(law, longer, set.intersection(*[s.certain for s in found]))])

        return plan

    def _made(self, sizes: Sizes, law: Law, level: int = 0) -> Feeds:
        feeds = self._maker.feeds(sizes, level=level, padded=False)
        return feeds | {name: np.full_like(feeds[name], role.on) for name, role in law.masks.items()}

    def _extended(self, law: Law, short: Feeds, filler: Feeds) -> Feeds:
        # An input that gives the length would act as a mask.
        counts = self._named("length", "total") if law.causal else []
        return law.extended(short, filler) | {name: filler[name] for name in counts}

    def _probes(self, law: Law, sizes: Sizes, level: int) -> tuple[Feeds, list[Feeds]]:
        """A short input, and it at the baked length: with several fillers, and last with other tokens."""
        fixed = self._named("mask", "position")
        tokens = [value.name for value in self._along if value.name not in fixed]
        short, other = self._made(sizes, law, level), self._made(sizes, law, level)
        if self._sample and not level:
            short |= {name: law.cut(self._sample[name], short[name].shape).copy() for name in tokens}
        fillers = [self._made(self._full, law, level) for _ in range(_FILLERS)]
        probes = [self._extended(law, short, filler) for filler in fillers]
        probes.append(self._extended(law, short | {name: other[name] for name in tokens}, fillers[0]))
        return short, [self._ports.for_original(feeds) for feeds in probes]

    def _shortened(self, original: Oracle, law: Law, sizes: Sizes) -> _Shortened | None:
        """A trial of the outputs for which the original obeys the law."""
        for level in LEVELS[:-1]:
            short, probes = self._probes(law, sizes, level)
            try:
                answers = [original(feeds) for feeds in probes]
            except RunFailure:
                continue
            break
        else:
            return None
        shapes, certain, obeyed = {}, set(), False
        for position, index in enumerate(self._ports.outputs):
            value = self._result.model.graph.outputs[index]
            if (shape := shape_at(value.info.shape, sizes)) is None:
                continue
            seen = law.evidence([answer[position] for answer in answers], shape, self._tolerance)
            if seen.ignores_added and (seen.heeds_kept or value not in self._reached):
                shapes[position] = shape
                # A pooled output may have passed by chance, as when it is read at the largest token.
                if shape != answers[0][position].shape or value not in self._reached:
                    certain.add(position)
                # Where positions never meet, a prefix says nothing of the end from which a table is cut.
                obeyed |= seen.heeds_kept and (seen.mixes or not law.causal)

        def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
            for position, shape in shapes.items():
                index = self._ports.outputs[position]
                expected = law.cut(answers[0][position], shape)
                yield Pair(self._result.output_names[index], expected, outputs[index])

        trial = Trial(law.kind, sizes, probes[:1], short, pairs, answers[:1])
        return _Shortened(trial, certain) if obeyed else None

    def _lengthened(self, law: Law, sizes: Sizes, covered: set[int]) -> Trial:
        def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
            for position in sorted(covered):
                index, expected = self._ports.outputs[position], answers[0][position]
                name, actual = self._result.output_names[index], outputs[index]
                if actual.ndim != expected.ndim:
                    raise Unlike(name, f"its rank is {actual.ndim} instead of {expected.ndim}")
                yield Pair(name, expected, law.cut(actual, expected.shape))

        full = self._made(self._full, law)
        feeds = self._extended(law, full, self._made(sizes, law))
        kind = f"equal to the original in its first {self._baked} positions"
        return Trial(kind, sizes, [self._ports.for_original(full)], feeds, pairs)
