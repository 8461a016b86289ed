"""WHILE, IF, composites, and resource variables."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph import Graph, Value, dtypes
from ..edit import Edit, Emitter, updates
from ..file import LiteFile, Operator, Subgraph, Tensor
from ..view import Call, Returned, Unsupported, Variable, declared, presents, real_type

_REGROUPS = ("RESHAPE", "EXPAND_DIMS")


def _subgraph(file: LiteFile, index: int) -> Subgraph:
    if index < 1:
        raise LookupError(index)
    return file.subgraphs[index]


def _inside(
    call: Call,
    subgraph: Subgraph,
    graph: Graph,
    given: Mapping[Tensor, Value],
    results: Sequence[tuple[Tensor, int | None]],
    skipped: Collection[Operator] = (),
) -> None:
    """Presents `subgraph` in `graph`, which then returns `results`: tensors, each with its slot."""
    view = call.view
    view.present(subgraph, graph, given, skipped, call.depth + 1)
    inner = Call(view, call.operator, subgraph, graph, call.depth)
    for tensor, slot in results:
        value = inner.op("Identity", view.value(tensor, graph))
        graph.add_output(value, value.name)
        view.returned[subgraph].append(Returned(tensor, value.name, slot))


@presents("IF")
def if_(call: Call) -> Sequence[Value]:
    condition, *arguments = call.inputs()
    graphs = {}
    for side in "then", "else":
        branch, graph = _subgraph(call.view.file, getattr(call.options, f"{side}SubgraphIndex")), Graph(side)
        given = dict(zip(branch.inputs, arguments, strict=True))
        _inside(call, branch, graph, given, [(tensor, slot) for slot, tensor in enumerate(branch.outputs)])
        graphs[f"{side}_branch"] = graph
    node = call.node("If", [condition], len(call.operator.outputs))
    node.graphs = graphs
    return node.outputs


@presents("STABLEHLO_COMPOSITE")
def composite(call: Call) -> list[Value]:
    body = _subgraph(call.view.file, call.options.decompositionSubgraphIndex)
    given = dict(zip(body.inputs, call.inputs(), strict=True))
    call.view.present(body, call.graph, given, depth=call.depth + 1)
    return [call.op("Identity", call.view.value(tensor, call.graph)) for tensor in body.outputs]


class _Stack(NamedTuple):
    """A tensor that a loop fills with one row in each trip."""

    row: Tensor
    lift: Operator
    """It gives the row a first axis of 1."""
    write: Operator
    cuts: list[Operator]
    """The SLICEs that take the rows before and after it."""


def _number(tensor: Tensor | None) -> int | None:
    if tensor is None or tensor.data is None or tensor.dtype not in dtypes.INTEGERS or tensor.is_quantized:
        return None
    return int(tensor.array().item()) if set(tensor.shape) <= {1} else None


class _CountedLoop:
    """A WHILE that counts up to a constant, as the converter writes a recurrent layer."""

    def __init__(self, file: LiteFile, op: Operator) -> None:
        self.op = op
        self.test = _subgraph(file, op.options.condSubgraphIndex)
        self.body = body = _subgraph(file, op.options.bodySubgraphIndex)
        if (
            len({len(op.inputs), len(op.outputs), len(self.test.inputs), len(body.inputs), len(body.outputs)})
            > 1
        ):
            raise ValueError
        slots = range(len(op.inputs))
        self.steady = [slot for slot in slots if body.outputs[slot] is body.inputs[slot]]
        self.counters = {slot: start for slot in slots if (start := self._start(slot)) is not None}
        self.limits = self._limits()
        """Each LESS of the condition, with its counter's start and its limit."""
        self.trips = min(limit - start for _, start, limit in self.limits)
        self.stacks = {slot: stack for slot in slots if (stack := self._stack(slot))}
        self.carried = [slot for slot in slots if slot not in (*self.steady, *self.counters, *self.stacks)]

    def _start(self, slot: int) -> int | None:
        add, counter = self.body.producer(self.body.outputs[slot]), self.body.inputs[slot]
        is_counter = add and add.kind == "ADD" and counter in add.inputs and 1 in map(_number, add.inputs)
        return _number(self.op.inputs[slot]) if is_counter and not counter.shape else None

    def _limits(self) -> list[tuple[Operator, int, int]]:
        found, inputs = [], self.test.inputs
        for op in self.test.operators:
            if op.kind == "LOGICAL_AND":
                continue
            if op.kind != "LESS" or op.inputs[0] not in inputs:
                raise Unsupported
            start, limit = self.counters.get(inputs.index(op.input(0))), op.input(1)
            if limit in inputs and inputs.index(limit) in self.steady:
                limit = self.op.input(inputs.index(limit))
            if start is None or (number := _number(limit)) is None:
                raise Unsupported
            found.append((op, start, number))
        if not found:
            raise Unsupported
        return found

    def _stack(self, slot: int) -> _Stack | None:
        body, buffer = self.body, self.body.inputs[slot]
        write, readers = body.producer(body.outputs[slot]), body.readers(buffer)
        if write is None or len(write.inputs) != 3 or buffer.shape[:1] != (self.trips,):
            return None
        if write.kind == "DYNAMIC_UPDATE_SLICE" and readers == [write] and write.inputs[0] is buffer:
            place, cuts = write.input(2), []
        elif write.kind == "CONCATENATION" and [op.kind for op in readers] == ["SLICE", "SLICE"]:
            cuts = sorted(readers, key=lambda op: op.output is not write.inputs[0])
            if [op.output for op in cuts] != write.inputs[::2]:
                return None
            place = cuts[0].input(2)
        else:
            return None
        for _ in range(3):  # the counter is the first entry of a vector
            maker = body.producer(place)
            place = maker.input(0) if maker and maker.kind in (*_REGROUPS, "CONCATENATION", "PACK") else place
        lift = body.producer(write.input(1))
        if place not in body.inputs or self.counters.get(body.inputs.index(place)) != 0:
            return None
        if lift is None or lift.kind not in _REGROUPS or len(lift.input(0).shape) + 1 != len(buffer.shape):
            return None
        is_private = body.readers(lift.output) == [write] and not body.readers(write.output)
        return _Stack(lift.input(0), lift, write, cuts) if is_private else None


@presents("WHILE")
def while_(call: Call) -> list[Value]:
    """A counted WHILE is a Loop. Its counters are the Loop's own, and its stacks are scan outputs."""
    loop, graph, fresh = (
        _CountedLoop(call.view.file, call.operator),
        Graph("body"),
        call.view.model.fresh_name,
    )
    body, inner = loop.body, Call(call.view, call.operator, loop.body, graph, call.depth)
    trip, going = graph.inputs = [Value(fresh("trip")), Value(fresh("going"))]
    given = {body.inputs[slot]: call.input(slot) for slot in loop.steady}
    for slot, start in loop.counters.items():
        count = inner.op("Add", trip, start) if start else trip
        given[body.inputs[slot]] = inner.op("Cast", count, to=body.inputs[slot].dtype)
    for slot in loop.carried:
        given[body.inputs[slot]] = Value(fresh(body.inputs[slot].name))
        graph.inputs.append(given[body.inputs[slot]])
    going = inner.op("Identity", going)
    graph.add_output(going, going.name)
    results: list[tuple[Tensor, int | None]] = [(body.outputs[slot], slot) for slot in loop.carried]
    results += [(stack.row, None) for stack in loop.stacks.values()]
    skipped = [op for stack in loop.stacks.values() for op in (stack.lift, stack.write, *stack.cuts)]
    if not results:
        raise Unsupported
    _inside(call, body, graph, given, results, skipped)
    node = call.node("Loop", [loop.trips, None, *map(call.input, loop.carried)], len(results))
    node.graphs = {"body": graph}
    outputs = dict(zip([*loop.carried, *loop.stacks], node.outputs))
    outputs |= {slot: call.input(slot) for slot in loop.steady}
    for slot, start in loop.counters.items():
        outputs[slot] = call.size_op("Cast", start + loop.trips, to=body.inputs[slot].dtype)
    return [outputs[slot] for slot in range(len(call.operator.outputs))]


@updates("WHILE", covers="Loop")
def update_while(edit: Edit) -> None:
    solved, op = edit.solved, edit.operator
    loop = _CountedLoop(solved.view.file, op)
    (trips,) = edit.fixed(edit.call("Loop").input(0).data or (), "a number of trips")  # type: ignore[arg-type]
    for less, start, limit in loop.limits:
        if limit - start == loop.trips != trips:
            number = Emitter(solved, loop.test, op).constant(less.input(0), np.array(start + trips))
            less.inputs[1], less.is_edited, op.is_edited = number, True, True
        elif limit - start < trips:
            raise edit.refusal(f"stops after {limit - start} trips at most")
    if trips != loop.trips and any(edit.subgraph.readers(op.outputs[slot]) for slot in loop.counters):
        raise edit.refusal("hands on its number of trips, which cannot be followed")
    for slot, stack in loop.stacks.items():
        _update_stack(edit, loop, slot, stack, trips)
    for slot in (*loop.steady, *loop.carried, *loop.stacks):
        dims = edit.input_shape(slot)
        solved.dims[loop.test.inputs[slot]] = solved.shape(loop.body.inputs[slot])
        solved.dims.setdefault(op.outputs[slot], dims)


def _update_stack(edit: Edit, loop: _CountedLoop, slot: int, stack: _Stack, trips: int) -> None:
    solved, buffer = edit.solved, loop.body.inputs[slot]
    row, old = solved.shape(stack.row), edit.operator.input(slot)
    if len(row) != len(stack.row.shape):
        raise edit.refusal("would have to collect rows of another rank")
    dims = solved.dims[buffer] = solved.dims[stack.write.output] = (trips, *row)
    solved.dims[stack.lift.output] = (1, *row)
    for cut in stack.cuts:
        if cut.output.stated[1:] != (-1,) * len(row):
            solved.dims[cut.output] = (solved.inference.facts.fresh("rows"), *row)
    if solved.has_changed(buffer) or old.data is None:
        edit.set_input(slot, edit.emit.broadcast(edit.emit.constant(old, np.zeros(())), dims))
    if stack.lift.kind == "RESHAPE" and solved.has_changed(stack.lift.output):
        lift = stack.lift
        axis = Emitter(solved, loop.body, lift).vector([0])
        Edit(solved, loop.body, lift, ()).become("EXPAND_DIMS", [lift.input(0), axis])


def _variable_key(subgraph: Subgraph, op: Operator) -> object:
    handle = subgraph.producer(op.input(0))
    if handle is None or handle.kind != "VAR_HANDLE":
        return None
    return handle.options.container, handle.options.sharedName


def _key(call: Call) -> object:
    key = _variable_key(call.subgraph, call.operator)
    if key is None or call.subgraph is not call.view.file.main:
        raise Unsupported
    return key


@presents("CALL_ONCE", "VAR_HANDLE")
def nothing(call: Call) -> list[Value]:
    return []


@presents("READ_VARIABLE")
def read_variable(call: Call) -> Value:
    view, key, tensor = call.view, _key(call), call.operator.output
    if key not in view.variables:
        state = Value(view.model.fresh_name(f"{tensor.name}/state"))
        state.declared = declared(tensor)._replace(dtype=real_type(tensor))
        view.model.graph.inputs.append(state)
        view.variables[key] = Variable(state, state)
    return call.op("Identity", view.variables[key].last)


@presents("ASSIGN_VARIABLE")
def assign_variable(call: Call) -> list[Value]:
    content = call.op("Identity", call.input(1))
    call.view.variables.setdefault(_key(call), Variable(None, content)).last = content
    return []


@updates("READ_VARIABLE")
def update_variable(edit: Edit) -> None:
    """Gives the variable's first content, which another subgraph assigns once, its new shape."""
    solved, key = edit.solved, _variable_key(edit.subgraph, edit.operator)
    dims, last = edit.fixed(edit.output_shape, "a state"), solved.view.variables[key].last
    if solved.by_name[last.name].info.shape != dims:
        raise edit.refusal("reads a state that would change its shape from one call to the next")
    for subgraph in solved.view.file.subgraphs[1:]:
        for op in subgraph.operators:
            if op.kind not in ("READ_VARIABLE", "ASSIGN_VARIABLE") or _variable_key(subgraph, op) != key:
                continue
            first = [*op.inputs, None][1]
            if first is None or first.data is None:
                raise edit.refusal("reads a state that another subgraph works on too")
            if len(first.shape) != len(dims) or any(n not in (1, d) for n, d in zip(first.shape, dims)):
                raise edit.refusal("reads a state whose first content fits only the old size")
            if first.shape != dims:
                op.inputs[1], op.is_edited = Emitter(solved, subgraph, op).broadcast(first, dims), True
