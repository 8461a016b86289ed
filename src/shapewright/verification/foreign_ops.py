"""Compares two models though they hold an op that no runtime here has."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress

from ..errors import ShapewrightError
from ..graph import Node
from ..inference import infer
from ..onnx_file import is_call
from .records import CannotCheck, CannotLoad, InferredModel, Verification
from .sameness import signature
from .shared_nodes import in_own_terms, without_shared

Comparison = Callable[[InferredModel, InferredModel], Verification]


def around_foreign_ops(
    original: InferredModel, result: InferredModel, check: Comparison, by_rows: bool = False
) -> Verification:
    """Returns `check` of the two models. If the original cannot be loaded, its foreign ops are left out.

    A check `by_rows` needs the models' own ports, and a node in a subgraph cannot have ports. There each
    such op is replaced by a sum of its inputs.
    """
    try:
        return check(original, result)
    except CannotLoad as error:
        reason = error
    foreign = {node.op for node in original.model.graph.walk() if _is_foreign(node, original)}
    # Those that have a shape rule are mostly onnxruntime's own, so they stay in at first.
    unknown = foreign & original.inference.unknown_ops.keys()
    for ops in filter(None, dict.fromkeys([frozenset(unknown), frozenset(foreign)])):
        with suppress(CannotCheck):
            is_nested = any(
                n.op in ops
                for node in original.model.graph.nodes
                for g in node.graphs.values()
                for n in g.walk()
            )
            found = (_by_sums if by_rows or is_nested else _by_ports)(original, result, check, ops)
            note = f"no runtime here has {', '.join(sorted(ops))}, so the models were compared around it"
            return found + Verification(notes=(note,))
    raise reason


def _is_foreign(node: Node, subject: InferredModel) -> bool:
    """Returns whether a runtime may lack the node's op: it is no standard op, and no local function."""
    is_standard = not node.domain or node.domain.startswith("ai.onnx")
    return node.op in subject.inference.unknown_ops or not (is_standard or is_call(subject.model, node))


def _by_ports(
    original: InferredModel, result: InferredModel, check: Comparison, ops: frozenset[str]
) -> Verification:
    opened = without_shared(original, result, lambda node: node.op in ops)
    if opened is None or any(node.op in ops for side in opened for node in side.model.graph.walk()):
        raise CannotCheck
    return in_own_terms(check(*opened), original, result, "")


def _by_sums(
    original: InferredModel, result: InferredModel, check: Comparison, ops: frozenset[str]
) -> Verification:
    if _settings(original, ops) != _settings(result, ops):
        raise CannotCheck
    try:
        return check(_with_sums(original, ops), _with_sums(result, ops))
    except ShapewrightError:  # a sum may not fit where the op did
        raise CannotCheck from None


def _settings(subject: InferredModel, ops: frozenset[str]) -> list[Hashable]:
    """Returns, for each node of those ops, what a sum of its inputs does not show."""
    return [
        (
            signature(node, subject.model),
            *[value and value.const and value.const.digest() for value in node.inputs],
        )
        for node in subject.model.graph.walk()
        if node.op in ops
    ]


def _with_sums(subject: InferredModel, ops: frozenset[str]) -> InferredModel:
    model = subject.model.copy()
    for node in model.graph.walk():
        if node.op in ops:
            _make_sum(node)
    return InferredModel(model, infer(model, subject.shapes))


def _make_sum(node: Node) -> None:
    terms = [value for value in node.inputs if value is not None and value.const is None]
    if len(node.outputs) != 1 or not terms or node.graphs:
        raise CannotCheck
    node.op, node.domain, node.attrs, node.origin = "Sum", "", {}, None
    # Each input counts another number of times, so that their order matters.
    node.set_inputs([term for count, term in enumerate(terms, 2) for _ in range(count)])
