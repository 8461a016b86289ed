"""The check that two models compute the same."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..errors import Mismatch, Refusal, ShapewrightError, UsageError
from ..graph import Value
from ..inference import infer
from .differences import Pair, paired
from .draws import DRAWS_NOTE, has_draws
from .foreign_ops import around_foreign_ops
from .inputs import InputGenerator, Style
from .joints import joints_of
from .ports import Ports
from .records import (
    FREED_MODEL,
    ORIGINAL,
    CannotCheck,
    CannotLoad,
    CannotRun,
    Feeds,
    InferredModel,
    Outputs,
    Progress,
    Samples,
    Sizes,
    Verification,
    at_sizes,
    each_sample,
)
from .replay import Unsettled, replayed
from .samples import matching
from .schedule import Round, Schedule
from .shared_nodes import LAYER_BY_LAYER, in_own_terms, makes_a_size, without_shared
from .sizes import ValidSizes, shape_at
from .trials import Recorder, Trial
from .verdict import compare, is_noisy
from .weights import weight_bytes

_SMALL_BYTES, _LARGE_BYTES = 16 << 20, 128 << 20
_MUCH_WORK = 2e9
"""In multiply-adds. Less takes no longer than finding what the models share."""
_MOST_ELEMENTS = 32 << 20


def check_equal(
    original: InferredModel,
    result: InferredModel,
    *,
    dims: Mapping[str, int] | None = None,
    sample: Samples = None,
    against: str = ORIGINAL,
    required: bool = False,
    progress: Progress = None,
) -> Verification:
    """Compares the models at several sizes that both accept. `dims` fixes some, under either model's names.

    `against` is what messages call the first model. A check that cannot run is a Refusal if it is `required`,
    and if the result is pinned to sizes at which the original fails.
    """
    check = partial(_compared, dims=dims or {}, sample=sample, against=against, progress=progress)
    try:
        return around_foreign_ops(original, result, check)
    except CannotCheck as reason:
        if required or (each_sample(sample) and isinstance(reason, CannotLoad)):
            raise reason.refusal(against) from None
        if (
            isinstance(reason, CannotRun)
            and against in (ORIGINAL, FREED_MODEL)
            and _fails_by_pin(original, result)
        ):
            raise Refusal(
                f"{against} does not run at the sizes that you ask for",
                details=[str(reason)],
                hint="`explain` lists the sizes that it takes; if yours are right, give inputs with --sample",
            ) from None
        return reason.record()


def _compared(
    original: InferredModel,
    result: InferredModel,
    dims: Mapping[str, int],
    sample: Samples,
    against: str,
    progress: Progress,
) -> Verification:
    """Compares them layer by layer where that saves time and settles it, and otherwise as a whole."""
    whole = _Equality(original, result, dims, sample, against)
    size = weight_bytes(original.model) if len(whole.rounds) > 1 else 0
    around = _around_weights(original, result, dims, against, progress) if size > _LARGE_BYTES else None
    # Beside that, one run is needed, in which each layer gets values of the scale that it really gets.
    once = around is not None
    found, doubt = None, ""
    if not each_sample(sample) and (once or (size > _SMALL_BYTES and whole.work() > _MUCH_WORK)):
        try:
            found = _replayed(whole, once, against, progress)
        except Unsettled as reason:
            doubt = str(reason)
            whole = _Equality(original, result, dims, sample, against)  # its inputs start afresh
    if found is None:
        plan = whole.plan_one_run if once and not doubt else whole.plan
        found = compare(original, result, plan, progress, against=against)
    if doubt and is_noisy(found):
        found += Verification(skipped=(f"{doubt}, and rounding hides whether that matters to the outputs",))
    return found + (around or Verification())


def _replayed(equality: _Equality, once: bool, against: str, progress: Progress) -> Verification | None:
    """Compares the models with one run of the layers that they share. Returns None if they share too few."""
    models = equality.ports.original, equality.ports.result
    joints = joints_of(*models)
    rounds = [equality.smallest_round()] if once else equality.rounds
    if joints is None or max(_elements(joints.taps, own.sizes[1]) for own in rounds) > _MOST_ELEMENTS:
        return None
    found = replayed(joints, equality.plan_one_run if once else equality.plan, progress, against)
    return Verification(notes=(DRAWS_NOTE,) * has_draws(models[0].model)) + found


def _elements(values: Sequence[Value], sizes: Sizes) -> int:
    return sum(math.prod(shape_at(value.info.shape, sizes) or ()) for value in values)


def _around_weights(
    original: InferredModel, result: InferredModel, dims: Mapping[str, int], against: str, progress: Progress
) -> Verification | None:
    """Compares what lies between the layers that both models share. Returns None unless that settles it.

    A difference there proves nothing, since a right rewrite may move a factor across a layer.
    """
    opened = without_shared(original, result, makes_a_size, layers=True)
    if opened is None or 2 * weight_bytes(opened[0].model) > weight_bytes(original.model):
        return None
    if _asks_more(opened[1], opened[0], result):
        return None
    try:
        from_data = opened[0].inference.facts.order.keys() - original.inference.facts.order.keys()
        equality = _Equality(*opened, dims, None, against, small=from_data)
        if equality.output_elements() > _MOST_ELEMENTS:
            return None
        found = compare(*opened, equality.plan, progress, against=against)
    except (CannotCheck, Mismatch, UsageError):
        return None
    if found.uncovered or not found.checks:
        return None
    return replace(in_own_terms(found, original, result, LAYER_BY_LAYER), notes=())


def _asks_more(subject: InferredModel, *others: InferredModel) -> bool:
    """Returns whether it has a condition that no other has. The sizes that break it would not be tried."""
    known = {str(condition) for other in others for condition in other.inference.facts.conditions.values()}
    return not all(
        str(condition) in known
        or any(other.inference.facts.decide(option) for other in others for option in condition.options)
        for condition in subject.inference.conditions()
    )


def _fails_by_pin(original: InferredModel, result: InferredModel) -> bool:
    """Returns whether the result pins a dim, and nothing else that was chosen can have made the run fail."""
    pairs = [
        pair
        for ours, theirs in Ports(original, result).inputs
        for pair in zip((ours.declared and ours.declared.dims) or (), theirs.info.shape or ())
    ]
    if not any(isinstance(new, int) and not (isinstance(old, int) and old >= 0) for old, new in pairs):
        return False
    if all(isinstance(new, int) for _, new in pairs):
        return True
    model = original.model.copy()
    try:
        unpinned = InferredModel(model, infer(model), original.file)
        return bool(check_equal(unpinned, unpinned).checks)
    except ShapewrightError:
        return False


class _Equality:
    def __init__(
        self,
        original: InferredModel,
        result: InferredModel,
        dims: Mapping[str, int],
        sample: Samples,
        against: str,
        small: Collection[str] = (),
    ) -> None:
        self.ports, self._samples, self._kind = (
            Ports(original, result),
            each_sample(sample),
            f"equal to {against}",
        )
        self.ports.require_same_numbers()
        self._space = _fixed(self.ports.space(), dims).keeping_small(small)
        self._generator = InputGenerator(original, sample, others=[result])
        self._schedule = Schedule(self._generator, original, result)
        none: Exception = CannotCheck("no sizes that both models accept were found")
        if dims:
            hint = "`explain` lists the sizes that a model takes"
            none = UsageError(f"the models cannot both run{at_sizes(dims)}", hint=hint)
        self.rounds = self._schedule.rounds(self._space, none)

    def output_elements(self) -> int:
        """Returns how many elements the answers of all rounds hold."""
        return sum(_elements(self.ports.original.model.graph.outputs, own.sizes[0]) for own in self.rounds)

    def work(self) -> int:
        """Returns about how many multiply-adds the original takes for all rounds."""
        return sum(self._schedule.likely_work(own.sizes) for own in self.rounds)

    def smallest_round(self) -> Round:
        return min(self.rounds, key=lambda own: math.prod(own.sizes[0].values()))._replace(number=0)

    def plan(self, recorder: Recorder) -> None:
        schedule, space = self._schedule, self._space
        self._add_samples(recorder)
        schedule.record(recorder, space, self.rounds, self._made)
        recorder.require_any()
        schedule.aim_at_values(recorder, space, self._made)
        schedule.aim_at_sizes(recorder, space, self.rounds, self._made)

    def plan_one_run(self, recorder: Recorder) -> None:
        """Adds the samples, and one trial at the smallest sizes."""
        self._add_samples(recorder)
        self._schedule.record(recorder, self._space, [self.smallest_round()], self._made)
        recorder.require_any()

    def _add_samples(self, recorder: Recorder) -> None:
        schedule, space = self._schedule, self._space
        for inputs, _ in self._samples:
            if chosen := schedule.choose(matching(space, 0, self.ports.original, inputs)):
                # The outputs of a node that was taken out are inputs too, which no sample has.
                is_whole = inputs.keys() >= self.ports.original.shapes.keys()
                made = {} if is_whole else self._made(chosen, Style()).asked[0]
                trial = self._trial(f"{self._kind} on the sample", chosen, made | inputs)
                trial.is_real = True
                recorder.require(trial)

    def _made(self, chosen: Sequence[Sizes], style: Style) -> Trial:
        return self._trial(
            self._kind, chosen, self._generator.feeds(chosen[0], style, self.ports.shapes(chosen))
        )

    def _trial(self, kind: str, chosen: Sequence[Sizes], feeds: Feeds) -> Trial:
        sizes = max(chosen[1], chosen[0], key=len)  # in the result's names, unless it has pinned some
        return Trial(kind, sizes, [feeds], self.ports.for_result(feeds), self._pairs)

    def _pairs(self, answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        for answer, index in zip(answers[0], self.ports.outputs):
            yield from paired(self.ports.result.output_names[index], answer, outputs[index])


def _fixed(space: ValidSizes, dims: Mapping[str, int]) -> ValidSizes:
    first, known = set(space.names(0)), dict.fromkeys(space.names(0) + space.names(1))
    for name in dims:
        if name not in known:
            hint = f"their dims are {', '.join(known)}" if known else "all their sizes are fixed"
            raise UsageError(f'neither model has a dim named "{name}"', hint=hint)
    return space.fixing(0, dims).fixing(1, {name: size for name, size in dims.items() if name not in first})
