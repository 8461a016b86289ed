"""A Loop that runs a region once for each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...builder import Builder, NeedsOpset
from ...dims import Dim
from ...graph import Declared, Graph, Info, Node, Value, clone_node, dtypes
from ...inference import declaration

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
        body.ports[-1].declared = declaration(value.info)
    loop = Node("Loop", [build.scalar(batch), build.constant(np.array(True))], region.outputs)
    loop.graphs = {"body": body}
    return loop
