"""Dims, shapes and conditions as tables of plain data, which the page's evaluator walks."""

from __future__ import annotations

from collections.abc import Iterable

from ..dims import Atom, Condition, Dim, Shape
from ..dims.expr import Monomial, all_terms


class Trees:
    """Each method returns an index into its table. Numbers are text, since JSON's lose digits."""

    def __init__(self) -> None:
        self.atoms: list[object] = []
        self.dims: list[object] = []
        self.shapes: list[object] = []
        self._atoms: dict[Atom, int] = {}
        self._dims: dict[Dim, int] = {}
        self._shapes: dict[Shape | None, int] = {}

    def terms(self, terms: Iterable[tuple[Monomial, int]]) -> list[object]:
        """A sum of products, each as its coefficient and its atoms."""
        return [[str(weight), *map(self._atom, atoms)] for atoms, weight in terms]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._atoms:
            self.atoms.append([atom.kind, *map(self.dim, atom.args)] if atom.args else [atom.kind, atom.name])
            self._atoms[atom] = len(self.atoms) - 1
        return self._atoms[atom]

    def dim(self, dim: Dim) -> int:
        if dim not in self._dims:
            names = [] if isinstance(dim, int) else sorted(dim.symbols)
            self.dims.append({"text": str(dim), "names": names, "terms": self.terms(all_terms(dim))})
            self._dims[dim] = len(self.dims) - 1
        return self._dims[dim]

    def shape(self, shape: Shape | None) -> int:
        if shape not in self._shapes:
            self._shapes[shape] = len(self.shapes)
            self.shapes.append(shape and list(map(self.dim, shape)))
        return self._shapes[shape]

    def condition(self, condition: Condition) -> dict[str, object]:
        options = [[self.dim(left), sign, self.dim(right)] for left, sign, right in condition.options]
        return {"text": str(condition), "names": sorted(condition.symbols), "options": options}
