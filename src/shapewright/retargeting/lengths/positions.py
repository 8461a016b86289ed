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
from .survey import Stage, Survey, handles, set_entries

_SMALL_OFFSET = 2
_FEW_SAMPLES = 16


def anchored(survey: Survey, whole: Dim, position: int) -> Dim | None:
    """`position` in terms of the parts that the axis was joined or merged from, if they tell."""
    hint = survey.equations.hint
    start: Dim = 0
    pieces = survey.equations.pieces(whole)
    for piece in pieces:
        into = position - hint(start)
        if into == 0 or (0 < into < hint(piece) and isinstance(piece, int) and len(pieces) > 1):
            return start + into
        start += piece
    outer, *inner = survey.equations.factors(whole)
    if inner and isinstance(outer, int) and not position % (hint(whole) // outer):
        return position // (hint(whole) // outer) * survey.equations.merged(inner)
    return None


def readings_of(survey: Survey, whole: Dim, position: int) -> dict[str, Dim]:
    size = survey.equations.hint(whole)
    return {
        "counts the position from the start": position,
        "counts the position from the end": whole - (size - position),
        "keeps the position at the same share of the axis": _share(whole, size, position),
    }


def _share(whole: Dim, size: int, position: int) -> Dim:
    simple = next((parts for parts in (2, 3, 4, 8) if size // parts == position), None)
    return whole // simple if simple else whole * position // size


def rolled_by(survey: Survey, node: Node, whole: Dim, position: int, fixed: Dim) -> Dim:
    """Where a roll cuts its axis. A cut in the middle may be that of an fftshift."""
    size = survey.equations.hint(whole)
    if abs(2 * position - size) > 1 or not survey.moves(whole):
        review_shift(survey, node, whole, position)
        return fixed
    halves = {"rolls by half, rounded up": (whole + 1) // 2, "rolls by half, rounded down": whole // 2}
    readings = {text: dim for text, dim in halves.items() if survey.equations.hint(dim) == position}
    readings["keeps the roll"] = fixed
    unclear = f"rolls an axis of {size} at {position}, which may be fixed or half of it"
    return list(readings.values())[survey.ledger.guess("roll", node, unclear, list(readings), whole)]


def review_shift(survey: Survey, node: Node, whole: Dim, position: int) -> None:
    """A roll by a third or a quarter may turn a panorama."""
    size = survey.equations.hint(whole)
    shift = min(position, size - position)
    if size in (3 * shift, 4 * shift):
        doubt_share(survey, node, shift, whole, "rolls by")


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

    def __init__(self, survey: Survey, node: Node, whole: Dim) -> None:
        self._survey, self._node, self._equations = survey, node, survey.equations
        self.whole, self.size = whole, survey.equations.hint(whole)
        self.end: Dim = sum(survey.equations.pieces(whole))
        self.span: tuple[Dim, Dim] = (0, whole)

    def position(self, index: int, near: int = 1) -> Dim:
        """Up to `near`, a position can only be meant as it is written."""
        whole, size = self.whole, self.size
        position = min(max(index + size if index < 0 else index, 0), size)
        if 0 <= index <= near and position < size:
            return position
        if position == size or -near <= index < 0:
            return self.end - (size - position)
        if (known := anchored(self._survey, whole, position)) is not None and position:
            return known
        if _is_roll(self._node):
            return self._rolled(position)
        dim = self._equations.unknown(size - position if index < 0 else position)
        result = whole - dim if index < 0 else dim
        self._survey.default(Stage.POSITIONS, dim, partial(self._settle, result, index), after=(whole,))
        return result

    def _rolled(self, position: int) -> Dim:
        """Both parts of a roll share the position."""
        survey, whole, size = self._survey, self.whole, self.size
        fixed = position if 2 * position <= size else whole - (size - position)
        if abs(2 * position - size) > 1:
            survey.review(partial(review_shift, survey, self._node, whole, position))
            return fixed
        join = next(iter(self._node.output.uses))
        if join not in survey.rolls:
            dim = survey.rolls[join] = self._equations.unknown(position)

            def settle() -> None:
                self._equations.equate(dim, rolled_by(survey, self._node, whole, position, fixed))

            survey.default(Stage.POSITIONS, dim, settle, after=(whole,))
        return survey.rolls[join]

    def _settle(self, dim: Dim, index: int) -> None:
        survey, equations, size = self._survey, self._equations, self.size
        position = equations.hint(dim)
        start, end = self.span
        count = end - start
        alike = [
            d
            for d in survey.lookalikes.get(abs(index), [])[:1]
            if d == equations.resolve(self.whole) or _is_plain(d)
        ]
        readings = {f"takes the {abs(index)} for `{d}`": self.whole - d if index < 0 else d for d in alike}
        if not survey.moves(self.whole):
            readings["keeps the position"] = position
            follows = survey.moves(count) and not equations.is_open(count)
            if follows and position > _SMALL_OFFSET:
                readings["keeps the middle of the window in place"] = (
                    position - (count - equations.hint(count)) // 2
                )
            unclear = f"cuts a table at {index}, which may depend on a length"
        elif index < 0 and not alike and abs(size / 2 + index) >= 1:
            readings = {"counts the position from the end": self.whole + index}
            if self._may_be_share(-index):
                readings["keeps the same share of the axis"] = self.whole - _share(self.whole, size, -index)
            unclear = f"cuts an axis of {size} at {index}, which may be fixed or a share"
        else:
            unclear = f"cuts an axis of {size} at {index}, which may be fixed, from the end, or a share"
            others = list(readings_of(survey, self.whole, position).items())
            if equations.hint(start) == size - equations.hint(end) > 0:
                kept = equations.hint(count) if equations.is_open(count) else count
                middle = (self.whole - kept) // 2
                readings["keeps the cut in the middle"] = middle if dim == start else middle + kept
                readings["keeps the border"] = others[dim != start][1]
            readings |= dict(others[::-1] if 2 * position in (size, size - 1) else others)
        chosen = 0
        if len(readings) > 1:
            chosen = survey.ledger.guess(
                "position", self._node, unclear, list(readings), self.whole, count, *alike
            )
        equations.equate(dim, list(readings.values())[chosen])

    def _may_be_share(self, count: int) -> bool:
        whole = self._equations.resolve(self.whole)
        takes_back_padding = whole - count in self._survey.lookalikes.get(self.size - count, ())
        return not takes_back_padding and may_be_share(self._survey, self._node, count, whole)

    def up_to_baked(self) -> Dim:
        """The n of `[:n]` or `[-n:]` that is the baked size: the whole axis, or an unreached limit."""
        survey, end = self._survey, self._equations.unknown(self.size)

        def settle() -> None:
            self._equations.equate(end, self.whole)
            survey.review(bound)

        def bound() -> None:
            unclear = f"takes {self.size} positions, which may be all or a limit"
            if survey.moves(self.whole):
                survey.ledger.may_extend("slice", self._node, unclear, {self.whole: self.size})

        survey.default(Stage.WHOLE_SLICES, end, settle, after=(self.whole,))
        # A constant that is cut to a length, and is exactly that long, stands for that length itself.
        survey.default(
            Stage.WHOLE_SLICES, self.whole, partial(self._equations.equate, self.whole, end), (end,)
        )
        return end


@handles("Slice")
def slice_(survey: Survey, op: Op) -> Info | None:
    node, x, equations = op.node, op.input(0), survey.equations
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
        is_whole = equations.hint(natural) == equations.hint(whole)
        if node.input(0).const is not None and not is_whole:
            equations.fix(whole)
            whole = equations.hint(whole)
        if isinstance(whole, int) and (node.input(0) in survey.roles.data or equations.hint(natural) < 2):
            dims[axis] = natural
        elif step < 0:
            dims[axis] = natural
            if not all(not isinstance(n, int) or n == -1 or abs(n) >= ENDLESS for n in (start, end)):
                survey.give_up(node, [Info(0, (whole,))])
        else:
            dims[axis] = _sliced(survey, node, index, whole, (start, end), step)
    return x.with_shape(*dims)


def _sliced(survey: Survey, node: Node, index: int, whole: Dim, given: tuple[Dim, Dim], step: int) -> Dim:
    axis, hint = _Axis(survey, node, whole), survey.equations.hint
    start, end = given
    if not isinstance(start, int):
        first = _from_start(survey, whole, start)
    elif -start == axis.size > 1 and not isinstance(whole, int):
        first = whole - axis.up_to_baked()
    else:
        first = axis.position(start, max(step - 1, 1))
    if not isinstance(end, int):
        last = _from_start(survey, whole, end)
    elif end == axis.size > 1 and start == 0 and not isinstance(whole, int):
        last = axis.up_to_baked()
    elif axis.size < end < ENDLESS:
        last = survey.facts.min(end, axis.position(end))
    else:
        last = axis.position(end)
    axis.span = first, last

    def check() -> None:
        resolve = survey.equations.resolve
        written: dict[str, Dim] = {}
        for name, literal, dim in ("starts", start, first), ("ends", end, last):
            if not isinstance(literal, int) or literal > axis.size or literal < -axis.size:
                continue
            if resolve(dim - (whole if literal < 0 else 0)) != literal:
                written[name] = resolve(dim)
        if axis.size // step <= _FEW_SAMPLES:
            doubt_share(survey, node, step, whole, "steps by")
        for name, dim in written.items():
            if not isinstance(resolve(dim - whole), int):
                survey.ledger.guard(node, at_most(0, dim) if name == "starts" else at_most(dim, whole))
            survey.edits[node].append(partial(_set_position, node, name, index, dim, resolve(whole)))

    survey.review(check)
    return (last - first + step - 1) // step if hint(last) >= hint(first) else 0


def _from_start(survey: Survey, whole: Dim, index: Dim) -> Dim:
    size = survey.equations.hint(whole)
    position = index + whole if survey.equations.hint(index) < 0 else index
    return whole if survey.equations.hint(position) > size else position


def _set_position(node: Node, name: str, index: int, position: Dim, whole: Dim, build: Builder) -> None:
    gap = position - whole
    from_end = gap if isinstance(gap, int) and gap < 0 and not isinstance(whole, int) else None
    set_entries(build, node, name, {index: from_end or build.position(position, whole)})


@handles("Split")
def split(survey: Survey, op: Op) -> list[Info] | None:
    node, x, equations = op.node, op.input(0), survey.equations
    axis = op.axis(x.rank)
    whole, sizes = x.dims[axis], op.sizes("split")
    if isinstance(whole, int) or not all(isinstance(size, int) for size in sizes):
        return None
    if not sizes:
        if equations.hint(whole) == op.output_count:  # one part for each position
            equations.frozen.append((whole, node))
        return None
    line = _Axis(survey, node, whole)
    inner = list(accumulate(op.ints("split")))[:-1]
    edges = [
        0,
        *[line.end - 1 if 1 < edge == line.size - 1 else line.position(edge) for edge in inner],
        line.end,
    ]
    parts = [end - start for start, end in pairwise(edges)]
    survey.set_later(node, "split", dict(enumerate(parts)))
    return [x.with_shape(*x.dims[:axis], part, *x.dims[axis + 1 :]) for part in parts]
