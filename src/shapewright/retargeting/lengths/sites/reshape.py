"""Reshape, Flatten and Concat: the ops that merge, split and join axes."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial

from ....builder import Builder
from ....dialects import resolve_onnx
from ....dims import Dim, Expr, Facts, Shape, divide_exactly, product
from ....dims.factors import take_axis
from ....errors import ShapeError
from ....graph import Info, Node
from ....ops import Op
from ..choices import Candidate, Site
from ..literals import write
from ..solver import SizeSolver, Stage, handles
from ..windows import cuts_windows
from .splits import AxisSplit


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
        solver.unsolved.add(op.node)
        return None
    if 0 in sizes:
        return None
    baked = list(map(equations.baked_value, sizes))
    dims = _relative_shift(solver, op.node, x.shape, baked)
    if not dims:
        # A cut that adds nothing to the equations serves the same Reshape in the next layer too.
        key = (x.shape, *baked, cuts_windows(op.node), equations.version)
        dims = solver.cuts.get(key) or _Cutter(solver, op.node, x.shape, pattern).cut(baked)
        if key[-1] == equations.version:
            solver.cuts[key] = dims
    literals: dict[int, Dim] = {}
    for axis, (dim, entry) in enumerate(zip(dims, pattern)):
        if _divides_by_baked(solver, dims[axis : axis + 2], pattern[axis : axis + 2]):
            literals[axis] = dim
        elif isinstance(entry, Expr):
            equations.equate(dim, entry)
        elif entry == 0 and any(
            map(equations.is_single_count, equations.factors(dim) + equations.factors(x.shape[axis]))
        ):
            literals[axis] = dim  # it copies the batch only while the map is one window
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


def _divides_by_baked(solver: SizeSolver, dims: Shape, entries: Sequence[Dim | None]) -> bool:
    """Returns whether two entries are `total // count, count`, where only the total is read from a shape."""
    if len(dims) < 2 or not isinstance(entries[0], Expr) or not isinstance(entries[1], int) or entries[1] < 2:
        return False
    return isinstance(dims[0], int) and solver.resolve(entries[0]) == solver.resolve(
        product(dims) // entries[1]
    )


def _relative_shift(solver: SizeSolver, node: Node, shape: Shape, sizes: list[int]) -> Shape | None:
    """Returns `shape` with its last two axes exchanged, where that skews a table of relative positions.

    The idiom pads `[n, m]` by a column, views it as `[m + 1, n]`, drops a row, and views it as `[n, m]`.
    """
    source, swapped = node.input(0).producer, (*shape[:-2], *shape[:-3:-1])
    if source is None or list(map(solver.baked_value, swapped)) != sizes or len({*sizes[-2:]}) < 2:
        return None
    cuts = [solver.baked.call(user) for user in node.output.uses if user.op == "Slice"]
    if any(cut.sizes("starts") == (1,) for cut in cuts):
        rows, columns = shape[-2:]
        unpadded = solver.padded.get(columns, columns)
        solver.equations.equate(columns, unpadded + solver.baked_value(columns - unpadded))
        if sizes[-2] == 2 * sizes[-1]:  # from -(n - 1) to n - 1
            tie = partial(solver.equations.equate, columns, 2 * rows)
            solver.default(Stage.WHOLE_SLICES, columns, tie, after=(rows,))
        solver.skewed.add(node.output)
        return swapped
    return swapped if source.op == "Slice" and source.input(0) in solver.skewed else None


def _fix_beside(solver: SizeSolver, dim: Dim, free: Dim) -> None:
    """Fixes the parts that were split off a -1, which marks the part that is free."""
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
        pattern = tuple([entries.get(axis, entry) for axis, entry in enumerate(op.dims("shape"))])
        target = _checks_nothing(op.input(0).shape, pattern, bool(op.attr("allowzero")))
        if target is None:
            write(build, node, "shape", dict(entries.items()))
        else:
            build.set_target(node, target)

    solver.edits[node].append(edit)


@lru_cache(maxsize=1024)
def _checks_nothing(shape: Shape | None, pattern: Shape, allowzero: bool) -> Shape | None:
    """Returns the shape that `pattern` gives, if it fits at any size and so may be spelled shorter."""
    if shape is None:
        return None
    sizes = [shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(pattern)]
    rest = divide_exactly(product(shape), product(size for size in sizes if size != -1))
    if rest is None or (rest != 1 and -1 not in sizes):
        return None
    return tuple([rest if size == -1 else size for size in sizes])


class _Cutter:
    """Cuts the input's factors where their running product meets that of the baked output."""

    def __init__(self, solver: SizeSolver, node: Node, shape: Shape, pattern: Sequence[Dim | None]) -> None:
        self._solver, self._node, self._pattern = solver, node, pattern
        self._equations, self._baked = solver.equations, solver.baked_value
        self._factors: deque[Dim] = deque()
        self._windows: set[int] = set()
        for factor in [factor for dim in shape for factor in solver.equations.factors(dim)]:
            last = self._factors[-1] if self._factors else None
            if isinstance(factor, int) and isinstance(last, int) and min(factor, last) > 1:
                self._factors[-1] = last * factor
            elif whole := self._single_window(factor):
                self._factors[-1] = whole
            else:
                self._factors.append(factor)
        self._given = {factor for factor in self._factors if not isinstance(factor, int)}

    def _single_window(self, factor: Dim) -> Dim | None:
        """Returns the axis that the last factor, a count of one window, makes with its window `factor`."""
        *_, earlier, last = 1, 1, *self._factors
        is_count = [self._equations.is_single_count(own) for own in (earlier, last)]
        return self._equations.whole_of(last, factor) if is_count == [False, True] else None

    def cut(self, sizes: list[int]) -> Shape:
        dims: list[Dim] = []
        while True:
            ones = next((i for i, size in enumerate(sizes[len(dims) :]) if size != 1), len(sizes) - len(dims))
            if dims and not ones:  # the counts of single windows go with the batch before them
                while self._factors and self._equations.is_single_count(self._factors[0]):
                    factors = [*self._equations.factors(dims[-1]), self._factors.popleft()]
                    dims[-1] = self._equations.merged(factors)
            dims += self._units(ones)
            if len(dims) == len(sizes):
                return self._with_single_windows(dims) if cuts_windows(self._node) else tuple(dims)
            dims += self._take(len(dims), sizes)

    def _units(self, count: int) -> list[Dim]:
        """Returns the next `count` axes of size 1. A dim that is 1 when baked needs a clear place there."""
        units = []
        while self._factors and self._baked(self._factors[0]) == 1:
            units.append(self._factors.popleft())
        moving = [unit for unit in units if unit != 1]
        if len(units) == count:
            return units
        if moving and all(map(self._equations.is_single_count, moving)):
            if not count and self._factors:
                self._factors.extendleft(moving[::-1])
                return []
            if count:
                counts = moving if count > len(units) else [self._equations.merged(moving)]
                return [*[1] * (count - len(counts)), *counts]
        if moving and count and len(moving) != count and (count == 1 or len(moving) == 1):
            return [*[1] * (count - 1), self._equations.merged(moving)]
        if len(moving) == count:
            return moving
        self._equations.frozen += [(unit, self._node) for unit in moving]
        return [1] * count

    def _take(self, axis: int, sizes: list[int]) -> list[Dim]:
        splits = []

        def cut(whole: Dim, outer: Dim, _: Dim) -> tuple[Dim, Dim]:
            parts = self._equations.split(whole, self._baked(outer))
            splits.append((whole, *parts))
            return parts

        taken, fits = take_axis(self._factors, sizes[axis], self._baked, cut)
        for split in splits:
            self._open_split(*split, axis, product(taken[:-1]))
        return [self._equations.merged(taken)] if fits else self._regroup(axis, sizes, taken)

    def _with_single_windows(self, dims: list[Dim]) -> Shape:
        """Returns `dims` with a count in place of each 1 that says that a map is one window."""
        pairs = [
            axis for axis in range(1, len(dims) - 1) if dims[axis] == 1 and self._baked(dims[axis + 1]) > 1
        ]
        pairs = [axis for axis in pairs if dims[axis + 1] in self._given]
        for axis in pairs:
            whole = dims[axis + 1]
            if len(pairs) > 1 or self._baked(whole) in self._windows:
                dims[axis : axis + 2] = outer, inner = self._equations.split(whole, 1)
                self._open_split(whole, outer, inner, axis, 1)
        return tuple(dims)

    def _open_split(self, whole: Dim, outer: Dim, inner: Dim, axis: int, lead: Dim) -> None:
        """Adds the defaults of a split. The output's `axis` is `lead` times `outer`."""
        if isinstance(whole, int):
            return
        fix_window = partial(self._equations.fix, inner)
        self._windows.add(self._baked(inner))
        if isinstance(self._pattern[axis], Expr) and self._pattern[axis + 1] == self._baked(inner):
            fix_window()  # the file computes the count, and would have computed a window that varies
        elif self._pattern[axis] == -1:  # an inner -1 proves nothing, as in `view(b, t // 3, -1)`
            self._solver.default(Stage.MINUS_ONE, inner, fix_window, after=(whole,))
        AxisSplit(self._solver, Site(self._node, "shape", axis), lead, whole, outer, inner)

    def _regroup(self, axis: int, sizes: list[int], factors: list[Dim]) -> list[Dim]:
        """Returns axes whose sizes share no cut with the factors that they come from."""
        end = axis + 1
        while (wanted := product(sizes[axis:end])) != (given := self._baked(product(factors))):
            if isinstance(wanted, int) and wanted < given:
                end += 1
            else:
                factors.append(self._factors.popleft())
        solver, equations, whole = self._solver, self._equations, product(factors)
        if isinstance(whole, int):
            return list(sizes[axis:end])
        dims: list[Dim] = [1 if size == 1 else equations.unknown(size) for size in sizes[axis:end]]
        equations.equate(product(dims), whole)
        given_sizes = list(map(self._baked, factors))

        def settle() -> None:
            if solver.varies(whole):
                unclear = f"regroups {given_sizes} as {sizes[axis:end]}, so its axes cannot be followed"
                if sorted(given_sizes) != sorted(sizes[axis:end]):
                    raise solver.decisions.refusal(self._node, unclear, whole)
                first = factors[given_sizes.index(sizes[axis])]
                match = Candidate("match", "matches the axes by their sizes", first)
                solver.ask(Site(self._node, "shape", axis), "swap", unclear, [match], whole)
            for dim in dims:
                size = self._baked(dim)
                equations.equate(dim, factors[given_sizes.index(size)] if solver.varies(whole) else size)

        for dim in dims:
            solver.default(Stage.SPLITS, dim, settle, after=(whole,))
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
    """Names the axes, since with none it would also take a length that happens to be 1."""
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
    (result,) = solver.by_rule(op.node, op.inputs)
    if result.shape is None or result.data is not None:
        return result
    axis = op.axis(result.rank, 1)
    pieces = [x.dims[axis] for x in op.inputs if x is not None and x.rank == result.rank]
    return result.with_shape(*result.dims[:axis], solver.equations.joined(pieces), *result.dims[axis + 1 :])
