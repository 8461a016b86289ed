"""Checks at a length that the original cannot take.

They rely on what the original is first seen to obey: that padded or later positions do not matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..dims import symbols_of
from ..graph import Array, downstream
from ..inference.input_roles import InputRole
from .differences import Difference, Pair, ShapeDiffers, has_values, tolerance_of
from .inputs import EVER_TAMER, PLAIN, InputGenerator, Style
from .limits import RunFailure
from .ports import Ports
from .records import (
    CannotCheck,
    Feeds,
    InferredModel,
    Oracle,
    Outputs,
    Progress,
    Samples,
    Sizes,
    Verification,
    each_sample,
)
from .samples import matching
from .schedule import Schedule
from .sizes import ValidSizes, shape_at
from .trials import Recorder, Trial
from .verdict import compare

_STRICTER = 20  # masking is exact, so even a faint dependence counts
_MAX_TRIED = 256
_FILLERS = 3


def check_padding(
    original: InferredModel,
    result: InferredModel,
    name: str,
    baked: int,
    *,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification | None:
    """Checks the result on a shorter input against the original on that input padded and masked.

    None if no input acts as a mask along `name`. `complete` tells whether all outputs were covered.
    """
    return _Lengths(original, result, name, baked, sample).check(_Lengths.plan_padding, progress)


def check_prefix(
    original: InferredModel,
    result: InferredModel,
    name: str,
    baked: int,
    *,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification | None:
    """Checks the result against the original on a common prefix, below the baked length and beyond it.

    None if the original is not causal along `name`. `complete` tells whether all outputs were covered.
    """
    return _Lengths(original, result, name, baked, sample).check(_Lengths.plan_prefix, progress)


class _Invariance(NamedTuple):
    """How a short input lies in a longer one whose added positions should not matter."""

    kind: str
    masks: Mapping[str, InputRole]
    """The inputs that hide the added positions."""
    leading: bool = False
    """Whether the added positions come first."""
    causal: bool = False
    """Whether the model hides them by itself."""

    def _kept(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(-size, None) if self.leading and size else slice(size) for size in shape)

    def cut(self, array: Array, shape: tuple[int, ...]) -> Array:
        return np.asarray(array[self._kept(shape)])

    def extended(self, short: Feeds, filler: Feeds) -> Feeds:
        """Returns `short` at the sizes of `filler`, which supplies the added positions."""
        feeds = dict(short)
        for name, array in short.items():
            if isinstance(array, np.ndarray) and array.shape != filler[name].shape:
                feeds[name] = filler[name].copy()
                if name in self.masks:
                    feeds[name][...] = self.masks[name].off
                feeds[name][self._kept(array.shape)] = array
        return feeds

    def response(self, runs: list[Any], shape: tuple[int, ...], tolerance: float) -> _Response:
        """`runs` are one output: as it is, with other added positions, and last with other kept ones."""

        def same(a: Array, b: Array) -> bool:
            return a.shape == b.shape and Difference(Pair("", a, b), tolerance / _STRICTER).within()

        if not all(isinstance(run, np.ndarray) and run.shape == runs[0].shape for run in runs):
            return _Response()
        base, *refilled, changed = runs
        if base.ndim != len(shape) or (kept := self.cut(base, shape)).shape != shape:
            return _Response()
        rest = changed.copy()
        rest[self._kept(shape)] = kept
        return _Response(
            ignores_added=all(same(kept, self.cut(run, shape)) for run in refilled),
            heeds_kept=has_values(kept) and not same(kept, self.cut(changed, shape)),
            mixes=not same(base, rest),
        )


class _Response(NamedTuple):
    """How one output of the original responds to changes of the input."""

    ignores_added: bool = False
    heeds_kept: bool = False
    mixes: bool = False
    """Whether the kept positions of the input reach the added positions of the output."""


class _Shortened(NamedTuple):
    trial: Trial
    certain: set[int]
    """The outputs that can be compared whatever the added positions hold."""


class _Lengths:
    def __init__(
        self, original: InferredModel, result: InferredModel, name: str, baked: int, sample: Samples
    ) -> None:
        self._ports, self._result, self._name, self._baked = Ports(original, result), result, name, baked
        sample = next(iter(each_sample(sample)), None)
        self._generator, self._tolerance = InputGenerator(result, sample), tolerance_of(original.model)
        self._space, self._schedule = ValidSizes.of(result), Schedule(self._generator, result)
        both, space = (
            Schedule(self._generator, original, result),
            self._ports.space().fixing(1, {name: baked}),
        )
        fitting = both.choose(matching(space, 0, original, sample.inputs)) if sample else None
        self._sample = self._ports.for_result(sample.inputs) if sample and fitting else None
        self._full = (fitting or both.choose(space) or [{}, {}])[1]
        self._shorter = self._shorter_sizes() if name in self._full else []
        self._moved = {n for sizes in self._shorter for n in sizes if sizes[n] != self._full[n]}
        self._along = [v for v in result.model.graph.feeds if self._moved & symbols_of(*v.info.shape or ())]
        self._reached = downstream(result.model.graph, self._along)

    def check(
        self, planner: Callable[[_Lengths], Callable[[Recorder], None] | None], progress: Progress
    ) -> Verification | None:
        plan = planner(self) if self._shorter else None
        try:
            found = plan and compare(self._ports.original, self._result, plan, progress)
        except CannotCheck:
            return None
        return found if found and found.checks else None

    def _sizes(self, lengths: range) -> Sizes | None:
        """Returns sizes at the first of `lengths` that the result takes. Other dims move if they must."""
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

    def plan_padding(self) -> Callable[[Recorder], None] | None:
        roles, along = self._result.roles, {value.name for value in self._along}
        masks = {name: roles[name] for name in self._result.inputs_of_kind("mask") if name in along}
        laws = [_Invariance("equal to the original on a padded, masked input", masks)]
        if masks:
            flipped = {name: role._replace(on=role.off, off=role.on) for name, role in masks.items()}
            laws.append(laws[0]._replace(masks=flipped))
            # Masking its oldest entries stands for a shorter cache only if positions do not count them.
            if set(self._result.inputs_of_kind("positions")) - along:
                laws.append(
                    _Invariance("equal to the original with its oldest positions masked", masks, leading=True)
                )
        elif not any(
            self._moved & symbols_of(*roles[name].limits) for name in self._result.inputs_of_kind("length")
        ):
            return None

        def plan(recorder: Recorder) -> None:
            for law in laws:
                found = (self._shortened(recorder.oracle, law, sizes) for sizes in self._shorter)
                recorder.trials += [shortened.trial for shortened in found if shortened]
                if recorder.trials:
                    return

        return plan

    def plan_prefix(self) -> Callable[[Recorder], None]:
        law = _Invariance("equal to a prefix of the original", {}, causal=True)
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

    def _made(self, sizes: Sizes, law: _Invariance, style: Style = PLAIN) -> Feeds:
        feeds = self._generator.feeds(sizes, style)
        return feeds | {name: np.full_like(feeds[name], role.on) for name, role in law.masks.items()}

    def _extended(self, law: _Invariance, short: Feeds, filler: Feeds) -> Feeds:
        # An input that gives the length would act as a mask.
        counts = self._result.inputs_of_kind("length", "total") if law.causal else []
        return law.extended(short, filler) | {name: filler[name] for name in counts}

    def _probes(self, law: _Invariance, sizes: Sizes, style: Style) -> tuple[Feeds, list[Feeds]]:
        """Returns a short input, and it at the baked length: with several fillers, then with other tokens."""
        fixed = self._result.inputs_of_kind("mask", "positions")
        tokens = [value.name for value in self._along if value.name not in fixed]
        short, other = self._made(sizes, law, style), self._made(sizes, law, style)
        if self._sample and not style.is_tame:
            short |= {name: law.cut(self._sample[name], short[name].shape).copy() for name in tokens}
        fillers = [self._made(self._full, law, style) for _ in range(_FILLERS)]
        probes = [self._extended(law, short, filler) for filler in fillers]
        probes.append(self._extended(law, short | {name: other[name] for name in tokens}, fillers[0]))
        return short, [self._ports.for_original(feeds) for feeds in probes]

    def _shortened(self, original: Oracle, law: _Invariance, sizes: Sizes) -> _Shortened | None:
        """Returns a trial of the outputs for which the original obeys the law."""
        for values in EVER_TAMER[:-1]:
            short, probes = self._probes(law, sizes, Style(values=values))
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
            seen = law.response([answer[position] for answer in answers], shape, self._tolerance)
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

    def _lengthened(self, law: _Invariance, sizes: Sizes, covered: set[int]) -> Trial:
        def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
            for position in sorted(covered):
                index, expected = self._ports.outputs[position], answers[0][position]
                name, actual = self._result.output_names[index], outputs[index]
                if actual.ndim != expected.ndim:
                    raise ShapeDiffers(name, f"its rank is {actual.ndim} instead of {expected.ndim}")
                yield Pair(name, expected, law.cut(actual, expected.shape))

        full = self._made(self._full, law)
        feeds = self._extended(law, full, self._made(sizes, law))
        kind = f"equal to the original in its first {self._baked} positions"
        return Trial(kind, sizes, [self._ports.for_original(full)], feeds, pairs, partial=True)
