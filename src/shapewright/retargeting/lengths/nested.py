"""If, Loop and Scan."""

from __future__ import annotations

from functools import partial

from ...builder import Builder
from ...dims import Dim, Expr
from ...graph import Info, Node, Unknown, Value
from ...inference import taken_branch
from ...ops import Op
from ...ops.slicing import ENDLESS
from .leftovers import untied
from .roles import reached_from
from .solver import SizeSolver, Stage, handles


def _tied(solver: SizeSolver, a: Info, b: Info, baked: Info) -> Info:
    """One value that is either `a` or `b`."""
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return baked
    facts = solver.facts
    dims = [facts.require_equal(x, y) if facts.eq(x, y) else facts.fresh() for x, y in zip(a.shape, b.shape)]
    return Info(a.dtype, tuple(dims), container=a.container)


@handles("If")
def if_(solver: SizeSolver, op: Op) -> list[Info]:
    taken = taken_branch(op.node)
    graphs = [taken] if taken else list(op.node.graphs.values())
    if not all(graph in solver.baked.scopes for graph in graphs):
        raise Unknown
    results = []
    for graph in graphs:
        solver.walk(graph)
        results.append([solver.info(value) for value in graph.outputs])
    return results[0] if taken else [_tied(solver, *infos) for infos in zip(*results, op.outputs)]


def _enter(solver: SizeSolver, inner: Value, given: Info) -> None:
    """A size that changes from trip to trip keeps the symbol that inference gave it."""
    own = inner.info.shape
    if own is not None and given.shape is not None and len(own) == given.rank:
        steady = [solver.baked_value(a) == solver.baked_value(b) for a, b in zip(own, given.shape)]
        shape = tuple([b if same else a for a, b, same in zip(own, given.shape, steady)])
        solver.infos[inner] = Info(inner.info.dtype, shape, container=inner.info.container)


@handles("Loop")
def loop(solver: SizeSolver, op: Op) -> list[Info]:
    node, body, limit = op.node, op.node.graphs["body"], op.optional(0)
    carried = len(body.inputs) - 2
    for index, inner in enumerate(body.inputs[2:], 2):
        _enter(solver, inner, op.input(index))
    solver.walk(body)
    trips = limit.data[0] if limit and limit.data else None
    count = trips if isinstance(trips, int | Expr) else None
    if limit is not None and isinstance(trips, int) and 1 < trips < ENDLESS:
        count = size = untied(solver, node, trips, "makes as many trips as")

        _tie_trips(solver, node, size)

        def edit(build: Builder) -> None:
            node.set_input(0, build.reshape(build.scalar(solver.resolve(size)), limit.dims))

        solver.edit_if(node, [size], edit)
    results = [solver.info(value) for value in body.outputs[1:]]
    infos = [_tied(solver, solver.info(v), *pair) for v, *pair in zip(body.inputs[2:], results, op.outputs)]
    for result, baked in zip(results[carried:], op.outputs[carried:]):
        made = baked.dims[0]
        infos.append(
            result.with_shape(count if count and solver.facts.eq(count, made) else made, *result.dims)
        )
    return infos


def _tie_trips(solver: SizeSolver, loop: Node, trips: Dim) -> None:
    """A body that reads an axis at the number of the trip walks along that axis."""
    body, equations = loop.graphs["body"], solver.equations
    counting = reached_from(body, {body.inputs[0]})
    for node in body.nodes:
        if (
            node.op not in ("Gather", "Slice")
            or node.input(0) in counting
            or counting.isdisjoint(node.inputs)
        ):
            continue
        op = solver.call(node, [None if value is None else solver.info(value) for value in node.inputs])
        dims = op.input(0).dims
        whole = dims[op.axis(len(dims)) if node.op == "Gather" else op.axes(len(dims), (0,))[0]]
        if isinstance(whole, int):
            continue
        if equations.baked_value(whole) == equations.baked_value(trips):
            equations.equate(trips, whole)
        else:
            solver.default(
                Stage.POSITIONS, trips, partial(_guess_trips, solver, loop, trips, whole), (whole,)
            )
        return


def _guess_trips(solver: SizeSolver, loop: Node, trips: Dim, whole: Dim) -> None:
    size, count = solver.baked_value(whole), solver.baked_value(trips)
    options = [whole - (size - count), whole * count // size, count]
    if size > 3 * count // 2:
        options[:2] = options[1::-1]
    unclear = f"makes {count} trips along an axis of {size}, which may follow its length"
    readings = [f"makes {solver.resolve(option)} trips" for option in options]
    chosen = solver.decisions.guess("trips", loop, unclear, readings, whole) if solver.varies(whole) else -1
    solver.equations.equate(trips, options[chosen])


@handles("Scan")
def scan(solver: SizeSolver, op: Op) -> list[Info]:
    body, scanned = op.node.graphs["body"], op.attr("num_scan_inputs")
    carried = len(body.inputs) - scanned
    if op.opset < 9:
        raise Unknown
    lengths = []
    for index, inner in enumerate(body.inputs):
        given = op.input(index)
        if index >= carried:
            dims = list(given.dims)
            lengths.append(dims.pop(op.attr("scan_input_axes", (0,) * scanned)[index - carried]))
            given = given.with_shape(*dims)
        _enter(solver, inner, given)
    for length in lengths:
        op.equal(lengths[0], length)
    solver.walk(body)
    results = [solver.info(value) for value in body.outputs]
    infos = [
        _tied(solver, solver.info(v), *pair) for v, *pair in zip(body.inputs[:carried], results, op.outputs)
    ]
    axes = op.attr("scan_output_axes", (0,) * len(results))
    for result, axis in zip(results[carried:], axes):
        axis %= result.rank + 1
        infos.append(result.with_shape(*result.dims[:axis], lengths[0], *result.dims[axis:]))
    return infos
