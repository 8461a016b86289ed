"""The error for a node that cannot run."""

from __future__ import annotations

from ..dims import format_shape
from ..errors import ShapeError
from ..graph import Node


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
        self.at = node
