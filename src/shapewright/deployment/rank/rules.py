"""How each op is written on views. A rule returns what stands for each of the node's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from ...graph import Node, Unknown, Value, dtypes
from ...ops import LANES, NEW, Lane, has_trait
from ...ops.joining import padding
from ...ops.layout import permutation
from ...ops.reductions import reduced_axes
from ...ops.resampling import resize_scales, resize_sizes
from ...ops.slicing import TO_THE_END, cuts
from .groupings import Sizes, plain_view
from .views import Held, TooManyAxes, Views, dequantizer, kinds_of, sizes_of

Rule: TypeAlias = Callable[[Views, Node], Sequence[Held]]
_RULES: dict[str, Rule] = {}


def lowers(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def lowered(views: Views, node: Node) -> Sequence[Held]:
    """Adds nodes of a low rank that do what `node` does."""
    if has_trait(node, "regroups", "identity"):
        return [views.operand(node, 0)]
    if node.op in _RULES:
        return _RULES[node.op](views, node)
    if has_trait(node, "pools") and has_trait(node, "reduces") and not node.attrs.get("channels_last"):
        return by_channel(views, node)
    if has_trait(node, "convolves", "pools"):
        raise TooManyAxes("it slides a window over 3 axes or more")
    if has_trait(node, "reduces"):
        return reduction(views, node)
    return by_lanes(views, node)


def by_lanes(views: Views, node: Node) -> list[Held]:
    """An op that takes one more leading axis takes any rank, so the axes of its lanes may merge."""
    op = views.call(node)
    lanes = list(LANES[node.op](op, *op.inputs)) if node.op in LANES else []
    new = next((lane for lane in lanes if lane.outputs[0] == NEW), None)
    named = new.edit(1) if new and new.edit else {}
    if new is None or named.keys() - {"axis", "axes"}:
        raise TooManyAxes("no form of it with fewer is known")
    operands = {
        index: views.operand(node, index) for index, axis in enumerate(new.inputs) if axis is not None
    }
    rank = max(len(x.shape) for x in operands.values())

    def is_aligned(lane: Lane) -> bool:
        return all(lane.inputs[i] == lane.outputs[0] - rank + len(x.shape) for i, x in operands.items())

    free = {lane.outputs[0] for lane in lanes if is_aligned(lane)}
    busy = [axis for axis in range(rank) if axis not in free]
    if not busy and len(operands) == 1:
        return views.like(node, {index: views.any_view(x) for index, x in operands.items()})
    values, grouping = views.fitted(list(operands.values()), kinds_of(rank, busy, has_trait(node, "softmax")))
    settings: dict[str, Any] = {}
    if "axis" in named:  # the lane's edit names the axis as it lies behind a new first one
        settings["axis"] = grouping.place(named["axis"] - 1)
    if "axes" in named:
        settings["axes"] = [grouping.place(axis - 1) for axis in named["axes"]]
    return views.like(node, dict(zip(operands, values)), **settings)


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(views: Views, node: Node) -> list[Held]:
    """Quantizing what the same scale has just dequantized gives the same integers back."""
    x = views.operand(node, 0)
    before = dequantizer(x.first)
    parameters = [value and views.own_shape(value) for value in node.inputs[1:]]
    if (
        before
        and list(before.inputs[1:]) == parameters
        and before.input(0).info.dtype == node.output.info.dtype
    ):
        return [Held.of(before.input(0))]
    return by_lanes(views, node)


@lowers("DynamicQuantizeLinear")
def whole_tensor(views: Views, node: Node) -> list[Held]:
    return views.like(node, {0: views.any_view(views.operand(node, 0))})


@lowers("ConstantOfShape")
def fill(views: Views, node: Node) -> list[Held]:
    return views.like(node, {0: views.build.numbers(plain_view(sizes_of(node.output), views.rank))})


@lowers("RandomNormal", "RandomUniform")
def noise(views: Views, node: Node) -> list[Held]:
    return views.like(node, {}, shape=plain_view(sizes_of(node.output), views.rank))


@lowers("Transpose")
def transpose(views: Views, node: Node) -> list[Held]:
    x = views.operand(node, 0)
    return [views.transposed(x, permutation(views.call(node), len(x.shape)))]


@lowers("Expand")
def expand(views: Views, node: Node) -> list[Held]:
    x, shape = views.operand(node, 0), sizes_of(node.output)
    return [views.expanded(x.reshaped((1,) * (len(shape) - len(x.shape)) + x.shape), shape)]


def _on_axes(view: Value, places: dict[int, int], entries: dict[int, Any], otherwise: Any) -> list[Any]:
    """One entry for each axis of `view`."""
    placed = {place: entries[axis] for axis, place in places.items()}
    return [placed.get(place, otherwise) for place in range(view.info.rank)]


def _new_sizes(node: Node, axes: Sequence[int]) -> dict[int, int]:
    return {axis: sizes_of(node.output)[axis] for axis in axes}


@lowers("Tile")
def tile(views: Views, node: Node) -> list[Held]:
    repeats = {axis: times for axis, times in enumerate(views.call(node).ints("repeats")) if times != 1}

    def add(view: Value, places: dict[int, int]) -> Held:
        return views.like(node, {0: view}, repeats=_on_axes(view, places, repeats, 1))[0]

    return [views.in_steps(views.operand(node, 0), _new_sizes(node, list(repeats)), add)]


@lowers("Slice")
def slice_(views: Views, node: Node) -> list[Held]:
    x = views.operand(node, 0)
    bounds = {}
    for axis, part in cuts(views.call(node), node.input(0).info).items():
        if part is None:
            raise Unknown
        first, count, step = cast(Sizes, part)
        stop = first + (count - 1) * step + (1 if step > 0 else -1)
        if not count:
            bounds[axis] = 0, 0, 1
        elif (count, step) != (x.shape[axis], 1):
            bounds[axis] = first, stop if stop >= 0 else -TO_THE_END, step

    def add(view: Value, places: dict[int, int]) -> Held:
        starts, ends, steps = zip(*[bounds[axis] for axis in places])
        return views.like(node, {0: view}, starts=starts, ends=ends, axes=list(places.values()), steps=steps)[
            0
        ]

    return [views.in_steps(x, _new_sizes(node, list(bounds)), add)]


@lowers("Pad")
def pad(views: Views, node: Node) -> list[Held]:
    x = views.operand(node, 0)
    pads = padding(views.call(node), len(x.shape))

    def add(view: Value, places: dict[int, int]) -> Held:
        before, after = zip(*_on_axes(view, places, pads, (0, 0)))
        return views.like(node, {0: view}, pads=before + after, axes=None)[0]

    return [views.in_steps(x, _new_sizes(node, list(pads)), add)]


@lowers("Resize", "Upsample")
def resize(views: Views, node: Node) -> list[Held]:
    """Interpolation works along one axis after another. Each step is on the height of an image."""
    op, x, shape = views.call(node), views.operand(node, 0), sizes_of(node.output)
    crops = op.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    rounds = op.attr("mode", "nearest") != "nearest" and node.output.info.dtype not in dtypes.FLOATS
    if crops or rounds or op.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise TooManyAxes("with its settings it cannot resize one axis at a time")
    scales = {} if resize_sizes(op, len(shape)) else resize_scales(op, len(shape))
    for axis, size in enumerate(shape):
        if size == x.shape[axis] and scales.get(axis, 1) == 1:
            continue
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        view = views.view(x, (1, before, x.shape[axis], after))
        if not scales:
            (result,) = views.like(node, {0: view}, sizes=(1, before, size, after), axes=None)
        elif op.opset == 10:
            (result,) = views.like(
                node, {0: view, 1: views.build.constant(np.array([1, 1, scales[axis], 1], np.float32))}
            )
        else:
            (result,) = views.like(node, {0: view}, scales=(1.0, 1.0, scales[axis], 1.0), axes=None)
        x = result.reshaped(x.resized({axis: size}))
    return [x]


def reduction(views: Views, node: Node) -> list[Held]:
    """Reduced neighbours are one axis. If that is not enough, all the reduced axes go last."""
    x = views.operand(node, 0)
    rank = len(x.shape)
    axes = reduced_axes(views.call(node), rank)
    if not axes:
        return views.like(node, {0: views.any_view(x)})
    if not views.fits([x.shape], kinds_of(rank, axes, together=True)):
        x = views.transposed(x, [*[axis for axis in range(rank) if axis not in axes], *axes])
        axes = list(range(rank - len(axes), rank))
    (view,), grouping = views.fitted([x], kinds_of(rank, axes, together=True))
    places = sorted({grouping.place(axis) for axis in axes})
    if has_trait(node, "finds_positions"):
        return views.like(node, {0: view}, axis=places[0])
    return views.like(node, {0: view}, axes=places)


@lowers("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN")
def by_channel(views: Views, node: Node) -> list[Held]:
    """All axes after the channels count alike."""
    x = views.operand(node, 0)
    if not node.attrs.get("spatial", 1):
        raise TooManyAxes("it has parameters for each position")
    return views.like(node, {0: views.view(x, (*x.shape[:2], *plain_view(x.shape[2:], 2)))})


@lowers("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(views: Views, node: Node) -> list[Held]:
    operands = {index: views.held(value) for index, value in enumerate(node.inputs) if value is not None}
    rank = len(operands[0].shape)
    first = views.call(node).axis(rank, -1)
    values, grouping = views.fitted(
        list(operands.values()), kinds_of(rank, range(first, rank), together=True)
    )
    return views.like(node, dict(zip(operands, values)), axis=grouping.place(first) - len(grouping.groups))
