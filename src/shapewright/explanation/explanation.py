"""What `explain` returns, and how its facts are gathered."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from ..dims import product, substitute, symbols_of
from ..dims.examples import closest
from ..graph import Value, dtypes
from ..inference import Inputs, names_in
from ..inference.dim_names import DimNames, DimSizes
from ..onnx_file import paused_gc
from ..report.words import Rule, rules
from .costs import costs_of
from .findings import Findings, KeyValueCache, Port, as_data
from .fixed_dims import LIKELY, Attempt, FixedDimTrials
from .question import read_question
from .suggestions import Adviser, CacheAttempt, Suggestion
from .symbolic_model import SymbolicModel, symbolic_model
from .targets import settings_for
from .text import lines_of
from .valid_sizes import branch_conditions, failing_branches, with_no_empty_dim
from .verdict import Verdict, judge, judge_freed


class Explanation:
    """It prints as a summary, or as the settings for a target, and shows the same in a notebook."""

    def __init__(
        self,
        findings: Findings,
        names: DimNames,
        model: SymbolicModel,
        edited: Mapping[str, Sequence[str]],
        general: Sequence[Suggestion],
    ) -> None:
        self._findings, self._names, self._model = findings, names, model
        self._edited, self._general = edited, general

    @property
    def works(self) -> bool | None:
        """Whether the model runs at the sizes given. None if none were, or if an op has no rule."""
        verdict = self._findings.verdict
        return None if verdict is None else verdict.works

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        return as_data(self._findings)

    def to_html(self) -> str:
        """The interactive page, which needs no other file."""
        from .page import as_json, page_of
        from .page_data import page_data

        with paused_gc():
            data = as_json(page_data(self._findings, self._names, self._model, self._edited, self._general))
        return page_of(self._findings.path, data)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the page. The file is replaced whole or not at all, and a model never is."""
        from .page import write_page

        write_page(self.to_html(), path, self._model.own.inference.model, self._findings.path)

    def __repr__(self) -> str:
        return self._findings.target or "\n".join(lines_of(self._findings))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def explain_model(
    path: str,
    names: DimNames,
    inputs: Inputs | None,
    dims: DimSizes,
    target: str | None,
    attempt: Attempt,
    cache_attempt: CacheAttempt,
    notes: Sequence[str],
) -> Explanation:
    """Gathers all that is said of the model of `names`, which must have no calls of local functions."""
    own = names.inference
    graph = own.model.graph
    nodes = len({node.label or node for node in graph.walk()})  # those of one operator share a label
    verdict = judge(names, read_question(names, inputs, dims)) if inputs or dims else None
    question = verdict.question if verdict else None
    trials = FixedDimTrials(names, attempt, nodes, question.changed(names, names.baked) if question else ())
    widest = trials.together(LIKELY, with_asked=True)
    model = symbolic_model(names, widest, question)
    sizes = model.sizes
    if verdict is not None:
        changed = verdict.question.changed(names, {dim.name: dim.size for dim in trials.dims.values()})
        verdict = verdict._replace(after_reshape=judge_freed(model, verdict.question, changed))
        if (verdict.after_reshape or verdict).works is False:
            sizes = closest(with_no_empty_dim(model.conditions, sizes), sizes)
    costs = costs_of(model.own, model.freed, sizes | (question.late if question else {}))

    outputs = [_port(port.name, value) for port, value in zip(graph.ports, graph.outputs)]
    shown = symbols_of(*[dim for port in outputs for dim in port.shape or ()])
    late = {name: node for name, (node, _) in own.facts.opaque.items() if name in shown}
    adviser = Adviser(path, names, trials, model)
    general = adviser.freeing(widest) + ([] if target else adviser.for_decoder(cache_attempt))
    findings = Findings(
        path,
        nodes,
        None if own.model.producer == "tflite" else own.model.opset,
        [_port(value.name, value) for value in graph.feeds],
        outputs,
        {str(ours): theirs for theirs, ours in names.aliases.items()},
        names.follows,
        _accepted(names),
        list(trials.dims.values()),
        _decoder(names, sizes),
        verdict,
        costs,
        list(model.baked),
        late | costs.late,
        adviser.suggestions(general, verdict),
        [*_baked_notes(names, trials, verdict), *_branch_notes(names), *notes],
    )
    if target is not None:
        findings = findings._replace(target=settings_for(target, findings, names, model))
    return Explanation(findings, names, model, trials.edited, general)


def _port(name: str, value: Value) -> Port:
    info = value.info
    dtype = dtypes.name_of(info.dtype)
    return Port(name, f"{info.container} of {dtype}" if info.container else dtype, info.shape)


def _accepted(names: DimNames) -> list[Rule]:
    """Returns the rules of the whole model, then those that only a branch has."""
    free = names_in({key: names.own[key] for key in names.feeds})
    inner = [
        rule._replace(branch=str(branch))
        for branch, conditions in branch_conditions(names.inference)
        for rule in rules(free, conditions)
        if rule.conditions
    ]
    limited = {name for rule in inner for name in rule.dims}
    outer = rules(free, names.inference.conditions())
    return [rule for rule in outer if rule.conditions or limited.isdisjoint(rule.dims)] + inner


def _decoder(names: DimNames, sizes: Mapping[str, int]) -> KeyValueCache | None:
    """Returns the size of the key-value cache, if the model has one."""
    caches = [
        value for value in names.inference.model.graph.feeds if names.inputs[value.name].kind == "cache"
    ]
    if not caches:
        return None
    one_token = {name: 1 for name, role in names.roles.items() if role in ("batch", "past")}
    known = names.baked | dict(sizes) | one_token
    total = sum(
        substitute(product(names.named[value.name] or ()), known) * dtypes.BITS.get(value.info.dtype, 0)
        for value in caches
    )
    return KeyValueCache([value.name for value in caches], total // 8 if isinstance(total, int) else None)


def _baked_notes(names: DimNames, trials: FixedDimTrials, verdict: Verdict | None) -> list[str]:
    if verdict is None or verdict.works is False:
        return []
    hidden = {dim.name: dim.size for dim in trials.dims.values() if dim.named}
    return [
        f"it runs, but {name} is baked at {hidden[name]} inside, so its results may be wrong at another size"
        for name in sorted(verdict.question.changed(names, hidden) & verdict.question.sizes.keys())
    ]


def _branch_notes(names: DimNames) -> list[str]:
    return [
        f"{branch} cannot run at the file's shapes: it fails at {error.at}"
        for branch, error in failing_branches(names.inference)
    ]
