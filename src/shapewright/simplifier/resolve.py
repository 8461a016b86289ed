"""The first pass: inference, with the edits that let it see further."""

from __future__ import annotations

from collections.abc import Iterable

from ..builder.branches import branch_nodes
from ..builder.builder import Builder
from ..builder.legacy import flatten_operands
from ..graph import Graph
from ..inference import taken_branch
from .common_subexpressions import CommonSubexpressions
from .constant_folding import Folder
from .invariants import READ_INVARIANTS, read_invariants


def resolve(build: Builder, folder: Folder, seen: CommonSubexpressions) -> None:
    """Infers each node, computes constants, and dissolves decided Ifs."""
    inference, graph = build.inference, build.graph
    waiting = graph.take_nodes()[::-1]
    while waiting:
        node = waiting.pop()
        if node.op == "If" and (branch := taken_branch(node)):
            waiting += branch_nodes(build, node, branch)[::-1]
            continue
        if node.op == "Gemm":
            flatten_operands(build, node)
        if node.op in ("Loop", "Scan") and READ_INVARIANTS not in build.model.skipped:
            read_invariants(node, build.model.opset)
        # Before inference, which would name a size that depends on data anew for each of the two.
        if twin := seen.earlier(node):
            for old, new in zip(node.outputs, twin.outputs):
                folder.roundings.note_merge(old, new)
                old.replace_with(new)
            node.unlink()
            continue
        graph.nodes.append(node)
        inference.node(node)
        folder.fold(inference, node)
        for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
            resolve(build.inside(subgraph), folder, CommonSubexpressions(seen))


def runnable(build: Builder, graphs: Iterable[Graph]) -> list[Graph]:
    """The subgraphs that inference went into. The others are left as they are."""
    return [graph for graph in graphs if graph in build.inference.scopes]
