"""Frees a model with the evidence that the user gave, and has runs settle what is still open."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import Refusal
from ..graph import Model
from ..inference import sizes_of
from .decisions import Decision, Policy, Unclear
from .evidence import Contradicted, Evidence, Reference, Sizes, spelled
from .freeing import Freed, free
from .model_source import ModelSource
from .preparing import prepare
from .request import Request

if TYPE_CHECKING:
    from ..verification import Verification
    from .lengths.choices import Candidate
    from .lengths.exports import OtherExports

Checked = tuple[Freed, "Verification | None"]

_MOST_RETRIES = 24
"""How often a model is freed with other candidates, in search of those that the runs bear out."""


def freed_and_checked(work: ModelSource, request: Request, evidence: Evidence) -> Checked:
    """Returns the freed model and what was compared.

    A reference may show more than the model: the nodes of a Python branch, or a height unlike its width.
    So where the model's own graph will not do, a reference's is freed, and the model serves as a reference.
    """
    references = [Reference.of(subject, request, work.look()) for subject in evidence.references]
    retries = iter(range(_MOST_RETRIES))
    try:
        return _Attempts(partial(work.free, request), request, evidence, references, retries).settled()
    except Refusal as refusal:
        static = [reference for reference in references if reference.sizes.keys() == request.hints.keys()]
        # A doubt is not settled by a graph that fails to raise it.
        is_doubt = isinstance(refusal, Unclear) and refusal.guessable
        if is_doubt or not static or len(request.hints) == len(request.batches):
            raise
        own = Reference(evidence.original(request.baked), request.hints)
        for base in sorted(static, key=lambda reference: -reference.node_count):
            others = [own if reference is base else reference for reference in references]
            with suppress(Refusal):
                return _from_reference(work, request, evidence, base, own, others, retries)
        refusal.details += filter(None, [reference.parting_from(own) for reference in static])
        raise


def _from_reference(
    work: ModelSource,
    request: Request,
    evidence: Evidence,
    base: Reference,
    own: Reference,
    references: Sequence[Reference],
    retries: Iterator[int],
) -> Checked:
    """Frees the graph of `base`, under the names and the metadata of `own`."""
    if base.subject.shapes.keys() != own.subject.shapes.keys():
        raise Refusal("the reference's inputs have other names")

    def fresh() -> Model:
        model, names = base.subject.model.copy(), own.subject.output_names
        prepare(model, ())
        model.metadata, model.skipped = dict(own.subject.model.metadata), work.look().skipped
        model.graph.inputs.sort(key=lambda value: [*own.subject.shapes, value.name].index(value.name))
        if base.subject.output_names != names:
            if set(base.subject.output_names) == set(names):
                raise Refusal("the reference's outputs are in another order")
            for port, name in zip(model.graph.ports, names):
                port.name = name
            model.tidy()
        return model

    moved, kept = replace(request, hints=dict(base.sizes)), work.kept(request)
    swapped = replace(evidence, original=lambda _: base.subject)
    attempts = _Attempts(lambda policy: free(fresh, moved, policy, kept), moved, swapped, references, retries)
    freed, verification = attempts.settled()
    freed.notes.append(
        f"the result is built on the reference at {spelled(base.sizes)}, whose graph shows more"
    )
    return freed, verification


class _Attempts:
    """Frees one graph with one set of candidates after another, until the runs bear one out."""

    def __init__(
        self,
        free: Callable[[Policy], Freed],
        request: Request,
        evidence: Evidence,
        references: Sequence[Reference],
        retries: Iterator[int],
    ) -> None:
        self._free, self._request, self._retries = free, request, retries
        self._evidence = replace(evidence, references=[reference.subject for reference in references])
        self._lengths = {name: size for name, size in request.hints.items() if name not in request.batches}
        self._pinned = sizes_of(request.freed, request.wanted)
        # A dynamic reference is also run at the pinned size, or else well beyond the baked one.
        beyond = {name: self._pinned.get(name, 2 * size) for name, size in self._lengths.items()}
        self._far = [(own, own.open_sizes(beyond)) for own in references if own.open_sizes(beyond)]
        given = [{**beyond, **own.sizes} for own in references] + evidence.sample_sizes(request)
        runs = [{name: sizes.get(name, size) for name, size in self._lengths.items()} for sizes in given]
        self._run_sizes = [sizes for sizes in runs if sizes != self._lengths]
        self._exports = _exports(references, request, self._lengths)
        self._policy = Policy(
            assume=evidence.assume,
            assume_at=evidence.assume_at,
            interpolate=evidence.interpolate,
            exports=self._exports,
            run_sizes=self._run_sizes,
            tentative=True,
        )

    def settled(self) -> Checked:
        made: Sequence[Decision] = ()
        try:
            freed = self._free(self._policy)
            made = freed.decisions
            freed, verification = self._checked(freed, {})
        except Refusal as refusal:
            made = refusal.earlier if isinstance(refusal, Contradicted) else made
            freed, verification = self._with_other_picks(made, refusal)
        for decision in sorted(freed.decisions, key=lambda own: own.self_check):
            if decision.is_open:
                raise self._undecided(decision)
        return freed, verification

    def _with_other_picks(self, made: Sequence[Decision], refusal: Refusal) -> Checked:
        for picks, _ in zip(_other_picks(made), self._retries):
            with suppress(Refusal):
                return self._checked(self._free(replace(self._policy, picks=picks)), picks)
        raise refusal

    def _checked(self, freed: Freed, picks: Mapping[str, str]) -> Checked:
        evidence, verification = self._evidence, None
        if not self._run_sizes and any(own.is_open and not own.self_check for own in freed.decisions):
            return freed, None  # no run could settle it
        if evidence.references or evidence.samples:
            verification = self._against_oracles(freed)
            if evidence.references and not evidence.verify:  # a constant may now be a reference's
                verification += evidence.at_baked_sizes(freed.inference, self._request)
            if verification.complete:
                outcomes: dict[tuple[str, str], bool] = {}
                _confirm(freed, partial(self._is_borne_out, freed, picks, outcomes))
        if evidence.verify or any(decision.is_open and decision.self_check for decision in freed.decisions):
            found, lawful = evidence.against_original(freed, self._request)
            _confirm(freed, lambda decision: decision.self_check and decision.dims <= lawful)
            verification = found if verification is None else found + verification
        return freed, verification

    @property
    def _compared(self) -> set[str]:
        """The lengths that some reference or sample has at another size."""
        return {name for sizes in self._run_sizes for name in sizes if sizes[name] != self._lengths[name]}

    def _against_oracles(self, freed: Freed) -> Verification:
        for sizes, condition in product(self._run_sizes, freed.inference.conditions()):
            if condition.symbols <= sizes.keys() and not condition.holds(sizes):
                raise Refusal(
                    f"the result cannot be compared with the reference or sample at {spelled(sizes)}",
                    node=condition.node,
                    details=[f"it needs {condition}  (from {condition.node})"],
                    hint="give one at a size that meets this, or export the model again at the size you need",
                )
        if self._exports:
            self._exports.compare_tables(freed.inference, self._request.hints)
        far = [(reference.subject, sizes) for reference, sizes in self._far]
        return self._evidence.against_oracles(freed.inference, far)

    def _is_borne_out(
        self,
        freed: Freed,
        picks: Mapping[str, str],
        outcomes: dict[tuple[str, str], bool],
        decision: Decision,
    ) -> bool:
        """Returns whether the runs, which passed, would have failed under each rival of a guess."""
        choice = decision.choice
        if choice is None or not decision.dims or not decision.dims <= self._compared:
            return False
        only_run_size = any(sizes.items() <= self._pinned.items() for sizes in self._run_sizes)
        for rival in choice.rivals:
            if only_run_size and (
                rival.formula is None or _agree(choice.formula, rival.formula, [self._pinned])
            ):
                continue  # what it does at other sizes is not asked for
            if _agree(choice.formula, rival.formula, self._run_sizes):
                return False
            key = choice.group, rival.rule
            if key not in outcomes:
                outcomes[key] = self._stands(freed, rival, {**picks, choice.group: rival.rule})
            if outcomes[key]:
                return False
        return True

    def _stands(self, freed: Freed, rival: Candidate, picks: Mapping[str, str]) -> bool:
        """Returns whether a rival passes the runs too, and is not the same choice under another name."""
        try:
            other = self._free(replace(self._policy, picks=picks))
            self._against_oracles(other)
            self._evidence.at_baked_sizes(other.inference, self._request)
        except Refusal:
            return False
        return rival.formula is not None or not self._evidence.are_equal(freed.inference, other.inference)

    def _undecided(self, decision: Decision) -> Unclear:
        error = Unclear(decision)
        unmoved = sorted(decision.dims - self._compared)
        if self._run_sizes and unmoved:
            error.details.append(f"no reference or sample has another `{unmoved[0]}`")
        elif self._run_sizes:
            error.details.append("the references and samples are matched either way")
            error.hint = f"{self._telling_export(decision)}--assume {decision.what}"
        return error

    def _telling_export(self, decision: Decision) -> str:
        from .lengths.fit import parting_sizes

        candidates = [decision.choice.candidate, *decision.choice.rivals] if decision.choice else []
        sizes = parting_sizes([candidate.formula for candidate in candidates], self._run_sizes[-1])
        return f"a --reference at {spelled(sizes)} tells them apart; " if sizes else ""


def _exports(references: Sequence[Reference], request: Request, lengths: Sizes) -> OtherExports | None:
    """Returns the references whose graphs can be read: static ones, which differ in their lengths alone."""
    batches = {name: request.hints[name] for name in request.batches}
    static = [
        own for own in references if not own.open_sizes(lengths) and batches.items() <= own.sizes.items()
    ]
    if not static or not lengths:
        return None
    from .lengths.exports import OtherExports
    from .lengths.exports_aligned import Export

    return OtherExports([Export({name: own.sizes[name] for name in lengths}, own.probe) for own in static])


def _agree(first: Any, second: Any, run_sizes: Sequence[Sizes]) -> bool:
    """Returns whether two formulas are known to give the same at all of `run_sizes`."""
    from .lengths.fit import value_at

    pairs = [(value_at(first, sizes), value_at(second, sizes)) for sizes in run_sizes]
    return all(a is not None and np.array_equal(a, b) for a, b in pairs)


def _confirm(freed: Freed, is_settled: Callable[[Decision], bool]) -> None:
    freed.decisions = [
        own._replace(grade="confirmed") if own.grade == "guess" and is_settled(own) else own
        for own in freed.decisions
    ]


def _other_picks(made: Sequence[Decision]) -> Iterator[dict[str, str]]:
    """Yields other rules for the groups of sites that have rivals: for one group, then for two, and so on."""
    rules: dict[str, dict[str, None]] = {}
    for decision in sorted(made, key=lambda own: own.grade != "guess"):
        if decision.choice and decision.choice.rivals:
            rules.setdefault(decision.choice.group, {}).update({c.rule: None for c in decision.choice.rivals})
    for count in range(1, len(rules) + 1):
        for groups in combinations(rules, count):
            yield from (dict(zip(groups, picks)) for picks in product(*[rules[group] for group in groups]))
