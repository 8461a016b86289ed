"""Replaces the few spellings by which a freed model would run slower than a dynamic export."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..builder import Builder
from ..builder.constants import dense, derived
from ..builder.editing import made_by
from ..graph import Node, Unknown, Value, dtypes
from ..inference import Inference
from ..inference.element_flow import single_number
from ..ops.slicing import cuts

_FAST_RANK = 4
"""Above it, onnxruntime transposes element by element if the last axis moves."""


def take_shortcuts(inference: Inference) -> None:
    """Edits the main graph, and keeps every info."""
    graph = inference.model.graph
    scatters = [node for node in graph.nodes if node.op == "ScatterND"]
    dropped = bool(scatters) and _drop_full_scatters(inference, scatters)
    parts: dict[Value, tuple[Node, int]] = {}
    for node in filter(_is_slow, graph.nodes):
        with suppress(Unknown):
            parts |= _parts(inference, node)
    gelus = {product for node in graph.nodes if node.op == "Erf" and (product := _doubled_gelu(node))}
    if parts or gelus:
        build = Builder(inference, graph)
        for node in graph.take_nodes():
            if node.output in parts:
                _pick_first(build, node, *parts[node.output])
            build.keep(node, infer=False)
            if node in gelus:
                _halve(build, node.output)
    if dropped or parts or gelus:
        inference.model.tidy()


def _drop_full_scatters(inference: Inference, scatters: list[Node]) -> bool:
    """Returns whether any was `x[...] = y`, whose grid of every index would be made anew in each run."""
    from ..simplifier.rewrite_builder import RewriteBuilder
    from ..simplifier.rules.slices import overwrite_everything

    build, dropped = RewriteBuilder(inference, inference.model.graph), False
    for node in scatters:
        with suppress(Unknown):
            if updates := overwrite_everything(build, node):
                node.output.replace_with(updates)
                dropped = True
    return dropped


def _doubled_gelu(erf: Node) -> Node | None:
    """Returns the Mul of `x * (1 + erf(x/c))`, if an optimiser has moved its half into the next weights.

    Runtimes then no longer fuse it into one Gelu.
    """
    scaled, adds = made_by(erf.input(0), "Div"), list(erf.output.uses)
    if scaled is None or [add.op for add in adds] != ["Add"] or erf.output.info.dtype != dtypes.FLOAT:
        return None
    products = list(adds[0].output.uses)
    if [product.op for product in products] != ["Mul"] or scaled.input(0) not in products[0].inputs:
        return None
    result = products[0].output
    return products[0] if result.uses and all(_weighs(user, result) for user in result.uses) else None


def _weighs(node: Node, x: Value) -> bool:
    """Returns whether `node` multiplies `x` by a weight that nothing else reads."""
    if node.op != "Conv" and node.op != "MatMul":
        return False
    return node.inputs[0] is x and dense(node.inputs[1]) is not None and len(node.input(1).uses) == 1


def _halve(build: Builder, x: Value) -> None:
    """Has each reader take half of `x` and twice its weight, which rounds the same."""
    users, half = list(x.uses), build.op("Mul", x, np.array(0.5, np.float32))
    for user in users:
        weight, old = user.input(1), user.input(1).const
        assert old is not None
        doubled = derived(old.dtype, old.shape, lambda array: 2 * array, old)
        user.set_inputs([half, build.constant(doubled, weight.name), *user.inputs[2:]])


def _is_slow(node: Node) -> bool:
    perm = node.attrs.get("perm", ())
    return node.op == "Transpose" and len(perm) > _FAST_RANK and perm[-1] != len(perm) - 1


def _parts(inference: Inference, transpose: Node) -> dict[Value, tuple[Node, int]]:
    """Returns `transpose` and `i` for each `result[i]`, if nothing else reads its result."""
    whole, parts = transpose.output, {}
    for reader in whole.uses:
        if whole.info.shape is None or not reader.outputs or reader.inputs[0] is not whole:
            return {}
        first: object = None
        if reader.op == "Gather" and reader.attrs.get("axis", 0) == 0:
            first = single_number(reader.input(1)) if reader.input(1).info.shape == () else None
        elif reader.op == "Slice" and (taken := cuts(inference.call(reader), whole.info)).keys() == {0}:
            first = taken[0] and taken[0].first
        elif reader.op == "Split" and all(_is_single(x, whole) for x in reader.outputs):
            first = 0
        if not isinstance(first, int):
            return {}
        for index, piece in enumerate(reader.outputs, first):
            for x in (
                [piece] if reader.op == "Gather" else [user.output for user in piece.uses if user.outputs]
            ):
                if x.info.shape != whole.info.shape[1:] or not (x is piece or made_by(x, "Squeeze")):
                    return {}
                parts[x] = transpose, index
    return parts


def _is_single(piece: Value, whole: Value) -> bool:
    return piece.info.shape == (1, *whole.info.dims[1:])


def _pick_first(build: Builder, node: Node, transpose: Node, index: int) -> None:
    """Makes `node` the Transpose of one part, as the channel attention of XCiT needs."""
    axis, *rest = transpose.attrs["perm"]
    node.set_inputs([build.op("Gather", transpose.input(0), build.scalar(index), axis=axis)])
    node.op, node.attrs = "Transpose", {"perm": tuple([own - (own > axis) for own in rest])}
