"""Repairs of what old exporters wrote and today's runtimes reject."""

from __future__ import annotations

from collections.abc import Mapping

from ..dialects.matrices import repair_gemm
from ..dims import Shape
from ..errors import ShapeError
from ..graph import Model, Node
from ..inference import NodeError, start
from .builder import Builder


def repair_legacy(model: Model, shapes: Mapping[str, Shape | None] | None = None) -> bool:
    """Flattens each Gemm operand above rank 2. Returns whether there was one."""
    if not any(node.op == "Gemm" for node in model.graph.nodes):
        return False
    build, repaired = Builder(start(model, shapes), model.graph), False
    nodes = model.graph.take_nodes()
    last = max(index for index, node in enumerate(nodes) if node.op == "Gemm")
    for index, node in enumerate(nodes):
        repaired |= node.op == "Gemm" and flatten_operands(build, node)
        build.keep(node, infer=index < last)
    return repaired


def flatten_operands(build: Builder, gemm: Node) -> bool:
    """Gemm(a, b) == Gemm(Flatten(a), Flatten(b)), in the order that makes the inner sizes agree."""
    a, b = gemm.input(0).info.shape, gemm.input(1).info.shape
    # From opset 29, a Gemm keeps the leading axes of `a`.
    if a is None or b is None or max(len(a), len(b)) <= 2 or build.model.opset >= 29:
        return False
    flags = [bool(gemm.attrs.get(name)) for name in ("transA", "transB")]
    try:
        reverse_first = repair_gemm(build.facts, a, b, *flags).reverse_first
    except ShapeError as error:
        raise NodeError(gemm, error) from None
    for index, flag in enumerate(flags):
        x = gemm.input(index)
        if reverse_first and flag:
            x = build.transpose(x, range(x.info.rank)[::-1])
        gemm.set_input(index, x if x.info.rank == 2 else build.op("Flatten", x, axis=1))
    if reverse_first:
        build.set(gemm, transA=None, transB=None)
    return True
