"""An Einsum with too many axes becomes Transposes, sums and MatMuls."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...graph import Node
from ...ops.products import equation
from .rules import lowers
from .views import Held, TooManyAxes, Views


class _Term(NamedTuple):
    """A tensor with a label for each axis. It has no axis of size 1, so no label broadcasts."""

    x: Held
    labels: list[str]

    def size(self, labels: Sequence[str]) -> int:
        return math.prod(self.x.shape[self.labels.index(label)] for label in labels)


@lowers("Einsum")
def einsum(views: Views, node: Node) -> list[Held]:
    operands = [views.operand(node, index) for index in range(len(node.inputs))]
    parsed = equation(node.attrs["equation"], [len(x.shape) for x in operands])
    terms = []
    for x, labels in zip(operands, parsed.inputs):
        long = [(label, size) for label, size in zip(labels, x.shape) if size != 1]
        if len(dict(long)) < len(long):
            raise TooManyAxes("it takes a diagonal")
        terms.append(_Term(x.reshaped([size for _, size in long]), [label for label, _ in long]))
    result, *waiting = terms
    while waiting:
        other = waiting.pop(0)
        later = {*parsed.output, *[label for term in waiting for label in term.labels]}
        left = _summed(views, result, later | set(other.labels))
        result = _product(views, left, _summed(views, other, later | set(left.labels)), later)
    result = _summed(views, result, parsed.output)
    return [_ordered(views, result, [label for label in parsed.output if label in result.labels])]


def _ordered(views: Views, term: _Term, labels: Sequence[str]) -> Held:
    return views.transposed(term.x, [term.labels.index(label) for label in labels])


def _summed(views: Views, term: _Term, needed: Collection[str]) -> _Term:
    kept = [label for label in term.labels if label in needed]
    summed = [label for label in term.labels if label not in needed]
    if not summed:
        return term
    view = views.view(_ordered(views, term, kept + summed), (term.size(kept), term.size(summed)))
    total = views.build.op("ReduceSum", view, axes=(1,))
    return _Term(Held.of(total, [term.size([label]) for label in kept]), kept)


def _product(views: Views, a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    lead = [a.size(batch)] if batch else []
    left = views.view(_ordered(views, a, batch + rows + inner), (*lead, a.size(rows), a.size(inner)))
    right = views.view(_ordered(views, b, batch + inner + columns), (*lead, b.size(inner), b.size(columns)))
    shape = [*[a.size([label]) for label in batch + rows], *[b.size([label]) for label in columns]]
    return _Term(Held.of(views.build.op("MatMul", left, right), shape), batch + rows + columns)
