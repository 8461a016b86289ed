"""The last pass: it computes what each placeholder stands for, by the fewest nodes."""

from __future__ import annotations

from typing import Any

from ..builder.builder import Builder
from ..builder.constants import SHARED_ELEMENTS, dense
from ..builder.editing import is_live, made_by
from ..builder.emitter import is_static
from ..builder.targets import Target, expand_targets
from ..graph import NO_ATTRS, Node, Value
from ..ops import PARAMS
from .resolve import runnable
from .rewrite_builder import PLACEHOLDER


def lower(build: Builder) -> None:
    for node in build.graph.take_nodes():
        _emit_inputs(build, node)
        for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
            lower(build.inside(subgraph))
        build.keep(node, infer=False)
    sink = build.graph.sink
    _emit_inputs(build, sink)
    for index, (value, port) in enumerate(zip(build.graph.outputs, build.graph.ports)):
        tensor = dense(value)
        if tensor and tensor.size <= SHARED_ELEMENTS and build.model.opset >= 9:
            output = Value(build.model.fresh_name(port.name), tensor)
            build.keep(Node("Constant", (), [output], {"value": tensor}))
            sink.set_input(index, output)


def _emit_inputs(build: Builder, node: Node) -> None:
    placeholders = [x.producer for x in node.inputs if x and x.producer and x.producer.op == PLACEHOLDER]
    if node.op == "Reshape":
        _respell_reshape(build, node)
    for index, value in enumerate(node.inputs) if placeholders else ():
        if value is not None and value.producer in placeholders:
            dims = _respelled(build, node, index, value.info.data)
            node.set_input(index, build.vector(dims) if value.info.rank else build.scalar(dims[0]))
    for placeholder in placeholders:
        if not is_live(placeholder):
            placeholder.unlink()


def _respelled(build: Builder, node: Node, index: int, dims: Any) -> Any:
    """Other dims that mean the same to `node`, if they take fewer nodes."""
    source = build.shape_of(node.input(0)) if index and node.op in ("Expand", "Slice") else None
    if source is None:
        return dims
    if node.op == "Expand":
        shape = build.shape_of(node.output)
        return dims if shape is None else build.cheapest([*expand_targets(source, shape), dims])
    op = build.inference.call(node)
    axes: Any = op.sizes("axes", range(len(dims)))
    steps: Any = op.sizes("steps")
    if index > PARAMS["Slice"]["ends"].index or not is_static(axes + steps) or min(steps, default=1) < 1:
        return dims
    return [build.position(dim, source[axis]) for dim, axis in zip(dims, axes)]


def _respell_reshape(build: Builder, node: Node) -> None:
    """A static result gets a target of plain sizes; any other, a constant target if there is one."""
    old, shape = node.optional_input(1), node.output.info.shape
    if old is None or shape is None or (old.info.data == shape and old.const is not None):
        return
    if not is_static(shape) and not made_by(old, PLACEHOLDER):
        return
    targets, plain, is_free = build.regrouping(build.shape_of(node.input(0)), build.simple(shape))
    if plain:
        node.op, node.attrs = plain[0], NO_ATTRS
        node.set_inputs(node.inputs[:1])
        build.set(node, **plain[1])
    elif is_free:
        build.choose_target(node, targets)
    elif old.info.known:
        pattern: Any = old.info.data
        build.choose_target(node, [*targets, Target(pattern, bool(node.attrs.get("allowzero")))])
