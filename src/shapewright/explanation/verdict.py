"""Whether a model runs at the sizes asked about, and if not, which sizes would do."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..dims import Condition, Dim, Domain, Shape, nearest_sizes
from ..dims.examples import all_hold, closest
from ..graph import Model
from ..inference import NodeError, infer, names_in, substituted
from ..inference.dim_names import DimNames
from ..report.words import Rule, first_few, rules
from .failure import Failure, failure_of
from .question import Question
from .size_checks import SizeChecks
from .symbolic_model import SymbolicModel
from .valid_sizes import failing_branches, safe_conditions, with_no_empty_dim


class FailingBranch(NamedTuple):
    branch: str
    failure: Failure


class Verdict(NamedTuple):
    works: bool | None
    """None if no node is known to fail, but some op has no rule."""
    question: Question
    fixed: Sequence[str] = ()
    """For each axis that the file fixes at another size, a sentence."""
    failure: Failure | None = None
    branches: Sequence[FailingBranch] = ()
    """Those that cannot run, in a model that works as long as the data picks others."""
    broken: Sequence[Rule] = ()
    nearest: Mapping[str, list[int]] = {}
    """For each dim at fault, the closest valid sizes below and above."""
    closest: dict[str, int] | None = None
    """Sizes near those asked about at which the model runs."""
    remaining: Sequence[Rule] = ()
    """What the dims that were given no size must meet."""
    outputs: Mapping[str, Shape | None] = {}
    after_reshape: Verdict | None = None
    """The verdict on the freed model, where the question changes a baked dim."""


def judge(names: DimNames, question: Question) -> Verdict:
    """Returns the verdict on the file as it is."""
    verdict = _inferred(names.inference.model, question)
    if question.unfixed:
        return Verdict(False, question, _fixed_axes(names, question), verdict.failure)
    if verdict.remaining and (completed := _failing_completion(names, question)):
        return judge(names, completed)
    if verdict.failure is None and not verdict.branches:
        return verdict
    return _with_valid_sizes(verdict, _general_conditions(names, question, safe=True), ())


def judge_freed(model: SymbolicModel, question: Question, changed: Collection[str]) -> Verdict | None:
    """Returns the verdict on the model that `reshape` would make, if that has the dims asked about."""
    if not changed or not {*changed} <= model.baked.keys() or not question.sizes.keys() <= model.sizes.keys():
        return None
    kept = {name: size for name, size in model.baked.items() if name not in changed}
    sizes = {
        name: size for name, size in (model.sizes | kept).items() if name in kept or name in question.sizes
    }
    asked = question._replace(wanted=substituted(model.freed_shapes, sizes), general=model.freed_shapes)
    verdict = _inferred(model.freed.inference.model, asked._replace(sizes=sizes))
    if verdict.failure is None and not verdict.branches:
        return verdict
    return _with_valid_sizes(verdict, model.conditions, kept)


def _inferred(source: Model, question: Question) -> Verdict:
    model, sizes = source.copy(), question.sizes
    try:
        inference = infer(model, question.wanted)
    except NodeError as error:
        return Verdict(False, question, failure=failure_of(error, SizeChecks(model, question.general), sizes))
    branches = []
    if failing := failing_branches(inference):
        checks = SizeChecks(model, question.general)
        branches = [FailingBranch(str(branch), failure_of(error, checks, sizes)) for branch, error in failing]
    open_rules = rules(names_in(question.wanted), inference.conditions())
    return Verdict(
        None if inference.unknown_ops else True,
        question,
        branches=branches,
        remaining=[rule for rule in open_rules if rule.conditions],
        outputs={port.name: v.info.shape for port, v in zip(model.graph.ports, model.graph.outputs)},
    )


def _with_valid_sizes(verdict: Verdict, conditions: Sequence[Condition], kept: Collection[str]) -> Verdict:
    sizes = verdict.question.sizes
    broken = [rule for rule in rules(sizes, conditions) if not all_hold(rule.conditions, sizes)]
    if verdict.failure is not None or broken:
        conditions = with_no_empty_dim(conditions, sizes)
    nearest = {name: near for name, near in nearest_sizes(conditions, sizes).items() if near}
    near = closest(conditions, sizes, kept)
    is_found = near != sizes and all_hold(conditions, near)
    return verdict._replace(broken=broken, nearest=nearest, closest=near if is_found else None)


def _general_conditions(names: DimNames, question: Question, safe: bool) -> list[Condition]:
    """Returns the conditions on the question's names: with those of the branches, if `safe`."""
    with suppress(NodeError):  # the user's own expressions may work at no size
        inference = names.inference
        if question.general != names.own:
            inference = infer(inference.model.copy(), question.general)
        typical = {name: names.typical(name) for name in names_in(question.general)}
        return safe_conditions(inference, typical) if safe else inference.conditions()
    return []


def _failing_completion(names: DimNames, question: Question) -> Question | None:
    """If the sizes given fail whatever the other dims are, returns the question with sizes for those too."""
    conditions, given = _general_conditions(names, question, safe=False), question.sizes
    others = [name for name in names_in(question.wanted) if name not in given]
    left = [condition.substituted(given) for condition in conditions]
    domains = [Domain.of(name, [c for c in left if c.symbols == {name}]) for name in others]
    possible = all(domain is None or domain.remainders or domain.extras for domain in domains)
    if not others or (possible and all_hold(conditions, given)):
        return None
    sizes = closest(conditions, {name: names.typical(name) for name in others} | given, given)
    sizes = {name: sizes[name] for name in names_in(question.general)}
    return question._replace(wanted=substituted(question.wanted, sizes), sizes=sizes)


def _fixed_axes(names: DimNames, question: Question) -> list[str]:
    places: dict[tuple[Dim, Dim], list[str]] = {}
    for key, axis in question.unfixed:
        name, size = ((shapes[key] or ())[axis] for shapes in (names.named, names.own))
        places.setdefault((name, size), []).append(f"{key}[{axis}]")
    return [f"the file fixes {name} at {size}, in {first_few(axes)}" for (name, size), axes in places.items()]
