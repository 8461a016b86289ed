"""A step of a decoder stands at the position after its cache, and a static export bakes that position."""

from __future__ import annotations

from ...dims import Dim, product, symbol, symbols_of
from ...graph import Node, Value, downstream, dtypes
from ...inference.input_roles import InputRole, input_roles
from ...ops import has_trait, inputs_holding
from .choices import Candidate, Site
from .patterns import is_mask
from .solver import TOO_SMALL_TO_TELL, SizeSolver


def review_positions(solver: SizeSolver) -> None:
    """Asks about the rows that are looked up by a constant, and about a cache that no position goes with."""
    graph = solver.baked.model.graph
    roles = input_roles(graph) if len(graph.feeds) > 1 else {}
    caches = _caches(solver, roles)
    live = solver.roles.data | downstream(graph, solver.inputs) | solver.infos.keys()
    lookups = [node for node in graph.walk() if node.op == "Gather" and _is_table(node.input(0), live)]
    found = [_follow_index(solver, node, list(caches)) for node in lookups if node.input(1) not in live]
    if not caches or any(found) or any(decision.kind == "offset" for decision in solver.decisions.made):
        return
    # Token ids are looked up too, so positions are a second lookup, a count, an angle or a bias.
    indices = {node.input(1) for node in lookups if node.input(1) in live}
    biases = [use for use in solver.constants if _is_bias(use.value)]
    is_fed = any(role.kind == "positions" for role in roles.values())
    if is_fed or len(indices) > 1 or any(_reads_positions(node, live) for node in graph.walk()):
        return
    if any(solver.decisions.lengths_in(*use.dims) & symbols_of(*caches) for use in biases):
        return
    added = (x for node in graph.walk() if node.op != "MatMul" for x in node.inputs if x and x not in live)
    if any(x.info.dtype in dtypes.FLOATS and product(x.info.shape or ()) != 1 for x in added):
        past, node = next(iter(caches.items()))
        unclear = f"appends to a cache, but the position after `{past}` is no input: a constant may hold it"
        keep = Candidate("keep", "keeps every constant at every position")
        solver.ask(Site(node, "position"), "cache", unclear, [keep], *caches)


def _caches(solver: SizeSolver, roles: dict[str, InputRole]) -> dict[Dim, Node]:
    """Returns the freed lengths of the key-value caches, each with a node that reads one."""
    found = {}
    for value in solver.baked.model.graph.feeds:
        role = roles.get(value.name)
        if role and role.kind == "cache" and role.axis is not None and value.uses:
            found[solver.resolve(solver.shape(value)[role.axis])] = next(iter(value.uses))
    return {dim: node for dim, node in found.items() if solver.varies(dim)}


def _reads_positions(node: Node, live: set[Value]) -> bool:
    is_rotary = len(inputs_holding(node, "table")) > 1 or node.op == "Cos" or node.op == "Sin"
    return (is_rotary or has_trait(node, "accumulates", "attends")) and node.input(0) in live


def _is_table(value: Value, live: set[Value]) -> bool:
    return value not in live and value.info.dtype not in dtypes.INTEGERS and len(value.info.shape or ()) > 1


def _is_bias(value: Value) -> bool:
    return value.const is not None and value.const.dtype in dtypes.FLOATS and not is_mask(value.const.array())


def _follow_index(solver: SizeSolver, node: Node, caches: list[Dim]) -> bool:
    """Asks about a constant row of a table, if its number is a length. Returns whether it is."""
    array = solver.probe.array(node.input(1))
    if array is None or not array.size or (array != array.flat[0]).any():
        return False
    index, baked = int(array.flat[0]), solver.baked_value
    # Some tables keep their first rows for padding.
    rows = [dim + index - baked(dim) for dim in caches if 0 <= index - baked(dim) <= TOO_SMALL_TO_TELL]
    rows = list(
        dict.fromkeys(
            [*rows, *[symbol(n) for n, size in solver.lengths.items() if size == index > TOO_SMALL_TO_TELL]]
        )
    )
    if rows:
        candidates = [Candidate(f"row {i}", f"looks up row `{row}`", row) for i, row in enumerate(rows)]
        candidates.append(Candidate("keep", f"keeps row {index}", index))
        unclear = f"looks up row {index}, which may be `{rows[0]}` or a constant"
        if (row := solver.ask_size(Site(node, 1), "row", unclear, candidates, *rows)) != index:
            solver.rewrite(Site(node, 1), row)
    return bool(rows)
