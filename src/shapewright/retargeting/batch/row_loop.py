"""Where no lane fits, the smallest region around the node runs in a Loop, once for each row."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from ...builder import Builder, NeedsOpset
from ...dims import Dim, symbols_of
from ...graph import Declared, Graph, Info, Node, Value, clone_node, downstream, dtypes, reads, upstream
from ...inference import Inference, declaration
from ...ops import has_trait, input_holds, inputs_holding
from .strategies import may_carry

REGION = "<rows>"


def outline(
    inference: Inference, graph: Graph, start: int, shared: Collection[str]
) -> dict[Node, list[Node]]:
    """Replaces a region that begins at `graph.nodes[start]` by one node. Returns that with its members.

    Rows can only be stacked where they agree in shape, so the region goes on until all its
    sizes are made of `shared` symbols.
    """
    later = graph.nodes[start:]
    region, candidates = {later[0]}, set(later)
    while True:
        made = {value for node in region for value in node.outputs}
        grown = set()
        for node in later:
            if node not in region and _belongs(inference, node, made, shared):
                grown.add(node)
                made.update(node.outputs)
        # A second NonZero of the same mask has the same size, and must be run row by row too.
        read = [value for node in region | grown for value in reads(node)]
        grown |= {v.producer for v in read if v.producer in candidates and varies(v, shared) and v.producer}
        reached = downstream(graph, [value for node in region | grown for value in node.outputs])
        after = {node for node in later if not reached.isdisjoint(node.outputs)}
        needed = upstream([value for node in region | grown for value in node.outputs], after.__contains__)
        grown |= {node for node in after if not needed.isdisjoint(node.outputs)}
        if grown <= region:
            break
        region |= grown
    members = [node for node in later if node in region]
    inside = {inner for node in members for graph in node.graphs.values() for inner in _all_nodes(graph)}
    inputs = list({value: None for node in members for value in reads(node) if value not in made})
    outputs = [v for node in members for v in node.outputs if v.uses.keys() - region - inside]
    whole = Node(REGION, inputs, outputs)
    graph.nodes[start:] = [
        *[node for node in later if node not in after],
        whole,
        *[node for node in later if node in after and node not in region],
    ]
    return {whole: members}


def _all_nodes(graph: Graph) -> list[Node]:
    inner = [node for owner in graph.nodes for body in owner.graphs.values() for node in _all_nodes(body)]
    return [*graph.nodes, graph.sink, *inner]


def varies(value: Value, shared: Collection[str]) -> bool:
    """Whether rows may differ in the shape of `value`."""
    info = value.info
    return bool(info.container) or info.shape is None or any(s not in shared for s in symbols_of(*info.shape))


def _belongs(inference: Inference, node: Node, made: set[Value], shared: Collection[str]) -> bool:
    used = [value for value in reads(node) if value in made]
    if not used:
        return False
    if any(varies(value, shared) for value in used):
        return True
    batched = [index for index, value in enumerate(node.inputs) if value in made]
    return (
        bool(batched) and not has_trait(node, "reads_shape") and not may_carry(inference.call(node), batched)
    )


def shared_sizes(inference: Inference, batched: Iterable[Value]) -> set[str]:
    """Returns the symbols that are the same for all rows: the input dims, and sizes from shared inputs."""
    shared, graph = set(inference.facts.order), inference.model.graph
    if not inference.facts.opaque:
        return shared
    reached, seen = set(batched), set(shared)
    for node in graph.nodes:
        by_row = [value for value in reads(node) if value in reached]
        is_shape = has_trait(node, "reads_shape") and not any(varies(value, shared) for value in by_row)
        if (by_row and not is_shape) or has_trait(node, "random"):
            reached.update(node.outputs)
        new = symbols_of(*[dim for value in node.outputs for dim in value.info.shape or ()]) - seen
        seen |= new
        if new and (node.outputs[0] not in reached or _is_sized_by_shared(node, by_row, shared)):
            shared |= new
    return shared


def _is_sized_by_shared(node: Node, by_row: list[Value], shared: Collection[str]) -> bool:
    """Returns whether only operands that all rows share give the node's sizes."""
    if node.graphs or has_trait(node, "sized_by_values") or any(varies(value, shared) for value in by_row):
        return False
    kinds = {input_holds(node, index) for index, value in enumerate(node.inputs) if value in by_row}
    return kinds <= {"data"} and bool(inputs_holding(node, "size", "position", "ratio"))


_LOOP_OPSET = 11


def loop_over_rows(
    build: Builder,
    members: Sequence[Node],
    region: Node,
    stacked: Mapping[Value, Value],
    row_info: Callable[[Value], Info],
    batch: Dim,
) -> Node:
    """`stacked` gives each batched input with its rows on a new first axis. The outputs come likewise."""
    model = build.model
    if model.opset < _LOOP_OPSET:
        raise NeedsOpset(_LOOP_OPSET, "a Loop over rows")
    body = Graph(model.fresh_name("rows"))
    row, going = Value(model.fresh_name("row")), Value(model.fresh_name("going"))
    for value, dtype in (row, dtypes.INT64), (going, dtypes.BOOL):
        value.declared, value.info = Declared(dtype, ()), Info(dtype, ())
    body.inputs = [row, going]
    twins = {}
    for original, rows in stacked.items():
        twins[original] = twin = Value(model.fresh_name(f"{original.name}_row"))
        twin.info = row_info(original)
        body.nodes.append(Node("Gather", [rows, row], [twin]))
    for member in members:
        body.nodes.append(clone_node(member, twins))
        for value in body.nodes[-1].outputs:
            if value in map(twins.get, region.outputs):
                value.rename(model.fresh_name(f"{value.name}_row"))
    for member in members:
        member.unlink()
    region.unlink()
    for value in (going, *[twins[output] for output in region.outputs]):
        body.add_output(value, model.fresh_name("go_on") if value is going else value.name)
        if value.info.dtype:  # a runtime infers a type that is left out, and rejects an undefined one
            body.ports[-1].declared = declaration(value.info)
    loop = Node("Loop", [build.scalar(batch), build.constant(np.array(True))], region.outputs)
    loop.graphs = {"body": body}
    return loop
