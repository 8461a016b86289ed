"""Finds out from the graph whether an input masks an attention, and which of its values hides a position."""

from __future__ import annotations

from collections import deque
from itertools import islice

from ..graph import Value, dtypes, upstream
from ..ops import has_trait
from .element_flow import ElementFlow, Use, keeps_elements, single_number

HIDING = -1e4
"""Added to a score, this or less leaves nothing of it after a softmax."""

_MAX_FOLLOWED = 300
_NEAR_USES = 20
_MOST_JOINS = 1
"""A mask may meet one other before it meets the scores. What meets more is an activation."""

_Pair = tuple[float, float]


def mask_values(flow: ElementFlow, value: Value) -> _Pair | None:
    """Returns the input's values that keep a position and that hide it, or None if it masks nothing.

    Two trial values are carried through the arithmetic, until just one of them hides a score.
    """
    trials: list[_Pair] = [(1, 0)]
    if value.declared and value.declared.dtype in dtypes.FLOATS:
        trials.append((0, HIDING))
    for first, second in trials:
        first_keeps = _first_keeps(flow, value, (first, second))
        if first_keeps is not None:
            return (first, second) if first_keeps else (second, first)
    return None


def _first_keeps(flow: ElementFlow, start: Value, trial: _Pair) -> bool | None:
    pending, seen = deque([(start, trial, 0)]), {(start, trial)}
    while pending and len(seen) < _MAX_FOLLOWED:
        value, numbers, joins = pending.popleft()
        for use in flow.direct_uses(value):
            if _masks(flow, use, start, numbers):
                return numbers[0] > numbers[1]
            first, second = _result(use, numbers[0]), _result(use, numbers[1])
            if first is None or second is None or first == second:
                reached = [(result, numbers) for result in flow.results(use, passed_on=False)]
            else:
                reached = [(result, (first, second)) for result in flow.results(use, passed_on=True)]
            if not reached:
                continue
            count = joins + (use.holds in ("term", "factor") and use.other in flow.from_inputs)
            if count <= _MOST_JOINS:
                pending.extend([(*step, count) for step in reached if step not in seen])
                seen.update(reached)
    return None


def _masks(flow: ElementFlow, use: Use, mask: Value, numbers: _Pair) -> bool:
    """Returns whether the use hides a position at the smaller of `numbers`, and keeps it at the larger."""
    if use.holds == "mask":
        return True
    if min(numbers) <= HIDING < max(numbers):
        is_bias = use.holds == "term" and has_trait(use.node, "attends")
        return is_bias or _is_added_to_scores(flow, use, mask)
    if has_trait(use.node, "reduces") and has_trait(use.node, "sums"):  # an op may take the count of ones
        return any(later.holds == "lengths" for later in flow.uses(use.node.output))
    return False


def _is_added_to_scores(flow: ElementFlow, use: Use, mask: Value) -> bool:
    """Returns whether the use leads to a softmax. An input that is itself the scores does not count."""
    if has_trait(use.node, "softmax"):
        return use.node.inputs[use.slot] is not mask and _has_selection(use.node.input(use.slot))
    if use.holds != "term" or use.other is None or not _is_computed(use.other, flow):
        return False
    uses = islice(flow.uses(use.node.output, _keeps_scores), _NEAR_USES)
    return any(has_trait(later.node, "softmax") for later in uses) and not _is_from(use.other, mask)


def _is_from(scores: Value, value: Value) -> bool:
    """Returns whether the scores were computed from a float input, other than in an earlier attention."""
    if not value.declared or value.declared.dtype not in dtypes.FLOATS:
        return False  # a mask of integers may give the positions too
    return value in upstream([scores], lambda node: not has_trait(node, "softmax", "reads_shape"))


def _has_selection(scores: Value) -> bool:
    """Returns whether the scores come from a choice by a condition, as masked_fill makes them."""
    node = scores.producer
    while node is not None and has_trait(node, "casts", "regroups", "identity"):
        node = node.input(0).producer
    return node is not None and node.op == "Where"


def _is_computed(value: Value, flow: ElementFlow) -> bool:
    return value.producer is not None and value in flow.from_inputs


def _keeps_scores(use: Use) -> bool:
    return keeps_elements(use) or (use.holds == "term" and has_trait(use.node, "elementwise"))


def _result(use: Use, x: float) -> float | None:
    """Returns what the node makes of the element `x`, where its other operands hide nothing."""
    node, number = use.node, single_number(use.other)
    if node.op == "Where" and use.slot == 0:
        return single_number(node.input(1 if x else 2)) or 0
    if node.op == "Not":
        return not x
    if node.op == "Neg":
        return -x
    if has_trait(node, "casts") and node.attrs.get("to") == dtypes.BOOL:
        return bool(x)
    if keeps_elements(use):
        return x
    if number is None:  # joined with another mask, such as the causal one
        joins = use.holds in ("condition", "term", "factor") and has_trait(node, "elementwise")
        return x if joins and node.op != "Sub" else None
    left, right = (x, number) if use.slot == 0 else (number, x)
    match node.op:
        case "Equal":
            return left == right
        case "Less":
            return left < right
        case "Greater":
            return left > right
    if has_trait(node, "adds"):
        return left - right if node.op == "Sub" else left + right
    if node.op == "Mul":
        return left * right if x else 0
    return x if use.holds == "condition" else None
