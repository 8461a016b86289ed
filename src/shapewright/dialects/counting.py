"""The law that every dialect shares: a reshape keeps the element count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..dims import Dim, Expr, Facts, Relation, at_most, divide_exactly, equal, format_shape, multiple, product
from ..dims.expr import common_factor
from ..errors import ShapeError


class _Ratio(NamedTuple):
    """Two element counts, without the `shared` factors that both have."""

    top: Dim
    bottom: Dim
    shared: list[Dim]


def inferred_size(facts: Facts, shape: Sequence[Dim], others: Sequence[Dim]) -> Dim:
    """The size that makes `others` hold as many elements as `shape`."""
    if 0 in others:
        raise ShapeError("cannot infer a size, since the other sizes multiply to 0")
    for size in others:
        if isinstance(size, Expr) and facts.lower(size) < 1:
            facts.require(at_most(1, size), what="no empty axis beside an inferred size")
    if 0 in shape:
        return 0
    top, bottom, _ = _cancel(facts, shape, others)
    if bottom == 1:
        return top
    if _are_numbers(*shape, *others):
        raise ShapeError(
            f"cannot infer a size, since {product(others)} does not divide {product(shape)} elements"
        )
    facts.require(multiple(top, bottom), what=f"a whole size beside {format_shape(others)}")
    return facts.simplify(top // bottom)


def require_same_count(facts: Facts, shape: Sequence[Dim], sizes: Sequence[Dim]) -> None:
    if _are_numbers(*shape, *sizes):
        have, want = product(shape), product(sizes)
        if have != want:
            raise ShapeError(f"{have} elements do not fit {format_shape(sizes)}, which holds {want}")
        return
    if 0 in shape or 0 in sizes:
        other = sizes if 0 in shape else shape
        facts.require(
            *[equal(size, 0) for size in dict.fromkeys(other) or [1]], what=_same_count(shape, sizes)
        )
        return
    top, bottom, shared = _cancel(facts, shape, sizes)
    if top == bottom:
        return
    parts = _whole_divisions(facts, top, bottom) or _whole_divisions(facts, bottom, top)
    for dividend, divisor in parts:
        empty = _emptiness([*shared, *[other for other, _ in parts if other != dividend]])
        facts.require(*empty, multiple(dividend, divisor), what=_same_count(shape, sizes))
    if not parts:
        facts.require(*_emptiness(shared), equal(top, bottom), what=_same_count(shape, sizes))


def _are_numbers(*dims: Dim) -> bool:
    return Expr not in map(type, dims)


def _same_count(shape: Sequence[Dim], sizes: Sequence[Dim]) -> str:
    return f"as many elements in {format_shape(sizes)} as in {format_shape(shape)}"


def _emptiness(factors: Sequence[Dim]) -> list[Relation]:
    return [equal(factor, 0) for factor in dict.fromkeys(factors) if isinstance(factor, Expr)]


def _cancel(facts: Facts, shape: Sequence[Dim], sizes: Sequence[Dim]) -> _Ratio:
    """Neither side may hold a literal 0."""
    above, below, shared = list(shape), [], []
    # Whole sizes go first: a sum such as `past + seq` is hard to find again in a product.
    for size in sizes:
        if size in above:
            above.remove(size)
            shared.append(size)
        else:
            below.append(size)
    top, bottom = product(above), product(below)
    if top == bottom:
        return _Ratio(1, 1, shared)
    if isinstance(bottom, int) and (whole := divide_exactly(top, bottom)) is not None:
        return _Ratio(facts.simplify(whole), 1, shared)
    ratio = _reduced(top, bottom, shared, below + above)
    ratio = _reduced(facts.simplify(ratio.top), facts.simplify(ratio.bottom), ratio.shared, ())
    for quotient, dividend, divisor in _floors(ratio.bottom):
        rest = divide_exactly(ratio.top, dividend)
        if rest is not None and facts.eq(dividend, divisor * quotient):
            ratio = _reduced(rest * divisor * quotient, ratio.bottom, ratio.shared, ())
    return ratio


def _reduced(top: Dim, bottom: Dim, shared: list[Dim], candidates: Sequence[Dim]) -> _Ratio:
    if top == 0 or bottom == 0:
        return _Ratio(top, bottom, shared)
    sums = [dim for dim in (*candidates, bottom, top) if isinstance(dim, Expr)]
    for factor in (*[_primitive(dim) for dim in sums], None):
        factor = common_factor(top, bottom) if factor is None else factor
        smaller_top, smaller_bottom = divide_exactly(top, factor), divide_exactly(bottom, factor)
        if factor != 1 and smaller_top is not None and smaller_bottom is not None:
            top, bottom, shared = smaller_top, smaller_bottom, shared + _factors(factor)
    return _Ratio(top, bottom, shared)


def _primitive(dim: Expr) -> Dim:
    """`2*b*past + 2*b*seq` gives `past + seq`, and a single term gives 1."""
    return divide_exactly(dim, common_factor(dim)) or 1


def _factors(dim: Dim) -> list[Dim]:
    if isinstance(dim, Expr) and len(dim.terms) == 1 and not dim.const:
        return [atom.expr for atom in dim.terms[0][0]]
    return [dim]


def _floors(dim: Dim) -> list[tuple[Dim, Dim, Dim]]:
    """The quotient, dividend and divisor of each factor that is a floor."""
    atoms = [factor.atom for factor in _factors(dim) if isinstance(factor, Expr)]
    return [(atom.expr, atom.args[0], atom.args[1]) for atom in atoms if atom and atom.kind == "floor"]


def _whole_divisions(facts: Facts, whole: Dim, tiled: Dim) -> list[tuple[Dim, Dim]]:
    """Finds `h*w == 2*(h//2) * 2*(w//2)`: no tiling exceeds its axis, so each must be exact."""
    parts = [(dividend, divisor) for _, dividend, divisor in _floors(tiled)]
    if any(facts.lower(dividend) < 0 or facts.lower(divisor) < 1 for dividend, divisor in parts):
        return []
    # The two counts may have lost a common constant on the way here.
    covered = product([divisor * (dividend // divisor) for dividend, divisor in parts])
    return parts if whole * covered == tiled * product([dividend for dividend, _ in parts]) else []
