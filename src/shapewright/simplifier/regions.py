"""Runs of nodes that serve one result alone, and so can be computed on other tensors in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..builder.constants import dense
from ..builder.editing import made_by
from ..builder.evaluation import QUANTIZING
from ..dims import Dim, evaluate, product, symbols_of
from ..graph import Node, Unknown, Value
from ..ops.elementwise import POINTWISE

ROW_OPS = POINTWISE | {"MatMul"}
"""The ops that a region of tokens may hold."""

_MAX_NODES = 48
_TYPICAL_SIZE = 256


class Region(NamedTuple):
    nodes: list[Node]
    """The last to run comes first."""
    sources: list[Value]
    """What they read from outside, but for constants."""


def private_regions(last: Node, joins: Callable[[Node], bool]) -> Iterator[Region]:
    """Yields ever larger regions that end at `last`. Nothing else reads what is made inside them."""
    nodes, sources, node = dict[Node | None, None](), dict[Value, None](), last
    while len(nodes) < _MAX_NODES:
        nodes[node] = None
        sources.pop(node.output, None)
        sources.update({x: None for x in node.inputs if x is not None and x.const is None})
        yield Region([member for member in nodes if member], list(sources))
        makers = (x.producer for x in sources if x.uses.keys() <= nodes.keys())
        found = next((maker for maker in makers if maker and len(maker.outputs) == 1 and joins(maker)), None)
        if found is None:
            return
        node = found


def rebuilt(nodes: Sequence[Node], stand_ins: Mapping[Value, Value], copy: Callable[..., Value]) -> Value:
    """Returns the result of a region that reads `stand_ins`. `copy(node, *inputs)` makes each node anew."""
    made: dict[Value | None, Value] = {**stand_ins}  # type: ignore[dict-item]
    for node in reversed(nodes):
        made[node.output] = copy(node, *[made.get(x, x) for x in node.inputs])
    return made[nodes[0].output]


def is_projection(node: Node) -> bool:
    """Returns whether `node` multiplies the last axis of a tensor by a stored matrix."""
    return node.op == "MatMul" and dense(node.input(1)) is not None and node.input(1).info.rank == 2


def biases(product: Node) -> Iterator[Node]:
    """Yields the Add of a stored bias, if that alone reads `product`."""
    for user in product.output.uses if len(product.output.uses) == 1 else ():
        if user.op == "Add" and any(x is not None and dense(x) and x.info.rank == 1 for x in user.inputs):
            yield user


def is_quantized(value: Value) -> bool:
    """Returns whether a new node on `value` would come between an op and its quantizer."""
    return bool(made_by(value, *QUANTIZING)) or any(user.op in QUANTIZING for user in value.uses)


def token_regions(last: Node) -> Iterator[Region]:
    """Yields the regions that end at `last`, read one tensor, and treat all rows of its last axis alike."""
    for region in private_regions(last, _treats_rows_alike) if _treats_rows_alike(last) else ():
        if len(region.sources) == 1:
            yield region


def first_source(last: Node) -> Value | None:
    """Returns where one path back from `last` leaves the ops of `token_regions`. It is a quick test."""
    node = last
    for _ in range(_MAX_NODES):
        for x in node.inputs:
            if x is not None and x.const is None:
                break
        else:
            return None
        if x.producer is None or x.producer.op not in ROW_OPS:
            return x
        node = x.producer
    return None


def _treats_rows_alike(node: Node) -> bool:
    if node.op not in POINTWISE:
        return is_projection(node) and not made_by(node.input(0), *QUANTIZING)
    return all(x is None or x.const is None or x.info.rank < 2 for x in node.inputs)


def typical_size(shape: Sequence[Dim]) -> int:
    """Returns the elements of `shape` at a middling size. It only picks the faster of two equal ways."""
    count = product(shape)
    try:
        return evaluate(count, dict.fromkeys(symbols_of(count), _TYPICAL_SIZE))
    except ZeroDivisionError:
        raise Unknown from None
