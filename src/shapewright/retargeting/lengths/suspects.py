"""Numbers that are no plain form of a length, and yet show signs of coming from one."""

from __future__ import annotations

import math
from itertools import pairwise

from ...dims import Dim, product, symbol
from ...graph import Node, Value, dtypes
from ...ops.elementwise import COMPARISONS
from .coincidences import WHITE, formula_for, formula_of_two, is_familiar
from .solver import SizeSolver
from .surroundings import added_up, counted

SCALING = frozenset(["Mul", "Div"])
_COUNTED = frozenset(["ReduceSum", "MatMul", "Gemm", "Einsum"])


def doubt_number(solver: SizeSolver, node: Node, number: float, formula: str, *dims: Dim) -> None:
    unclear = f"uses the number {number:.6g}, which may be `{formula}` or a constant"
    solver.decisions.guess("fixed number", node, unclear, [f"keeps the {number:.6g}"], *dims)


def review_single(solver: SizeSolver, node: Node, operand: Value, number: float, lengths: list[Dim]) -> None:
    # Half precision has too few bits to tell a formula from chance.
    is_odd = operand.info.dtype in (dtypes.FLOAT, dtypes.DOUBLE) and not is_familiar(
        number, solver.fixed_sizes
    )
    _review_count(solver, node, number, is_odd)
    own = [solver.resolve(dim) for dim in solver.info(node.output).shape or ()]
    if is_odd:
        _review_formulas(solver, node, number, lengths, own)
    elif node.op == "Div" and number % WHITE and solver.varies(*own):
        elements = product(own)
        if solver.baked_value(elements) == number:
            doubt_number(solver, node, number, str(elements), elements)


def _review_count(solver: SizeSolver, node: Node, number: float, is_odd: bool) -> None:
    """What a sum over a length is at once divided by, or a count is compared with, grows with it."""
    source = node.input(0).producer
    count = added_up(solver, source)[-1:] if source and source.op in _COUNTED else []
    if source is None or not solver.varies(*count):
        return
    size, divisor = solver.baked_value(count[0]), number if node.op == "Div" else 1 / number
    if math.isclose(divisor, round(divisor), rel_tol=1e-6):
        is_mean = not round(divisor) % size or (source.op == "ReduceSum" and divisor > size / 3)
    else:
        is_mean = source.op == "ReduceSum" and is_odd
    if node.op in COMPARISONS and counted(source) and number > max(2, size / 10):
        unclear = f"compares a count of {size} values with {number:.6g}, which may be a share of them"
    elif node.op in SCALING and round(divisor) > 2 and is_mean:
        unclear = f"divides a sum of {size} values by {divisor:.6g}, which may count them"
    else:
        return
    solver.decisions.guess("count", node, unclear, [f"keeps the {number:.6g}"], *count)


def _review_formulas(
    solver: SizeSolver, node: Node, number: float, lengths: list[Dim], own: list[Dim]
) -> None:
    hint, moving = solver.baked_value, list(filter(solver.varies, own))
    named = {str(dim): dim for dim in (*lengths, *moving, product(moving)) if hint(dim) > 2}
    channels = [dim for dim in own if isinstance(dim, int) and dim > 1][:2]
    if found := formula_for(number, {name: hint(dim) for name, dim in named.items()}, channels):
        doubt_number(solver, node, number, found[0], named[found[1]])
    elif len(solver.decisions.lengths) == 2 and (formula := formula_of_two(number, solver.decisions.lengths)):
        doubt_number(solver, node, number, formula, *lengths)


def review_pair(solver: SizeSolver, node: Node, small: float, large: float) -> None:
    """Two numbers that differ as the height and the width do, or have their ratio."""
    for a, b in pairwise(map(symbol, solver.decisions.lengths)):
        short, long = sorted(map(solver.baked_value, (a, b)))
        alike = math.isclose(large * short, small * long, rel_tol=1e-5) or large - small == long - short
        if alike and long % max(short, 1):
            unclear = f"uses {small:.6g} and {large:.6g}, which may follow `{a}` and `{b}`"
            solver.decisions.guess("fixed number", node, unclear, ["keeps both numbers"], a, b)
