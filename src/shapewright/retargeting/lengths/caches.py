"""A step of a decoder stands at the position after its cache, and a static export bakes that position."""

from __future__ import annotations

from functools import partial

from ...builder import Builder
from ...dims import Dim, product, symbols_of
from ...graph import Node, Value, dtypes
from . import laws
from .roles import reached_from
from .solver import SizeSolver
from .surroundings import is_attended

_READ_POSITIONS = frozenset(["Sin", "Cos", "RotaryEmbedding", "GroupQueryAttention"])
_LARGEST_OFFSET = 2
"""Some tables keep their first rows for padding."""


def review_positions(solver: SizeSolver) -> None:
    graph = solver.baked.model.graph
    caches = _caches(solver)
    live = solver.roles.data | reached_from(graph, solver.inputs) | solver.infos.keys()
    lookups = [node for node in graph.walk() if node.op == "Gather" and _is_table(node.input(0), live)]
    found = [_follow_index(solver, node, list(caches)) for node in lookups if node.input(1) not in live]
    if not caches or any(found) or any(decision.kind == "offset" for decision in solver.decisions.made):
        return
    # Token ids are looked up too, so positions are a second lookup, or an angle.
    indices = {
        node.input(1)
        for node in lookups
        if node.input(1) in solver.roles.data or node.input(1) in solver.infos
    }
    angles = any(node.op_type in _READ_POSITIONS and node.input(0) in live for node in graph.walk())
    counted = any(node.op == "CumSum" for node in graph.walk())
    biased = any(
        solver.decisions.lengths_in(*use.dims) & symbols_of(*caches) and _is_bias(use.value)
        for use in solver.constants
    )
    added = (x for node in graph.walk() if node.op != "MatMul" for x in node.inputs if x and x not in live)
    could_hold = any(x.info.dtype in dtypes.FLOATS and product(x.info.shape or ()) != 1 for x in added)
    if could_hold and not (angles or len(indices) > 1 or counted or biased):
        past, node = next(iter(caches.items()))
        unclear = f"appends to a cache, but the position after `{past}` is no input: a constant may hold it"
        solver.decisions.guess("cache", node, unclear, ["keeps every constant at every position"], *caches)


def _caches(solver: SizeSolver) -> dict[Dim, Node]:
    """The lengths of the inputs to which the model appends, and then attends."""
    found: dict[Dim, Node] = {}
    for node in solver.baked.model.graph.walk():
        if node.op == "Concat" and node.output in solver.infos and node.output in solver.roles.data:
            first, shape = solver.info(node.input(0)).shape, solver.info(node.output).shape
            axis = node.attrs.get("axis", 1)
            if first and shape and _is_fed(node.input(0)) and node.input(len(node.inputs) - 1).producer:
                found.setdefault(solver.resolve(first[axis]), node)
    return {
        dim: node for dim, node in found.items() if str(dim) in solver.decisions.lengths and is_attended(node)
    }


def _is_fed(value: Value) -> bool:
    while value.producer and value.producer.op in (
        "Gather",
        "Split",
        "Squeeze",
        "Slice",
        "Cast",
        "Transpose",
        "Identity",
    ):
        value = value.producer.input(0)
    return value.producer is None and value.const is None


def _is_table(value: Value, live: set[Value]) -> bool:
    return value not in live and value.info.dtype not in dtypes.INTEGERS and len(value.info.shape or ()) > 1


def _is_bias(value: Value) -> bool:
    """Rather than a mask. It is rebuilt for the cache's length, and so carries the position."""
    return (
        value.const is not None
        and value.const.dtype in dtypes.FLOATS
        and not laws.is_mask(value.const.array())
    )


def _follow_index(solver: SizeSolver, node: Node, caches: list[Dim]) -> bool:
    """A constant row of a table, whose number is a length."""
    array = solver.probe.array(node.input(1))
    if array is None or not array.size or len(laws.distinct(array)) > 1:
        return False
    index, hint = int(array.flat[0]), solver.baked_value
    options = [dim + index - hint(dim) for dim in caches if 0 <= index - hint(dim) <= _LARGEST_OFFSET]
    options += solver.lookalikes.get(index, [])[:1]
    if options:
        unclear = f"looks up row {index}, which may be `{options[0]}` or a constant"
        readings = [f"looks up row `{options[0]}`", f"keeps row {index}"]
        if not solver.decisions.guess("row", node, unclear, readings, options[0]):
            solver.edits[node].append(partial(_look_up, node, options[0]))
    return bool(options)


def _look_up(node: Node, row: Dim, build: Builder) -> None:
    old = node.input(1).info
    node.set_input(1, build.expand(build.scalar(row, old.dtype), old.dims))
