"""Reshape, Flatten and Concat: the ops that merge, split and join axes."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial

from ...builder import Builder
from ...dialects import resolve_onnx
from ...dims import Dim, Expr, Facts, Shape, divide_exactly, multiple, product
from ...errors import ShapeError
from ...graph import Info, Node
from ...ops import RULES, Op
from .choices import Site
from .leftovers import review_literals
from .solver import SizeSolver, Stage, handles, set_entries


@lru_cache(maxsize=1024)
def _resolved(shape: Shape, pattern: Shape, allowzero: bool) -> Shape:
    return resolve_onnx(Facts(), shape, pattern, allowzero)


@handles("Reshape")
def reshape(solver: SizeSolver, op: Op) -> Info | None:
    x, pattern, equations = op.input(0), op.sizes("shape"), solver.equations
    try:
        if x.shape is None or None in pattern:
            raise ShapeError("a size is unknown")
        entries = tuple([equations.baked_value(entry or 0) for entry in pattern])
        sizes = _resolved(tuple(map(equations.baked_value, x.shape)), entries, bool(op.attr("allowzero")))
    except ShapeError:  # a size depends on data
        review_literals(solver, op)
        return None
    if 0 in sizes:
        return None
    dims = _Cutter(solver, op.node, x.shape, entries).cut(list(map(equations.baked_value, sizes)))
    literals: dict[int, Dim] = {}
    for axis, (dim, entry) in enumerate(zip(dims, pattern)):
        if isinstance(entry, Expr):
            equations.equate(dim, entry)
        elif entry == 0:
            equations.equate(dim, x.shape[axis])
        elif entry != -1 and not isinstance(dim, int):
            literals[axis] = dim
    if -1 in entries and equations.is_open(free := dims[entries.index(-1)]):
        for dim in filter(equations.is_open, literals.values()):
            solver.default(Stage.MINUS_ONE, free, partial(_fix_beside, solver, dim, free))
    if literals:
        # Beside sizes that now move, a -1 that stood for a number would hide that it is one.
        literals |= {axis: dims[axis] for axis, entry in enumerate(pattern) if entry == -1}
        solver.sites.update(
            {Site(op.node, "shape", a): dim for a, dim in literals.items() if entries[a] != -1}
        )
        solver.review(lambda: _retarget(solver, op.node, entries, literals))
    return x.regrouped(dims)


def _require_whole_parts(solver: SizeSolver, node: Node, whole: Dim, parts: tuple[Dim, Dim]) -> None:
    """A Reshape checks only the product of all its axes."""
    for part in map(solver.resolve, parts):
        if isinstance(part, int):
            solver.decisions.guard(node, multiple(whole, part))


def _fix_beside(solver: SizeSolver, dim: Dim, free: Dim) -> None:
    """A -1 marks the part that is free, so the parts that were split off it are fixed."""
    if solver.equations.are_inner_parts(dim, free):
        solver.equations.fix(dim)


def _retarget(solver: SizeSolver, node: Node, written: Sequence[int], literals: dict[int, Dim]) -> None:
    entries = {axis: solver.resolve(dim) for axis, dim in literals.items()}
    open_axis = next((axis for axis in entries if written[axis] == -1), None)
    if not solver.varies(*[dim for axis, dim in entries.items() if axis != open_axis]):
        return
    if open_axis is not None and not isinstance(entries[open_axis], int):
        del entries[open_axis]

    def edit(build: Builder) -> None:
        op = build.inference.call(node)
        shape, old = op.input(0).shape, op.dims("shape")
        pattern = [entries.get(axis, entry) for axis, entry in enumerate(old)]
        if shape is not None:
            # A shorter target must not take the place of one that checks a condition.
            if not op.attr("allowzero"):
                pattern = [shape[axis] if size == 0 else size for axis, size in enumerate(pattern)]
            rest = divide_exactly(product(shape), product(size for size in pattern if size != -1))
            if rest == 1 or (rest is not None and -1 in pattern):
                return build.set_target(node, [rest if size == -1 else size for size in pattern])
        return set_entries(build, node, "shape", entries)

    solver.edits[node].append(edit)


class _Cutter:
    """Cuts the input's factors where their running product meets that of the baked output."""

    def __init__(self, solver: SizeSolver, node: Node, shape: Shape, pattern: Sequence[int]) -> None:
        self._solver, self._node, self._pattern = solver, node, pattern
        self._equations, self._hint = solver.equations, solver.baked_value
        self._factors: deque[Dim] = deque()
        for factor in [factor for dim in shape for factor in solver.equations.factors(dim)]:
            last = self._factors[-1] if self._factors else None
            if isinstance(factor, int) and isinstance(last, int) and min(factor, last) > 1:
                self._factors[-1] = last * factor
            else:
                self._factors.append(factor)

    def cut(self, sizes: list[int]) -> Shape:
        dims: list[Dim] = []
        while True:
            ones = next((i for i, size in enumerate(sizes[len(dims) :]) if size != 1), len(sizes) - len(dims))
            dims += self._units(ones)
            if len(dims) == len(sizes):
                return tuple(dims)
            dims += self._take(len(dims), sizes)

    def _units(self, count: int) -> list[Dim]:
        """The next `count` axes of size 1. A length that is 1 when baked needs a clear place among them."""
        units = []
        while self._factors and self._hint(self._factors[0]) == 1:
            units.append(self._factors.popleft())
        moving = [unit for unit in units if unit != 1]
        if len(units) == count:
            return units
        if moving and count and len(moving) != count and (count == 1 or len(moving) == 1):
            return [*[1] * (count - 1), self._equations.merged(moving)]
        if len(moving) == count:
            return moving
        self._equations.frozen += [(unit, self._node) for unit in moving]
        return [1] * count

    def _take(self, axis: int, sizes: list[int]) -> list[Dim]:
        taken: list[Dim] = []
        missing = sizes[axis]
        while missing > 1:
            factor = self._factors.popleft()
            size = self._hint(factor)
            if missing % size and size % missing:
                return self._tangle(axis, sizes, [*taken, factor])
            if size > missing:
                whole, (factor, rest) = factor, self._equations.split(factor, missing)
                self._factors.appendleft(rest)
                self._open_split(whole, factor, rest, axis)
            taken.append(factor)
            missing //= min(size, missing)
        return [self._equations.merged(taken)]

    def _open_split(self, whole: Dim, outer: Dim, inner: Dim, axis: int) -> None:
        solver, node, equations = self._solver, self._node, self._equations
        if isinstance(whole, int):
            return
        # An inner -1 proves nothing: `view(b, t // 3, -1)` computes the outer part.
        if self._pattern[axis] == -1:
            solver.default(Stage.MINUS_ONE, inner, partial(equations.fix, inner), after=(whole,))
        first, second = self._hint(outer), self._hint(inner)
        solver.review(partial(_require_whole_parts, solver, node, whole, (outer, inner)))

        def guess() -> None:
            unclear = (
                f"splits an axis of {first * second} into {first} by {second}, of which either may be fixed"
            )
            readings = [f"keeps the {second} fixed", f"keeps the {first} fixed"]
            chosen = (
                solver.decisions.guess("split", node, unclear, readings, whole) if solver.varies(whole) else 0
            )
            equations.fix((inner, outer)[chosen])

        solver.default(Stage.SPLITS, inner, guess, after=(whole,))

    def _tangle(self, axis: int, sizes: list[int], factors: list[Dim]) -> list[Dim]:
        """Axes whose sizes share no cut with the factors that they come from."""
        end = axis + 1
        while (wanted := product(sizes[axis:end])) != (given := self._hint(product(factors))):
            if isinstance(wanted, int) and wanted < given:
                end += 1
            else:
                factors.append(self._factors.popleft())
        solver, equations, whole = self._solver, self._equations, product(factors)
        if isinstance(whole, int):
            return list(sizes[axis:end])
        dims: list[Dim] = [1 if size == 1 else equations.unknown(size) for size in sizes[axis:end]]
        equations.equate(product(dims), whole)
        hints = list(map(self._hint, factors))

        def guess() -> None:
            if solver.varies(whole):
                unclear = f"regroups {hints} as {sizes[axis:end]}, so its axes cannot be followed"
                if sorted(hints) != sorted(sizes[axis:end]):
                    raise solver.decisions.refusal(self._node, unclear, whole)
                solver.decisions.guess(
                    "swap", self._node, unclear, ["matches the axes by their sizes"], whole
                )
            for dim in dims:
                size = self._hint(dim)
                equations.equate(dim, factors[hints.index(size)] if solver.varies(whole) else size)

        for dim in dims:
            solver.default(Stage.SPLITS, dim, guess, after=(whole,))
        return dims


@handles("Flatten")
def flatten(solver: SizeSolver, op: Op) -> Info:
    x, axis = op.input(0), op.attr("axis", 1)
    merged = solver.equations.merged
    halves = [
        [f for dim in half for f in solver.equations.factors(dim)] for half in (x.dims[:axis], x.dims[axis:])
    ]
    return x.regrouped((merged(halves[0]), merged(halves[1])))


@handles("Squeeze")
def squeeze(solver: SizeSolver, op: Op) -> None:
    """With no axes it would also take a length that happens to be 1."""
    dims = op.input(0).dims
    if not op.ints("axes"):
        axes = tuple([axis for axis, dim in enumerate(dims) if solver.baked_value(dim) == 1])

        def edit(build: Builder) -> None:
            if axes:
                build.set(op.node, axes=axes)
            else:
                op.node.op = "Identity"
                op.node.set_inputs(op.node.inputs[:1])

        solver.edit_if(op.node, dims, edit)


@handles("Concat")
def concat(solver: SizeSolver, op: Op) -> Info:
    result = RULES["Concat"](op, *op.inputs)
    assert isinstance(result, Info)
    if result.shape is None or result.data is not None:
        return result
    axis = op.axis(result.rank, 1)
    pieces = [x.dims[axis] for x in op.inputs if x is not None and x.rank == result.rank]
    return result.with_shape(*result.dims[:axis], solver.equations.joined(pieces), *result.dims[axis + 1 :])
