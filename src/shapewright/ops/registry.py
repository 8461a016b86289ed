"""The tables of what is known of each operator. A family fills them, in its own module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ..dims import Dim
from ..graph import Info

Rule = Callable[..., "Info | Sequence[Info]"]
CostRule = Callable[..., Dim]
_CostRule = TypeVar("_CostRule", bound=CostRule)
_Rule = TypeVar("_Rule", bound=Rule)


class Param(NamedTuple):
    """A setting that is input number `index` from opset `since` on, and an attribute before."""

    index: int  # type: ignore[assignment]
    since: int = 1


RULES: dict[str, Rule] = {}
MULTIPLY_ADDS: dict[str, CostRule] = {}
PARAMS: dict[str, dict[str, Param]] = {}
SAME_TYPE: set[str] = set()
"""Ops whose outputs all have the element type of their first input."""


def shape_rule(*ops: str, same_type: bool = False, **params: Param) -> Callable[[_Rule], _Rule]:
    """Registers `rule(op, *inputs) -> outputs`. An omitted input is None; spare outputs are dropped."""

    def register(rule: _Rule) -> _Rule:
        for op in ops:
            RULES[op] = rule
            if params:
                PARAMS[op] = params
            if same_type:
                SAME_TYPE.add(op)
        return rule

    return register


def cost_rule(*ops: str) -> Callable[[_CostRule], _CostRule]:
    """Registers `rule(op, *inputs) -> multiply-adds`. It runs after inference, as a lane rule does."""

    def register(rule: _CostRule) -> _CostRule:
        MULTIPLY_ADDS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def microsoft(names: str) -> list[str]:
    """The full names of onnxruntime's own ops."""
    return [f"com.microsoft.{name}" for name in names.split()]
