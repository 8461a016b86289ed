"""Writes formulas in place of literals."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...builder import Builder
from ...dims import Expr, product
from ...graph import Node, Value, dtypes
from ...ops import PARAMS
from ..decisions import Formula


def write(build: Builder, node: Node, operand: int | str, entries: Mapping[int | None, Formula]) -> None:
    """Puts formulas in place of some entries of an operand. The entry None stands for all."""
    if isinstance(operand, str):
        given = None if operand in node.attrs else node.input(PARAMS[node.op][operand].index).info
        if given is None or (given.known and given.rank == 1 and given.dtype in dtypes.INTEGERS):
            old = build.inference.call(node).dims(operand)
            return build.set(node, **{operand: tuple([entries.get(i, dim) for i, dim in enumerate(old)])})
        operand = PARAMS[node.op][operand].index
    value = node.input(operand)
    dtype, shape = value.info.dtype, value.info.dims
    count = product(shape)
    if None in entries or count == 1:
        return node.set_input(operand, build.expand(_scalar(build, [*entries.values()][-1], dtype), shape))
    assert isinstance(count, int)
    flat = build.reshape(value, (count,))
    parts = [
        build.reshape(_scalar(build, entries[i], dtype), (1,))
        if i in entries
        else build.slice(flat, 0, i, i + 1)
        for i in range(count)
    ]
    return node.set_input(operand, build.reshape(build.concat(parts, 0), shape))


def _scalar(build: Builder, formula: Formula, dtype: int) -> Value:
    if isinstance(formula, int | Expr):
        return build.scalar(formula, dtype)
    if isinstance(formula, float):
        return build.constant(np.array(formula, dtypes.to_numpy(dtype)))
    return formula.emit(build, dtype)
