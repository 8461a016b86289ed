"""Work that can be done on a smaller tensor: after a cut or a pool, or before an upsampling."""

from __future__ import annotations

import math

import numpy as np

from ...builder.constants import derived
from ...builder.editing import made_by, orders, sole_producer
from ...builder.evaluation import QUANTIZING
from ...graph import Node, Unknown, Value, dtypes
from ...ops.elementwise import POINTWISE
from ...ops.lanes import LANES, Lane
from ...ops.layout import REGROUPING
from ...ops.resampling import RESIZES
from ..channels import Filter, filter_of, may_be_pointwise
from ..regions import Region, is_projection, private_regions, rebuilt, typical_size
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from .slices import spelled_bounds, taken_by

_ENLARGING = (*RESIZES, "Expand")
_ROW_WISE = POINTWISE | {"MatMul", "LayerNormalization", "RMSNormalization", "ReduceMean", "Softmax"}


def _lane(build: RewriteBuilder, node: Node, axis: int) -> Lane | None:
    """Returns how `node` makes each slice of its result along `axis` by itself, if it does."""
    op = build.inference.call(node)
    return next((lane for lane in LANES[node.op](op, *op.inputs) if lane.outputs == (axis,)), None)


def _enlargement(build: RewriteBuilder, value: Value, channels: int) -> Node | None:
    """Returns the node that makes `value` of a smaller map, if that map has `channels` or more."""
    node = sole_producer(value, *_ENLARGING)
    if node is None or made_by(node.input(0), *QUANTIZING):
        return None
    small, large = node.input(0).info.dims, value.info.dims
    if len(small) != len(large) or small[:2] != large[:2] or typical_size(small) >= typical_size(large):
        return None
    # TensorFlow's modes shift every axis, or fill what lies outside.
    if node.attrs.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if node.op != "Expand" and _lane(build, node, 1) is None:
        return None
    return node if build.facts.le(channels, small[1]) else None


def _enlarged(build: RewriteBuilder, node: Node, x: Value) -> Value:
    """Returns `x`, enlarged as `node` enlarges its input."""
    is_one_pixel = all(size == 1 for size in x.info.dims[2:])
    lane = None if node.op == "Expand" or is_one_pixel else _lane(build, node, 1)
    if lane is None:
        return build.expand(x, (*x.info.dims[:2], *node.output.info.dims[2:]))
    return build.like(node, x, **(lane.edit(x.info.dims[1]) if lane.edit else {}))


@rewrite("Conv", after=[*_ENLARGING, "Concat"])
def enlarge_last(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(Resize(x)) == Resize(Conv(x)) for a 1x1 kernel, and likewise for each part of a Concat."""
    if not may_be_pointwise(node):
        return None
    concat = sole_producer(node.input(0), "Concat")
    parts = [concat.input(index) for index in range(len(concat.inputs))] if concat else [node.input(0)]
    if not any(made_by(part, *_ENLARGING) for part in parts) or len(set(parts)) < len(parts):
        return None
    conv = filter_of(build, node)
    if not conv.is_pointwise or (concat and concat.attrs.get("axis", 1) % node.output.info.rank != 1):
        return None
    growing = {part: _enlargement(build, part, conv.weight.shape[0]) for part in parts}
    if not any(growing.values()):
        return None
    channels, plain = _channels(parts), [part for part in parts if not growing[part]]
    bias, total = node.optional_input(2), None
    if plain:
        total = _partial(build, conv, build.concat(plain, 1), [c for x in plain for c in channels[x]], bias)
    for part, step in growing.items():
        if step is not None:
            small = _partial(build, conv, step.input(0), list(channels[part]), None if total else bias)
            term = _enlarged(build, step, small)
            total = build.op("Add", total, term) if total else term
    return total


def _channels(parts: list[Value]) -> dict[Value, range]:
    """Returns where each part lies in their Concat."""
    found, start = {}, 0
    for part in parts:
        count = part.info.dims[1]
        if not isinstance(count, int) or not count:
            raise Unknown
        found[part], start = range(start, start + count), start + count
    return found


def _partial(build: RewriteBuilder, conv: Filter, x: Value, channels: list[int], bias: Value | None) -> Value:
    """Returns what `x`, which is those `channels` of its input, adds to the result of `conv`."""
    filters, _, *kernel = conv.weight.shape
    weight = derived(dtypes.FLOAT, (filters, len(channels), *kernel), lambda w: w[:, channels], conv.weight)
    return build.op("Conv", x, build.constant(weight, conv.node.input(1).name), bias)


@rewrite("AveragePool", "GlobalAveragePool", after=["Conv"])
def pool_first(build: RewriteBuilder, node: Node) -> Value | None:
    """AveragePool(Conv(x)) == Conv(AveragePool(x)) for a 1x1 kernel."""
    conv, attrs = sole_producer(node.input(0), "Conv"), node.attrs
    if conv is None or not may_be_pointwise(conv) or not filter_of(build, conv).is_pointwise:
        return None
    overhangs = any(attrs.get("pads", ())) or attrs.get("ceil_mode") or "SAME" in attrs.get("auto_pad", "")
    if attrs.get("count_include_pad") and overhangs:  # the zeros would thin out the bias
        return None
    if node.op == "AveragePool" and math.prod(attrs.get("strides", ())) == 1:
        return None
    return build.like(conv, build.like(node, conv.input(0)))


@rewrite("Slice", "Gather", after=_ROW_WISE)
def cut_first(build: RewriteBuilder, node: Node) -> Value | None:
    """f(x)[:, 0] == f(x[:, 0]) for an f that works on each row, such as a transformer's last MLP."""
    x = node.input(0)
    if len(x.uses) > 1 or x.producer is None or x.info.rank < 3 or x.info.dtype not in dtypes.FLOATS:
        return None
    taken = taken_by(build, node)
    if len(taken) != 1 or build.model.opset < 7:
        return None
    ((axis, cut),) = taken.items()
    size = x.info.dims[axis]
    # An axis of 1 would pass for a broadcast, and stay uncut.
    if size == 1 or 2 * typical_size([cut.count]) > typical_size([size]):
        return None
    region = _region_before(build, x.producer, axis)
    if region is None:
        return None
    stand_ins = {}
    for value in dict.fromkeys(value for member in region.nodes for value in _rows(build, member, axis)):
        shape = (1,) * (x.info.rank - value.info.rank) + value.info.dims
        if shape[axis] != 1 and value.producer not in region.nodes:
            stand_ins[value] = _cut_alike(build, node, build.reshape(value, shape), axis)
    return build.reshape(rebuilt(region.nodes, stand_ins, build.like), node.output.info.dims)


def _cut_alike(build: RewriteBuilder, cut: Node, x: Value, axis: int) -> Value:
    """Returns the rows of `x` that `cut` takes along `axis`, and keeps that axis."""
    if cut.op == "Gather":
        return build.like(cut, x, build.reshape(cut.input(1), (1,)))
    start, end, step = spelled_bounds(build, cut)[axis]
    return build.like(cut, x, starts=(start,), ends=(end,), axes=(axis,), steps=(step,))


def _rows(build: RewriteBuilder, node: Node, axis: int) -> list[Value]:
    """Returns the inputs that have the `axis` of the node's result, if it keeps the slices there apart."""
    lane, place = _lane(build, node, axis), axis - node.output.info.rank
    inputs = [(x, own) for x, own in zip(node.inputs, lane.inputs if lane else ()) if x is not None]
    rows = [x for x, own in inputs if own is not None and own >= 0]
    is_aligned = all(own == x.info.rank + place for x, own in inputs if x in rows)
    return rows if is_aligned and all(x.info.rank <= node.output.info.rank for x in rows) else []


def _region_before(build: RewriteBuilder, last: Node, axis: int) -> Region | None:
    """Returns the nodes worth running on fewer rows: every projection in reach, with the fewest cuts."""
    rank, size = last.output.info.rank, last.output.info.dims[axis]

    def joins(node: Node) -> bool:
        shape = node.output.info.shape
        if node.op not in _ROW_WISE or shape is None or len(shape) != rank or shape[axis] != size:
            return False
        if node.op == "MatMul" and (axis == rank - 1 or not is_projection(node) or _ends_attention(node)):
            return False
        rows = _rows(build, node, axis)
        others = [x for x in node.inputs if x is not None and x not in rows]
        if node.op != "MatMul" and any(x.info.rank >= rank - axis for x in others):
            return False
        fits = [x.info.dims[axis - rank] in (1, size) and not made_by(x, *QUANTIZING) for x in rows]
        return bool(fits) and all(fits)

    regions = list(private_regions(last, joins)) if len(last.outputs) == 1 and joins(last) else []
    ends = [index for index, region in enumerate(regions) if is_projection(region.nodes[-1])]
    return min(regions[ends[-1] :], key=lambda region: len(region.sources)) if ends else None


def _ends_attention(product: Node) -> bool:
    """Runtimes find an attention by the projection of its merged heads."""
    merge = made_by(product.input(0), *REGROUPING)
    return merge is not None and made_by(merge.input(0), "Transpose") is not None


@rewrite("Add", after=["Mul"])
def add_to_gate(build: RewriteBuilder, node: Node) -> Value | None:
    """x + x*g == x * (g + 1), where g is the smaller."""
    for x, other in orders(node):
        scaled = sole_producer(other, "Mul")
        if scaled is None or x not in scaled.inputs or x.info.dtype != dtypes.FLOAT or build.model.opset < 7:
            continue
        gate = scaled.input(int(scaled.inputs[0] is x))
        if gate.const is None and typical_size(gate.info.dims) < typical_size(x.info.dims):
            one = np.array(1, np.float32)
            return build.op("Mul", x, build.op("Add", gate, one)) if build.may_round(node) else None
    return None
