"""What the page's scripts know of a model."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..dims import Atom, Condition, Dim, Domain, Shape, at_most, symbol
from ..dims.expr import Monomial, all_terms
from ..graph import Graph, Node, Value, dtypes
from ..inference import Shapes, names_in
from ..inference.dim_names import DimNames
from ..report.words import dim_text, in_words, op_name, plain_condition, rules
from .costs import stand_in
from .diagram import Box, Diagram
from .findings import Findings, as_data
from .fixed_dims import CERTAIN
from .run_order import RunOrder
from .size_checks import Check, Fork, SizeChecks, Step
from .suggestions import IF_CONFIRMED, Suggestion, pin_of, quoted, reshape_arguments
from .symbolic_model import SymbolicModel
from .text import cache_words, notes_of, outlook, route
from .valid_sizes import is_cap


def page_data(
    findings: Findings,
    names: DimNames,
    model: SymbolicModel,
    edited: Mapping[str, Sequence[str]],
    general: Sequence[Suggestion],
) -> dict[str, Any]:
    """Returns the facts of the summary, and the formulas from which the page finds them at other sizes."""
    tables, costs, order = _Tables(), findings.costs, model.own
    versions = [_Version(order, model.own_shapes, model.own_conditions, tables)]
    if model.freed is not order:
        versions.append(_Version(model.freed, model.freed_shapes, model.conditions, tables))
    diagram = Diagram(order, edited, {name for version in versions for name in version.checked})
    boxes = {box: index for index, box in enumerate(diagram.boxes)}
    box_of = {value: boxes[box] for value, box in diagram.box_of.items()}
    shown = [box.value for box in boxes]
    tensors = {value: index for index, value in enumerate(dict.fromkeys([*_values(order), *shown]))}
    own, freed = versions[0], versions[-1]
    own.box_of = box_of
    twins = {} if freed is own else _twins(order, model.freed)
    if freed is not own:
        freed.box_of = {twin: box_of[value] for value, twin in twins.items() if value in box_of}

    def row(value: Value) -> tuple[object, ...]:
        place = own.place(value)
        freed_place = place if freed is own else freed.place(twins.get(value))
        return *_described(value, order), box_of.get(value), place, freed_place

    verdict = findings.verdict and (findings.verdict.after_reshape or findings.verdict)
    paths = verdict.failure.paths if verdict and verdict.failure else []
    data = {
        "facts": as_data(findings),
        "unknownOps": bool(order.inference.unknown_ops),
        "notes": notes_of(findings),
        "cache": findings.decoder and cache_words(findings.decoder),
        "outlooks": list(map(outlook, findings.fixed)),
        "routes": list(dict.fromkeys([(path.dim, route(path)) for path in paths])),
        "fields": [_field(name, findings, names, model) for name in (*model.sizes, *findings.late)],
        "standIns": [
            [name, tables.dim(stand_in(model.freed, name))] for name in model.freed.inference.facts.opaque
        ],
        "versions": [version.plain() for version in versions],
        "pin": _pin(findings.path, names, model.freed_shapes, tables),
        "general": [{"purpose": found.purpose, "command": found.command} for found in general],
        "multiplyAdds": [tables.terms(total.items()) for total in costs.multiply_adds.totals],
        "peakBytes": [tables.terms(total.items()) for total in costs.peak_bytes.totals],
        "ports": [[tensors[value] for value in side] for side in (order.graph.feeds, order.graph.outputs)],
        "tensors": [row(value) for value in tensors],
        "boxes": [_box(box, boxes, tensors) for box in boxes],
        "frames": [[frame.title, frame.label, frame.parent] for frame in diagram.frames],
    }
    return data | {"atoms": tables.atoms, "dims": tables.dims, "shapes": tables.shapes}


def _values(order: RunOrder) -> list[Value]:
    made = [value for node in order.nodes for value in node.outputs if value.name]
    inner = [value for node in order.nodes for graph in order.subgraphs(node) for value in graph.inputs]
    return [*order.graph.feeds, *made, *inner, *order.constants]


def _twins(own: RunOrder, freed: RunOrder) -> dict[Value, Value]:
    """Returns each value's namesake in the freed model. Those that two branches share pair up in order."""
    named: dict[str, list[Value]] = {}
    for value in reversed(_values(freed)):
        named.setdefault(value.name, []).append(value)
    return {value: named[value.name].pop() for value in _values(own) if named.get(value.name)}


def _described(value: Value, order: RunOrder) -> tuple[object, ...]:
    info, node = value.info, value.producer if value.const is None else None
    source = "input" if value.const is None and value.default is None else "constant"
    return (
        value.name,
        sys.intern(op_name(node)) if node else source,
        str(node or ""),
        dtypes.name_of(info.dtype),
        0 if info.container else dtypes.BITS.get(info.dtype, 0),
        int(order.is_activation(value)),
    )


def _box(box: Box, boxes: Mapping[Box, int], tensors: Mapping[Value, int]) -> list[object]:
    sources = [boxes[source] for source in box.sources]
    return [box.kind, box.name, box.ops, tensors[box.value], sources, list(box.baked), box.frame]


def _field(name: str, findings: Findings, names: DimNames, model: SymbolicModel) -> dict[str, object]:
    late = findings.verdict.question.late if findings.verdict else {}
    is_unsure = any(dim.name == name and dim.status not in CERTAIN for dim in findings.fixed)
    return {
        "name": name,
        "value": str(model.sizes.get(name, late.get(name, ""))),
        "baked": str(model.baked[name]) if name in model.baked else None,
        "fixed": name in model.baked and name in names.baked,
        "proviso": IF_CONFIRMED if is_unsure else "",
        "source": findings.late.get(name),
    }


def _pin(path: str, names: DimNames, shapes: Shapes, tables: _Tables) -> dict[str, object]:
    """Returns the parts of the command that sets the sizes that are typed."""
    pin, (*start, flag, output) = pin_of(names, shapes), map(quoted, reshape_arguments(path, [], "pinned"))
    return {
        "start": start,
        "dims": [[name, quoted(f"{name}=")] for name in pin.dims],
        "inputs": [
            [f"--input{'=' if key.startswith('-') else ' '}{quoted(f'{key}:')}", tables.shape(shape)]
            for key, shape in pin.inputs.items()
        ],
        "end": [flag, output],
    }


class _Version:
    """The file's model or the freed one, with what its nodes ask of the sizes."""

    def __init__(self, order: RunOrder, shapes: Shapes, conditions: list[Condition], tables: _Tables) -> None:
        self._order, self._conditions, self._tables = order, conditions, tables
        self._names = names_in({value.name: shapes[value.name] for value in order.graph.feeds})
        self._checks = SizeChecks(order.inference.model, shapes)
        self._steps = {node: step for step, node in enumerate(_in_run_order(order.graph))}
        self._sides: dict[Graph, int] = {}
        self._side_of: dict[Node, int] = {}
        """The number of the innermost side of a fork that holds each node. The main graph is 0."""
        self._known = set(self._names)
        self._number_sides(self._checks.steps)
        self.checked = {c.node.output.name for c in self._checks.checks() if self._is_decided(c.condition)}
        """The nodes that may fail, by the name of their first output."""
        self.box_of: Mapping[Value, int] = {}

    def _is_decided(self, condition: Condition) -> bool:
        return condition.symbols <= self._known

    def _number_sides(self, steps: Sequence[Step]) -> None:
        for fork in [step for step in steps if isinstance(step, Fork)]:
            self._known.update(fork.joined)
            for side in fork.sides:
                number = self._sides[side.branch.graph] = len(self._sides) + 1
                self._side_of |= dict.fromkeys(side.branch.graph.walk(), number)
                self._number_sides(side.steps)

    def place(self, value: Value | None) -> tuple[int, ...] | None:
        """Returns a tensor's simplest shape, its shape as a run meets it, its step and its side."""
        if value is None:
            return None
        simplest, met = (
            self._tables.shape(value.info.shape),
            self._tables.shape(self._checks.infos[value].shape),
        )
        node = value.producer if value.const is None else None
        return (
            (simplest, met, self._steps[node], self._side_of.get(node, 0)) if node else (simplest, met, -1, 0)
        )

    def plain(self) -> dict[str, object]:
        nodes = {str(node): node for node in reversed(self._order.nodes)} if self._conditions else {}
        found = [
            {
                "names": rule.dims,
                "words": rule.words,
                "node": rule.node,
                "box": self._box_at(nodes.get(rule.node)),
                "conditions": list(map(self._tables.condition, rule.conditions)),
            }
            for rule in rules(self._names, self._conditions)
        ]
        return {
            "names": self._names,
            "steps": self._plain_steps(self._checks.steps),
            "rules": found,
            "required": list(map(self._tables.condition, self._order.inference.conditions())),
            "conditions": [
                self._tables.condition(c) | {"isCap": is_cap(plain_condition(c))} for c in self._conditions
            ],
            "positive": [self._tables.condition(Condition((at_most(1, symbol(n)),))) for n in self._names],
            "domains": list(map(self._domain, self._names)),
        }

    def _domain(self, name: str) -> dict[str, object] | None:
        """Returns the sizes that a dim may have, if they are regular and do not depend on other dims."""
        asked = [condition for condition in self._conditions if name in condition.symbols]
        domain = Domain.of(name, asked) if all(c.symbols == {name} for c in asked) else None
        if domain is None:
            return None
        low, high, period, remainders, extras = domain
        limits = {"low": str(low), "high": high and str(high), "period": period}
        return limits | {"remainders": sorted(remainders), "extras": list(map(str, extras))}

    def _box_at(self, node: Node | None) -> int | None:
        return self.box_of.get(node.output) if node else None

    def _plain_steps(self, steps: Sequence[Step]) -> list[object]:
        return [
            self._check(step) if isinstance(step, Check) else self._fork(step)
            for step in steps
            if isinstance(step, Fork) or self._is_decided(step.condition)
        ]

    def _check(self, check: Check) -> dict[str, object]:
        node, infos = check.node, self._checks.infos
        operands = [[v.name, self._tables.shape(infos[v].shape)] for v in dict.fromkeys(node.inputs) if v]
        place = {
            "node": str(node),
            "step": self._steps[node],
            "box": self._box_at(node),
            "operands": operands,
        }
        return self._tables.condition(check.condition) | place

    def _fork(self, fork: Fork) -> dict[str, object]:
        tables = self._tables
        return {
            "step": self._steps[fork.node],
            "truth": fork.truth and tables.condition(Condition((fork.truth,))),
            "required": fork.is_required,
            "sides": [
                {
                    "label": str(side.branch),
                    "number": self._sides[side.branch.graph],
                    "steps": self._plain_steps(side.steps),
                }
                for side in fork.sides
            ],
            "joined": [[name, list(map(tables.dim, dims))] for name, dims in fork.joined.items()],
        }


def _in_run_order(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for inner in node.graphs.values() if node.graphs else ():
            yield from _in_run_order(inner)
        yield node


class _Tables:
    """Dims, shapes and conditions as plain data for assets/dims.js.

    Each method returns an index into its table. Numbers are text, since JSON's lose digits.
    """

    def __init__(self) -> None:
        self.atoms: list[object] = []
        self.dims: list[object] = []
        self.shapes: list[object] = []
        self._atoms: dict[Atom, int] = {}
        self._dims: dict[Dim, int] = {}
        self._shapes: dict[Shape | None, int] = {}

    def terms(self, terms: Iterable[tuple[Monomial, int]]) -> list[object]:
        """Returns a sum of products, each as its coefficient and its atoms."""
        return [[str(weight), *map(self._atom, atoms)] for atoms, weight in terms]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._atoms:
            self.atoms.append([atom.kind, *map(self.dim, atom.args)] if atom.args else [atom.kind, atom.name])
            self._atoms[atom] = len(self.atoms) - 1
        return self._atoms[atom]

    def dim(self, dim: Dim) -> int:
        if dim not in self._dims:
            names = [] if isinstance(dim, int) else sorted(dim.symbols)
            self.dims.append({"text": dim_text(dim), "names": names, "terms": self.terms(all_terms(dim))})
            self._dims[dim] = len(self.dims) - 1
        return self._dims[dim]

    def shape(self, shape: Shape | None) -> int:
        if shape not in self._shapes:
            self._shapes[shape] = len(self.shapes)
            self.shapes.append(shape and list(map(self.dim, shape)))
        return self._shapes[shape]

    def condition(self, condition: Condition) -> dict[str, object]:
        """Returns the condition itself, not an index."""
        options = [[self.dim(left), sign, self.dim(right)] for left, sign, right in condition.options]
        return {"text": in_words(condition), "names": sorted(condition.symbols), "options": options}
