"""Frees a model, and has runs confirm what its shapes alone leave open."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import TYPE_CHECKING

from ..errors import Mismatch, Refusal, UsageError
from ..graph import Model
from ..inference import Inference, Shapes, sizes_of
from .decisions import Decision, Policy, Unclear
from .freeing import Freed
from .model_source import ModelSource
from .request import Request

if TYPE_CHECKING:
    from ..verification import Sample, Subject, Verification

_MAX_READINGS = 24


@dataclass
class Evidence:
    """What a result may be checked against, and how far the user lets us guess."""

    original: Callable[[Shapes], Subject]
    """Opens the source model at the given input shapes."""
    references: Sequence[Subject]
    sample: Sample | None
    assume: bool
    verify: bool
    progress: Callable[[str], None] | None

    @cached_property
    def _second(self) -> Subject | None:
        return self.references[0] if self.references else None

    def policy(self, request: Request, model: Model) -> Policy:
        shapes: Shapes = {}
        if self.sample and len(self.sample.outputs) == len(model.graph.ports):
            shapes = {key: getattr(array, "shape", None) for key, array in self.sample.inputs.items()}
        witness, tables = sizes_of(request.freed, shapes), []
        if self._second is not None:
            own, other = [value.name for value in model.graph.feeds], self._second.shapes
            if len(own) != len(other):
                raise UsageError(
                    f"the reference has {len(other)} inputs, and the model {len(own)}",
                    hint="the reference must be the same model, exported at other sizes",
                )
            sizes = sizes_of(
                request.freed, other if other.keys() == set(own) else dict(zip(own, other.values()))
            )
            witness |= {name: size for name, size in sizes.items() if size != request.hints.get(name)}
            graph = self._second.model.graph
            values = [*graph.initializers, *[value for node in graph.walk() for value in node.outputs]]
            tables = [value.const for value in values if value.const is not None]
        moved = {name: size for name, size in witness.items() if size != request.hints.get(name, size)}
        return Policy(self.assume, moved, tables=tables)

    def _equal(self, oracle: Subject, result: Subject, kind: str = "") -> Verification:
        from ..verification import check_equal

        found = check_equal(oracle, result, sample=self.sample, progress=self.progress)
        return replace(
            found, checks=tuple([check._replace(kind=kind or check.kind) for check in found.checks])
        )

    def against_oracles(self, result: Subject) -> Verification:
        from ..verification import Verification, check_sample

        found = (
            self._equal(self._second, result, "equal to the reference") if self._second else Verification()
        )
        return found + check_sample(result, self.sample, progress=self.progress) if self.sample else found

    def against_source(self, inference: Inference, request: Request) -> Verification:
        result = _subject(inference)
        return self._equal(self.original(request.wanted), result) + self.against_oracles(result)

    def against_freed(self, pinned: Inference, freed: Freed) -> Verification:
        return self._equal(_subject(freed.inference), _subject(pinned), "pinned, equal to the freed model")


def freed_and_checked(
    work: ModelSource, request: Request, evidence: Evidence
) -> tuple[Freed, Verification | None]:
    """Takes the first reading of the guesses that the runs bear out."""
    policy = evidence.policy(request, work.look())
    first = work.free(request, policy)
    try:
        return first, _checked(first, request, evidence, policy)
    except Mismatch:
        for other in _other_readings(first, policy):
            with suppress(Refusal):
                freed = work.free(request, other)
                return freed, _checked(freed, request, evidence, other)
        raise


def _checked(freed: Freed, request: Request, evidence: Evidence, policy: Policy) -> Verification | None:
    verification = None
    if evidence.references or policy.witness or (evidence.verify and evidence.sample):
        verification = _by_oracles(freed, evidence, policy)
    if evidence.verify or (not evidence.assume and any(d.grade == "guess" for d in freed.decisions)):
        found = _by_itself(freed, request, evidence, policy)
        verification = found if verification is None else found + verification
    for decision in freed.decisions:
        if decision.grade == "guess" and not evidence.assume:
            raise Unclear(decision)
    return verification


def _subject(inference: Inference) -> Subject:
    from ..verification import Subject

    return Subject(inference.model, inference)


def _confirm(freed: Freed, settled: Callable[[Decision], bool]) -> None:
    freed.decisions = [
        d._replace(grade="confirmed") if d.grade == "guess" and settled(d) else d for d in freed.decisions
    ]


def _other_readings(freed: Freed, policy: Policy) -> Iterator[Policy]:
    counts = {d.kind: d.readings for d in freed.decisions if d.readings > 1}
    choices = sorted(product(*map(range, counts.values())), key=sum) if len(counts) < 8 else []
    return (
        replace(policy, readings=dict(zip(counts, choice))) for choice in islice(choices, 1, _MAX_READINGS)
    )


def _by_oracles(freed: Freed, evidence: Evidence, policy: Policy) -> Verification:
    try:
        verification = evidence.against_oracles(_subject(freed.inference))
    except Mismatch as error:
        if policy.witness:
            error.hint = (
                "the model does something at that size that its graph does not show; export it at your size"
            )
        raise
    if verification.complete:
        _confirm(freed, lambda decision: bool(decision.dims) and decision.dims <= policy.witness.keys())
    return verification


def _by_itself(freed: Freed, request: Request, evidence: Evidence, policy: Policy) -> Verification:
    """Against the original alone: at the baked sizes, row by row, and by padding or a prefix."""
    from ..verification import Verification, check_equal, check_padding, check_prefix, check_rows, check_runs

    original, result = evidence.original(request.baked), _subject(freed.inference)
    sample, progress = evidence.sample, evidence.progress
    found = Verification()
    if evidence.verify and freed.rows:
        found += check_rows(original, result, freed.rows, sample=sample, progress=progress)
    elif evidence.verify:
        found += check_equal(original, result, sample=sample, progress=progress)
    checked: dict[str, bool] = {}
    for name, baked in freed.lengths.items():
        for check in check_padding, check_prefix:
            try:
                own = check(original, result, name, baked, sample=sample, progress=progress)
            except Mismatch:
                if any(decision.grade == "guess" and name in decision.dims for decision in freed.decisions):
                    raise
                # As with a mean over all positions, masked or not.
                own = None
                found += Verification(notes=(f"a shorter {name} gives other values than a padded one",))
            if own:
                found += own
                checked[name] = checked.get(name, False) or own.complete
    _confirm(freed, lambda d: d.kind == "table" and all(map(checked.get, d.dims)))
    if evidence.verify and freed.lengths:
        found += check_runs(result, baked=request.hints, sample=sample, progress=progress)
        unchecked = [name for name in freed.lengths if name not in checked and name not in policy.witness]
        if unchecked:
            note = (
                f"no values were compared at another {' or '.join(unchecked)}; --reference or --sample would"
            )
            found += Verification(notes=(note,))
    return found
