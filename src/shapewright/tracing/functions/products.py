"""Matrix and tensor products."""

from __future__ import annotations

import re
import string
from typing import Any

import numpy as np

from ...dims import equal, product
from ...errors import ShapeError
from ...graph import Value
from ..arrays import Traced
from ..dispatch import traces
from ..kernels import kernel
from ..memory import Layout
from ..operands import array_of, axes_of, dtype_of, is_sequence, shape_of, value_of
from ..tape import build, tape, untraceable

_EQUATION = re.compile(
    r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*(?:,[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)*)(?:->([a-zA-Z.]*))?"
)


def _promoted(*operands: Any) -> list[Value]:
    dtype = np.result_type(*map(dtype_of, operands))
    return [value_of(operand, dtype) for operand in operands]


@traces(np.dot)
def dot(a: Any, b: Any) -> Value:
    x, y = _promoted(a, b)
    if not x.info.rank or not y.info.rank:
        return kernel("Mul", x, y)
    return kernel("MatMul", x, y) if y.info.rank <= 2 else tensordot(a, b, (-1, -2))


@traces(np.inner)
def inner(a: Any, b: Any) -> Value:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)


@traces(np.outer)
def outer(a: Any, b: Any) -> Any:
    return array_of(a).reshape(-1, 1) * array_of(b).reshape(1, -1)


@traces(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    x, y = _promoted(a, b)
    left, right = axes if is_sequence(axes) else (range(-axes, 0), range(axes))
    left, right = axes_of(left, x.info.rank), axes_of(right, y.info.rank)
    if len(left) != len(right):
        raise ShapeError("needs as many axes of one array as of the other")
    for mine, theirs in zip(left, right):
        tape().require(equal(shape_of(x)[mine], shape_of(y)[theirs]), "equal sizes on the summed axes")
    x = build().transpose(x, [*[axis for axis in range(x.info.rank) if axis not in left], *left])
    y = build().transpose(y, [*right, *[axis for axis in range(y.info.rank) if axis not in right]])
    rows, columns = shape_of(x)[: x.info.rank - len(left)], shape_of(y)[len(right) :]
    depth = product(shape_of(y)[: len(right)])
    x, y = build().reshape(x, (*rows, depth)), build().reshape(y, (depth, product(columns)))
    return build().reshape(kernel("MatMul", x, y), (*rows, *columns))


@traces(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str):
        raise untraceable("cannot trace numpy.einsum with lists of axes", 'spell them as text: "ij,jk->ik"')
    values = _promoted(*operands)
    equation = _explicit(subscripts, [value.info.rank for value in values])
    result = Traced(kernel("Einsum", *values, equation=equation), Layout.ANY, equation.endswith(">"))
    term, _, output = equation.partition("->")
    if len(operands) == 1 and set(term) == set(output) and output:  # NumPy gives a view
        array_of(operands[0]).memory.may_overlap(result.memory)
    return result


def _explicit(subscripts: str, ranks: list[int]) -> str:
    """In small letters, with an output and no ellipsis: runtimes differ on the rest."""
    match = _EQUATION.fullmatch(subscripts.replace(" ", ""))
    terms = match[1].split(",") if match else []
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    if (
        not match
        or len(terms) != len(ranks)
        or any(n < 0 or (n and "." not in t) for n, t in zip(spans, terms))
    ):
        raise ShapeError(f"the subscripts {subscripts!r} do not fit arrays of the ranks {ranks}")
    letters = "".join(terms).replace(".", "")
    spare = "".join(chr(0x100 + index) for index in range(max(spans)))
    implied = "..." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    output = (implied if match[2] is None else match[2]).replace("...", spare, 1)
    if len(set(output)) < len(output) or not set(spare) <= set(output) <= {*letters, *spare}:
        raise ShapeError(f"the output of {subscripts!r} does not fit its inputs")
    terms = [term.replace("...", spare[len(spare) - span :]) for term, span in zip(terms, spans)]
    used = dict.fromkeys("".join(terms))
    if len(used) > len(string.ascii_lowercase):
        raise untraceable("cannot trace numpy.einsum with more than 26 axes", "split it in two")
    renamed = dict(zip(map(ord, used), string.ascii_lowercase))
    return f"{','.join(terms)}->{output}".translate(renamed)
