"""Finds where attention cuts a map into windows, and where it puts the map together again.

The usual steps are: pad to whole windows, roll, cut, attend, merge, roll back, crop. Where the baked map
holds whole windows, the pad and the crop do nothing, and exporters drop one or the other.
"""

from __future__ import annotations

from ...builder import Builder
from ...dims import Shape
from ...graph import Node, Value
from ...inference import Inference

_LEAST_RANK = 6
"""A batch, a count and a window for each of two axes, and the channels."""


def roll_of(part: Node) -> Node | None:
    """Returns the Concat that only joins the two parts of an axis again, one of which `part` cuts."""
    joins = {user for value in part.outputs for user in value.uses}
    if len(joins) != 1 or (join := joins.pop()).op != "Concat" or len(join.inputs) != 2:
        return None
    makers, source = [value and value.producer for value in join.inputs], part.input(0)
    same = all(maker and maker.op == part.op and maker.inputs[0] is source for maker in makers)
    return join if same and join.output.info.shape == source.info.shape else None


def cuts_windows(node: Node) -> bool:
    """Returns whether a Reshape has the rank and the reader of one that cuts a map into windows."""
    users = [user.op for user in node.output.uses if user.op != "Shape"]
    return users == ["Transpose"] and len(node.output.info.shape or ()) >= _LEAST_RANK - 1


def _readers(value: Value) -> list[Node]:
    return [user for user in value.uses if user.op != "Shape"]


class WindowedAttention:
    def __init__(self, baked: Inference, restores: bool) -> None:
        """With `restores`, it puts back the pad or the crop wherever just one of the two is left."""
        self.shifts: set[Node] = set()
        """The Concats of the rolls."""
        self.pads_maps = False
        """Whether the model pads its maps to whole windows, and so is meant for any size."""
        self.restored: set[Node] = set()
        self._missing: dict[Node, tuple[str, Value, Shape, list[Node]]] = {}
        graph, cuts = baked.model.graph, dict[Shape, Node]()
        for node in graph.nodes:
            shape, source = node.output.info.shape or (), node.inputs[0] if node.inputs else None
            if node.op != "Transpose" or len(shape) < _LEAST_RANK or source is None:
                continue
            if shape in cuts and [user.op for user in _readers(node.output)] == ["Reshape"]:
                self._pair(cuts.pop(shape), _readers(node.output)[0])
            elif source.producer and source.producer.op == "Reshape":
                cuts[source.info.shape or ()] = source.producer
        if restores and self._missing:
            build = Builder(baked, graph)
            for node in graph.take_nodes():
                if node in self._missing:
                    self._restore(build, *self._missing[node])
                build.keep(node, infer=False)

    def _pair(self, cut: Node, merge: Node) -> None:
        before, first = cut.input(0), [cut]
        while (join := before.producer) and join.op == "Concat" and (part := join.input(0).producer):
            if roll_of(part) is not join:
                break
            self.shifts.add(join)
            before, first = part.input(0), [x.producer for x in join.inputs if x and x.producer]
        after = merge.output
        while (readers := _readers(after)) and readers[0].outputs and (join := roll_of(readers[0])):
            self.shifts.add(join)
            after = join.output
        is_padded = before.producer is not None and before.producer.op == "Pad"
        is_cropped = [reader.op for reader in readers] == ["Slice"]
        shape = after.info.shape or ()
        self.pads_maps |= is_padded or is_cropped
        if (
            is_padded
            and not is_cropped
            and before.producer
            and before.producer.input(0).info.shape == before.info.shape
        ):
            # The merge may flatten the map at once, and the crop then comes before it.
            old, users = (after, readers) if shape == before.info.shape else (merge.input(0), [merge])
            self._missing.update(dict.fromkeys(users, ("Slice", old, before.info.dims, users)))
        elif is_cropped and not is_padded and readers[0].output.info.shape == shape:
            self._missing.update(dict.fromkeys(first, ("Pad", before, shape, first)))

    def _restore(self, build: Builder, op: str, old: Value, shape: Shape, users: list[Node]) -> None:
        """Adds an idle Pad or Slice of `shape` between `old` and its `users`."""
        axes = tuple([axis for axis, size in enumerate(shape) if size != 1])
        settings = {"starts": (0,) * len(axes), "ends": tuple([shape[axis] for axis in axes]), "axes": axes}
        new = build.op(
            op, build.reshape(old, shape), **(settings if op == "Slice" else {"pads": (0, 0) * len(shape)})
        )
        assert new.producer is not None
        self.restored.add(new.producer)
        for user in dict.fromkeys(users):
            user.set_inputs([new if value is old else value for value in user.inputs])
            del self._missing[user]
