"""If, Loop and Scan, and the loops that were unrolled."""

from __future__ import annotations

from functools import partial

from ....builder import Builder
from ....dims import Dim, Expr
from ....graph import Info, Node, Unknown, Value, downstream, dtypes
from ....inference import taken_branch
from ....inference.element_flow import single_number
from ....ops import Op, has_trait
from ....ops.slicing import ENDLESS
from ..choices import Candidate, Site
from ..solver import SizeSolver, Stage, handles
from .sizes import untied


def _tied(solver: SizeSolver, a: Info, b: Info, baked: Info) -> Info:
    """Returns the info of a value that is either `a` or `b`."""
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return baked
    facts = solver.facts
    dims = [facts.require_equal(x, y) if facts.eq(x, y) else facts.fresh() for x, y in zip(a.shape, b.shape)]
    return Info(a.dtype, tuple(dims), container=a.container)


@handles("If", source=True)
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
    """Gives a body's input its sizes. One that changes from trip to trip keeps its own symbol."""
    own = inner.info.shape
    if own is not None and given.shape is not None and len(own) == given.rank:
        steady = [solver.baked_value(a) == solver.baked_value(b) for a, b in zip(own, given.shape)]
        shape = tuple([b if same else a for a, b, same in zip(own, given.shape, steady)])
        solver.infos[inner] = Info(inner.info.dtype, shape, container=inner.info.container)


@handles("Loop", source=True)
def loop(solver: SizeSolver, op: Op) -> list[Info]:
    node, body, limit = op.node, op.node.graphs["body"], op.optional(0)
    carried = len(body.inputs) - 2
    for index, inner in enumerate(body.inputs[2:], 2):
        _enter(solver, inner, op.input(index))
    solver.walk(body)
    trips = limit.data[0] if limit and limit.data else None
    count = trips if isinstance(trips, int | Expr) else None
    if limit is not None and isinstance(trips, int) and 1 < trips < ENDLESS:
        count = untied(solver, Site(node, 0, 0), trips, "makes as many trips as")
        _tie_trips(solver, node, count)
    results = [solver.info(value) for value in body.outputs[1:]]
    infos = [_tied(solver, solver.info(v), *pair) for v, *pair in zip(body.inputs[2:], results, op.outputs)]
    for result, baked in zip(results[carried:], op.outputs[carried:]):
        made = baked.dims[0]
        infos.append(
            result.with_shape(count if count and solver.facts.eq(count, made) else made, *result.dims)
        )
    return infos


def _counters(loop: Node) -> set[Value]:
    """Returns the inputs of the body that count its trips: the first, and each that it adds 1 to."""
    body = loop.graphs["body"]
    found = {body.inputs[0]}
    for value, result in zip(body.inputs[2:], body.outputs[1:]):
        add = result.producer
        is_stepped = add and add.op == "Add" and value in add.inputs and 1 in map(single_number, add.inputs)
        if is_stepped and value.info.dtype in dtypes.INTEGERS:
            found.add(value)
    return found


def _tie_trips(solver: SizeSolver, loop: Node, trips: Dim) -> None:
    """Ties the trips to the axis that the body reads at its counter, and to the limit that it tests."""
    body, baked = loop.graphs["body"], solver.baked_value
    counting = downstream(body, _counters(loop), lambda node: node.output.info.shape in ((), (1,)))
    for node in body.nodes:
        if counting.isdisjoint(node.inputs):
            continue
        if has_trait(node, "compares"):
            for slot, value in enumerate(node.inputs):
                if value not in counting and single_number(value) == baked(trips):
                    solver.declare(Site(node, slot, 0), trips)
        elif (node.op == "Gather" or has_trait(node, "cuts")) and node.input(0) not in counting:
            op = solver.call(node, [None if value is None else solver.info(value) for value in node.inputs])
            dims = op.input(0).dims
            whole = dims[op.axes(len(dims), (0,))[0] if node.op == "Slice" else op.axis(len(dims))]
            if not isinstance(whole, int) and baked(whole) == baked(trips):
                solver.equations.equate(trips, whole)
            elif not isinstance(whole, int):
                solver.default(
                    Stage.POSITIONS, trips, partial(_settle_trips, solver, loop, trips, whole), (whole,)
                )


def _settle_trips(solver: SizeSolver, loop: Node, trips: Dim, whole: Dim) -> None:
    size, count = solver.baked_value(whole), solver.baked_value(trips)
    if not solver.varies(whole):
        return
    options = {"end": whole - (size - count), "share": whole * count // size, "keep": count}
    candidates = [
        Candidate(rule, f"makes `{solver.resolve(dim)}` trips", dim) for rule, dim in options.items()
    ]
    candidates.sort(key=lambda own: size % count == 0 and own.rule != "share")
    unclear = f"makes {count} trips along an axis of {size}, which may follow its length"
    solver.equations.equate(trips, solver.ask_size(Site(loop, 0, 0), "trips", unclear, candidates, whole))


@handles("Identity", source=True)
def unrolled_border(solver: SizeSolver, op: Op) -> Info | None:
    """Pads what enters an unrolled loop to its baked number of steps, and crops what leaves it."""
    node, border = op.node, solver.unrolled.get(op.node)
    if border is None:
        return None
    length, dims = solver.shape(border.source)[border.source_axis], list(op.input(0).dims)
    steps, axis = (
        solver.baked_value(length),
        border.source_axis if border.stack_axis is None else border.stack_axis,
    )
    dims[axis] = steps if border.stack_axis is None else length

    def edit(build: Builder) -> None:
        pads: list[Dim] = [0] * (2 * len(dims))
        pads[len(dims) + axis % len(dims)] = steps - solver.resolve(length)
        x, is_entry = node.input(0), border.stack_axis is None
        node.set_input(
            0, build.op("Pad", x, pads=pads) if is_entry else build.slice(x, axis, 0, solver.resolve(length))
        )

    def check() -> None:
        if solver.varies(length):
            solver.edits[node].append(edit)
            why = f"is one of {steps} steps of a loop that was unrolled"
            solver.decisions.bound(
                next(iter(node.output.uses)), "runs all the baked steps", {length: steps}, why
            )

    solver.review(check)
    return op.input(0).with_shape(*dims)


@handles("Scan", source=True)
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
