"""Ops that resize, sample or rearrange the spatial axes of images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from ..dims import Dim, Expr, at_most, equal, product
from ..errors import ShapeError
from ..graph import Info, Scalar, Scaled
from .call import Op, elements
from .lanes import NEW, Lane, along, lane_rule, leading, other_axes, setting
from .properties import describe_op
from .registry import Param, microsoft, shape_rule
from .scaled import scaled_size

RESIZES = ["Resize", "Upsample"]


def _by_axis(op: Op, rank: int, values: tuple[Any, ...], what: str) -> dict[int, Any]:
    axes = op.axes(rank) or range(rank)
    if len(values) != len(axes):
        raise ShapeError(f"has {len(values)} {what} for {len(axes)} axes")
    return dict(zip(axes, values))


def resize_sizes(op: Op, rank: int) -> dict[int, Dim | None] | None:
    """The size asked for on each axis that is named; None for a Resize by scales."""
    return _by_axis(op, rank, op.sizes("sizes"), "sizes") if op.sizes("sizes") else None


def resize_scales(op: Op, rank: int) -> dict[int, Scalar]:
    """The scale of each axis that is named, for a Resize by scales."""
    if op.has("height_scale"):
        return {2: op.attr("height_scale"), 3: op.attr("width_scale")}
    return _by_axis(op, rank, _scales(op), "scales")


def _scales(op: Op) -> tuple[Scalar, ...]:
    return elements(op.input(1)) if op.opset == 10 else op.entries("scales")


def _scaled(op: Op, dims: list[Dim], scales: dict[int, Scalar]) -> dict[int, Dim]:
    is_image = sum(scale != 1 for scale in scales.values()) > 1
    sizes = {}
    for axis, scale in scales.items():
        if isinstance(scale, float) and not 0 < scale < math.inf:
            raise ShapeError(f"has the scale {scale}, which is not a positive number")
        size = scaled_size(dims[axis], scale, is_image) if isinstance(scale, float | Scaled) else None
        sizes[axis] = op.fresh() if size is None else size
    return sizes


def _keeping_aspect(op: Op, dims: list[Dim], sizes: dict[int, Dim | None]) -> dict[int, Dim]:
    pairs: list[Any] = [(size, dims[axis]) for axis, size in sizes.items()]
    if not all(isinstance(size, int) and isinstance(dim, int) and dim for size, dim in pairs):
        return {axis: op.fresh() for axis in sizes}
    pick = min if op.attr("keep_aspect_ratio_policy") == "not_larger" else max
    scale = np.float32(pick(Fraction(*pair) for pair in pairs))
    return {axis: int(scale * np.float32(dim) + 0.5) for axis, (_, dim) in zip(sizes, pairs)}


def _stretches(op: Op) -> bool:
    return bool(op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")


describe_op(
    "Upsample",
    traits="resamples",
    inputs="data ratio",
    attributes={"scales": "ratio", "height_scale": "ratio", "width_scale": "ratio"},
    positive=(1,),
)
# In opset 10 the scales come second, where the region of interest is now.
describe_op("Resize", traits="resamples", inputs="data ratio ratio size", positive=(2, 3))


@shape_rule("Upsample", same_type=True, scales=Param(1, 9))
@shape_rule("Resize", same_type=True, roi=Param(1, 11), scales=Param(2, 11), sizes=Param(3, 11))
def resize(op: Op, x: Info, *_: Info | None) -> Info:
    dims = list(
        x.dims if x.shape or op.has("axes") else op.unknown_shape(len(op.sizes("sizes") or _scales(op)))
    )
    sizes = resize_sizes(op, len(dims))
    if sizes is None:
        new = _scaled(op, dims, resize_scales(op, len(dims)))
    elif _stretches(op):
        new = {axis: op.size(size) for axis, size in sizes.items()}
    else:
        new = _keeping_aspect(op, dims, sizes)
    for axis, size in new.items() if sizes else ():
        if size != dims[axis]:
            for a, b in (dims[axis], size), (size, dims[axis]):
                op.facts.require(at_most(1, a), equal(b, 0), what="an axis that is not empty")
    return x.with_shape(*[new.get(axis, dim) for axis, dim in enumerate(dims)])


@lane_rule(*RESIZES)
def resize_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    sizes = resize_sizes(op, x.rank)
    named = resize_scales(op, x.rank) if sizes is None else sizes
    cropping = op.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi = op.entries("roi") if cropping else ()
    boxes = dict(zip(named, zip(roi, roi[len(named) :])))
    written = list(named.values())
    complete = all(isinstance(entry, int | float | Expr) for entry in written)
    # onnxruntime interpolates only at the ranks of images and volumes.
    if op.attr("mode", "nearest") == "nearest" and not cropping and not op.has("height_scale"):
        if op.has("axes"):
            yield along(op, {0: NEW}, NEW, edit=setting(axes=tuple([axis + 1 for axis in named])))
        elif complete and sizes is None and op.opset != 10:
            yield along(op, {0: NEW}, NEW, edit=setting(scales=(1.0, *written)))
        elif complete and sizes and _stretches(op):
            yield along(op, {0: NEW}, NEW, edit=lambda size: {"sizes": (size, *written)})
    for axis, dim in enumerate(x.dims):
        wanted = named.get(axis, 1.0)
        if boxes.get(axis, (0, 1)) != (0, 1):
            continue
        if axis not in named or (sizes is None and wanted == 1):
            yield along(op, {0: axis}, axis)
        elif sizes and complete and _stretches(op) and op.facts.eq(sizes[axis] or 0, dim):

            def resized(size: Dim, axis: int = axis) -> dict[str, Any]:
                return {"sizes": tuple({**named, axis: size}.values())}

            yield along(op, {0: axis}, axis, edit=resized)


describe_op("DepthToSpace", "SpaceToDepth", traits="reorders")


@shape_rule("DepthToSpace")
def depth_to_space(op: Op, x: Info) -> Info:
    (batch, channels, height, width), block = op.shape_of(x, 4), op.positive("blocksize")
    op.multiple(channels, block**2, "channels that fill whole blocks")
    return x.with_shape(batch, channels // block**2, height * block, width * block)


@shape_rule("SpaceToDepth")
def space_to_depth(op: Op, x: Info) -> Info:
    (batch, channels, height, width), block = op.shape_of(x, 4), op.positive("blocksize")
    op.multiple(height, block, "a height of whole blocks")
    op.multiple(width, block, "a width of whole blocks")
    return x.with_shape(batch, channels * block**2, height // block, width // block)


lane_rule("DepthToSpace", "SpaceToDepth")(leading(0))


describe_op("GridSample", *microsoft("GridSample"), traits="resamples", inputs="data coordinates")


@shape_rule("GridSample", *microsoft("GridSample"), same_type=True)
def grid_sample(op: Op, x: Info, grid: Info) -> Info:
    rank = grid.rank if x.shape is None else x.rank
    (batch, channels, *_), (grids, *sizes, coordinates) = op.shape_of(x, rank), op.shape_of(grid, rank)
    op.equal(coordinates, rank - 2, "one coordinate for each spatial axis")
    return x.with_shape(op.equal(batch, grids, "one grid for each image"), channels, *sizes)


@lane_rule("GridSample", *microsoft("GridSample"))
def grid_sample_lanes(op: Op, x: Info, grid: Info) -> Iterator[Lane]:
    yield Lane((0, 0), (0,))
    yield Lane((1, None), (1,))
    for axis in range(1, grid.rank - 1):
        yield Lane((None, axis), (axis + 1,))


describe_op("AffineGrid", traits="creates", inputs="data size")


@shape_rule("AffineGrid", same_type=True, size=Param(1))
def affine_grid(op: Op, theta: Info, _: Info) -> Info:
    batch, _channels, *sizes = op.requested("size")
    batch = op.equal(op.shape_of(theta, 3)[0], batch, "one matrix for each image")
    return theta.with_shape(batch, *sizes, len(sizes))


@lane_rule("AffineGrid")
def affine_grid_lanes(op: Op, *_: Info) -> Iterator[Lane]:
    rest = op.dims("size")[1:]
    yield Lane((0, None), (0,), edit=lambda size: {"size": (size, *rest)})


describe_op("CenterCropPad", traits="cuts pads", inputs="data size")


@shape_rule("CenterCropPad", same_type=True, shape=Param(1))
def center_crop_pad(op: Op, x: Info, _: Info) -> Info:
    sizes = _by_axis(op, x.rank, op.requested("shape"), "sizes")
    return x.with_shape(*[sizes.get(axis, dim) for axis, dim in enumerate(x.dims)])


@lane_rule("CenterCropPad")
def center_crop_pad_lanes(op: Op, x: Info, _: Info) -> Iterator[Lane]:
    axes = op.axes(x.rank, range(x.rank))
    return other_axes(op, axes, new=setting(axes=tuple([axis + 1 for axis in axes])))


describe_op(
    "RoiAlign",
    "MaxRoiPool",
    traits="resamples",
    inputs="data coordinates index",
    attributes={"spatial_scale": "factor"},
)


@shape_rule("RoiAlign")
def roi_align(op: Op, x: Info, rois: Info, images: Info) -> Info:
    count = op.equal(op.shape_of(rois, 2)[0], product(op.shape_of(images, 1)), "one image for each box")
    return x.with_shape(
        count, op.shape_of(x, 4)[1], op.integer("output_height", 1), op.integer("output_width", 1)
    )


@shape_rule("MaxRoiPool")
def max_roi_pool(op: Op, x: Info, rois: Info) -> Info:
    return x.with_shape(op.shape_of(rois, 2)[0], op.shape_of(x, 4)[1], *op.ints("pooled_shape"))


@lane_rule("RoiAlign", "MaxRoiPool")
def roi_lanes(op: Op, *_: Info) -> list[Lane]:
    return [along(op, {1: 0, 2: 0}), along(op, {0: 1}, 1)]
