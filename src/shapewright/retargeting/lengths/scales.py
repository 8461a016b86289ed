"""Numbers in the arithmetic that look as if they were computed from a length."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...dims import Dim, product, symbol
from ...graph import Node, Value, dtypes
from ...ops.elementwise import COMPARISONS, POINTWISE
from ...ops.layout import REGROUPING
from ...rewrites import Builder
from .roles import reached_from
from .survey import Survey

_SCALING = frozenset(["Mul", "Div"])
_SHIFTING = frozenset(["Add", "Sub", "Mod", "Min", "Max", "Clip", *COMPARISONS])
_SUMMING = frozenset(
    ["ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp"]
)
_PRODUCTS = frozenset(["MatMul", "Gemm", "Einsum"])
_PASSING = POINTWISE | REGROUPING | {"Transpose", "Expand"}
_EVERYDAY = frozenset([0, 0.5, 1, 2])
_FEW = 8
_NEAR = 3
"""How many nodes may lie between a sum and the scale that belongs to it."""


class Form(NamedTuple):
    text: str
    value: Callable[[int], float]
    ops: tuple[str, ...]
    shift: int = 0


_PLAIN = [Form("{}", float, ()), Form("{} - 1", lambda n: n - 1, (), -1)]
_LINEAR = [
    *_PLAIN,
    Form("1/{}", lambda n: 1 / n, ("Reciprocal",)),
    Form("1/({} - 1)", lambda n: 1 / (n - 1), ("Reciprocal",), -1),
]
_CURVED = [
    Form("sqrt({})", math.sqrt, ("Sqrt",)),
    Form("1/sqrt({})", lambda n: n**-0.5, ("Sqrt", "Reciprocal")),
    Form("log({})", math.log, ("Log",)),
    Form("1/log({})", lambda n: 1 / math.log(n), ("Log", "Reciprocal")),
]


def review_scales(survey: Survey) -> None:
    graph = survey.baked.model.graph
    reached = reached_from(graph, survey.inputs) | {
        v for v, x in survey.infos.items() if survey.moves(*x.shape or ())
    }
    lengths: list[Dim] = [symbol(name) for name in survey.ledger.lengths]
    lengths += [product(lengths[i : i + 2]) for i in range(len(lengths) - 1)]
    sizes = {dim for value in graph.inputs for dim in value.info.shape or () if dim not in (0, 1, 2, 3, 4)}
    rebuilt = {(use.node, use.slot) for use in survey.constants if survey.moves(*use.dims)}
    for node in graph.walk():
        if (node.op not in _SCALING and node.op not in _SHIFTING) or node in survey.explained:
            continue
        if node in survey.roles.sizing or reached.isdisjoint(node.inputs):
            continue
        for slot, value in enumerate(node.inputs):
            if value is not None and value not in reached and (node, slot) not in rebuilt:
                numbers = _numbers(survey, value)
                found = list(_matches(survey, node, numbers, lengths)) if numbers else []
                # In a vector such as [width, height, width, height], every number is a size.
                others = numbers - {match[0] for match in found}
                if found and all(round(n) in sizes or round(1 / n, 3) in sizes for n in others):
                    _decide(survey, node, slot, *found[0])


def _numbers(survey: Survey, value: Value) -> set[float]:
    info = value.info
    if info.shape is None or not isinstance(count := product(info.shape), int) or count > _FEW:
        return set()
    if info.dtype not in dtypes.FLOATS | dtypes.INTEGERS:
        return set()
    array = None if info.known else survey.probe.array(value)
    numbers = info.data or () if array is None else array.astype(float).ravel().tolist()
    return {abs(n) for n in numbers if isinstance(n, int | float) and abs(n) not in _EVERYDAY}


def _matches(
    survey: Survey, node: Node, numbers: set[float], lengths: list[Dim]
) -> Iterator[tuple[float, Form, Dim]]:
    hint, dtype = survey.equations.hint, node.input(0).info.dtype
    tolerance = 1e-6 if dtype in (dtypes.FLOAT, dtypes.DOUBLE) or dtype in dtypes.INTEGERS else 4e-3

    def fitting(forms: list[Form], dims: list[Dim]) -> Iterator[tuple[float, Form, Dim]]:
        for dim in dims:
            for form in forms if hint(dim) > 2 else ():
                value = form.value(hint(dim))
                yield from ((n, form, dim) for n in sorted(numbers) if abs(n - value) <= tolerance * value)

    if dtype in dtypes.INTEGERS:
        yield from fitting(_PLAIN[:1], [dims[0] for dims in survey.lookalikes.values()])
    if node.op in _SHIFTING:
        yield from fitting(_PLAIN if node.op in ("Clip", "Min") else _PLAIN[:1], lengths)
        return
    if dtype in dtypes.INTEGERS:
        return
    everything = [dims[0] for dims in survey.lookalikes.values()]
    if next(fitting(_LINEAR + _CURVED, lengths + everything), None) is None and not _near_sum(node):
        return
    summed = _summed(survey, node)
    fixed = {hint(dim) for dim in summed if not survey.moves(dim)}
    moving = [survey.equations.resolve(dim) for dim in summed if survey.moves(dim)]
    own = [survey.equations.resolve(dim) for dim in survey.info(node.output).shape or ()]
    fixed |= {dim for dim in own[-1:] if isinstance(dim, int)}
    roots = [root for size in fixed for root in (size**0.5, size**-0.5, size**-0.25) if size]
    # Attention scales by the head size, which may well equal a length.
    numbers = {n for n in numbers if not any(math.isclose(n, root, rel_tol=tolerance) for root in roots)}
    yield from fitting(_LINEAR + _CURVED, moving)
    yield from fitting(_LINEAR, lengths)
    yield from fitting(_CURVED, [dim for dim in lengths if dim in own])


def _near_sum(node: Node) -> bool:
    return any(value and value.producer and value.producer.op in _SUMMING for value in node.inputs)


def _summed(survey: Survey, node: Node) -> list[Dim]:
    """The sizes that the nodes close before and after this one add up over."""
    found: list[Dim] = []
    sides: list[Callable[[Node], list[Node]]] = [
        lambda n: [value.producer for value in n.inputs if value and value.producer],
        lambda n: [user for value in n.outputs for user in value.uses],
    ]
    for neighbours in sides:
        frontier = [node]
        for _ in range(_NEAR):
            near = [other for own in frontier for other in neighbours(own)[:_FEW]]
            found += [dim for other in near for dim in _added_up(survey, other)]
            frontier = [other for other in near if other.op in _PASSING]
    return found


def _added_up(survey: Survey, node: Node) -> list[Dim]:
    if node.op not in _SUMMING and node.op not in _PRODUCTS:
        return []
    before, after = (list(survey.info(value).shape or ()) for value in (node.input(0), node.output))
    if node.op == "MatMul":
        return before[-1:]
    for dim in after:
        if dim in before:
            before.remove(dim)
    return [*before, product(before)] if len(before) > 1 else before


def _decide(survey: Survey, node: Node, slot: int, number: float, form: Form, dim: Dim) -> None:
    text = form.text.format(dim if getattr(dim, "name", "") or form.text == "{}" else f"({dim})")
    unclear = f"uses the number {number:.6g}, which may be `{text}` or a constant"
    value = node.input(slot)
    array = survey.probe.array(value)
    can_follow = array is not None and array.size == 1
    readings = [f"computes the {number:.6g} as `{text}`"] * can_follow + [f"keeps the {number:.6g}"]
    if survey.ledger.guess("number", node, unclear, readings, dim) == 0 and can_follow and array is not None:
        survey.edits[node].append(partial(_compute, node, slot, form, dim, bool(array.sum() < 0)))


def _compute(node: Node, slot: int, form: Form, dim: Dim, negative: bool, build: Builder) -> None:
    old = node.input(slot).info
    value = build.scalar(dim + form.shift, dtypes.FLOAT if form.ops else old.dtype)
    for name in (*form.ops, *["Neg"] * negative):
        value = build.op(name, value)
    node.set_input(slot, build.reshape(build.cast(value, old.dtype), old.dims))
