"""Replaces two spellings of exporters that cost little at fixed sizes, and much at free ones."""

from __future__ import annotations

from contextlib import suppress

from ..builder import Builder
from ..builder.editing import made_by
from ..graph import Node, Unknown, Value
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
    if parts:
        build = Builder(inference, graph)
        for node in graph.take_nodes():
            if node.output in parts:
                _pick_first(build, node, *parts[node.output])
            build.keep(node, infer=False)
    if dropped or parts:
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
