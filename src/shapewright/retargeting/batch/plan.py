"""Lists the modes of every node that the batch reaches, through Ifs and Loops, and has them chosen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...dims import symbols_of
from ...graph import Graph, Node, Value, reads
from ...inference import Inference
from ...inference.rows import Place
from .choosing import Step, Stuck, choose, movable
from .modes import EXPAND_COST, Mode, modes_of
from .places import NEW_PLACE, TRANSPOSE_COST, fronts, inner_size
from .regions import REGION, SHAPE_READERS, outline, varies

_NOISE = frozenset(["RandomNormalLike", "RandomUniformLike", "Bernoulli"])


class Plan:
    def __init__(
        self, inference: Inference, inputs: Mapping[Value, Place], baked: int, cautious: bool = False
    ) -> None:
        """If `cautious`, detections and sequences are left to loops over the rows."""
        self.baked = baked
        self.places: dict[Value, Place] = dict(inputs)
        self.regions: dict[Node, list[Node]] = {}
        self.entered: set[Node] = set()
        """The Ifs and Loops whose graphs carry the batch."""
        self.row_loops: set[Node] = set()
        """The Loops that make one trip for each baked row."""
        self._cautious = cautious
        self._options: dict[Value, Collection[Place]] = {value: (place,) for value, place in inputs.items()}
        self._steps: list[Step] = []
        self._known: dict[object, tuple[list[Mode], list[tuple[Place, ...]]]] = {}
        self._shared = set(inference.facts.order)
        graph = inference.model.graph
        self._list(inference, graph)
        for value, port in zip(graph.outputs, graph.ports):
            if value in self._options:
                self._add(Step(value.producer or graph.sink, [value], [port], self._output_modes(value)))
            elif baked > 1 and _has_baked_rows(value, baked):
                mode = Mode("join", (Place(0),), (Place(0),))
                self._add(Step(value.producer or graph.sink, [value], [port], [mode]))
        self.modes, self.cost = choose(self._steps, self._options, self.places, baked)

    def _add(self, step: Step) -> None:
        self._steps.append(step)
        for index, value in enumerate(step.outputs):
            self._options[value] = _offered(step.modes, index)

    def _list(self, inference: Inference, graph: Graph) -> None:
        options, position = self._options, 0
        opaque = inference.facts.opaque
        while position < len(graph.nodes):
            node = graph.nodes[position]
            batched = not options.keys().isdisjoint(reads(node) if node.graphs else node.inputs)
            if batched and node.op not in SHAPE_READERS and not self._carry(inference, node):
                if self.baked > 1:
                    raise Stuck(node, f"does not treat the {self.baked} baked rows alike and apart")
                self.regions.update(outline(inference, graph, position, self._shared))
                continue
            if not batched and self.baked == 1 and node.op in _NOISE and node.output.info.shape is not None:
                places = fronts(node.output.info.shape, 1)  # each row draws its own
                self._add(Step(node, node.inputs, node.outputs, [Mode("lane", (p,), (p,)) for p in places]))
            if opaque:
                self._shared.update(*[symbols_of(*value.info.shape or ()) for value in node.outputs])
            position += 1

    def _carry(self, inference: Inference, node: Node) -> bool:
        options = [self._options.get(value, ()) if value else () for value in node.inputs]
        if node.op == REGION:
            for value in node.outputs:
                if varies(value, self._shared):
                    why = f'gives each row a result of its own size, which reaches "{value.name}"'
                    raise Stuck(self.regions[node][0], why)
            places = tuple([NEW_PLACE if places else None for places in options])
            modes = [Mode("loop", places, (NEW_PLACE,) * len(node.outputs))]
            self._add(Step(node, node.inputs, node.outputs, modes))
            return True
        if self._cautious and varies_by_row(node):
            return False
        if node.graphs:
            runs = all(graph in inference.scopes for graph in node.graphs.values())
            return runs and node.op in _NESTED and _NESTED[node.op](self, inference, node)
        key = (
            node.op,
            id(node.attrs),
            node.outputs[0].info,
            tuple([bool(v.uses) for v in node.outputs[1:]]),
            *[v and v.info for v in node.inputs],
            *options,
        )
        known = self._known.get(key)
        if known is None:
            modes = modes_of(inference.call(node), options, self.baked)
            known = self._known[key] = modes, [_offered(modes, index) for index in range(len(node.outputs))]
        if known[0]:
            self._steps.append(Step(node, node.inputs, node.outputs, known[0]))
            self._options.update(zip(node.outputs, known[1]))
        return bool(known[0])

    def _joint_places(self, sources: Sequence[Value], values: Sequence[Value]) -> list[Place]:
        """The places that suit all of `values`, those that `sources` have first."""
        offered = [place for value in sources for place in self._options.get(value, ())]
        if any(value.info.shape is None or value.info.container for value in values):
            return list(dict.fromkeys(offered or [NEW_PLACE] * (self.baked == 1)))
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
        places: list[Place],
        follows: Value | None = None,
    ) -> None:
        if not places:
            raise Stuck(node, f'has no one axis for the batch in "{output.name}"')
        cost = EXPAND_COST * sum(value not in self._options for value in inputs)
        modes = [Mode("join", (place,) * len(inputs), (place,), cost) for place in places]
        self._add(Step(node, inputs, [output], modes, follows))

    def _if(self, inference: Inference, node: Node) -> bool:
        if node.input(0) in self._options:
            return False
        self.entered.add(node)
        for graph in node.graphs.values():
            self._list(inference.scopes[graph], graph)
        for output, *results in zip(node.outputs, *[graph.outputs for graph in node.graphs.values()]):
            if any(value in self._options for value in results):
                self._join(node, results, output, self._joint_places(results, results))
        return True

    def _loop(self, inference: Inference, node: Node) -> bool:
        body = node.graphs["body"]
        if self.baked > 1 and self._takes_rows_in_turn(node, body):
            self.row_loops.add(node)
            self._add(Step(node, (), node.outputs, [Mode("join", (), (Place(0),) * len(node.outputs))]))
            return True
        carried = list(zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs))
        reached = set(self._options)
        while True:
            seeds = {inner for first, inner, last, _ in carried if first in reached or last in reached}
            known = len(reached)
            _spread(body, reached, seeds, inference.facts.opaque)
            if len(reached) == known:
                break
        if any(value in reached for value in (*node.inputs[:2], body.outputs[0])):
            return False
        self.entered.add(node)
        entered = {}
        for first, inner, last, _ in carried:
            if first is not None and inner in seeds:
                entered[inner] = self._joint_places([first], [first, inner, last])
                self._join(node, [first], inner, entered[inner])
        self._list(inference.scopes[body], body)
        for _, inner, last, output in carried:
            if inner in entered:
                self._join(node, [last], output, entered[inner], follows=inner)
        for value, output in zip(body.outputs[1 + len(carried) :], node.outputs[len(carried) :]):
            if value in self._options:
                places = [place for place in self._joint_places([value], [value]) if place.axis >= 0]
                modes = [Mode("join", (place,), (place._replace(axis=place.axis + 1),)) for place in places]
                if not modes and self.baked == 1:  # the rows of a scalar lie inside the trips
                    modes = [Mode("join", (NEW_PLACE,), (Place(0, output.info.dims[0]),))]
                self._add(Step(node, [value], [output], modes))
        return True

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
            if shape[axis] != self.baked or self._options.get(node.input(0)) != (Place(axis),):
                return False
        going = body.outputs[0]
        while going.producer is not None and going.producer.op == "Identity":
            going = going.producer.input(0)
        endless = going is body.inputs[1] or going.info.data == (1,)
        return endless and not any(value is trip or value in self._options for value in body.outputs)

    def _output_modes(self, value: Value) -> list[Mode]:
        """An axis of size 1, the lowest first; else the front of axis 0."""
        shape, own = movable(value), self._options[value]
        if self.baked > 1 or shape is None or any(place.ragged for place in own):
            return [Mode("join", (place,), (place,), max(place.axis, 0) / 8) for place in own]
        costs = {Place(axis): axis / 8 for axis, size in enumerate(shape) if size == 1}
        # A last axis of size 1 is more often a lone feature than the batch.
        front = 10 * TRANSPOSE_COST if 1 in shape[:-1] else TRANSPOSE_COST / 10
        costs.setdefault(Place(0) if shape else NEW_PLACE, front)
        return [Mode("join", (place,), (place,), cost) for place, cost in costs.items()]


_NESTED = {"If": Plan._if, "Loop": Plan._loop}


def varies_by_row(node: Node) -> bool:
    return node.op == "NonMaxSuppression" or any(value.info.container for value in node.outputs)


def _has_baked_rows(value: Value, baked: int) -> bool:
    """For an output that no row reaches, such as each row's length: whether it has an entry for each."""
    info = value.info
    return bool(info.shape) and info.dims[0] == baked and not info.container and len(set(info.data or ())) < 2


def _offered(modes: list[Mode], index: int) -> tuple[Place, ...]:
    return tuple({mode.outputs[index]: None for mode in modes})


def _spread(graph: Graph, reached: set[Value], seeds: set[Value], opaque: Collection[str]) -> None:
    """Adds to `reached` what may depend on a row's values."""
    reached |= seeds
    for node in graph.nodes:
        used = [value for value in reads(node) if value in reached]
        if used and node.op in SHAPE_READERS:
            shape = used[0].info.shape
            if shape is not None and not any(name in opaque for name in symbols_of(*shape)):
                continue
        if used:
            reached.update(node.outputs)
