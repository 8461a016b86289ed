"""Why a node fails at some sizes: its operands, and how the input dims reach them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..dims import Condition, Dim, Expr, Shape, substitute, symbols_of
from ..dims.examples import all_hold
from ..errors import ShapeError
from ..graph import Info, Node, Scaled, Value
from ..inference import NodeError
from ..report.words import in_words, op_name
from .size_checks import SizeChecks

_MAX_OPERANDS = 16
_MAX_ELEMENTS = 8


class Operand(NamedTuple):
    name: str
    shape: Shape | None
    expression: Shape | None
    values: Shape | None
    """The elements of a shape tensor."""
    value_expression: Shape | None
    node: str


class Hop(NamedTuple):
    """A point at which a size changes."""

    op: str
    """Empty at the input."""
    node: str
    tensor: str
    axis: int | None
    size: Dim
    expression: Dim


class Path(NamedTuple):
    dim: str
    operand: str
    hops: list[Hop]


class Failure(NamedTuple):
    node: str
    message: str
    operands: list[Operand]
    needs: list[Condition]
    """What the node asks of the input dims, and does not get."""
    paths: list[Path]


def failure_of(error: NodeError, checks: SizeChecks, sizes: Mapping[str, int]) -> Failure:
    """Describes an error at `sizes`. The model's values must still hold their infos at those sizes."""
    node, message, infos = error.at, error.reason, checks.infos
    broken = [check for check in checks.checks() if not all_hold([check.condition], sizes)]
    inner = {other for graph in node.graphs.values() for other in graph.walk()}
    if turn := next((check for check in broken if check.node in inner), None):
        node, words = turn.node, in_words(turn.condition)
        message = f"fails in a later turn of {error.at}" + (f", unless {words}" if words else "")
    needs = [check.condition._replace(node=str(node)) for check in broken if check.node is node]
    values = list(dict.fromkeys([value for value in node.inputs if value is not None]))[:_MAX_OPERANDS]
    blamed = {name for condition in needs for name in condition.symbols} or sizes.keys()
    compared = {side for c in needs for left, _, right in c.options for side in (left, right)}
    paths = []
    for name in [name for name in sizes if name in blamed]:
        for value in values:
            if dims := _dims_with(name, infos[value]):
                dim = max(dims, key=compared.__contains__)
                paths.append(Path(name, value.name, _hops(value, dim, name, infos, sizes)))
    return Failure(str(node), message, [_operand(value, infos[value]) for value in values], needs, paths)


def _operand(value: Value, general: Info) -> Operand:
    source = str(value.producer) if value.producer and value.const is None else ""
    return Operand(value.name, value.info.shape, general.shape, _sizes(value.info), _sizes(general), source)


def _sizes(info: Info) -> Shape | None:
    """Returns the elements of a short vector of integers."""
    sizes = tuple([item for item in info.data or () if isinstance(item, int | Expr)])
    return sizes if info.shape in ((), (len(sizes),)) and 0 < len(sizes) <= _MAX_ELEMENTS else None


def _dims_with(name: str, info: Info) -> list[Dim]:
    """Returns the sizes in a shape, or in a shape tensor's elements, that depend on the dim `name`."""
    elements = [item.dim if isinstance(item, Scaled) else item for item in info.data or ()]
    parts = [*(info.shape or ()), *elements, *(info.extent or ())]
    return [dim for dim in parts if isinstance(dim, Expr) and name in dim.symbols]


def _hops(
    value: Value, dim: Dim, name: str, infos: Mapping[Value, Info], sizes: Mapping[str, int]
) -> list[Hop]:
    """Returns how the input dim `name` becomes the size `dim` of `value`."""
    hops = []
    while (node := value.producer) is not None:
        operands = [*node.inputs, *[v for graph in node.graphs.values() for v in graph.outputs]]
        sources = [(v, own) for v in operands if v is not None for own in _dims_with(name, infos[v])]
        if not sources:
            break
        source, before = max(
            sources, key=lambda pair: (pair[1] == dim, symbols_of(pair[1]) == symbols_of(dim))
        )
        if before != dim:
            hops.append(_hop(node, value, dim, infos[value], sizes))
        value, dim = source, before
    return [_hop(node, value, dim, infos[value], sizes), *reversed(hops)]


def _hop(node: Node | None, value: Value, dim: Dim, info: Info, sizes: Mapping[str, int]) -> Hop:
    axis = info.shape.index(dim) if info.shape and dim in info.shape else None
    size = dim
    with suppress(ShapeError):
        size = substitute(dim, sizes)
    return Hop(op_name(node) if node else "", str(node or ""), value.name, axis, size, dim)
