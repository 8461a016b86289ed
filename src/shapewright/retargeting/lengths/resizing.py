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
from .solver import SizeSolver, Stage, handles


@handles(*RESIZES)
def resize(solver: SizeSolver, op: Op) -> Info | None:
    x, equations = op.input(0), solver.equations
    sizes = resize_sizes(op, x.rank)
    if sizes is None:
        return _by_scales(solver, op)
    if op.attr("keep_aspect_ratio_policy", "stretch") != "stretch" or None in sizes.values():
        raise Unknown
    dims, solved = list(x.dims), dict[int, Dim]()
    for index, (axis, size) in enumerate(sizes.items()):
        own = dims[axis]
        if isinstance(size, int) and size > 1 and (axis > 1 or size != equations.baked_value(own)):
            size = solved[index] = equations.unknown(size)
            solver.resized.append((own, size))
            solver.default(Stage.RESIZES, size, partial(_settle_resize, solver, op, size), after=(own,))
            solver.default(Stage.UNTIED, size, partial(settle_untied, solver, op.node, size, "resizes to"))
        elif size == equations.baked_value(own):
            size = solved[index] = own
        dims[axis] = size or 0
    solver.set_later(op.node, "sizes", solved)
    return x.with_shape(*dims)


def _by_scales(solver: SizeSolver, op: Op) -> Info | None:
    """On an axis of size 1, a scale is a size."""
    x, node = op.input(0), op.node
    scales, dims, solved = resize_scales(op, x.rank), list(x.dims), dict[int, Dim]()
    for axis, scale in scales.items():
        if isinstance(scale, float) and scale > 1 and scale.is_integer() and x.dims[axis] == 1:
            solved[axis] = untied(solver, node, int(scale), "scales a single value to")
        elif isinstance(scale, float) and scale != 1:
            solver.review(partial(_review_scale, solver, op, x.dims[axis], scale))
    if not solved or not all(isinstance(scale, float) and scale.is_integer() for scale in scales.values()):
        return None
    whole = {axis: solved.get(axis, int(scale)) for axis, scale in scales.items() if isinstance(scale, float)}

    def edit(build: Builder) -> None:
        if op.opset < 9:
            raise NeedsOpset(9, "an Upsample with computed scales")
        vector = build.vector([solver.resolve(size) for size in whole.values()])
        node.set_input(1 if op.opset < 11 else 2, build.cast(vector, dtypes.FLOAT))

    solver.edit_if(node, list(solved.values()), edit)
    return x.with_shape(*[dim * whole.get(axis, 1) for axis, dim in enumerate(dims)])


def _review_scale(solver: SizeSolver, op: Op, dim: Dim, scale: float) -> None:
    if solver.varies(dim) and not scale.is_integer() and not (1 / scale).is_integer():
        unclear = f"scales by {scale:.6g}, which may be the ratio of two baked sizes"
        solver.decisions.guess("ratio", op.node, unclear, ["keeps the scale"], dim)


def _settle_resize(solver: SizeSolver, op: Op, target: Dim) -> None:
    """No skip branch says what the size is."""
    equations, decisions, node = solver.equations, solver.decisions, op.node
    new = equations.baked_value(target)
    sources = [s for s, t in solver.resized if equations.resolve(t) == equations.resolve(target)]
    # Nobody resizes by a factor of 1, so a map of the same size is the one whose size was asked for.
    same = next((s for s in sources if equations.baked_value(s) == new and not equations.is_open(s)), None)
    moving = [s for s in sources if solver.varies(s)]
    if not moving:
        return
    source, old = moving[0], equations.baked_value(moving[0])
    is_input = any(source in (solver.infos[value].shape or ()) for value in solver.inputs)
    alike = [
        dim
        for dim in solver.lookalikes.get(new, ())
        if decisions.lengths_in(dim) == decisions.lengths_in(source)
    ]
    # As in `size=(height//4, width//4)`.
    lengths = {symbol(name): decisions.lengths[name] for name in decisions.lengths_in(source)}
    shares = [dim // (size // new) for dim, size in lengths.items() if size > new and not size % new]
    ratio = Fraction(new, old)
    scaled = source * ratio.numerator // ratio.denominator
    if same is not None and len(sources) > 1:
        equations.equate(target, same)
    elif new > old and (alike or (ratio.denominator == 1 and not is_input and (shares or ratio == 2))):
        equations.equate(target, alike[0] if alike else scaled)
        if not alike and shares and not decisions.policy.assume:
            decisions.guard(node, equal(scaled, shares[0]))
        elif alike and ratio.denominator == 1 and not decisions.policy.assume:
            decisions.guard(node, equal(scaled, alike[0]))
            decisions.note(
                "bounded", node, f"resizes to `{alike[0]}` only where that is {ratio} times its input", source
            )
    else:
        options: list[Dim] = [new, scaled] if is_input and old != new else [*alike[:1], scaled, new]
        unclear = f"resizes {old} to {new}, which may be a fixed size or a factor"
        readings = [
            f"resizes to {f'`{equations.resolve(size)}`' if size != new else new}" for size in options
        ]
        equations.equate(target, options[decisions.guess("resize", node, unclear, readings, source)])
