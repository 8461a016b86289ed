"""Layers that runtimes run faster as a Conv over an image."""

from __future__ import annotations

from ...builder.constants import derived
from ...builder.editing import made_by, sole_producer
from ...dims import Shape
from ...graph import Node, Unknown, Value, dtypes
from ...ops.layout import REGROUPING
from ..channels import filter_of, own_weight
from ..regions import Region, biases, first_source, is_projection, rebuilt, token_regions
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from ..views import perm_of

_LARGE_BANK = 128
"""From this many filters of this many taps, reading the signal outweighs putting the result in order."""


def _channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _is_image(shape: Shape) -> bool:
    return len(shape) == 4 and 1 not in shape[2:]


def _on_image(build: RewriteBuilder, region: Region, image: Value) -> Value:
    """Returns the result of a region of tokens, for the `image` that holds them with its channels first."""

    def copy(node: Node, *inputs: Value | None) -> Value:
        if not is_projection(node):
            return build.like(node, *[x and _by_channel(build, x) for x in inputs])
        old = own_weight(node.input(1))
        if old.dtype != dtypes.FLOAT or build.model.opset < 7:
            raise Unknown
        weight = derived(old.dtype, (*old.shape[::-1], 1, 1), lambda w: w.T[:, :, None, None], old)
        return build.op("Conv", inputs[0], build.constant(weight, node.input(1).name))

    return rebuilt(region.nodes, {region.sources[0]: image}, copy)


def _by_channel(build: RewriteBuilder, x: Value) -> Value:
    return build.reshape(x, (*x.info.dims, 1, 1)) if x.const is not None and x.info.rank else x


@rewrite("Transpose", "Reshape", after=["Add", "MatMul", "Transpose"])
def project_into_image(build: RewriteBuilder, node: Node) -> Value | None:
    """image(x @ w) == Conv(image(x), w), where x has no more channels, so that less is transposed."""
    transpose = node if node.op == "Transpose" else sole_producer(node.input(0), "Transpose")
    last = transpose and sole_producer(transpose.input(0), "Add", "MatMul")
    if transpose is None or last is None or last.output.info.dtype != dtypes.FLOAT:
        return None
    perm, shape = perm_of(transpose), node.output.info.dims
    if (
        perm != _channels_first(len(perm))
        or not _is_image(shape)
        or shape[:2] != transpose.output.info.dims[:2]
    ):
        return None
    if not all(build.facts.le(1, side) for side in shape[2:]):  # a Conv takes no empty image
        return None
    regions = [region for region in token_regions(last) if is_projection(region.nodes[-1])]
    for region in reversed(regions):
        x = region.sources[0]
        if build.facts.le(x.info.dims[-1], shape[1]):
            image = build.reshape(build.transpose(x, perm), (shape[0], x.info.dims[-1], *shape[2:]))
            return _on_image(build, region, image)
    return None


@rewrite("Add", "MatMul", after=["MatMul", "Mul", "Transpose", "Gelu", "Relu", "HardSwish"])
def project_from_image(build: RewriteBuilder, node: Node) -> Value | None:
    """f(tokens(Conv(x))) @ w == tokens(Conv(f(Conv(x)), w)), where w narrows, so that less is transposed."""
    if not made_by(first_source(node), "Transpose"):
        return None
    product = node if node.op == "MatMul" else _biased_product(node)
    if product is None or not is_projection(product) or node.output.info.dtype != dtypes.FLOAT:
        return None
    inputs, outputs = product.input(1).info.dims
    if not build.facts.le(outputs + 1, inputs) or (node is product and any(biases(product))):
        return None
    for region in token_regions(node):
        transpose = made_by(region.sources[0], "Transpose")
        if transpose is None or not transpose.output.uses.keys() <= set(region.nodes):
            continue
        regroup, perm = made_by(transpose.input(0), *REGROUPING), perm_of(transpose)
        image, moved = (regroup or transpose).input(0), transpose.input(0).info.dims
        if not made_by(image, "Conv") or perm != _channels_last(len(perm)):
            return None
        if not _is_image(image.info.dims) or image.info.dims[:2] != moved[:2]:
            return None
        result = _on_image(build, region, image)
        return build.transpose(build.reshape(result, (moved[0], result.info.dims[1], *moved[2:])), perm)
    return None


def _biased_product(add: Node) -> Node | None:
    product = sole_producer(add.input(0), "MatMul") or sole_producer(add.input(1), "MatMul")
    return product if product and any(biases(product)) else None


@rewrite("Conv")
def convolve_as_image(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(x) == Conv(x[:, :, None])[:, :, 0], for a depthwise Conv or a bank of filters such as an STFT's.

    Runtimes have kernels for those over images alone. Other Convs would lose threads by having one row.
    """
    shape = node.input(1).info.shape
    if shape is None or len(shape) != 3 or shape[1] != 1:
        return None
    conv = filter_of(build, node)
    (filters, _, taps), (window,) = conv.weight.shape, conv.windows
    if not (conv.groups == filters and filters % 16 == 0) and min(filters, taps) < _LARGE_BANK * conv.groups:
        return None
    result = build.like(
        node,
        build.op("Unsqueeze", node.input(0), axes=(2,)),
        build.reshape(node.input(1), (filters, 1, 1, taps)),
        kernel_shape=(1, taps),
        strides=(1, window.stride),
        dilations=(1, window.dilation),
        pads=(0, window.before, 0, window.after),
        auto_pad=None,
    )
    return build.op("Squeeze", result, axes=(2,))
