"""The interactive page: one file, which loads nothing else."""

from __future__ import annotations

import errno
import json
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ..errors import UsageError
from ..graph import Model, Node, Value, dtypes
from ..graph.spans import readers_of
from ..inference import names_in
from ..onnx_file.atomic import draft, publish, reporting_failures
from ..report.text import printable
from .diagram import Box, Diagram
from .findings import Findings, as_data
from .lines import notes_of, outlook, route
from .scene import Scene
from .trees import Trees
from .walking import Walk, walk
from .wording import Rule, rules

_SCRIPTS = ("dagre.min.js", "evaluate.js", "elements.js", "summary.js", "diagram.js", "tensors.js", "main.js")
_NAME_IT = "give the page a name that ends in .html"


def page_of(findings: Findings, scene: Scene, edited: Mapping[str, Sequence[str]]) -> str:
    licence = _asset("dagre.LICENSE")
    script, style = f"/*\n{licence}*/\n" + "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    data = json.dumps(_Data(findings, scene, edited).plain(), separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=escape(printable(Path(findings.path).name)),
        # The browser then runs these two and nothing else, whatever a name in the model holds.
        policy=f"default-src 'none'; img-src data:; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        data=data.replace("<", "\\u003c"),
        script=script,
    )


def write_page(page: str, path: str | os.PathLike[str], model: Model) -> None:
    named, origin = Path(path), model.origin
    with reporting_failures(named):
        target = Path(os.path.realpath(named))
        own = [origin.file, *origin.data_files] if origin else []
        is_own = any(file and file.path.resolve() == target for file in own) or readers_of(target)
        if is_own or ".onnx" in (named.suffix.lower(), target.suffix.lower()):
            raise UsageError(f"the page must not replace the model file {named}", hint=_NAME_IT)
        if named.exists() and not named.is_file():
            raise UsageError(f"{named} is not a regular file", hint=_NAME_IT)
        if named.exists() and not os.access(named, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        with draft([page.encode()], target) as finished:
            publish(finished, target)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


class _Data:
    def __init__(self, findings: Findings, scene: Scene, edited: Mapping[str, Sequence[str]]) -> None:
        self._findings, self._scene, self._trees = findings, scene, Trees()
        flow = scene.own
        inference = flow.inference
        self._walk = walk(inference.model, scene.own_shapes) if inference.facts.conditions else Walk({}, [])
        self._checks = [(node, c) for node, c in self._walk.checks if c.symbols <= scene.sizes.keys()]
        self._nodes: dict[str, Node] = {str(node): node for node in reversed(flow.nodes)}
        failure = findings.verdict and findings.verdict.failure
        checked = {self._asker(node, condition.node) for node, condition in self._checks}
        checked |= {self._nodes[failure.node]} if failure and failure.node in self._nodes else set()
        self._diagram = Diagram(flow, edited, checked)
        self._boxes = {box: index for index, box in enumerate(self._diagram.boxes)}
        self._steps = {node: step for step, node in enumerate(flow.nodes)}
        made = [value for node in flow.nodes for value in node.outputs if value.name]
        inner = [value for node in flow.nodes for graph in flow.subgraphs(node) for value in graph.inputs]
        shown = [box.value for box in self._boxes]
        values = dict.fromkeys([*flow.graph.feeds, *made, *inner, *flow.constants, *shown])
        self._tensors = {value: index for index, value in enumerate(values)}

    def _asker(self, node: Node, name: str) -> Node:
        """A node in a subgraph asks through the node that holds it."""
        return self._nodes.get(name, node) if node.graphs else node

    def plain(self) -> dict[str, Any]:
        findings, scene, trees = self._findings, self._scene, self._trees
        costs, verdict = findings.costs, findings.verdict
        failure = verdict and verdict.failure
        own_names = names_in(scene.own_shapes)
        data = {
            "facts": as_data(findings),
            "unknownOps": bool(scene.own.inference.unknown_ops),
            "notes": notes_of(findings),
            "outlooks": list(map(outlook, findings.fixed)),
            "routes": [[path.dim, route(path)] for path in failure.paths] if failure else [],
            "askedBox": self._box_at(self._nodes.get(failure.node)) if failure else None,
            "fields": [self._field(name) for name in (*scene.sizes, *findings.late)],
            "standIns": [[name, str(size)] for name, size in costs.sizes.items()],
            "rules": self._rules(rules(own_names, scene.own.inference.conditions())),
            "freedRules": self._rules(rules(scene.sizes, scene.conditions)),
            "checks": [
                trees.condition(condition) | self._place(self._asker(node, condition.node))
                for node, condition in self._checks
            ],
            "multiplyAdds": [trees.terms(total.items()) for total in costs.multiply_adds.totals],
            "peakBytes": [trees.terms(total.items()) for total in costs.peak_bytes.totals],
            "ports": [
                [self._tensors[value] for value in values]
                for values in (scene.own.graph.feeds, scene.own.graph.outputs)
            ],
            "tensors": self._tensor_rows(),
            "boxes": list(map(self._box, self._boxes)),
        }
        return data | {"atoms": trees.atoms, "dims": trees.dims, "shapes": trees.shapes}

    def _field(self, name: str) -> dict[str, object]:
        scene, findings = self._scene, self._findings
        size = scene.sizes.get(name, findings.costs.sizes.get(name, ""))
        baked = scene.baked.get(name)
        return {
            "name": name,
            "value": str(size),
            "baked": baked if baked is None else str(baked),
            "source": findings.late.get(name),
        }

    def _rules(self, found: list[Rule]) -> list[object]:
        return [
            {
                "names": rule.dims,
                "words": rule.words,
                "node": rule.node,
                "box": self._box_at(self._nodes.get(rule.node)),
                "conditions": list(map(self._trees.condition, rule.conditions)),
            }
            for rule in found
        ]

    def _box_at(self, node: Node | None) -> int | None:
        return self._box_for(node.outputs[0]) if node else None

    def _box_for(self, value: Value) -> int | None:
        box = self._diagram.box_of.get(value)
        return None if box is None else self._boxes[box]

    def _place(self, node: Node) -> dict[str, object]:
        operands = [self._tensors[value] for value in dict.fromkeys(node.inputs) if value in self._tensors]
        return {"node": str(node), "step": self._steps[node], "box": self._box_at(node), "operands": operands}

    def _tensor_rows(self) -> list[object]:
        flow, freed, shape = self._scene.own, self._scene.freed, self._trees.shape
        later = [*freed.graph.feeds, *[value for node in freed.nodes for value in node.outputs]]
        shapes = {value.name: value.info.shape for value in later} if freed is not flow else {}
        rows: list[object] = []
        for value in self._tensors:
            info, node = value.info, value.producer if value.const is None else None
            constant = value.const is not None or value.default is not None
            general = shapes.get(value.name) if shapes and not constant else info.shape
            rows.append(
                [
                    value.name,
                    node.op_type if node else "constant" if constant else "input",
                    node.name if node else "",
                    dtypes.name_of(info.dtype),
                    0 if info.container else dtypes.BITS.get(info.dtype, 0),
                    shape(general),
                    shape(self._walk.infos.get(value, info).shape),
                    self._steps[node] if node else -1,
                    self._box_for(value),
                    int(flow.is_activation(value)),
                ]
            )
        return rows

    def _box(self, box: Box) -> list[object]:
        sources = [self._boxes[source] for source in box.sources]
        return [box.kind, box.name, box.ops, self._tensors[box.value], sources, list(box.baked)]
