"""Adds the nodes between the new ports and the graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ...builder import Builder, NeedsOpset, promised
from ...dims import Dim
from ...graph import Model, Value, dtypes
from ...inference import Inference, Rows, infer, input_shapes
from ..ports import redeclare, replace_input
from ..step import Step, finished, listed, with_needed_opset
from .law import carry, check
from .plan import Spot, plan_ports


def put_batch_first(model: Model, rows: Sequence[Rows] = ()) -> Step:
    """Moves the batch to axis 0 of every port. `rows` says where freeing put it, if it was baked."""
    return with_needed_opset(model, lambda own: _edited(own, rows))


def _edited(model: Model, rows: Sequence[Rows]) -> Step:
    kept = promised(model)
    inference = infer(model)
    plan = plan_ports(inference, rows)
    graph, shapes = model.graph, input_shapes(model)
    shared = [value for value in graph.feeds if value.name not in plan.inputs]
    moved = [name for name, axis in plan.inputs.items() if axis]
    moved += [name for name, spot in plan.outputs.items() if spot != Spot(0) and name not in moved]
    repeated = [port.name for port in graph.ports if port.name not in plan.outputs]
    notes = []
    if moved:
        notes.append(f"the batch moved to axis 0 of {listed(moved)}")
    if shared:
        names = listed([value.name for value in shared])
        notes.append(f"all rows must have the same value of {names}, or the run fails")
    if repeated:
        notes.append(
            f"outputs that do not depend on the batch, and are repeated for each row: {listed(repeated)}"
        )

    replaced = {}
    for old in graph.feeds:
        name, axis = old.name, plan.inputs.get(old.name)
        if axis != 0:
            shape = (plan.batch, *(old.info.dims if axis is None else Spot(axis).row(old.info.dims)))
            replaced[old], shapes[name] = replace_input(model, old, shape), shape
    build, nodes = Builder(Inference(model, inference.facts), graph), graph.take_nodes()
    for old, new in replaced.items():
        old.replace_with(_as_before(build, new, plan.inputs.get(new.name)))
    for node in nodes:
        build.keep(node, infer=False)
    inputs = {value.name: value for value in graph.inputs}
    results = []
    for value, port in zip(graph.outputs, graph.ports):
        result = inputs.get(port.name) or _rows_first(build, value, plan.outputs.get(port.name), plan.batch)
        results.append(result)
        if result is not value:
            redeclare(port, result.info.shape)
    graph.sink.set_inputs(results)
    inference = finished(model, kept, shapes, fold=bool(moved))
    row_by_row = not rows and not isinstance(plan.batch, int)
    return Step(inference, notes, partial(check, plan, row_by_row), partial(carry, plan))


def _as_before(build: Builder, x: Value, axis: int | None) -> Value:
    """Returns what the graph reads in place of the new input `x`."""
    if axis is None:
        return _common_row(build, x)
    return build.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, x.info.rank)])


def _common_row(build: Builder, x: Value) -> Value:
    """Returns the first row, by nodes that fail if another row differs."""
    batch, *shape = x.info.dims
    if batch == 1:
        return build.reshape(x, shape)
    differences = _differences(build, x)
    if isinstance(batch, int):
        # A static model may have no size that depends on data, so here an index leaves the axis.
        # OpenVINO checks the index of a GatherND, and not that of a Gather.
        row = build.op("GatherND", x, build.op("Mul", differences, build.numbers((batch,))))
    else:
        # More than one row does not fit the Reshape, in any runtime.
        end = build.op("Add", differences, build.numbers((1,)))
        row = build.op("Reshape", build.op("Slice", x, starts=(0,), ends=end), shape=shape)
    build.graph.nodes[-1].name = f"shapewright needs the same {x.name} in every row"
    return row


def _differences(build: Builder, x: Value) -> Value:
    """Returns how many elements differ from those of the first row."""
    dtype = x.info.dtype
    needed = 19 if dtype == dtypes.STRING else 11
    if build.model.opset < needed:
        raise NeedsOpset(needed, "a comparison of the rows of an input")
    if dtype not in (dtypes.DOUBLE, dtypes.STRING):
        x = build.cast(x, dtypes.FLOAT if dtype in dtypes.FLOATS else dtypes.INT64)
    differs = build.op("Not", build.op("Equal", x, build.op("Gather", x, build.scalar(0))))
    return build.op("ReduceSum", build.cast(differs, dtypes.INT64), keepdims=0)


def _rows_first(build: Builder, x: Value, spot: Spot | None, batch: Dim) -> Value:
    shape = x.info.dims
    if spot is None:
        return build.expand(x, (batch, *[1] * len(shape)))
    axis, row = spot.axis, spot.row(shape)
    if spot.outer != 1:
        x = build.reshape(x, (*shape[:axis], spot.outer, batch * spot.inner, *shape[axis + 1 :]))
        axis += 1
    if spot.inner != 1 and axis:
        x = build.reshape(x, (*x.info.dims[:axis], batch, spot.inner, *x.info.dims[axis + 1 :]))
    x = build.transpose(x, [axis, *range(axis), *range(axis + 1, x.info.rank)])
    return build.reshape(x, (batch, *row))
