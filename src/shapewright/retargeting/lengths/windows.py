"""Finds where attention cuts a map into windows, and puts back the steps that an exporter has dropped.

The usual steps are: pad to whole windows, roll, cut, attend, merge, roll back, crop. Where the baked map
holds whole windows, the pad and the crop do nothing. Where it is one window, nor do the cut and the merge.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...builder import Builder
from ...dims import Shape, product
from ...graph import Graph, Node, Value, downstream, upstream
from ...inference import Inference
from ...ops import has_trait
from .insertions import Insertion, insert

_BY_WINDOW = (0, 1, 3, 2, 4, 5)
"""From batch, rows, window, columns, window and channels, to one window after another. And back."""


def roll_of(part: Node) -> Node | None:
    """Returns the Concat that only joins the two parts of an axis again, one of which `part` cuts."""
    joins = {user for value in part.outputs for user in value.uses}
    if len(joins) != 1 or (join := joins.pop()).op != "Concat" or len(join.inputs) != 2:
        return None
    makers, source = [value and value.producer for value in join.inputs], part.input(0)
    same = all(maker and maker.op == part.op and maker.inputs[0] is source for maker in makers)
    return join if same and join.output.info.shape == source.info.shape else None


def cuts_windows(node: Node) -> bool:
    """Returns whether a Reshape is only transposed, as one is that cuts a map into windows or patches."""
    return [user.op for user in _readers(node.output)] == ["Transpose"]


def _readers(value: Value) -> list[Node]:
    return [user for user in value.uses if user.op != "Shape"]


class _Block(NamedTuple):
    """An attention on windows."""

    before: Value
    """The map, before any roll."""
    first: list[Node]
    """The nodes that read it."""
    merge: Node
    after: Value
    """The merged map, rolled back."""


class WindowedAttention:
    def __init__(self, baked: Inference, restores: bool) -> None:
        """With `restores`, it puts back each dropped step of which the file has a trace."""
        self.shifts: set[Node] = set()
        """The Concats of the rolls."""
        self.restored: set[Node] = set()
        """The idle pads and crops that were put back."""
        graph = baked.model.graph
        blocks = [self._block(cut, merge) for cut, merge in _cuts_and_merges(graph)]
        uncut = self._uncut_blocks(graph) if blocks and restores and not self.shifts else []
        self.pads_maps = bool(uncut) or any(_pad(block) or _crop(block) for block in blocks)
        """Whether the model pads its maps to whole windows, and so is meant for any size."""
        if restores:
            insert(
                baked, [*uncut, *[step for block in blocks for step in self._lost_steps(block, bool(uncut))]]
            )

    def _block(self, cut: Node, merge: Node) -> _Block:
        """Returns the block. Most pad before they roll, but in timm's the pad and the crop are innermost."""
        inner = _Block(cut.input(0), [cut], merge, merge.output)
        pad, crop = _pad(inner), _crop(inner)
        before, first, after = (
            pad.input(0) if pad else inner.before,
            [cut],
            crop.output if crop else inner.after,
        )
        while (join := before.producer) and join.op == "Concat" and (part := join.input(0).producer):
            if roll_of(part) is not join:
                break
            self.shifts.add(join)
            before, first = part.input(0), [x.producer for x in join.inputs if x and x.producer]
        while (readers := _readers(after)) and (join := roll_of(readers[0])):
            self.shifts.add(join)
            after = join.output
        return inner if pad or crop else _Block(before, first, merge, after)

    def _lost_steps(self, block: _Block, is_sure: bool) -> list[Insertion]:
        """Returns the idle pad or crop that a block lacks, if it has the other or `is_sure` to pad."""
        pad, crop = _pad(block), _crop(block)
        is_busy = any(node and node.input(0).info.shape != node.output.info.shape for node in (pad, crop))
        if is_busy or not (pad or crop or is_sure) or block.before.info.shape is None:
            return []
        shape, steps = (block.before if pad else block.after).info.dims, []
        if not pad:
            steps.append(Insertion(block.before, block.first, partial(self._idle, "Pad", shape)))
        if not crop and block.after.info.shape == shape:
            steps.append(Insertion(block.after, _readers(block.after), partial(self._idle, "Slice", shape)))
        elif not crop:  # the merge flattens the map at once
            steps.append(Insertion(block.merge.input(0), [block.merge], partial(self._idle, "Slice", shape)))
        return steps

    def _idle(self, op: str, shape: Shape, build: Builder, x: Value) -> Value:
        axes = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size > 1]
        whole = {"starts": [0] * len(axes), "ends": [shape[axis] for axis in axes], "axes": axes}
        result = build.op(
            op, build.reshape(x, shape), **(whole if op == "Slice" else {"pads": (0, 0) * len(shape)})
        )
        self.restored.add(build.graph.nodes[-1])
        return result

    def _uncut_blocks(self, graph: Graph) -> list[Insertion]:
        """Returns a cut and a merge for each residual branch that attends with a table of biases.

        The table fits one size of map. In a model that has windows elsewhere, that size is the window.
        """
        data, steps = downstream(graph, graph.inputs), []
        for node in graph.nodes:
            if node.op != "Add" or not data.issuperset(node.inputs) or len(node.output.info.shape or ()) != 4:
                continue
            x, branch = sorted((node.input(0), node.input(1)), key=lambda value: -len(value.uses))
            inside = {
                value.producer for value in upstream([branch], _stopping_at(x)) & data if value is not x
            }
            tokens = {_biased_tokens(own, data) for own in inside if own} - {None}
            first = next((axis for axis in (1, 2) if tokens == {product(x.info.dims[axis : axis + 2])}), None)
            users = {user for own in inside if own for value in own.outputs for user in value.uses}
            if (
                first
                and None not in inside
                and users <= {node, *inside}
                and x.info.shape == branch.info.shape
            ):
                order = (0, 1, 2, 3) if first == 1 else (0, 2, 3, 1)
                steps.append(
                    Insertion(x, [user for user in x.uses if user in inside], partial(self._cut, order))
                )
                steps.append(Insertion(branch, [node], partial(self._merge, order)))
        return steps

    def _cut(self, order: tuple[int, ...], build: Builder, x: Value) -> Value:
        x = build.transpose(x, order)
        _, height, width, channels = shape = x.info.dims
        cut = build.op(
            "Reshape", self._idle("Pad", shape, build, x), shape=(-1, 1, height, 1, width, channels)
        )
        windows = build.op("Reshape", build.transpose(cut, _BY_WINDOW), shape=(-1, *shape[1:]))
        return build.transpose(windows, [order.index(axis) for axis in range(4)])

    def _merge(self, order: tuple[int, ...], build: Builder, x: Value) -> Value:
        x = build.transpose(x, order)
        _, *window = shape = x.info.dims
        rows = build.transpose(build.op("Reshape", x, shape=(-1, 1, 1, *window)), _BY_WINDOW)
        cropped = self._idle("Slice", shape, build, build.op("Reshape", rows, shape=(-1, *window)))
        return build.transpose(cropped, [order.index(axis) for axis in range(4)])


def _stopping_at(value: Value) -> Callable[[Node], bool]:
    return lambda node: node is not value.producer


def _biased_tokens(node: Node, data: set[Value]) -> object:
    """Returns the number of tokens, if `node` adds a square table to the scores of an attention."""
    if node.op != "Add" or not any(has_trait(user, "softmax") for user in node.output.uses):
        return None
    shapes = [value.info.shape or () for value in node.inputs if value and value not in data]
    return next((shape[-1] for shape in shapes if len(shape) > 1 and shape[-1] == shape[-2]), None)


def _cuts_and_merges(graph: Graph) -> list[tuple[Node, Node]]:
    """Returns each Reshape that cuts a map into windows, with the one that merges them again."""
    cuts, pairs = dict[Shape, Node](), []
    for node in graph.nodes:
        if node.op != "Transpose" or len(shape := node.output.info.shape or ()) < len(_BY_WINDOW):
            continue
        readers, source = _readers(node.output), node.input(0)
        if shape in cuts and [reader.op for reader in readers] == ["Reshape"]:
            pairs.append((cuts.pop(shape), readers[0]))
        elif source.producer and source.producer.op == "Reshape":
            cuts[source.info.shape or ()] = source.producer
    return pairs


def _pad(block: _Block) -> Node | None:
    return block.before.producer if block.before.producer and block.before.producer.op == "Pad" else None


def _crop(block: _Block) -> Node | None:
    readers = _readers(block.after)
    return readers[0] if [reader.op for reader in readers] == ["Slice"] else None
