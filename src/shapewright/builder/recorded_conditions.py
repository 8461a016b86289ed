"""The conditions that a file of ours records, which must outlive any later edit."""

from __future__ import annotations

import ast
import keyword
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..dims import Condition, Dim, Expr, Relation, at_most, equal, symbol, unequal
from ..dims.expr import combine
from ..errors import ShapewrightError
from ..graph import Model
from ..inference import Shapes, infer, size_refusal, sizes_of
from .guards import against_emptiness, as_one, has_guards, lift_guards

CONDITIONS_KEY = "shapewright.conditions"

_TABLE = "dims"
"""A dim whose name is no Python name is written as `dims['batch size']`."""
_RESERVED = (_TABLE, "min", "max")
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_RELATIONS: dict[type, Callable[[Dim, Dim], Relation]] = {
    ast.Eq: equal,
    ast.NotEq: unequal,
    ast.LtE: at_most,
    ast.GtE: lambda a, b: at_most(b, a),
}


def record_conditions(model: Model, conditions: Iterable[Condition]) -> None:
    """States them in the file as one Python expression, in which a dim's name is never code."""
    text = as_one(map(_with_quoted_names, conditions))
    model.metadata.pop(CONDITIONS_KEY, None)
    if text:
        model.metadata[CONDITIONS_KEY] = text


def _with_quoted_names(condition: Condition) -> Condition:
    odd = [n for n in condition.symbols if not n.isidentifier() or keyword.iskeyword(n) or n in _RESERVED]
    return condition.substituted({name: symbol(f"{_TABLE}[{name!r}]") for name in odd}) if odd else condition


def promised(model: Model) -> list[Condition]:
    """Returns the conditions outside which a file of ours must go on failing, and takes its guards out."""
    if CONDITIONS_KEY not in model.metadata and not has_guards(model):
        return []
    inference = infer(model)
    conditions = inference.conditions() + against_emptiness(inference.facts.conditions.values())
    if not has_guards(model):  # it needed none, was written without them, or has lost them to another tool
        known = set(map(str, conditions))
        recorded = [c for c in _recorded(model) if c.symbols <= inference.facts.order.keys()]
        conditions += [condition for condition in recorded if str(condition) not in known]
    lift_guards(model)
    return conditions


def _recorded(model: Model) -> list[Condition]:
    """Returns the conditions that the metadata states, or none if it is not what we write. Nothing is run."""
    asker = f'the metadata entry "{CONDITIONS_KEY}"'
    with suppress(SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError, ShapewrightError):
        parts = _joined_by(ast.And, ast.parse(model.metadata[CONDITIONS_KEY], mode="eval").body)
        return [Condition(tuple(map(_relation, _joined_by(ast.Or, part))), asker) for part in parts]
    return []


def _joined_by(word: type, tree: ast.expr) -> list[ast.expr]:
    return tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, word) else [tree]


def _relation(tree: ast.expr) -> Relation:
    match tree:
        case ast.Compare(left, [sign], [right]) if type(sign) in _RELATIONS:
            return _RELATIONS[type(sign)](_dim(left), _dim(right))
    raise ValueError("no relation")


def _dim(tree: ast.expr) -> Dim:
    match tree:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) | ast.Subscript(ast.Name(), ast.Constant(str(name))):
            return symbol(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_dim(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_dim(left), _dim(right))
        case ast.Call(ast.Name("min" | "max" as kind), [_, *_] as operands, []):
            return combine("min" if kind == "min" else "max", map(_dim, operands))
    raise ValueError("no dim")


def carried(conditions: list[Condition], old: Shapes, new: Shapes) -> list[Condition]:
    """Returns `conditions` on the dims of `old`, for the dims of `new`. Refuses if those cannot meet them."""
    values = {
        was.name: dim
        for key, shape in old.items()
        for was, dim in zip(shape or (), new.get(key) or ())
        if isinstance(was, Expr) and was.name
    }
    renamed = [condition.substituted(values) for condition in conditions]
    if any(not condition.symbols and not condition.holds({}) for condition in renamed):
        raise size_refusal(conditions, sizes_of(old, new), None)
    return [condition for condition in renamed if condition.symbols]
