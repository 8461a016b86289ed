"""Literal positions on an axis, in Slice and Split."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise

from ...builder import Builder
from ...dims import Dim, Expr, at_most
from ...graph import Info, Node
from ...ops import Op
from ...ops.slicing import ENDLESS, cut
from .shares import doubt_share, may_be_share
from .solver import SizeSolver, Stage, handles, set_entries

_SMALL_OFFSET = 2
_FEW_SAMPLES = 16


def anchored(solver: SizeSolver, whole: Dim, position: int) -> Dim | None:
    """`position` in terms of the parts that the axis was joined or merged from, if they tell."""
    hint = solver.baked_value
    start: Dim = 0
    pieces = solver.equations.pieces(whole)
    for piece in pieces:
        into = position - hint(start)
        if into == 0 or (0 < into < hint(piece) and isinstance(piece, int) and len(pieces) > 1):
            return start + into
        start += piece
    outer, *inner = solver.equations.factors(whole)
    if inner and isinstance(outer, int) and not position % (hint(whole) // outer):
        return position // (hint(whole) // outer) * solver.equations.merged(inner)
    return None


def readings_of(solver: SizeSolver, whole: Dim, position: int) -> dict[str, Dim]:
    size = solver.baked_value(whole)
    return {
        "counts the position from the start": position,
        "counts the position from the end": whole - (size - position),
        "keeps the position at the same share of the axis": _share(whole, size, position),
    }


def _share(whole: Dim, size: int, position: int) -> Dim:
    simple = next((parts for parts in (2, 3, 4, 8) if size // parts == position), None)
    return whole // simple if simple else whole * position // size


def rolled_by(solver: SizeSolver, node: Node, whole: Dim, position: int, fixed: Dim) -> Dim:
    """Where a roll cuts its axis. A cut in the middle may be that of an fftshift."""
    size = solver.baked_value(whole)
    if abs(2 * position - size) > 1 or not solver.varies(whole):
        review_shift(solver, node, whole, position)
        return fixed
    halves = {"rolls by half, rounded up": (whole + 1) // 2, "rolls by half, rounded down": whole // 2}
    readings = {text: dim for text, dim in halves.items() if solver.baked_value(dim) == position}
    readings["keeps the roll"] = fixed
    unclear = f"rolls an axis of {size} at {position}, which may be fixed or half of it"
    return list(readings.values())[solver.decisions.guess("roll", node, unclear, list(readings), whole)]


def review_shift(solver: SizeSolver, node: Node, whole: Dim, position: int) -> None:
    """A roll by a third or a quarter may turn a panorama."""
    size = solver.baked_value(whole)
    shift = min(position, size - position)
    if size in (3 * shift, 4 * shift):
        doubt_share(solver, node, shift, whole, "rolls by")


def _is_plain(dim: Dim) -> bool:
    """Whether it is a length or a sum of lengths. Small offsets often equal the size of some inner map."""
    return isinstance(dim, Expr) and all(len(atoms) == 1 and not atoms[0].args for atoms, _ in dim.terms)


def _is_roll(node: Node) -> bool:
    """Whether the two parts of an axis are only joined again, the other way round."""
    joins = {user for value in node.outputs for user in value.uses}
    if len(joins) != 1 or (join := joins.pop()).op != "Concat" or len(join.inputs) != 2:
        return False
    makers = [value and value.producer for value in join.inputs]
    source = node.input(0)
    same = all(maker and maker.op == node.op and maker.inputs[0] is source for maker in makers)
    return same and join.output.info.shape == source.info.shape


class _Axis:
    """Turns the literal positions that one node has on one axis into dims."""

    def __init__(self, solver: SizeSolver, node: Node, whole: Dim) -> None:
        self._solver, self._node, self._equations = solver, node, solver.equations
        self.whole, self.size = whole, solver.baked_value(whole)
        self.end: Dim = sum(solver.equations.pieces(whole))
        self.span: tuple[Dim, Dim] = (0, whole)

    def position(self, index: int, near: int = 1) -> Dim:
        """Up to `near`, a position can only be meant as it is written."""
        whole, size = self.whole, self.size
        position = min(max(index + size if index < 0 else index, 0), size)
        if 0 <= index <= near and position < size:
            return position
        if position == size or -near <= index < 0:
            return self.end - (size - position)
        if (known := anchored(self._solver, whole, position)) is not None and position:
            return known
        if _is_roll(self._node):
            return self._rolled(position)
        dim = self._equations.unknown(size - position if index < 0 else position)
        result = whole - dim if index < 0 else dim
        self._solver.default(Stage.POSITIONS, dim, partial(self._settle, result, index), after=(whole,))
        return result

    def _rolled(self, position: int) -> Dim:
        """Both parts of a roll share the position."""
        solver, whole, size = self._solver, self.whole, self.size
        fixed = position if 2 * position <= size else whole - (size - position)
        if abs(2 * position - size) > 1:
            solver.review(partial(review_shift, solver, self._node, whole, position))
            return fixed
        join = next(iter(self._node.output.uses))
        if join not in solver.rolls:
            dim = solver.rolls[join] = self._equations.unknown(position)

            def settle() -> None:
                self._equations.equate(dim, rolled_by(solver, self._node, whole, position, fixed))

            solver.default(Stage.POSITIONS, dim, settle, after=(whole,))
        return solver.rolls[join]

    def _settle(self, dim: Dim, index: int) -> None:
        solver, equations, size = self._solver, self._equations, self.size
        position = equations.baked_value(dim)
        start, end = self.span
        count = end - start
        alike = [
            d
            for d in solver.lookalikes.get(abs(index), [])[:1]
            if d == equations.resolve(self.whole) or _is_plain(d)
        ]
        readings = {f"takes the {abs(index)} for `{d}`": self.whole - d if index < 0 else d for d in alike}
        if not solver.varies(self.whole):
            readings["keeps the position"] = position
            follows = solver.varies(count) and not equations.is_open(count)
            if follows and position > _SMALL_OFFSET:
                readings["keeps the middle of the window in place"] = (
                    position - (count - equations.baked_value(count)) // 2
                )
            unclear = f"cuts a table at {index}, which may depend on a length"
        elif index < 0 and not alike and abs(size / 2 + index) >= 1:
            readings = {"counts the position from the end": self.whole + index}
            if self._may_be_share(-index):
                readings["keeps the same share of the axis"] = self.whole - _share(self.whole, size, -index)
            unclear = f"cuts an axis of {size} at {index}, which may be fixed or a share"
        else:
            unclear = f"cuts an axis of {size} at {index}, which may be fixed, from the end, or a share"
            others = list(readings_of(solver, self.whole, position).items())
            if equations.baked_value(start) == size - equations.baked_value(end) > 0:
                kept = equations.baked_value(count) if equations.is_open(count) else count
                middle = (self.whole - kept) // 2
                readings["keeps the cut in the middle"] = middle if dim == start else middle + kept
                readings["keeps the border"] = others[dim != start][1]
            readings |= dict(others[::-1] if 2 * position in (size, size - 1) else others)
        chosen = 0
        if len(readings) > 1:
            chosen = solver.decisions.guess(
                "position", self._node, unclear, list(readings), self.whole, count, *alike
            )
        equations.equate(dim, list(readings.values())[chosen])

    def _may_be_share(self, count: int) -> bool:
        whole = self._equations.resolve(self.whole)
        takes_back_padding = whole - count in self._solver.lookalikes.get(self.size - count, ())
        return not takes_back_padding and may_be_share(self._solver, self._node, count, whole)

    def up_to_baked(self) -> Dim:
        """The n of `[:n]` or `[-n:]` that is the baked size: the whole axis, or an unreached limit."""
        solver, end = self._solver, self._equations.unknown(self.size)

        def settle() -> None:
            self._equations.equate(end, self.whole)
            solver.review(bound)

        def bound() -> None:
            unclear = f"takes {self.size} positions, which may be all or a limit"
            if solver.varies(self.whole):
                solver.decisions.may_extend("slice", self._node, unclear, {self.whole: self.size})

        solver.default(Stage.WHOLE_SLICES, end, settle, after=(self.whole,))
        # A constant that is cut to a length, and is exactly that long, stands for that length itself.
        solver.default(
            Stage.WHOLE_SLICES, self.whole, partial(self._equations.equate, self.whole, end), (end,)
        )
        return end


@handles("Slice")
def slice_(solver: SizeSolver, op: Op) -> Info | None:
    node, x, equations = op.node, op.input(0), solver.equations
    starts, ends = op.sizes("starts"), op.sizes("ends")
    axes, steps = op.axes(x.rank, range(len(starts))), op.ints("steps", (1,) * len(starts))
    dims = list(x.dims)
    if x.data is not None and any(not isinstance(entry, int | float) for entry in x.data):
        return None
    for index, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps)):
        whole = dims[axis]
        if start is None or end is None:
            dims[axis] = op.fresh()
            continue
        natural = cut(op.facts, whole, start, end, step).count
        is_whole = equations.baked_value(natural) == equations.baked_value(whole)
        if node.input(0).const is not None and not is_whole:
            equations.fix(whole)
            whole = equations.baked_value(whole)
        if isinstance(whole, int) and (
            node.input(0) in solver.roles.data or equations.baked_value(natural) < 2
        ):
            dims[axis] = natural
        elif step < 0:
            dims[axis] = natural
            if not all(not isinstance(n, int) or n == -1 or abs(n) >= ENDLESS for n in (start, end)):
                solver.give_up(node, [Info(0, (whole,))])
        else:
            dims[axis] = _sliced(solver, node, index, whole, (start, end), step)
    return x.with_shape(*dims)


def _sliced(solver: SizeSolver, node: Node, index: int, whole: Dim, given: tuple[Dim, Dim], step: int) -> Dim:
    axis, hint = _Axis(solver, node, whole), solver.baked_value
    start, end = given
    if not isinstance(start, int):
        first = _from_start(solver, whole, start)
    elif -start == axis.size > 1 and not isinstance(whole, int):
        first = whole - axis.up_to_baked()
    else:
        first = axis.position(start, max(step - 1, 1))
    if not isinstance(end, int):
        last = _from_start(solver, whole, end)
    elif end == axis.size > 1 and start == 0 and not isinstance(whole, int):
        last = axis.up_to_baked()
    elif axis.size < end < ENDLESS:
        last = solver.facts.min(end, axis.position(end))
    else:
        last = axis.position(end)
    axis.span = first, last

    def check() -> None:
        resolve = solver.resolve
        written: dict[str, Dim] = {}
        for name, literal, dim in ("starts", start, first), ("ends", end, last):
            if not isinstance(literal, int) or literal > axis.size or literal < -axis.size:
                continue
            if resolve(dim - (whole if literal < 0 else 0)) != literal:
                written[name] = resolve(dim)
        if axis.size // step <= _FEW_SAMPLES:
            doubt_share(solver, node, step, whole, "steps by")
        for name, dim in written.items():
            if not isinstance(resolve(dim - whole), int):
                solver.decisions.guard(node, at_most(0, dim) if name == "starts" else at_most(dim, whole))
            solver.edits[node].append(partial(_set_position, node, name, index, dim, resolve(whole)))

    solver.review(check)
    return (last - first + step - 1) // step if hint(last) >= hint(first) else 0


def _from_start(solver: SizeSolver, whole: Dim, index: Dim) -> Dim:
    size = solver.baked_value(whole)
    position = index + whole if solver.baked_value(index) < 0 else index
    return whole if solver.baked_value(position) > size else position


def _set_position(node: Node, name: str, index: int, position: Dim, whole: Dim, build: Builder) -> None:
    gap = position - whole
    from_end = gap if isinstance(gap, int) and gap < 0 and not isinstance(whole, int) else None
    set_entries(build, node, name, {index: from_end or build.position(position, whole)})


@handles("Split")
def split(solver: SizeSolver, op: Op) -> list[Info] | None:
    node, x, equations = op.node, op.input(0), solver.equations
    axis = op.axis(x.rank)
    whole, sizes = x.dims[axis], op.sizes("split")
    if isinstance(whole, int) or not all(isinstance(size, int) for size in sizes):
        return None
    if not sizes:
        if equations.baked_value(whole) == op.output_count:  # one part for each position
            equations.frozen.append((whole, node))
        return None
    line = _Axis(solver, node, whole)
    inner = list(accumulate(op.ints("split")))[:-1]
    edges = [
        0,
        *[line.end - 1 if 1 < edge == line.size - 1 else line.position(edge) for edge in inner],
        line.end,
    ]
    parts = [end - start for start, end in pairwise(edges)]
    solver.set_later(node, "split", dict(enumerate(parts)))
    return [x.with_shape(*x.dims[:axis], part, *x.dims[axis + 1 :]) for part in parts]
