"""Ops that are told a size: Expand, Tile, Range, TopK and the like."""

from __future__ import annotations

import numpy as np

from ...builder import Builder
from ...dims import Dim, Expr
from ...graph import Info, dtypes
from ...ops import RULES, Op
from .leftovers import review_literals, untied
from .shares import doubt_share
from .solver import SizeSolver, Stage, handles

_SMALL_START = 2


@handles("Expand", "ConstantOfShape")
def expand(solver: SizeSolver, op: Op) -> Info | None:
    if None in op.sizes("shape"):
        review_literals(solver, op)
        return None
    sizes, hint = list(op.dims("shape")), solver.baked_value
    source = op.input(0).dims if op.name == "Expand" else ()
    own = ((1,) * len(sizes) + source)[len(source) :]
    solved = {}
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and size > 1:
            sizes[axis] = (
                own[axis] if hint(own[axis]) == size else untied(solver, op.node, size, "repeats to")
            )
            solved[axis] = sizes[axis]
    solver.set_later(op.node, "shape", solved)
    return Info(op.outputs[0].dtype, op.broadcast(source, tuple(sizes)))


@handles("Tile")
def tile(solver: SizeSolver, op: Op) -> Info:
    x, repeats = op.input(0), list(op.dims("repeats"))
    solved = {
        axis: untied(solver, op.node, times, "repeats by")
        for axis, times in enumerate(repeats)
        if isinstance(times, int) and times > 1
    }
    solver.set_later(op.node, "repeats", solved)
    pairs = [(solved.get(axis, times), dim) for axis, (times, dim) in enumerate(zip(repeats, x.dims))]
    return x.with_shape(*map(solver.equations.merged, pairs))


@handles("Range")
def range_(solver: SizeSolver, op: Op) -> Info | None:
    node, dtype = op.node, op.input(0).dtype
    given = [(x.data or (None,))[0] if x else None for x in op.inputs]
    step, inputs = given[2], list(op.inputs)
    if not isinstance(step, int | float) or step % 1 or op.outputs[0].shape == (1,):
        return None
    solved: dict[int, Dim] = {}
    for slot, limit in enumerate(given[:2]):
        is_far_end = slot == (step > 0)
        if (
            isinstance(limit, int | float)
            and limit % 1 == 0
            and abs(limit) > (1 if is_far_end else _SMALL_START)
        ):
            size = untied(solver, node, abs(int(limit)), "counts to" if is_far_end else "counts from")
            solved[slot] = size if limit > 0 else -size
            inputs[slot] = Info(dtype, (), (solved[slot],))

    def edit(build: Builder) -> None:
        for slot, dim in solved.items():
            node.set_input(slot, build.scalar(solver.resolve(dim), dtype))

    solver.edit_if(node, list(solved.values()), edit)
    result = RULES["Range"](solver.call(node, inputs), *inputs)
    assert isinstance(result, Info)
    return Info(dtype, result.shape)


@handles("TopK")
def top_k(solver: SizeSolver, op: Op) -> list[Info] | None:
    x, (count,) = op.input(0), op.sizes("k")
    axis = op.axis(x.rank, -1)
    whole, equations = x.dims[axis], solver.equations
    if not isinstance(count, int) or count < 2 or isinstance(whole, int):
        return None
    taken, size = equations.unknown(count), equations.baked_value(whole)

    def settle() -> None:
        options = [count, whole * count // size][:: -1 if count == size else 1]
        unclear = f"takes {count} of {size}, which may be a fixed number or a share"
        readings = [f"takes {equations.resolve(option)}" for option in options]
        chosen = (
            solver.decisions.guess("top", op.node, unclear, readings, whole) if solver.varies(whole) else 0
        )
        equations.equate(taken, options[chosen])

    solver.default(Stage.POSITIONS, taken, settle, after=(whole,))
    solver.set_later(op.node, "k", {0: taken})
    shape = (*x.dims[:axis], taken, *x.dims[axis + 1 :])
    return [Info(x.dtype, shape), Info(dtypes.INT64, shape)]


@handles("com.microsoft.GroupQueryAttention")
def group_query_attention(solver: SizeSolver, op: Op) -> list[Info] | None:
    """Its total length is an input, which a static export holds as a number."""
    node, total, past = op.node, op.input(6), op.optional(3)
    if total.data is None or not isinstance(total.data[0], int):
        return None
    length = op.input(0).dims[1] + (past.dims[2] if past else 0)
    if solver.baked_value(length) != total.data[0]:
        length = untied(solver, node, total.data[0], "has the total length")

    def edit(build: Builder) -> None:
        scalar = build.scalar(solver.resolve(length), total.dtype)
        node.set_input(6, build.reshape(scalar, total.dims))

    solver.edit_if(node, [length], edit)
    inputs = [total._replace(data=(length,)) if index == 6 else x for index, x in enumerate(op.inputs)]
    results = RULES[op.name](solver.call(node, inputs), *inputs)
    return [results] if isinstance(results, Info) else list(results)


@handles("LSTM", "GRU", "RNN", "ReverseSequence")
def sequence_lengths(solver: SizeSolver, op: Op) -> None:
    """Constant lengths that span the whole input go on doing so."""
    slot, axis = (1, op.attr("time_axis", 0)) if op.name == "ReverseSequence" else (4, op.attr("layout", 0))
    node, steps, given = op.node, op.input(0).dims[axis], op.node.optional_input(slot)

    def edit(build: Builder) -> None:
        old = node.input(slot).info
        node.set_input(slot, build.expand(build.scalar(solver.resolve(steps), old.dtype), old.dims))

    def check() -> None:
        lengths = None if given is None or given in solver.infos else solver.probe.array(given)
        if lengths is not None and solver.varies(steps):
            if not np.all(lengths == solver.baked_value(steps)):
                raise solver.decisions.refusal(
                    node, f"takes {lengths.max()} steps, whatever the length", steps
                )
            solver.edits[node].append(edit)

    solver.review(check)


@handles("Trilu")
def trilu(solver: SizeSolver, op: Op) -> None:
    """In a mask over a cache, the diagonal lies as far right as the cache is long."""
    (rows, columns), (offset,) = op.input(0).dims[-2:], op.sizes("k", (0,))
    node, equations = op.node, solver.equations

    def check() -> None:
        past = equations.resolve(columns - rows)
        if not isinstance(offset, int) or abs(offset) < 2 or not solver.varies(rows, columns):
            return
        options = (
            [past + offset - equations.baked_value(past)]
            if abs(offset - equations.baked_value(past)) < 2
            else []
        )
        options = [dim for dim in options if isinstance(dim, Expr)]
        options += [dim if offset > 0 else -dim for dim in solver.lookalikes.get(abs(offset), ())[:1]]
        if options:
            unclear = f"has the diagonal {offset}, which may be `{options[0]}` or a constant"
            readings = [f"takes the diagonal for `{options[0]}`", "keeps the diagonal"]
            if not solver.decisions.guess("diagonal", node, unclear, readings, options[0]):
                solver.edits[node].append(lambda build: node.set_input(1, build.scalar(options[0])))
        elif node.input(0) in solver.roles.data:  # on a constant, it is a sliding window
            doubt_share(solver, node, abs(offset), columns, "has the diagonal")

    solver.review(check)


@handles("OneHot")
def one_hot(solver: SizeSolver, op: Op) -> Info | None:
    indices, depth = op.input(0), op.input(1)
    (size,) = op.entries("depth")
    if not isinstance(size, int | float):
        return None
    dim, axis = untied(solver, op.node, int(size), "has the depth"), op.axis(indices.rank + 1, -1)

    def edit(build: Builder) -> None:
        op.node.set_input(1, build.scalar(solver.resolve(dim), depth.dtype))

    solver.edit_if(op.node, [dim], edit)
    return op.input(2).with_shape(*indices.dims[:axis], dim, *indices.dims[axis:])


@handles("AffineGrid")
def affine_grid(solver: SizeSolver, op: Op) -> Info:
    batch, _, *sizes = op.dims("size")
    dims = [
        untied(solver, op.node, size, "makes a grid of") if isinstance(size, int) else size for size in sizes
    ]
    solver.set_later(
        op.node, "size", {i: dim for i, (dim, old) in enumerate(zip(dims, sizes), 2) if dim != old}
    )
    return op.input(0).with_shape(batch, *dims, len(dims))


handles("MaxUnpool", "Col2Im", "CenterCropPad", "DFT", "STFT")(review_literals)
