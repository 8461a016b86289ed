"""The evidence of other exports: it answers the solver's questions, and checks all that it did not ask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dims import Expr, equal, product, symbol
from ...errors import Mismatch, Refusal
from ...graph import Array, Node, Tensor, Value, dtypes, upstream
from ...inference import Inference
from ...ops import MAX_DATA, attribute_holds, has_trait, input_holds
from ..decisions import Decision, Unclear
from ..evidence import Contradicted, spelled
from ..probing import Probe
from .choices import Candidate, Choice, Question, Site
from .exports_aligned import AlignedExports, Export, Points, setting_name
from .fit import Formula, Sizes, parting_sizes, value_at

if TYPE_CHECKING:
    from .solver import SizeSolver

_MOST_GUARDS = 8
_MOST_ENTRIES = 8
"""A constant in which more entries differ is a table or a weight, and no list of formulas."""
_EXPORT_AGAIN = "export the model again at the size you need"


class OtherExports:
    """Static exports of the model at other lengths."""

    def __init__(self, exports: Sequence[Export]) -> None:
        self._exports = exports
        self._last: AlignedExports | None = None
        self._tables: list[tuple[Node, int, Points]] = []
        self._asked: set[Site | Node] = set()
        """The sites that were judged, and the nodes whose candidates only a run can judge."""

    def _aligned(self, solver: SizeSolver) -> AlignedExports:
        if self._last is None or self._last.solver is not solver:
            self._last, self._asked = AlignedExports(solver, self._exports), set()
        return self._last

    def differs(self, solver: SizeSolver, site: Site) -> bool:
        """Returns whether another export holds another value at `site`."""
        points = self._aligned(solver).points(site)
        return any(not np.array_equal(value, points[0][1]) for _, value in points)

    def tables(self, solver: SizeSolver, node: Node, slot: int) -> Points:
        """Returns a constant operand as each other export has it, with that export's lengths."""
        return self._aligned(solver).operands(node, slot)[1:]

    def choose(self, solver: SizeSolver, question: Question) -> Choice | None:
        """Returns the candidate or the fit that every export bears out, or narrows the candidates."""
        aligned, site = self._aligned(solver), question.site
        points = aligned.points(site)
        if len(question.candidates) > 1 and all(own.formula is None for own in question.candidates):
            self._asked.add(site.node)
        if len(points) < 2:
            return None
        # A candidate that does not give the model's own value cannot be judged by the others'.
        judged = [own for own in question.candidates if aligned.gives(own.formula, points[:1])]
        left = [own for own in question.candidates if own not in judged or aligned.gives(own.formula, points)]
        if judged:
            self._asked.add(site)
        is_table = isinstance(points[0][1], np.ndarray)
        if any(own not in judged for own in left) or (is_table and len(left) > 1):
            return Choice(left[0], tuple(left[1:]), "none")
        # A formula that both the structure and differing values back has no rivals among the fits.
        is_backed = left and (question.idiom or question.agree) and self.differs(solver, site)
        if not is_table and not is_backed and (left or question.any_formula):
            left += _candidates(aligned.fits(site.node, points, question.dims), points)
        if not left:
            raise _no_formula(site.node, points)
        return _unrivalled(solver, question, left, points) if left[1:] else Choice(left[0], (), "exports")

    def review(self, solver: SizeSolver) -> None:
        """Fits each literal that differs though nobody asked about it, and compares the solved shapes."""
        aligned, data = self._aligned(solver), solver.roles.data
        rebuilt = {(use.node, use.slot): None for use in solver.constants if solver.varies(*use.dims)}
        self._tables = [(node, slot, aligned.operands(node, slot)) for node, slot in rebuilt]
        for node in solver.baked.model.graph.walk():
            if not any(value in solver.infos or value in data for value in (*node.inputs, *node.outputs)):
                continue
            for slot, value in enumerate(node.inputs):
                if value is None or value in data or (node, slot) in rebuilt:
                    continue
                count = product(value.info.shape or ())
                if isinstance(count, int) and count <= MAX_DATA:
                    self._fit_operand(aligned, node, slot)
                elif value.const is not None and node not in solver.edits:
                    _compare_weight(aligned, node, slot, value.const)
            for name in node.attrs:
                self._fit_operand(aligned, node, name)
            _compare_shapes(aligned, node)

    def compare_tables(self, result: Inference, baked: Sizes) -> None:
        """Compares each table that the last result computes with each export's. A run may read few rows."""
        probes: dict[object, Probe] = {}
        for node, slot, points in self._tables:
            value = node.optional_input(slot)
            for sizes, expected in points:
                probe = probes.setdefault(spelled(sizes), Probe(result, {**baked, **sizes}))
                found = None if value is None or expected.dtype.kind != "f" else probe.array(value)
                if found is not None and found.size == expected.size and not _is_close(found, expected, 1e-3):
                    raise Mismatch(
                        f"the table of {node} differs from that of the export at {spelled(sizes)}",
                        node=str(node),
                        hint=_EXPORT_AGAIN,
                    )

    def _fit_operand(self, aligned: AlignedExports, node: Node, operand: int | str) -> None:
        solver, name = aligned.solver, setting_name(node, operand)
        holds = input_holds(node, operand) if isinstance(operand, int) else attribute_holds(node, operand)
        is_size = holds in ("size", "position")
        if (
            node in self._asked
            or holds == "like"
            or (is_size and (node in solver.edits or has_trait(node, "regroups")))
        ):
            return  # sizes that the solver has are checked by the shapes that they give
        arrays = [array for _, array in aligned.operands(node, operand)]
        if len(arrays) < 2 or arrays[0].dtype.kind not in "iuf" or len({a.shape for a in arrays}) > 1:
            return
        tolerance = 4 * aligned.tolerance if arrays[0].dtype.kind == "f" else 0
        same = np.isclose(arrays, arrays[0], tolerance, 0, equal_nan=True).all(0)
        entries: list[Any] = np.flatnonzero(~same).tolist()
        if isinstance(operand, int) and node.input(operand) in solver.infos:
            known = solver.info(node.input(operand)).data  # the file computes some of it from the lengths
            entries = [entry for entry in entries if known and isinstance(known[entry], int | float)]
        if not entries or (isinstance(operand, int) and _is_edited(solver, node.input(operand))):
            return
        if len(entries) > 1 and not is_size and all((array == array.flat[0]).all() for array in arrays):
            entries = [None]
        elif node in solver.edits and arrays[0].size > 1:
            return  # the solver replaces the operand as a whole
        elif len(entries) > _MOST_ENTRIES:
            raise _weight_differs(node, operand, "")
        for entry in entries:
            spellings = {Site(node, key, index) for key in (operand, name) for index in (entry, None)}
            solved = [solver.sites[key] for key in spellings & solver.sites.keys()]
            if spellings.isdisjoint(self._asked) and not any(_follows(solver, own) for own in solved):
                site = Site(node, name if is_size else operand, entry)
                solver.rewrite(site, _fitted(aligned, site))


def _is_edited(solver: SizeSolver, value: Value) -> bool:
    return any(source.producer in solver.edits for source in upstream([value]))


def _follows(solver: SizeSolver, formula: Any) -> bool:
    return solver.varies(formula) if isinstance(formula, Expr) else not isinstance(formula, int | float)


def _candidates(fits: Sequence[Formula], points: Points) -> list[Candidate]:
    return [
        Candidate(
            f"fit {index}", f"computes the {points[0][1]:.6g} as `{own}`", own.dim if own.is_whole else own
        )
        for index, own in enumerate(fits)
    ]


def _fitted(aligned: AlignedExports, site: Site) -> Any:
    """Returns the formula of a literal that differs between the exports, and records the decision."""
    points = aligned.points(site)
    fits = aligned.fits(site.node, points, ())
    if not fits:
        raise _no_formula(site.node, points)
    unclear = f"holds {points[0][1]:.6g}, which differs between the exports"
    dims = tuple([dim for own in fits for dim in (own.dim, own.over)])
    question = Question(site, "fit", unclear, _candidates(fits, points), dims)
    return aligned.solver.decisions.choose(question).formula


def _unrivalled(solver: SizeSolver, question: Question, left: list[Candidate], points: Points) -> Choice:
    """Takes the first candidate, and holds the result to the sizes at which the others agree with it."""
    node, (taken, *others), exported = question.site.node, left, [sizes for sizes, _ in points]
    near = {name: max(sizes[name] for sizes in exported) for name in solver.lengths}
    first, formulas = _wrapped(taken), {_wrapped(own): own for own in others}
    rivals = [formula for formula in formulas if parting_sizes([first, formula], near)]
    if not rivals:
        return Choice(taken, (), "exports")
    runs = [sizes for sizes in solver.policy.run_sizes if sizes not in exported]
    if (
        solver.decisions.may_assume(node)
        or (question.idiom and taken is question.candidates[0])
        or any(rival.at(sizes) != first.at(sizes) for rival in rivals for sizes in runs)
    ):
        return Choice(taken, tuple([formulas[rival] for rival in rivals]), "none")
    names = first.symbols.union(*[rival.symbols for rival in rivals])
    unclear = f"holds a number that may be `{first}` or `{rivals[0]}`, as far as the exports show"
    hint = f"a --reference at {spelled(parting_sizes([first, *rivals], near) or {})} tells them apart"
    # A constant equals a share at a few sizes only, but it equals a remainder again and again.
    is_narrow = not first.symbols and not has_trait(node, "pads")
    if is_narrow or len(rivals) > _MOST_GUARDS or any(rival[1:-1] != first[1:-1] for rival in rivals):
        raise Unclear(Decision("guess", "", str(node), taken.what, names, unclear, hint=hint))
    for rival in rivals:
        solver.decisions.guard(node, equal(first.dim, rival.dim))
    what = f"takes only the sizes at which `{first}` equals `{rivals[0]}`; {hint}"
    solver.decisions.note("bounded", node, what, *map(symbol, names), unclear=f"{unclear}; {hint}")
    return Choice(taken, (), "exports")


def _wrapped(candidate: Candidate) -> Formula:
    formula: Any = candidate.formula
    if isinstance(formula, float):
        return Formula(1, factor=formula)
    return Formula(formula) if isinstance(formula, int | Expr) else formula


def _compare_weight(aligned: AlignedExports, node: Node, slot: int, own: Tensor) -> None:
    """A length may have been folded into a weight. Graphs that part may fold their weights differently."""
    for export, alignment in aligned.others:
        twin = dict(enumerate(alignment.operands.get(node, ()))).get(slot)
        other = twin.const if twin and not alignment.partings else None
        if (
            other is None
            or (own.shape, own.dtype) != (other.shape, other.dtype)
            or own.digest() == other.digest()
        ):
            continue
        if own.dtype not in dtypes.FLOATS or not _is_close(own.array(), other.array(), 1e-5):
            raise _weight_differs(node, slot, f" at {spelled(export.sizes)}")


def _is_close(first: Array, second: Array, share: float) -> bool:
    """Returns whether they differ by no more than rounding, or that `share` of their usual magnitude."""
    first, second = first.astype(float).ravel(), second.astype(float).ravel()
    usual = np.median(abs(second[np.isfinite(second)])) if np.isfinite(second).any() else 0
    return bool(np.allclose(first, second, 2e-3, share * min(usual, 1) + 1e-7, equal_nan=True))


def _compare_shapes(aligned: AlignedExports, node: Node) -> None:
    """Shapes outrank fits, so an export that contradicts them is an error."""
    solver = aligned.solver
    trusted = [export.sizes for export, alignment in aligned.others if not alignment.partings]
    for value in node.outputs:
        dims = [solver.resolve(dim) for dim in solver.info(value).shape or ()]
        for sizes, shape in aligned.shapes(value)[1:]:
            for dim, size in zip(dims, shape):
                solved = value_at(dim, sizes)
                if sizes in trusted and isinstance(size, int) and solved not in (None, size):
                    why = f"gives an axis of `{dim}`, but one of {size} in the reference at {spelled(sizes)}"
                    names = frozenset(solver.lengths)
                    raise Contradicted(
                        Decision("guess", "", str(node), "", names, why), solver.decisions.made
                    )


def _weight_differs(node: Node, operand: int | str, where: str) -> Mismatch:
    name = operand if isinstance(operand, str) else node.input(operand).name
    return Mismatch(
        f'the weight "{name}" of {node} differs in the reference{where}',
        node=str(node),
        hint=f"if both are exports of one model, the weight depends on a length: {_EXPORT_AGAIN}",
    )


def _no_formula(node: Node, points: Points) -> Refusal:
    moved = {name for name, size in points[0][0].items() if any(at[name] != size for at, _ in points)}
    why = "holds a constant that differs between the exports, by no formula that they bear out"
    numbers = [f"{value:.6g} at {spelled(at)}" for at, value in points if not np.ndim(value)]
    longer = "each further --reference lets a longer formula be tried; or " if numbers else ""
    decision = Decision("guess", "", str(node), "", frozenset(moved), why, hint=longer + _EXPORT_AGAIN)
    error = Unclear(decision, guessable=False)
    error.details += numbers
    return error
