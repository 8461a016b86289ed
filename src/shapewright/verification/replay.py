"""Compares two models that share their heavy layers, and runs those layers only once.

The result runs. The original's other nodes are then run on the layers' outputs, and must give the layers'
inputs and the model's outputs as the result did. If they do, the result's tensors satisfy every node of
the original, which would therefore have computed them too. No layer amplifies rounding on the way, so
there is no noise to allow for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..dims import Dim
from ..graph import Value, reads
from .differences import (
    Difference,
    Pair,
    ShapeDiffers,
    has_values,
    paired,
    require_alike,
    tensors,
    tolerance_of,
)
from .draws import without_draws
from .joints import Joints
from .limits import RunFailure, time_limit
from .records import CannotCheck, Check, Feeds, Outputs, Progress, Verification, tell
from .sessions import Session, open_part, open_session
from .shared_nodes import LAYER_BY_LAYER
from .stretches import Part
from .trials import Recorder, thinned
from .weights import weight_bytes


class Unsettled(Exception):
    """The models were not shown to be equal. Its text names the value that differs, if one does.

    That proves no fault, since a right rewrite may move a factor across a layer.
    """


def replayed(
    joints: Joints, plan: Callable[[Recorder], None], progress: Progress, against: str
) -> Verification:
    """Runs the trials that `plan` adds. Raises Unsettled unless they show the models to be equal."""
    tell(progress, "loading the result")
    try:
        with ExitStack() as stack:
            replay = _Replay(joints, stack)
            recorder = Recorder(Session(replay, replay.runtime, replay.seconds), "both models", progress)
            plan(recorder)
    except (CannotCheck, RunFailure):
        raise Unsettled from None
    checks = []
    for trial in recorder.trials:
        answer = trial.answers[0]
        assert isinstance(answer, _Answer)
        checks.append(Check(trial.kind + LAYER_BY_LAYER, trial.sizes, answer.largest, answer.blank, against))
    found = Verification(tuple(checks), replay.runtime, notes=tuple(recorder.notes))
    if not found.complete:
        raise Unsettled
    return found


class _Answer(list[Any]):
    """Some elements of what a run gave, by which its inputs are judged."""

    largest = 0.0
    blank: tuple[str, ...] = ()
    """The outputs that have not had a value to compare, in this run or an earlier one."""


class _Replay:
    """Runs and compares both models at each call.

    The tail is what follows the last difference. Both models have it, so it is run only until it has given
    values for every output.
    """

    def __init__(self, joints: Joints, stack: ExitStack) -> None:
        self._joints, self._stack = joints, stack
        ours, theirs = joints.ports.original.model, joints.ports.result.model
        self._tolerance = tolerance_of(ours, theirs)
        graph, taps = theirs.graph, joints.taps
        made = {value for node in Part(graph, taps).nodes() for value in node.outputs}
        tail = Part(graph, graph.outputs, made)
        read = [*[value for node in tail.nodes() for value in reads(node)], *graph.outputs]
        self._ends = list(dict.fromkeys([*taps, *[value for value in read if value in made]]))
        self._head = stack.enter_context(open_part(theirs, Part(graph, self._ends)))
        self._tail = stack.enter_context(open_part(theirs, tail))
        self._between = stack.enter_context(open_part(joints.opened, joints.between, as_given=True))
        self._whole: Session | None = None
        self._blank = tuple(joints.ports.result.output_names)
        self.runtime, self.seconds = self._head.runtime, time_limit(theirs, weight_bytes(theirs))

    def __call__(self, feeds: Feeds, seconds: float) -> Outputs:
        known, outputs = self._joints.ports.for_result(feeds), None
        try:
            known.update(zip([value.name for value in self._ends], self._head(known, seconds)))
            if self._blank:
                outputs = self._tail(known, seconds)
        except RunFailure:
            self._run_original(feeds, seconds)
            raise Unsettled from None
        _require_inferred_shapes(self._ends, known)
        largest = self._largest_difference(feeds, known, seconds)
        if outputs is None:
            outputs = [known[b.name] for _, b in self._joints.compared if b.const is None]
        else:
            names = self._joints.ports.result.output_names
            filled = {name for name, own in zip(names, outputs) if any(map(has_values, tensors(own)))}
            self._blank = tuple([name for name in self._blank if name not in filled])
        answer = _Answer([thinned(array).copy() for output in outputs for array in tensors(output)])
        answer.largest, answer.blank = largest, self._blank
        return answer

    def _run_original(self, feeds: Feeds, seconds: float) -> None:
        """Raises RunFailure if the inputs are to blame, since the original fails on them too."""
        if self._whole is None:
            model = without_draws(self._joints.ports.original).model
            try:
                self._whole = self._stack.enter_context(
                    open_session(model, None, self.runtime, as_given=True)
                )
            except RunFailure:
                raise Unsettled from None
        self._whole(feeds, seconds)

    def _largest_difference(self, feeds: Feeds, known: Feeds, seconds: float) -> float:
        largest, shares, is_close = 0.0, 0.0, True
        for pair, may_round in self._pairs(feeds, known, seconds):
            difference = Difference(pair, self._tolerance / 2 if may_round else 0)
            if not difference.within() and not Difference(pair, self._tolerance).within():
                raise Unsettled(f'the inner value "{pair.name}" differs by {difference.largest:.2g}')
            is_close = is_close and difference.within() and pair.expected.dtype == pair.actual.dtype
            largest, shares = max(largest, difference.largest), shares + difference.mean_share()
        if not is_close or shares > self._tolerance:  # small differences could add up along the layers
            raise Unsettled
        return largest

    def _pairs(self, feeds: Feeds, known: Feeds, seconds: float) -> Iterator[tuple[Pair, bool]]:
        """Yields the arrays to compare, each with whether rounding may have touched it."""
        joints = self._joints
        try:
            answers = self._between(feeds | {a.name: known[b.name] for a, b in joints.lent}, seconds)
            for k, (answer, (_, value)) in enumerate(zip(answers, joints.compared)):
                for pair in paired(value.name, answer, known[value.name]):
                    require_alike(pair)
                    yield pair, k < len(joints.close)
        except (RunFailure, ShapeDiffers):
            raise Unsettled from None


def _require_inferred_shapes(values: Sequence[Value], known: Feeds) -> None:
    """A runtime plans its memory by the stated shapes, except for the values that it hands out."""
    sizes: dict[Dim, int] = {}
    for value in values:
        shape, array = value.info.shape, known[value.name]
        if shape is not None and isinstance(array, np.ndarray):
            stated = [d if isinstance(d, int) else sizes.setdefault(d, n) for d, n in zip(shape, array.shape)]
            if len(shape) != array.ndim or tuple(stated) != array.shape:
                raise Unsettled
