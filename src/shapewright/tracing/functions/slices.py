"""Basic indices on values: taking the elements that one picks, and putting others in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ...dims import Dim, at_most
from ...graph import Value
from ...ops.slicing import TO_THE_END, cut
from ..operands import replaced, shape_of
from ..tape import build, tape


class Span(NamedTuple):
    """A slice, as in Python."""

    start: Dim | None
    stop: Dim | None
    step: Dim


Pick: TypeAlias = "Span | Dim | None"
"""None adds an axis."""

WHOLE = Span(None, None, 1)
_TO_THE_START = -TO_THE_END - 1


def take(picks: Sequence[Pick], x: Value) -> Value:
    cuts = [pick for pick in picks if pick is not None]
    for axis, pick in enumerate(cuts):
        if isinstance(pick, Span) and pick != WHOLE:
            x = _sliced(x, axis, pick)
    for axis, pick in reversed(list(enumerate(cuts))):
        if not isinstance(pick, Span):
            _require_inside(pick, shape_of(x)[axis])
            x = build().op("Gather", x, build().scalar(pick), axis=axis)
    dims = iter(shape_of(x))
    return build().reshape(x, [1 if pick is None else next(dims) for pick in picks if _is_axis(pick)])


def _is_axis(pick: Pick) -> bool:
    return pick is None or isinstance(pick, Span)


def _require_inside(position: Dim, size: Dim) -> None:
    for relation in at_most(position + 1, size), at_most(-size, position):
        tape().require(relation, "an index inside its axis")


def _bound(bound: Dim | None, default: int) -> Dim:
    if bound is None:
        return default
    # Short of the greatest number, which onnxruntime reads as the far end in both directions.
    return max(_TO_THE_START, min(bound, TO_THE_END - 1)) if isinstance(bound, int) else bound


def _sliced(x: Value, axis: int, span: Span) -> Value:
    start, stop, step = span
    size = shape_of(x)[axis]
    if tape().branch(at_most(step, -1)):
        # ONNX moves a start that is before the first element onto it, where Python takes nothing.
        if isinstance(step, int) and (start in (None, -1) or tape().facts.le(-size, _bound(start, -1))):
            return _cut(x, axis, _bound(start, -1), _bound(stop, _TO_THE_START), step)
        mirrored = [None if bound is None else -bound - 1 for bound in (start, stop)]
        return _sliced(_cut(x, axis, -1, _TO_THE_START, -1), axis, Span(mirrored[0], mirrored[1], -step))
    # As -1, `size - 1` means the same at every size, and has a known sign.
    start, stop = (
        -1 if bound == size - 1 and not isinstance(size, int) else bound for bound in (start, stop)
    )
    if isinstance(step, int):
        return build().slice(x, axis, _bound(start, 0), _bound(stop, TO_THE_END), step)
    tape().require(at_most(1, step), "a step that is not 0")
    x = _sliced(x, axis, Span(start, stop, 1))
    positions = build().arange(0, shape_of(x)[axis], step)
    positions.info = positions.info.with_shape(*shape_of(positions))  # inference cannot prove that they fit
    return build().op("Gather", x, positions, axis=axis)


def _cut(x: Value, axis: int, start: Dim, stop: Dim, step: int) -> Value:
    return build().op("Slice", x, starts=(start,), ends=(stop,), axes=(axis,), steps=(step,))


def put(picks: Sequence[Pick], x: Value, new: Value) -> Value:
    """`x` with `new` in the place of `take(picks, x)`, whose shape it has."""
    spans: list[Span] = []
    dims = []
    given = iter(shape_of(new))
    for pick in picks:
        dim = next(given) if _is_axis(pick) else 1
        if pick is not None:
            dims.append(dim)
            spans.append(pick if isinstance(pick, Span) else _span_at(pick, shape_of(x)[len(spans)]))
    return _put(
        [(axis, span) for axis, span in enumerate(spans) if span != WHOLE], x, build().reshape(new, dims)
    )


def _span_at(position: Dim, size: Dim) -> Span:
    _require_inside(position, size)
    first = position + size if tape().branch(at_most(position, -1)) else position
    return Span(first, first + 1, 1)


def _put(spans: list[tuple[int, Span]], x: Value, new: Value) -> Value:
    if not spans:
        return new
    (axis, span), *others = spans
    if others:
        new = _put(others, _sliced(x, axis, span), new)
    joined = _between_ends(x, axis, span, new) if span.step == 1 else None
    if joined is not None:
        return joined
    positions = _sliced(build().arange(0, shape_of(x)[axis]), 0, span)
    order = replaced(tuple(range(x.info.rank)), axis)
    there, back = [axis, *order], [*range(1, axis + 1), 0, *range(axis + 1, x.info.rank)]
    rows = build().reshape(positions, (*shape_of(positions), 1))
    result = build().op("ScatterND", build().transpose(x, there), rows, build().transpose(new, there))  # type: ignore[arg-type]
    return build().transpose(result, back)


def _between_ends(x: Value, axis: int, span: Span, new: Value) -> Value | None:
    """A Concat, if its size is plainly that of `x`."""
    size, facts = shape_of(x)[axis], tape().facts
    first, count, _ = cut(facts, size, _bound(span.start, 0), _bound(span.stop, TO_THE_END), 1)
    bounds = [(0, first), (first + count, size)]
    before, after = (
        [] if facts.eq(start, stop) else [build().slice(x, axis, start, stop)] for start, stop in bounds
    )
    parts = [*before, new, *after]
    return (
        build().concat(parts, axis) if facts.eq(sum(shape_of(part)[axis] for part in parts), size) else None
    )
