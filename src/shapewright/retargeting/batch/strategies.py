"""The ways in which one node can carry the batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from ...dims import Dim, Shape, divide_exactly, symbols_of
from ...errors import ShapeError
from ...graph import Info, Unknown
from ...inference.rows import BatchPlace
from ...ops import LANES, Lane, Op, has_trait
from ...ops.slicing import cuts
from .places import NEW_PLACE, fronts, inner_size, offset, places_at, size_at

EXPAND_COST = 3
TILE_COST = 30
ADDRESS_COST = 5
_SLIGHT = 0.01
"""Settles ties in favour of places that an exporter would have used."""

Kind = Literal["lane", "regroup", "along", "address", "select", "resize", "groups", "join", "loop"]
Options = Sequence[Collection[BatchPlace]]
"""For each input, the places that its producer can give it. Empty if it has no batch."""


class Strategy(NamedTuple):
    kind: Kind
    inputs: tuple[BatchPlace | None, ...]
    """Where each input must have the batch. None leaves it alone."""
    outputs: tuple[BatchPlace, ...]
    cost: float = 0
    lane: Lane | None = None
    plain: bool = False
    """Whether the node itself stays as it is, and no input is stretched."""


_Rule = Callable[[Op, Options, int], Iterator[Strategy]]
_SPECIAL: dict[str, _Rule] = {}


def _carries(*ops: str) -> Callable[[_Rule], _Rule]:
    """Registers the strategies that `ops` have besides their lanes."""

    def register(rule: _Rule) -> _Rule:
        _SPECIAL.update(dict.fromkeys(ops, rule))
        return rule

    return register


def strategies_of(op: Op, options: Options, baked: int) -> list[Strategy]:
    """Empty if the node cannot take several rows at once."""
    try:
        if has_trait(op.node, "regroups"):
            return list(_regroupings(op, options, baked))
        strategies = _lane_strategies(op, options, baked)
        if op.name in _SPECIAL:
            strategies += _SPECIAL[op.name](op, options, baked)
    except (Unknown, ShapeError):
        return []
    return strategies


def _dims(op: Op, index: int) -> Shape:
    info = op.inputs[index]
    assert info is not None
    return info.dims


def makes_sizes(op: Op) -> bool:
    """Whether an output has a size that none of the inputs explains."""
    given = [dim for x in op.inputs if x is not None for dim in (*(x.shape or ()), *(x.data or ()))]
    made = [dim for x in op.outputs for dim in x.shape or ()]
    return not symbols_of(*made) <= symbols_of(*given)


def _unnatural(shape: Shape | None, place: BatchPlace) -> float:
    return 0 if shape is None else _SLIGHT * ((place.axis < 0) + (size_at(shape, place.axis) != 1) / 2)


def _regroupings(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    if any(options[1:]) or makes_sizes(op):
        return
    before, after = _dims(op, 0), op.outputs[0].dims
    found = False
    for place in options[0]:
        for target in places_at(after, offset(before, place), baked):
            if not place.ragged:
                found = True
                yield Strategy("regroup", (place,), (target,), _unnatural(after, target))
            elif target.axis >= 0 and target.outer == 1 and after[target.axis] == before[place.axis]:
                yield Strategy("regroup", (place,), (target._replace(ragged=True),))
    if not found and baked == 1 and not any(place.ragged for place in options[0]):
        for target in places_at(after, 1, 1):
            yield Strategy("regroup", (NEW_PLACE,), (target,), _unnatural(after, target))


def covering_lanes(op: Op, batched: Collection[int]) -> list[Lane]:
    rule = LANES.get(op.name)
    if rule is None:
        return []
    # An edit is emitted from the output's sizes, so they must be known before the node runs.
    editable = not makes_sizes(op)
    return [
        lane
        for lane in rule(op, *op.inputs)
        if all(index < len(lane.inputs) and lane.inputs[index] is not None for index in batched)
        and (editable or lane.edit is None)
    ]


def lane_size(op: Op, lane: Lane) -> Dim | None:
    for info, axis in (*zip(op.outputs, lane.outputs), *zip(op.inputs, lane.inputs)):
        if info is not None and axis is not None and (axis < 0 or info.shape is not None):
            return size_at(info.shape or (), axis)
    return None


def _lane_strategies(op: Op, options: Options, baked: int) -> list[Strategy]:
    batched = [index for index, places in enumerate(options) if places]
    ragged = any(place.ragged for places in options for place in places)
    lanes = [lane for lane in covering_lanes(op, batched) if baked == 1 or lane.outputs[0] >= 0]
    natural = [
        _lane_strategy(op, lane, outer, options, baked, ragged)
        for lane in lanes
        for outer in _outers(op, lane, options, baked)
    ]
    strategies = [strategy for strategy in natural if strategy]
    if not strategies and baked == 1 and not ragged:
        strategies = [
            strategy for lane in lanes if (strategy := _lane_strategy(op, lane, 1, options, baked, False))
        ]
    return strategies


def _outers(op: Op, lane: Lane, options: Options, baked: int) -> list[Dim]:
    """The outer factors with which some input reaches `lane` without a Transpose."""
    found: dict[Dim, None] = {}
    for info, axis, places in zip(op.inputs, lane.inputs, options):
        if info is None or axis is None:
            continue
        for place in places:
            if place.axis == axis:
                found[place.outer] = None
            elif info.shape is not None and not info.container and not place.ragged:
                for other in places_at(info.shape, offset(info.shape, place), baked):
                    if other.axis == max(axis, NEW_PLACE.axis):
                        found[other.outer] = None
    return list(found)


def _lane_strategy(
    op: Op, lane: Lane, outer: Dim, options: Options, baked: int, ragged: bool
) -> Strategy | None:
    size = lane_size(op, lane)
    if size is not None and divide_exactly(size, outer * (1 if ragged else baked)) is None:
        return None
    if ragged and lane.edit is not None and op.name != "Slice" and op.name != "Expand":
        return None
    inputs: list[BatchPlace | None] = []
    cost = 0.0
    for index, (info, axis) in enumerate(zip(op.inputs, lane.inputs)):
        if info is None or axis is None:
            inputs.append(None)
            continue
        own = size if info.container and axis >= 0 else size_at(info.dims if axis >= 0 else (), axis)
        if own == 1 and not options[index] and index in lane.broadcasts:
            inputs.append(None)
            continue
        if own == size or (own is not None and size is not None and op.facts.eq(own, size)):
            inputs.append(BatchPlace(axis, outer, ragged))
        elif own == 1 and baked == 1 and not ragged:
            inputs.append(BatchPlace(axis))
        else:
            return None
        if not info.container and (not options[index] or own != size):
            cost += EXPAND_COST if size == baked else TILE_COST
    outputs = tuple([BatchPlace(axis, outer, ragged) for axis in lane.outputs])
    return Strategy(
        "lane",
        tuple(inputs),
        outputs,
        cost + _unnatural(op.outputs[0].shape, outputs[0]),
        lane,
        not cost and not lane.edit,
    )


@_carries("Concat", "Split", "Slice", "Tile")
def _along(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """Concat, Split, Slice and Tile may work on the batch's own axis, in whole runs of rows."""
    shapes = [_dims(op, index) for index in (range(len(op.inputs)) if op.name == "Concat" else [0])]
    starts: list[Dim] = []
    if op.name == "Slice":
        taken = cuts(op, Info(0, shapes[0]))
        axes = [axis for axis, cut in taken.items() if cut and cut.step == 1 and len(taken) == 1]
        starts = [cut.first for cut in taken.values() if cut]
    else:
        axes = list(range(len(shapes[0]))) if op.name == "Tile" else [op.axis(len(shapes[0]))]
    if any(options[len(shapes) :]) or makes_sizes(op):
        return
    for axis in axes:
        found = [
            (s, p) for s, places in zip(shapes, options) for p in places if p.axis == axis and not p.ragged
        ]
        for inner in dict.fromkeys(inner_size(shape, place, baked) for shape, place in found):
            sizes = [shape[axis] for shape in (*shapes, *[x.dims for x in op.outputs])]
            outers = [divide_exactly(size, (inner or 0) * baked) for size in (*sizes, *starts)]
            if None not in outers and 0 not in outers[: len(sizes)]:
                places = tuple([BatchPlace(axis, outer or 0) for outer in outers[: len(sizes)]])
                cost = TILE_COST * sum(not places for places in options[: len(shapes)])
                yield Strategy("along", places[: len(shapes)], places[len(shapes) :], cost + 2 * _SLIGHT)


@_carries("Gather", "GatherND", "ScatterND")
def _addressing(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """Indices into an axis that holds the batch: each row's are moved on to that row's part of it."""
    data, indices = _dims(op, 0), _dims(op, 1)
    if op.name == "Gather":
        axes, lead = [op.axis(len(data))], indices
    elif isinstance(indices[-1], int) and not op.attr("batch_dims"):
        axes, lead = list(range(indices[-1])), indices[:-1]
    else:
        return
    if op.name != "ScatterND" and not (options[0] and (options[1] or baked > 1)):
        return
    own = [place for place in options[1] if place.axis < len(lead)]
    ragged = any(place.ragged for place in own)
    for axis in axes:
        for place in own if ragged else dict.fromkeys([*own, *fronts(lead, baked)]):
            shift = axis if op.name == "Gather" else 0
            if inner_size(data, BatchPlace(axis), baked) is None or (place.axis < 0 and shift):
                continue
            cost = ADDRESS_COST + _unnatural(data, BatchPlace(axis)) + _unnatural(lead, place)
            if op.name == "ScatterND":
                cost += TILE_COST * sum(not places for places in options)
                yield Strategy("address", (BatchPlace(axis), place, place), (BatchPlace(axis),), cost)
            else:
                yield Strategy(
                    "address", (BatchPlace(axis), place), (place._replace(axis=place.axis + shift),), cost
                )


@_carries("NonMaxSuppression")
def _selection(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """NonMaxSuppression takes a batch as it is, and lists each row's boxes in turn."""
    if not any(options[2:]) and _dims(op, 0)[0] == baked:
        yield Strategy("select", (BatchPlace(0), BatchPlace(0)), (BatchPlace(0, ragged=True),))


@_carries("ai.onnx.ml.ArrayFeatureExtractor")
def _extraction(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """It flattens its indices, so their rows follow one another on the last axis of the result."""
    if not options[0] and not any(place.ragged for place in options[1]):
        for place in places_at(_dims(op, 1), 1, baked):
            yield Strategy("lane", (None, place), (BatchPlace(op.outputs[0].rank - 1),), plain=True)


@_carries("Resize")
def _resizing(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """A Resize to sizes that an input gives takes the batch if its first size is that of its data."""
    sizes = op.sizes("sizes")
    is_plain = not op.has("axes") and op.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    crops = op.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    if None not in sizes or not is_plain or crops or any(options[1:]):
        return
    if sizes[0] == _dims(op, 0)[0] and inner_size(_dims(op, 0), BatchPlace(0), baked) is not None:
        yield Strategy("resize", (BatchPlace(0),), (BatchPlace(0),))


@_carries("Conv", "ConvTranspose")
def _grouping(op: Op, options: Options, baked: int) -> Iterator[Strategy]:
    """A convolution with groups of its own for each baked row runs once for each row."""
    if baked > 1 and options[0] and options[1] and op.attr("group", 1) % baked == 0:
        inputs = (BatchPlace(1), BatchPlace(0), BatchPlace(0))[: len(op.inputs)]
        yield Strategy("groups", inputs, (BatchPlace(1),), TILE_COST)


def may_carry(op: Op, batched: Collection[int]) -> bool:
    """Whether the node has any strategy at one baked row, wherever its inputs have the batch."""
    options = [[NEW_PLACE] if index in batched else [] for index in range(len(op.inputs))]
    return op.name != "NonMaxSuppression" and bool(strategies_of(op, options, 1))
