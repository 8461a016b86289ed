"""Lists the strategies of every node that the batch reaches, through Ifs and loops, and has them chosen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import repeat

from ...dims import symbols_of
from ...graph import Graph, Node, Value, downstream, reads
from ...inference import Inference
from ...inference.input_roles import input_roles
from ...inference.rows import BatchPlace
from ...ops import has_trait
from .places import NEW_PLACE, TRANSPOSE_COST, fronts, inner_size
from .row_loop import REGION, outline, shared_sizes, varies
from .search import CannotBatch, Step, choose, movable
from .strategies import EXPAND_COST, Strategy, strategies_of

_Carried = tuple[Value | None, Value, Value, Value]
"""A value that a loop carries: before it, at the start of a trip, at the end of one, and after it."""


class Plan:
    def __init__(
        self,
        inference: Inference,
        inputs: Mapping[Value, BatchPlace],
        baked: int,
        loop_ragged: bool = False,
        keep_states: bool = False,
    ) -> None:
        """If `loop_ragged`, detections and sequences are left to loops over the rows.

        If `keep_states`, an output that is fed back has the batch where its input has it.
        """
        self.baked = baked
        self.places: dict[Value, BatchPlace] = dict(inputs)
        self.regions: dict[Node, list[Node]] = {}
        self.entered: set[Node] = set()
        """The Ifs and Loops whose graphs carry the batch."""
        self.row_loops: set[Node] = set()
        """The Loops that make one trip for each baked row."""
        self._loop_ragged = loop_ragged
        self._options: dict[Value, Collection[BatchPlace]] = {
            value: (place,) for value, place in inputs.items()
        }
        self._steps: list[Step] = []
        self._known: dict[object, tuple[list[Strategy], list[tuple[BatchPlace, ...]]]] = {}
        self._shared = shared_sizes(inference, inputs)
        graph, input_dims = inference.model.graph, inference.facts.order.keys()
        self._list(inference, graph)
        states = _state_places(graph, inputs) if keep_states else {}
        for value, port in zip(graph.outputs, graph.ports):
            if value in self._options:
                strategies = self._output_strategies(value, states.get(port.name))
                self._add(Step(value.producer or graph.sink, [value], [port], strategies))
            elif _has_baked_rows(value, baked) and symbols_of(*value.info.data or ()) <= input_dims:
                strategy = Strategy("join", (BatchPlace(0),), (BatchPlace(0),))
                self._add(Step(value.producer or graph.sink, [value], [port], [strategy]))
        self.strategies, self.cost = choose(self._steps, self._options, self.places, baked)

    def _add(self, step: Step) -> None:
        self._steps.append(step)
        for index, value in enumerate(step.outputs):
            self._options[value] = _offered(step.strategies, index)

    def _list(self, inference: Inference, graph: Graph) -> None:
        options, position = self._options, 0
        opaque = inference.facts.opaque
        while position < len(graph.nodes):
            node = graph.nodes[position]
            batched = not options.keys().isdisjoint(reads(node) if node.graphs else node.inputs)
            if batched and not has_trait(node, "reads_shape") and not self._carry(inference, node):
                if self.baked > 1:
                    raise CannotBatch(node, f"does not treat the {self.baked} baked rows alike and apart")
                self.regions.update(outline(inference, graph, position, self._shared))
                continue
            if not batched and self.baked == 1 and _is_noise(node):
                places = fronts(node.output.info.dims, 1)  # each row draws its own
                self._add(
                    Step(node, node.inputs, node.outputs, [Strategy("lane", (p,), (p,)) for p in places])
                )
            if opaque:
                self._shared.update(*[symbols_of(*value.info.shape or ()) for value in node.outputs])
            position += 1

    def _carry(self, inference: Inference, node: Node) -> bool:
        options = [self._options.get(value, ()) if value else () for value in node.inputs]
        if node.op == REGION:
            for value in node.outputs:
                if varies(value, self._shared):
                    why = f'gives each row a result of its own size, which reaches "{value.name}"'
                    raise CannotBatch(self.regions[node][0], why)
            places = tuple([NEW_PLACE if places else None for places in options])
            strategies = [Strategy("loop", places, (NEW_PLACE,) * len(node.outputs))]
            self._add(Step(node, node.inputs, node.outputs, strategies))
            return True
        if self._loop_ragged and varies_by_row(node):
            return False
        if node.graphs:
            if not all(graph in inference.scopes for graph in node.graphs.values()):
                return False
            if node.op == "If":
                return self._if(inference, node)
            if node.op == "Scan":
                return self._scan(inference, node)
            return node.op == "Loop" and self._loop(inference, node)
        # An elementwise op's lanes do not depend on its numbers, which differ from layer to layer.
        values = (node.outputs[0], *node.inputs)
        if len(node.outputs) == 1 and has_trait(node, "elementwise"):
            given: list[object] = [v and (v.info.shape, v.info.container) for v in values]
        else:
            given = [*[v and v.info for v in values], *[bool(v.uses) for v in node.outputs[1:]]]
        key = (node.op, id(node.attrs), *given, *options)
        known = self._known.get(key)
        if known is None:
            strategies = strategies_of(inference.call(node), options, self.baked)
            known = self._known[key] = (
                strategies,
                [_offered(strategies, index) for index in range(len(node.outputs))],
            )
        if known[0]:
            self._steps.append(Step(node, node.inputs, node.outputs, known[0]))
            self._options.update(zip(node.outputs, known[1]))
        return bool(known[0])

    def _joint_places(self, sources: Sequence[Value], values: Sequence[Value]) -> list[BatchPlace]:
        """The places that suit all of `values`, those that `sources` have first."""
        offered = [place for value in sources for place in self._options.get(value, ())]
        if any(value.info.shape is None or value.info.container for value in values):
            return [NEW_PLACE] if not offered and self.baked == 1 else list(dict.fromkeys(offered))
        shapes = [value.info.dims for value in values]
        return [
            place
            for place in dict.fromkeys([*offered, *fronts(shapes[0], self.baked)])
            if not place.ragged
            and all(place.axis < len(s) and inner_size(s, place, self.baked) is not None for s in shapes)
        ]

    def _join(
        self,
        node: Node,
        inputs: list[Value],
        output: Value,
        places: list[BatchPlace],
        follows: Value | None = None,
    ) -> None:
        if not places:
            raise CannotBatch(node, f'has no one axis for the batch in "{output.name}"')
        cost = EXPAND_COST * sum(value not in self._options for value in inputs)
        strategies = [Strategy("join", (place,) * len(inputs), (place,), cost) for place in places]
        self._add(Step(node, inputs, [output], strategies, follows))

    def _if(self, inference: Inference, node: Node) -> bool:
        if node.input(0) in self._options:
            return False
        self.entered.add(node)
        for graph in node.graphs.values():
            self._list(inference.scopes[graph], graph)
        for output, *results in zip(node.outputs, *[graph.outputs for graph in node.graphs.values()]):
            if any(value in self._options for value in results):
                filled = [value for value in results if 0 not in (value.info.shape or ())]
                if len(filled) == 1 and output.uses.keys() == {inference.model.graph.sink}:
                    output.info = filled[0].info  # the other branch returns a placeholder
                self._join(node, results, output, self._joint_places(results, [*results, output]))
        return True

    def _loop(self, inference: Inference, node: Node) -> bool:
        body = node.graphs["body"]
        if self.baked > 1 and self._takes_rows_in_turn(node, body):
            self.row_loops.add(node)
            self._add(
                Step(node, (), node.outputs, [Strategy("join", (), (BatchPlace(0),) * len(node.outputs))])
            )
            return True
        carried = list(zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs))
        reached = self._reached_in(inference, body, carried)
        if any(value in reached for value in (*node.inputs[:2], body.outputs[0])):
            return False
        self._enter(inference, node, carried, reached)
        for value, output in zip(body.outputs[1 + len(carried) :], node.outputs[len(carried) :]):
            self._stack(node, value, output, 0)
        return True

    def _scan(self, inference: Inference, node: Node) -> bool:
        body, count = node.graphs["body"], len(node.inputs) - node.attrs["num_scan_inputs"]
        if inference.model.opset < 9:  # it has a batch axis of its own
            return False
        carried = list(zip(node.inputs[:count], body.inputs, body.outputs, node.outputs))
        scanned = zip(node.inputs[count:], body.inputs[count:], node.attrs.get("scan_input_axes", repeat(0)))
        batched = [(x, inner, axis) for x, inner, axis in scanned if x and x in self._options]
        made = zip(body.outputs[count:], node.outputs[count:], node.attrs.get("scan_output_axes", repeat(0)))
        stacked = list(made)
        # A scalar has no axis for the rows, and a new one would move the axis that is scanned.
        shaped = [inner for _, inner, _ in batched] + [inner for inner, _, axis in stacked if axis]
        if not all(value.info.shape for value in shaped):
            return False
        for x, inner, axis in batched:
            places = [place for place in self._joint_places([], [inner]) if place.axis >= 0]
            if not places:
                raise CannotBatch(node, f'steps through the rows of "{x.name}"')
            strategies = [
                Strategy("join", (_around(place, axis % x.info.rank),), (place,)) for place in places
            ]
            self._add(Step(node, [x], [inner], strategies))
        self._enter(inference, node, carried, self._reached_in(inference, body, carried))
        for value, output, axis in stacked:
            self._stack(node, value, output, axis and axis % output.info.rank)
        return True

    def _reached_in(self, inference: Inference, body: Graph, carried: Sequence[_Carried]) -> set[Value]:
        """Returns the values that the batch reaches, in some trip of a loop."""
        reached = set(self._options)
        while True:
            seeds = {inner for first, inner, last, _ in carried if first in reached or last in reached}
            known = len(reached)
            reached = downstream(body, reached | seeds, partial(_passes_values, inference.facts.opaque))
            if len(reached) == known:
                return reached

    def _enter(
        self, inference: Inference, node: Node, carried: Sequence[_Carried], reached: set[Value]
    ) -> None:
        """Lists the steps of a loop's body, and those of the values that it carries."""
        body, entered = node.graphs["body"], {}
        self.entered.add(node)
        for first, inner, last, _ in carried:
            if first is not None and inner in reached:
                entered[inner] = self._joint_places([first], [first, inner, last])
                self._join(node, [first], inner, entered[inner])
        self._list(inference.scopes[body], body)
        for _, inner, last, output in carried:
            if inner in entered:
                self._join(node, [last], output, entered[inner], follows=inner)

    def _stack(self, node: Node, value: Value, output: Value, axis: int) -> None:
        """Adds the step at which a loop stacks the `value` of each trip along `axis`."""
        if value in self._options:
            places = [place for place in self._joint_places([value], [value]) if place.axis >= 0]
            strategies = [Strategy("join", (place,), (_around(place, axis),)) for place in places]
            if not strategies and self.baked == 1:  # the rows of a scalar lie inside the trips
                strategies = [Strategy("join", (NEW_PLACE,), (BatchPlace(0, output.info.dims[0]),))]
            self._add(Step(node, [value], [output], strategies))

    def _takes_rows_in_turn(self, loop: Node, body: Graph) -> bool:
        """Whether each trip reads its own row and nothing else of the batch, and the results are stacked."""
        trips, trip = loop.optional_input(0), body.inputs[0]
        if trips is None or trips.info.data != (self.baked,) or len(loop.inputs) > 2:
            return False
        picks = [node for node in body.nodes if any(v is trip or v in self._options for v in reads(node))]
        for node in picks:
            if node.op != "Gather" or node.inputs[1] is not trip or node.input(0).info.shape is None:
                return False
            shape = node.input(0).info.dims
            axis = node.attrs.get("axis", 0) % len(shape)
            if shape[axis] != self.baked or self._options.get(node.input(0)) != (BatchPlace(axis),):
                return False
        going = body.outputs[0]
        while going.producer is not None and going.producer.op == "Identity":
            going = going.producer.input(0)
        endless = going is body.inputs[1] or going.info.data == (1,)
        return endless and not any(value is trip or value in self._options for value in body.outputs)

    def _output_strategies(self, value: Value, state: BatchPlace | None) -> list[Strategy]:
        """A `state`'s place going in; else an axis of size 1, the lowest first; else the front of axis 0."""
        shape, own = movable(value), self._options[value]
        if state is not None and shape is not None and (self.baked == 1 or state in own):
            return [Strategy("join", (state,), (state,))]
        if self.baked > 1 or shape is None or any(place.ragged for place in own):
            return [Strategy("join", (place,), (place,), max(place.axis, 0) / 8) for place in own]
        costs = {BatchPlace(axis): axis / 8 for axis, size in enumerate(shape) if size == 1}
        # A last axis of size 1 is more often a lone feature than the batch.
        front = 10 * TRANSPOSE_COST if 1 in shape[:-1] else TRANSPOSE_COST / 10
        costs.setdefault(BatchPlace(0) if shape else NEW_PLACE, front)
        return [Strategy("join", (place,), (place,), cost) for place, cost in costs.items()]


def _around(place: BatchPlace, axis: int) -> BatchPlace:
    """Returns where `place` is once a new axis is put at `axis`."""
    return place._replace(axis=place.axis + (place.axis >= axis))


def _state_places(graph: Graph, inputs: Mapping[Value, BatchPlace]) -> dict[str, BatchPlace]:
    """Returns the place of each batched state, under the name of the output that is fed back into it."""
    if len(graph.feeds) < 2:
        return {}
    roles, shapes = input_roles(graph), {p.name: v.info.shape for p, v in zip(graph.ports, graph.outputs)}
    found = {}
    for value, place in inputs.items():
        output = roles[value.name].output if value.name in roles else None
        shape = shapes[output] if output else None
        if (
            output
            and shape
            and len(shape) == value.info.rank
            and shape[place.axis] == value.info.dims[place.axis]
        ):
            found[output] = place
    return found


def _is_noise(node: Node) -> bool:
    draws = has_trait(node, "random") and has_trait(node, "creates", "elementwise")
    return draws and bool(node.inputs) and node.output.info.shape is not None


def varies_by_row(node: Node) -> bool:
    return node.op == "NonMaxSuppression" or any(value.info.container for value in node.outputs)


def _has_baked_rows(value: Value, baked: int) -> bool:
    """For an output that no row reaches, such as each row's length: whether it has an entry for each."""
    info = value.info
    if not info.shape or info.dims[0] != baked or info.container:
        return False
    if baked > 1:
        return len(set(info.data or ())) < 2
    # A leading 1 says little: a table of anchors has one too. A lone number or a filled tensor is a row's.
    if value.const is not None:
        array = value.const.array()
        return bool((array == array.ravel()[:1]).all())
    return info.known and len(set(info.data or ())) == 1


def _offered(strategies: list[Strategy], index: int) -> tuple[BatchPlace, ...]:
    return tuple({strategy.outputs[index]: None for strategy in strategies})


def _passes_values(opaque: Collection[str], node: Node) -> bool:
    """Returns whether a node's result may depend on its inputs' values. A shape does if data decides it."""
    if not has_trait(node, "reads_shape"):
        return True
    shape = node.input(0).info.shape
    return shape is None or any(name in opaque for name in symbols_of(*shape))
