"""Gathers the facts of an explanation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..dims import symbols_of
from ..graph import Value, dtypes
from ..inference import Inference, Inputs, infer, names_in
from .advice import Adviser, changed_dims
from .asking import closest, question
from .costs import costs_of
from .explanation import Explanation
from .findings import Findings, Port
from .fixed import LIKELY, Attempt, Survey
from .naming import Naming
from .scene import scene_of
from .verdict import Verdict, judge
from .wording import rules


def explanation(
    path: str,
    own: Inference,
    inputs: Inputs | None,
    dims: Mapping[str, Any] | Sequence[str] | None,
    attempt: Attempt,
    notes: Sequence[str],
) -> Explanation:
    """`own` is the inference at the file's own shapes. Its model has no calls of local functions."""
    model, naming = own.model, Naming(own.model)
    if naming.aliases:
        own = infer(model, naming.own)
    asked = question(naming, inputs, dims, own.facts.opaque) if inputs or dims else None
    verdict = asked and judge(own, naming, asked)
    asked = verdict and verdict.question
    conditions, nodes = own.conditions(), sum(1 for _ in model.graph.walk())

    changed = changed_dims(naming, asked, naming.baked) if asked else set()
    survey = Survey(naming, conditions, attempt, nodes)
    survey.run(changed)
    widest = survey.together(LIKELY, changed)
    scene = scene_of(own, naming, widest, asked)
    sizes = scene.sizes if verdict is None or verdict.works else closest(scene.conditions, scene.sizes)
    costs = costs_of(scene.own, scene.freed, sizes | (asked.late if asked else {}))

    graph = model.graph
    outputs = [_port(port.name, value) for port, value in zip(graph.ports, graph.outputs)]
    shown = symbols_of(*[dim for port in outputs for dim in port.shape or ()])
    late = {name: node for name, (node, _) in own.facts.opaque.items() if name in shown}
    findings = Findings(
        path,
        nodes,
        model.opset,
        [_port(value.name, value) for value in graph.feeds],
        outputs,
        {str(ours): theirs for theirs, ours in naming.aliases.items()},
        rules(names_in({key: naming.own[key] for key in naming.feeds}), conditions),
        list(survey.dims.values()),
        verdict,
        costs,
        list(scene.baked),
        late | costs.late,
        Adviser(path, naming, survey, scene, widest).advice(verdict),
        [*_hidden_notes(naming, survey, verdict), *notes],
    )
    return Explanation(findings, scene, survey.edited)


def _port(name: str, value: Value) -> Port:
    info = value.info
    dtype = dtypes.name_of(info.dtype)
    return Port(name, f"{info.container} of {dtype}" if info.container else dtype, info.shape)


def _hidden_notes(naming: Naming, survey: Survey, verdict: Verdict | None) -> list[str]:
    if verdict is None or verdict.works is False:
        return []
    hidden = {dim.name: dim.size for dim in survey.dims.values() if dim.named}
    return [
        f"it runs, but {name} is baked at {hidden[name]} inside, so its results may be wrong at another size"
        for name in sorted(changed_dims(naming, verdict.question, hidden) & verdict.question.sizes.keys())
    ]
