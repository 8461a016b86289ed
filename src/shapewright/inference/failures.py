"""The errors for a node that cannot run."""

from __future__ import annotations

from collections.abc import Sequence

from ..dims import Expr, format_shape
from ..errors import InvalidModel, ShapeError
from ..graph import Info, Node
from ..onnx_file import node_proto
from ..ops import Malformed, Op
from .fallbacks import schema_of


class NodeError(ShapeError):
    """A rule's bare fact, with the node and the shapes that reach it."""

    def __init__(self, node: Node, cause: ShapeError) -> None:
        details = []
        for value in node.inputs:
            if value is not None:
                info = value.info
                content = f" = {format_shape(info.data)}" if info.known and info.rank == 1 else ""
                source = f"  from {value.producer}" if value.producer and value.const is None else ""
                details.append(f"{value.name}  {format_shape(info.shape)}{content}{source}")
        super().__init__(f"{node}: {cause.message}", node=str(node), details=details, hint=cause.hint)
        self.at, self.reason = node, cause.message


def check_results(op: Op, result: Info | Sequence[Info]) -> Sequence[Info]:
    """A rule's results as a list. An attribute of the wrong type can pass through a rule into them."""
    results = (result,) if isinstance(result, Info) else result
    if len(results) < len(op.node.outputs) and not op.node.domain:
        raise Malformed(f"has {op.output_count} outputs, but the op gives {len(results)}")
    for info in results:
        if type(info.dtype) is not int or not (info.shape is None or type(info.shape) is tuple):
            raise TypeError(f"the rule for {op.name} must give an Info with an int dtype and a tuple of dims")
        for dim in info.shape or ():
            if type(dim) is int:
                if dim < 0:
                    raise ShapeError(f"gives the shape {format_shape(info.shape)}, with a negative size")
            elif type(dim) is not Expr:
                raise TypeError(f"the rule for {op.name} gave the size {dim!r}, which is no int or dim")
    return results


def malformed(op: Op, slip: Exception) -> InvalidModel:
    """Says what is wrong with a node on which its rule failed, in onnx's words where the rule has none."""
    why = str(slip) if isinstance(slip, Malformed) else _objection(op)
    return InvalidModel(
        f"{op.node} {why or 'has inputs or attributes that its op does not take'}",
        node=str(op.node),
        hint="export the model again",
    )


def _objection(op: Op) -> str:
    if op.node.graphs or schema_of(op) is None:
        return ""
    from onnx import IR_VERSION, checker

    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {op.node.domain: op.opset}
    try:
        checker.check_node(node_proto(op.node), context)
    except checker.ValidationError as error:
        return f"is not valid: {str(error).splitlines()[0]}"
    return ""
