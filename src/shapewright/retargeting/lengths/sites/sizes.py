"""Ops that are told a size: Expand, Tile, Range, TopK and the like."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ....dims import Dim, Expr, Shape, equal, symbol, symbols_of
from ....graph import Info, dtypes
from ....ops import PARAMS, Op, input_holds
from ..choices import Candidate, Site
from ..lookalikes import shares, sizes_as_candidates
from ..solver import TOO_SMALL_TO_TELL, SizeSolver, Stage, handles


def untied(solver: SizeSolver, site: Site, size: int, what: str, shape: Sequence[Dim] = ()) -> Dim:
    """Declares a size. If no equation ties it, it is a constant, unless it looks like a length."""
    dim = solver.equations.unknown(size)
    solver.declare(site, dim)
    solver.default(Stage.UNTIED, dim, partial(settle_untied, solver, site, dim, what, shape))
    return dim


def settle_untied(solver: SizeSolver, site: Site, dim: Dim, what: str, shape: Sequence[Dim] = ()) -> None:
    """Decides a size that no equation ties. `shape` has the axes of its tensor."""
    size = solver.baked_value(dim)
    equals = [solver.resolve(other) for other in shape if solver.baked_value(other) == size]
    # Of a square, the first such axis is the height and the second the width.
    by_lengths = {solver.decisions.lengths_in(d): d for d in solver.lookalikes.get(size, [])[::-1]}
    alike = [d for d in solver.lookalikes.get(size, ()) if d in by_lengths.values()]
    alike.sort(key=lambda d: not symbols_of(d).isdisjoint(symbols_of(*equals)))
    # As in a decoder that is fed all but the last position, or one that doubles the length.
    near = [d for n in map(symbol, solver.lengths) for d in (n - 1, n + 1, 2 * n, n // 2)]
    near = [d for d in near if solver.baked_value(d) == size > 2 * TOO_SMALL_TO_TELL and d not in alike]
    options = [*alike, *near]
    if not options and not solver.differs(site):
        solver.equations.fix(dim)
        return
    candidates = [Candidate(f"size {i}", f"takes the {size} for `{d}`", d) for i, d in enumerate(options)]
    is_likelier_fixed = not alike or (size in solver.fixed_sizes and size not in solver.lengths.values())
    candidates.insert(0 if is_likelier_fixed else len(options), Candidate("keep", f"keeps the {size}", size))
    options = options or list(map(symbol, solver.lengths))
    unclear = f"{what} {size}, which may be `{options[0]}` or a constant"
    chosen = solver.ask_size(site, "size", unclear, candidates, *options)
    if chosen in alike and len(equals) < len(alike) and not solver.policy.run_sizes:
        for other in alike:  # nothing says which of the equal lengths it is
            solver.decisions.guard(site.node, equal(chosen, other))
    solver.equations.equate(dim, chosen)


def _declared(solver: SizeSolver, op: Op, name: str, what: str) -> list[Dim]:
    """Returns the entries of a setting, with an unknown for each literal above 1."""
    entries: list[Dim] = []
    for index, entry in enumerate(op.entries(name)):
        site = Site(op.node, name, index)
        if isinstance(entry, int | float) and (entry > 1 or (entry == 1 and solver.differs(site))):
            entries.append(untied(solver, site, int(entry), what, entries))
        else:
            entries.append(entry if isinstance(entry, int | Expr) else op.fresh())
    return entries


@handles("Expand", "ConstantOfShape", "OneHot", "AffineGrid", "Col2Im", "MaxUnpool", source=True)
@handles("CenterCropPad", "HannWindow", "HammingWindow", "BlackmanWindow", source=True)
@handles("com.microsoft.RelativePositionBias", source=True)
def sized(solver: SizeSolver, op: Op) -> list[Info]:
    """Runs the op's own rule on unknowns in place of the sizes that it is told."""
    inputs = list(op.inputs)
    for name, param in PARAMS[op.name].items():
        given = op.optional(param.index)
        if given is not None and input_holds(op.node, param.index) == "size":
            what = "repeats to" if op.name == "Expand" else "makes an axis of"
            inputs[param.index] = Info(dtypes.INT64, given.shape, tuple(_declared(solver, op, name, what)))
    return [Info(x.dtype, x.shape) for x in solver.by_rule(op.node, inputs)]


@handles("Tile", source=True)
def tile(solver: SizeSolver, op: Op) -> Info:
    pairs = zip(_declared(solver, op, "repeats", "repeats by"), op.input(0).dims)
    return op.input(0).with_shape(*map(solver.equations.merged, pairs))


@handles("Range", source=True)
def range_(solver: SizeSolver, op: Op) -> Info | None:
    dtype, inputs = op.input(0).dtype, list(op.inputs)
    *limits, step = [(op.input(slot).data or (None,))[0] for slot in range(3)]
    if not isinstance(step, int | float) or step % 1 or op.outputs[0].shape == (1,):
        return None
    for slot, limit in enumerate(limits):
        site, is_far_end = Site(op.node, slot, 0), slot == (step > 0)
        if isinstance(limit, int | float) and limit % 1 == 0 and abs(limit) > TOO_SMALL_TO_TELL - is_far_end:
            size = solver.equations.unknown(abs(int(limit)))
            dim, what = size if limit > 0 else -size, "counts to" if is_far_end else "counts from"
            asked = site if limit > 0 else Site(op.node, "negated limit")
            solver.default(Stage.UNTIED, size, partial(settle_untied, solver, asked, size, what))
            solver.declare(site, dim)
            inputs[slot] = Info(dtype, (), (dim,))
    return Info(dtype, solver.by_rule(op.node, inputs)[0].shape)


@handles("TopK")
def top_k(solver: SizeSolver, op: Op) -> list[Info] | None:
    x, (count,), site = op.input(0), op.sizes("k"), Site(op.node, "k", 0)
    axis = op.axis(x.rank, -1)
    whole, equations = x.dims[axis], solver.equations
    if not isinstance(count, int) or isinstance(whole, int) or (count < 2 and not solver.differs(site)):
        return None
    taken, size = equations.unknown(count), solver.baked_value(whole)

    def settle() -> None:
        share = solver.resolve(whole * count // size)
        candidates = [
            Candidate("keep", f"takes {count}", count),
            Candidate("share", f"takes `{share}`", share),
        ]
        unclear = f"takes {count} of {size}, which may be a fixed number or a share"
        # A detector takes a fixed number of proposals from all the levels of its pyramid.
        is_pyramid = count < size and len({*filter(solver.varies, equations.pieces(whole))}) > 1
        ordered = candidates[::-1] if count == size else candidates
        asks = solver.varies(whole)
        equations.equate(
            taken, solver.ask_size(site, "top", unclear, ordered, whole, idiom=is_pyramid) if asks else count
        )

    solver.default(Stage.POSITIONS, taken, settle, after=(whole,))
    solver.declare(site, taken)
    shape: Shape = (*x.dims[:axis], taken, *x.dims[axis + 1 :])
    return [Info(x.dtype, shape), Info(dtypes.INT64, shape)]


@handles("com.microsoft.GroupQueryAttention")
def group_query_attention(solver: SizeSolver, op: Op) -> Sequence[Info] | None:
    """Ties its total length, which a static export holds as a number."""
    site, total, past = Site(op.node, 6, 0), op.input(6), op.optional(3)
    if total.data is None or not isinstance(total.data[0], int):
        return None
    length = op.input(0).dims[1] + (past.dims[2] if past else 0)
    if solver.baked_value(length) == total.data[0]:
        solver.declare(site, length)
    else:
        length = untied(solver, site, total.data[0], "has the total length")
    return solver.by_rule(op.node, [*op.inputs[:6], total._replace(data=(length,)), *op.inputs[7:]])


@handles("LSTM", "GRU", "RNN", "ReverseSequence", "com.microsoft.DynamicQuantizeLSTM")
def sequence_lengths(solver: SizeSolver, op: Op) -> None:
    """Has constant lengths that span the whole input go on doing so."""
    slot, axis = (1, op.attr("time_axis", 0)) if op.name == "ReverseSequence" else (4, op.attr("layout", 0))
    node, steps, given = op.node, op.input(0).dims[axis], op.node.optional_input(slot)

    def check() -> None:
        lengths = None if given is None or given in solver.infos else solver.probe.array(given)
        if lengths is not None and solver.varies(steps):
            if not np.all(lengths == solver.baked_value(steps)):
                raise solver.decisions.refusal(
                    node, f"takes {lengths.max()} steps, whatever the length", steps
                )
            solver.rewrite(Site(node, slot), steps)

    solver.review(check)


@handles("Trilu", "com.microsoft.Trilu")
def trilu(solver: SizeSolver, op: Op) -> None:
    (offset,), site = op.sizes("k", (0,)), Site(op.node, "k", 0)
    if isinstance(offset, int):
        solver.review(partial(_review_diagonal, solver, site, offset, *op.input(0).dims[-2:]))


def _review_diagonal(solver: SizeSolver, site: Site, offset: int, rows: Dim, columns: Dim) -> None:
    if not solver.varies(rows, columns) or (abs(offset) < 2 and not solver.differs(site)):
        return
    past, sign = solver.resolve(columns - rows), 1 if offset > 0 else -1
    options = [sign * dim for dim in solver.lookalikes.get(abs(offset), [])[:1]]
    # In a mask over a cache, the diagonal lies as far right as the cache is long.
    if isinstance(past, Expr) and abs(offset - solver.baked_value(past)) < 2:
        options.insert(0, past + offset - solver.baked_value(past))
    options.append(offset)
    if site.node.input(0) in solver.roles.data:  # on a constant, it is a sliding window
        options += shares(solver, site.node, offset, columns)
    candidates = sizes_as_candidates(options, "takes the diagonal for")
    if len(candidates) > 1 or solver.differs(site):
        unclear = f"has the diagonal {offset}, which may be fixed or follow the length"
        if (chosen := solver.ask_size(site, "diagonal", unclear, candidates, columns, rows)) != offset:
            solver.rewrite(site, chosen)
