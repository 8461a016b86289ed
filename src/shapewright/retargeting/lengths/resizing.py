"""Resize and Upsample, whose sizes or scales may have been taken from another map."""

from __future__ import annotations

from fractions import Fraction
from functools import partial

from ...builder import Builder, NeedsOpset
from ...dims import Dim, equal, symbol
from ...graph import Info, Unknown, dtypes
from ...ops import Op
from ...ops.resampling import RESIZES, resize_scales, resize_sizes
from .leftovers import settle_untied, untied
from .survey import Stage, Survey, handles


@handles(*RESIZES)
def resize(survey: Survey, op: Op) -> Info | None:
    x, equations = op.input(0), survey.equations
    sizes = resize_sizes(op, x.rank)
    if sizes is None:
        return _by_scales(survey, op)
    if op.attr("keep_aspect_ratio_policy", "stretch") != "stretch" or None in sizes.values():
        raise Unknown
    dims, solved = list(x.dims), dict[int, Dim]()
    for index, (axis, size) in enumerate(sizes.items()):
        own = dims[axis]
        if isinstance(size, int) and size > 1 and (axis > 1 or size != equations.hint(own)):
            size = solved[index] = equations.unknown(size)
            survey.resized.append((own, size))
            survey.default(Stage.RESIZES, size, partial(_settle_resize, survey, op, size), after=(own,))
            survey.default(Stage.UNTIED, size, partial(settle_untied, survey, op.node, size, "resizes to"))
        elif size == equations.hint(own):
            size = solved[index] = own
        dims[axis] = size or 0
    survey.set_later(op.node, "sizes", solved)
    return x.with_shape(*dims)


def _by_scales(survey: Survey, op: Op) -> Info | None:
    """On an axis of size 1, a scale is a size."""
    x, node = op.input(0), op.node
    scales, dims, solved = resize_scales(op, x.rank), list(x.dims), dict[int, Dim]()
    for axis, scale in scales.items():
        if isinstance(scale, float) and scale > 1 and scale.is_integer() and x.dims[axis] == 1:
            solved[axis] = untied(survey, node, int(scale), "scales a single value to")
        elif isinstance(scale, float) and scale != 1:
            survey.review(partial(_review_scale, survey, op, x.dims[axis], scale))
    if not solved or not all(isinstance(scale, float) and scale.is_integer() for scale in scales.values()):
        return None
    whole = {axis: solved.get(axis, int(scale)) for axis, scale in scales.items() if isinstance(scale, float)}

    def edit(build: Builder) -> None:
        if op.opset < 9:
            raise NeedsOpset(9, "an Upsample with computed scales")
        vector = build.vector([survey.equations.resolve(size) for size in whole.values()])
        node.set_input(1 if op.opset < 11 else 2, build.cast(vector, dtypes.FLOAT))

    survey.edit_if(node, list(solved.values()), edit)
    return x.with_shape(*[dim * whole.get(axis, 1) for axis, dim in enumerate(dims)])


def _review_scale(survey: Survey, op: Op, dim: Dim, scale: float) -> None:
    if survey.moves(dim) and not scale.is_integer() and not (1 / scale).is_integer():
        unclear = f"scales by {scale:.6g}, which may be the ratio of two baked sizes"
        survey.ledger.guess("ratio", op.node, unclear, ["keeps the scale"], dim)


def _settle_resize(survey: Survey, op: Op, target: Dim) -> None:
    """No skip branch says what the size is."""
    equations, ledger, node = survey.equations, survey.ledger, op.node
    new = equations.hint(target)
    sources = [s for s, t in survey.resized if equations.resolve(t) == equations.resolve(target)]
    # Nobody resizes by a factor of 1, so a map of the same size is the one whose size was asked for.
    same = next((s for s in sources if equations.hint(s) == new and not equations.is_open(s)), None)
    moving = [s for s in sources if survey.moves(s)]
    if not moving:
        return
    source, old = moving[0], equations.hint(moving[0])
    is_input = any(source in (survey.infos[value].shape or ()) for value in survey.inputs)
    alike = [dim for dim in survey.lookalikes.get(new, ()) if ledger.moved_by(dim) == ledger.moved_by(source)]
    # As in `size=(height//4, width//4)`.
    lengths = {symbol(name): ledger.lengths[name] for name in ledger.moved_by(source)}
    shares = [dim // (size // new) for dim, size in lengths.items() if size > new and not size % new]
    ratio = Fraction(new, old)
    scaled = source * ratio.numerator // ratio.denominator
    if same is not None and len(sources) > 1:
        equations.equate(target, same)
    elif new > old and (alike or (ratio.denominator == 1 and not is_input and (shares or ratio == 2))):
        equations.equate(target, alike[0] if alike else scaled)
        if not alike and shares and not ledger.policy.assume:
            ledger.guard(node, equal(scaled, shares[0]))
        elif alike and ratio.denominator == 1 and not ledger.policy.assume:
            ledger.guard(node, equal(scaled, alike[0]))
            ledger.note(
                "bounded", node, f"resizes to `{alike[0]}` only where that is {ratio} times its input", source
            )
    else:
        options: list[Dim] = [new, scaled] if is_input and old != new else [*alike[:1], scaled, new]
        unclear = f"resizes {old} to {new}, which may be a fixed size or a factor"
        readings = [
            f"resizes to {f'`{equations.resolve(size)}`' if size != new else new}" for size in options
        ]
        equations.equate(target, options[ledger.guess("resize", node, unclear, readings, source)])
