"""Literal positions on an axis, in Slice and Split."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ....dims import Dim, Expr, at_most, symbol, symbols_of
from ....graph import Info, Node
from ....ops import Op
from ....ops.slicing import ENDLESS, TO_THE_END, cut
from ..choices import Candidate, Site
from ..lookalikes import shares, sizes_as_candidates
from ..neighbours import attention_after
from ..solver import TOO_SMALL_TO_TELL, SizeSolver, Stage, handles
from ..windows import roll_of

_FEW_SAMPLES = 16
"""A step that leaves no more than this many may be meant to leave just so many."""


def anchored(solver: SizeSolver, whole: Dim, position: int) -> Dim | None:
    """Returns `position` in terms of the parts that the axis was joined or merged from, if they tell."""
    baked, pieces = solver.baked_value, solver.equations.pieces(whole)
    start: Dim = 0
    for piece in pieces:
        into = position - baked(start)
        if into == 0 or (0 < into < baked(piece) and isinstance(piece, int) and len(pieces) > 1):
            return start + into
        start += piece
    outer, *inner = solver.equations.factors(whole)
    if inner and isinstance(outer, int) and not position % (baked(whole) // outer):
        return position // (baked(whole) // outer) * solver.equations.merged(inner)
    return None


class _Place(NamedTuple):
    """One thing that a position may mean. It counts from the start."""

    rule: str
    what: str
    position: Dim


def _ask(
    solver: SizeSolver,
    site: Site,
    unclear: str,
    places: list[_Place],
    origin: Dim,
    *dims: Dim,
    idiom: bool = False,
) -> Dim:
    """Returns the position of one of `places`. The literal counts from `origin`."""
    options: dict[Dim, Candidate] = {}
    for rule, what, position in places:
        literal = solver.resolve(position - origin)
        options.setdefault(literal, Candidate(rule, what, literal))
    if len(options) == 1 and not solver.differs(site):
        return places[0].position
    return origin + solver.ask_size(site, "position", unclear, [*options.values()], *dims, idiom=idiom)


def _places(solver: SizeSolver, whole: Dim, position: int) -> list[_Place]:
    """Returns the usual meanings of a position inside an axis, the likeliest first."""
    size = solver.baked_value(whole)
    parts = next((parts for parts in (2, 3, 4, 8) if size // parts == position), None)
    share = whole // parts if parts else whole * position // size
    places = [
        _Place("start", "counts the position from the start", position),
        _Place("end", "counts the position from the end", whole - (size - position)),
        _Place("share", "keeps the position at the same share of the axis", share),
    ]
    places.insert(0, places.pop(1 if position == size - 1 else 2 if parts == 2 else 0))
    return places


def picked(solver: SizeSolver, site: Site, whole: Dim, index: int) -> Dim:
    """Returns the index that a literal one stands for, on an axis that is known to vary."""
    size = solver.baked_value(whole)
    known = index if -TOO_SMALL_TO_TELL <= index <= 0 else anchored(solver, whole, index % size)
    if known is None:
        places = sorted(_places(solver, whole, index % size), key=lambda own: index < 0 and own.rule != "end")
        unclear = f"picks position {index} of {size}, which may be fixed, from the end, or a share"
        known = _ask(solver, site, unclear, places, whole if index < 0 else 0, whole)
    gap = solver.resolve(known - whole)
    return gap if isinstance(gap, int) else known


def rolled(solver: SizeSolver, site: Site, whole: Dim, position: int, origin: Dim = 0) -> Dim:
    """Returns where a roll cuts its axis. One by half may be an fftshift, and one by a quarter a turn."""
    size, node = solver.baked_value(whole), site.node
    if not solver.varies(whole):
        return position
    shift = min(position, size - position)

    def cut_for(by: Dim) -> Dim:
        return by if shift == position else whole - by

    places = [_Place("keep", "keeps the roll", cut_for(shift))]
    if abs(2 * position - size) <= 1:
        halves = {"up": (whole + 1) // 2, "down": whole // 2}
        fitting = [(way, dim) for way, dim in halves.items() if solver.baked_value(dim) == position]
        places[:0] = [_Place(way, f"rolls by half, rounded {way}", dim) for way, dim in fitting]
    elif roll_of(node) in solver.windows.shifts:
        if solver.decisions.may_assume(node):  # a map of one window is not shifted
            return cut_for(shift * solver.facts.min(solver.facts.max(whole - 2 * shift - 1, 0), 1))
    elif size in (3 * shift, 4 * shift) and shares(solver, node, shift, whole):
        places.append(
            _Place("share", "rolls by the same share of the axis", cut_for(whole // (size // shift)))
        )
    unclear = f"rolls an axis of {size} at {position}, which may be fixed or a share of it"
    return _ask(solver, site, unclear, places, origin, whole)


class _Axis:
    """Turns the literal positions that one node has on one axis into dims."""

    def __init__(self, solver: SizeSolver, node: Node, whole: Dim) -> None:
        self._solver, self._node, self._equations = solver, node, solver.equations
        self.whole, self.size = whole, solver.baked_value(whole)
        self.end: Dim = sum(solver.equations.pieces(whole))
        self.span: tuple[Dim, Dim] = (0, whole)

    def position(self, site: Site, literal: int, origin: Dim, near: int = 1) -> Dim:
        """Returns the position `literal` after `origin`. Within `near` of an end, it is meant as written."""
        solver, whole, size = self._solver, self.whole, self.size
        position = min(max(solver.baked_value(origin) + literal, 0), size)
        if position == size:
            return self.end
        if (join := roll_of(self._node)) and position:
            if join not in solver.rolls:
                dim = solver.rolls[join] = self._equations.unknown(position)
                place = partial(rolled, solver, site, whole, position, origin)
                solver.default(Stage.POSITIONS, dim, lambda: self._equations.equate(dim, place()), (whole,))
            return solver.rolls[join]
        if not solver.differs(site):
            if 0 <= literal == position <= near:
                return position
            if size - position <= near and (literal < 0 or site.operand == "split"):
                return self.end - (size - position)
        if position and (known := anchored(solver, whole, position)) is not None:
            return known
        unknown = self._equations.unknown(size - position if literal < 0 else position)
        result = whole - unknown if literal < 0 else unknown
        settle = partial(self._settle, site, literal, origin, result)
        solver.default(Stage.POSITIONS, unknown, settle, after=(whole, origin))
        return result

    def _settle(self, site: Site, literal: int, origin: Dim, dim: Dim) -> None:
        solver, whole, size = self._solver, self.whole, self.size
        position, (start, end) = solver.baked_value(dim), self.span
        kept = solver.baked_value(end - start) if self._equations.is_open(end - start) else end - start
        middle = (whole - kept) // 2 + (0 if dim == start else kept)
        is_centred = 0 < solver.baked_value(start) == (size - solver.baked_value(kept)) // 2
        centred = [_Place("middle", "keeps the cut in the middle", middle)] if is_centred else []
        # Small offsets often equal the size of some inner map, so only a sum of lengths counts.
        alike = [
            d for d in solver.lookalikes.get(abs(literal), [])[:1] if _is_sum(d) or d == solver.resolve(whole)
        ]
        sign, is_idiom = 1 if literal > 0 else -1, False
        places = [_Place("length", f"takes the {abs(literal)} for `{d}`", origin + sign * d) for d in alike]
        unclear = f"cuts an axis of {size} at {literal}, which may be fixed, from the end, or a share"
        if (unpadded := self._unpadded(position)) is not None:
            places = [_Place("crop", "crops the padding off", unpadded), *_places(solver, whole, position)]
            is_idiom = True
        elif not solver.varies(whole):
            unclear = f"cuts a table at {literal}, which may depend on a length"
            is_idiom = is_centred and solver.varies(kept)
            places = [*(centred if is_idiom else []), *places, _Place("keep", "keeps the position", position)]
            if solver.varies(kept) and not is_centred and position > TOO_SMALL_TO_TELL:
                grown = kept - solver.baked_value(kept)
                places.append(_Place("middle", "keeps the middle of the cut in place", position - grown // 2))
        elif literal < 0 and not alike and abs(size / 2 + literal) >= 1:
            places = [_Place("end", "counts the position from the end", whole + literal)]
            if solver.resolve(whole + literal) not in solver.lookalikes.get(position, ()):  # it undoes a pad
                for index, share in enumerate(shares(solver, self._node, -literal, whole)):
                    places.append(_Place(f"share {index}", f"cuts `{share}` from the end", whole - share))
        else:
            places += [*centred, *_places(solver, whole, position)]
        dims = [d for d in (whole, kept, *alike) if solver.varies(d)] or [*map(symbol, solver.lengths)]
        self._equations.equate(dim, _ask(solver, site, unclear, places, origin, *dims, idiom=is_idiom))

    def _unpadded(self, position: int) -> Dim | None:
        """Returns `position` as the size that the axis had before it was padded, if it is that."""
        solver, whole = self._solver, self._solver.resolve(self.whole)
        for padded, original in solver.padded.items():
            times = self.size // solver.baked_value(padded)
            fits = solver.resolve(times * padded) == whole != solver.resolve(times * original)
            if fits and times * solver.baked_value(original) == position:
                return times * original
        return None

    def up_to_baked(self) -> Dim:
        """Returns the n of `[:n]` or `[-n:]` that is the baked size: all, or a limit that is not reached."""
        solver, end = self._solver, self._equations.unknown(self.size)

        def settle() -> None:
            unpadded = self._unpadded(self.size)
            self._equations.equate(end, self.whole if unpadded is None else unpadded)
            if unpadded is None:
                solver.review(bound)

        def tie_constant() -> None:
            """Has a constant that is cut to a length, and is exactly that long, stand for that length."""
            padded = symbols_of(*map(solver.resolve, solver.padded))
            if padded.isdisjoint(symbols_of(solver.resolve(self.whole))):
                self._equations.equate(self.whole, end)

        def bound() -> None:
            unclear = f"takes {self.size} positions, which may be all or a limit"
            if solver.varies(self.whole):
                solver.decisions.may_extend("slice", self._node, unclear, {self.whole: self.size})

        solver.default(Stage.WHOLE_SLICES, end, settle, after=(self.whole,))
        solver.default(Stage.WHOLE_SLICES, self.whole, tie_constant, after=(end,))
        return end


def _is_sum(dim: Dim) -> bool:
    return isinstance(dim, Expr) and all(len(atoms) == 1 and not atoms[0].args for atoms, _ in dim.terms)


@handles("Slice", source=True)
def slice_(solver: SizeSolver, op: Op) -> Info | None:
    node, x, baked = op.node, op.input(0), solver.baked_value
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
        dims[axis] = cut(op.facts, whole, start, end, step).count
        if node.input(0).const is not None and baked(dims[axis]) != baked(whole):
            solver.equations.fix(whole)
            whole = baked(whole)
        if isinstance(whole, int) and (node.input(0) in solver.roles.data or baked(dims[axis]) < 2):
            continue
        if step > 0:
            dims[axis] = _sliced(solver, node, index, whole, start, end, step)
        elif any(isinstance(n, int) and n != -1 and abs(n) < ENDLESS for n in (start, end)):
            solver.give_up(node, whole)
    return x.with_shape(*dims)


def _sliced(solver: SizeSolver, node: Node, index: int, whole: Dim, start: Dim, end: Dim, step: int) -> Dim:
    axis, baked = _Axis(solver, node, whole), solver.baked_value
    sites = Site(node, "starts", index), Site(node, "ends", index)
    may_be_limit = axis.size > 1 and not isinstance(whole, int)

    def position(site: Site, given: Dim, near: int = 1) -> Dim:
        origin = whole if baked(given) < 0 else 0
        if isinstance(given, int):
            return axis.position(site, given, origin, near)
        return whole if baked(origin + given) > axis.size else origin + given

    first = (
        whole - axis.up_to_baked()
        if may_be_limit and start == -axis.size
        else position(sites[0], start, max(step - 1, 1))
    )
    last = axis.up_to_baked() if may_be_limit and (start, end) == (0, axis.size) else position(sites[1], end)
    if isinstance(end, int) and axis.size < end < ENDLESS:
        last = solver.facts.min(end, last)
    axis.span = first, last
    if (start, baked(last), step) == (0, axis.size - 1, 1):
        tie_mask(solver, node, whole, last + 1)  # transformers makes a mask one key too wide

    def check() -> None:
        for site, literal, dim in zip(sites, (start, end), axis.span):
            if isinstance(literal, int) and abs(literal) <= axis.size:
                _write_position(solver, site, literal, dim, whole)
        if axis.size // step <= _FEW_SAMPLES and (fractions := shares(solver, node, step, whole)):
            unclear = f"steps by {step} on an axis of {axis.size}, which may be fixed or a share"
            candidates = sizes_as_candidates([step, *fractions], "steps by")
            if solver.ask_size(Site(node, "steps", index), "step", unclear, candidates, whole) != step:
                raise solver.decisions.refusal(node, "has a step that follows the length", whole)

    solver.review(check)
    return (last - first + step - 1) // step if baked(last) >= baked(first) else 0


def tie_mask(solver: SizeSolver, node: Node, axis: Dim, size: Dim) -> None:
    """Takes an open `axis` for `size`, if `node` cuts a constant mask down to the keys of an attention."""
    if node.input(0) not in solver.roles.data and any(map(attention_after, node.output.uses)):
        solver.default(Stage.POSITIONS, axis, partial(solver.equations.equate, axis, size), after=(size,))


def _write_position(solver: SizeSolver, site: Site, literal: int, position: Dim, whole: Dim) -> None:
    position, gap = solver.resolve(position), solver.resolve(position - whole)
    if literal == (gap if literal < 0 else position):
        return
    if isinstance(gap, int):
        solver.rewrite(site, gap or TO_THE_END)
        return
    solver.decisions.guard(
        site.node, at_most(0, position) if site.operand == "starts" else at_most(position, whole)
    )
    solver.rewrite(site, position)


@handles("Split")
def split(solver: SizeSolver, op: Op) -> list[Info] | None:
    node, x = op.node, op.input(0)
    axis = op.axis(x.rank)
    whole, sizes = x.dims[axis], op.sizes("split")
    if isinstance(whole, int) or not all(isinstance(size, int) for size in sizes):
        return None
    if not sizes:
        if solver.baked_value(whole) == op.output_count:  # one part for each position
            solver.equations.frozen.append((whole, node))
        return None
    line, edges = _Axis(solver, node, whole), list[Dim]([0])
    for index, size in enumerate(op.ints("split")):
        edges.append(line.position(Site(node, "split", index), size, edges[-1]))
    parts = [end - start for start, end in pairwise(edges)]
    for index, part in enumerate(parts):
        solver.declare(Site(node, "split", index), part)
    return [x.with_shape(*x.dims[:axis], part, *x.dims[axis + 1 :]) for part in parts]
