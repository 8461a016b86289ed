"""Resize and Upsample, whose sizes or scales may have been taken from another map."""

from __future__ import annotations

from fractions import Fraction
from functools import partial

from ....builder import NeedsOpset
from ....dims import Dim, divide_exactly, equal, symbol
from ....graph import Info, Unknown
from ....ops import Op
from ....ops.resampling import RESIZES, resize_scales, resize_sizes
from ..choices import Candidate, Site
from ..fit import Formula
from ..solver import SizeSolver, Stage, handles
from .padding import whole_windows
from .sizes import settle_untied


@handles(*RESIZES, source=True)
def resize(solver: SizeSolver, op: Op) -> Info | None:
    x, sizes = op.input(0), resize_sizes(op, op.input(0).rank)
    if sizes is None:
        return _by_scales(solver, op)
    if op.attr("keep_aspect_ratio_policy", "stretch") != "stretch" or None in sizes.values():
        raise Unknown
    dims = list(x.dims)
    for index, (axis, size) in enumerate(sizes.items()):
        own, site = dims[axis], Site(op.node, "sizes", index)
        if isinstance(size, int) and size > 1 and (axis > 1 or size != solver.baked_value(own)):
            dims[axis] = target = solver.equations.unknown(size)
            solver.resized.append((own, target))
            solver.default(Stage.RESIZES, target, partial(_settle_size, solver, site, target), after=(own,))
            solver.default(
                Stage.UNTIED, target, partial(settle_untied, solver, site, target, "resizes to", dims)
            )
            solver.declare(site, target)
        elif size == solver.baked_value(own):
            solver.declare(site, own)
        else:
            dims[axis] = size or 0
    return x.with_shape(*dims)


def _by_scales(solver: SizeSolver, op: Op) -> Info:
    """Declares the scales that stand for a size: those of an axis of 1, and odd ones of a stored table."""
    x, node = op.input(0), op.node
    dims, made = list(solver.by_rule(node, op.inputs)[0].dims), op.outputs[0].dims
    for index, (axis, scale) in enumerate(resize_scales(op, x.rank).items()):
        if not isinstance(scale, float) or scale == 1:
            continue
        site, is_odd = Site(node, "scales", index), not scale.is_integer() and not (1 / scale).is_integer()
        if x.dims[axis] == 1 or (
            is_odd and node.input(0) not in solver.roles.data and not solver.varies(x.dims[axis])
        ):
            solver.equations.fix(x.dims[axis])
            dims[axis] = size = solver.equations.unknown(solver.baked_value(made[axis]))
            asked = site if x.dims[axis] == 1 else Site(node, "size")
            solver.default(Stage.UNTIED, size, partial(settle_untied, solver, asked, size, "scales to", dims))
            solver.review(
                partial(_write_scale, solver, op, index, size, solver.baked_value(x.dims[axis]), scale)
            )
        elif is_odd:
            solver.review(partial(_review_scale, solver, site, x.dims[axis], scale))
    return x.with_shape(*dims)


def _write_scale(solver: SizeSolver, op: Op, index: int, size: Dim, old: int, scale: float) -> None:
    """Has a scale follow `size`. Some models add a little to it first, as in `(size + 0.1)/old`."""
    if solver.varies(size):
        if op.opset < 9:
            raise NeedsOpset(9, "an Upsample with computed scales")
        offset = round(scale * old - solver.baked_value(size), 3) / old
        solver.rewrite(
            Site(op.node, 1 if op.opset < 11 else 2, index),
            Formula(solver.resolve(size), factor=1 / old, offset=offset),
        )


def _review_scale(solver: SizeSolver, site: Site, dim: Dim, scale: float) -> None:
    if solver.varies(dim):
        unclear = f"scales by {scale:.6g}, which may be the ratio of two baked sizes"
        solver.ask(site, "ratio", unclear, [Candidate("keep", "keeps the scale", scale)], dim)


def _settle_size(solver: SizeSolver, site: Site, target: Dim) -> None:
    """Decides a size that no skip branch ties."""
    baked, new = solver.baked_value, solver.baked_value(target)
    sources = [source for source, other in solver.resized if solver.resolve(other) == solver.resolve(target)]
    source = next((solver.resolve(source) for source in sources if solver.varies(source)), None)
    if source is None:
        return
    # Nobody resizes by a factor of 1, so a map of the same size is the one whose size was asked for.
    same = [own for own in sources if baked(own) == new and not solver.equations.is_open(own)]
    solver.equations.equate(
        target, same[0] if same and len(sources) > 1 else _asked_size(solver, site, source, target)
    )


def _asked_size(solver: SizeSolver, site: Site, source: Dim, target: Dim) -> Dim:
    old, new = solver.baked_value(source), solver.baked_value(target)
    ratio, names = Fraction(new, old), solver.decisions.lengths_in(source)
    scaled = source * ratio.numerator // ratio.denominator
    keep = Candidate("keep", f"resizes to {new}", new)
    factor = Candidate("factor", f"resizes to `{scaled}`", scaled)
    unclear = f"resizes {old} to {new}, which may be a fixed size, a factor or the size of another map"
    ask = partial(solver.ask_size, site, "resize", unclear)
    patch = solver.baked_value(solver.equations.factors(target)[-1])
    if len(solver.window_counts.get(patch, ())) > 1 and (window := whole_windows(solver, source, target)):
        filled = Candidate("multiple", f"resizes to a multiple of {window}", source + -source % window)
        return ask([filled, factor, keep], source, idiom=True)
    alike = [dim for dim in solver.lookalikes.get(new, ()) if solver.decisions.lengths_in(dim) == names][:1]
    if any(source in solver.shape(value) for value in solver.inputs) and not (alike and new > old):
        return ask([keep, factor] if old != new else [factor, keep], source)
    # As in `size=(height//4, width//4)`.
    parts = [symbol(name) // (size // new) for name in names if (size := solver.lengths[name]) % new == 0]
    others = alike or parts[:1]
    maps = [Candidate("map", f"resizes to `{dim}`", dim) for dim in others]
    if new <= old or not (alike or (ratio.denominator == 1 and (others or ratio == 2))):
        return ask([*maps[: len(alike)], factor, keep], source)
    if not others:
        return ask([factor, keep], source, idiom=True)
    # PyTorch writes a factor as scales, and a head that enlarges its map so much goes back to the input.
    is_head = solver.is_from("pytorch") and ratio > 2 and alike == [*map(symbol, names)]
    is_factor = divide_exactly(source * ratio.numerator, ratio.denominator) is not None
    options = [*maps, factor, keep] if alike else [factor, *maps, keep]
    is_idiom = is_head or not is_factor or scaled in others
    return ask(options, source, idiom=is_idiom, agree=[equal(scaled, others[0])])
