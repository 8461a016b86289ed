"""Reads a literal or a shape of a model in its other exports, and fits formulas to what it finds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...dims import Dim, Expr, symbol, symbols_of
from ...graph import Array, Node, Tensor, Value, dtypes
from ...ops import PARAMS, has_trait
from ..probing import Probe
from .align import Alignment
from .choices import Site
from .fit import FLOAT_TOLERANCE, Formula, Sizes, fit, value_at

if TYPE_CHECKING:
    from .solver import SizeSolver

_HALF_TOLERANCE = 4e-3
_MOST_DIMS = 32

Points = list[tuple[Sizes, Any]]
"""What each export holds at one place, with that export's lengths. The model's own comes first."""


class Export(NamedTuple):
    sizes: Sizes
    probe: Probe


class AlignedExports:
    def __init__(self, solver: SizeSolver, exports: Sequence[Export]) -> None:
        self.solver, graph = solver, solver.baked.model.graph
        self.others = [(export, Alignment(graph, export.probe.inference.model.graph)) for export in exports]
        types = {node.output.info.dtype for node in graph.nodes}
        self.tolerance = _HALF_TOLERANCE if types & {dtypes.FLOAT16, dtypes.BFLOAT16} else FLOAT_TOLERANCE
        self._fits: dict[object, list[Formula]] = {}

    def operands(self, node: Node, operand: int | str) -> Points:
        """Returns an operand or a setting as an array, from each export in which no data reaches it."""
        own = _read(self.solver.probe, node, node.inputs, operand)
        if own is None:
            return []
        found: Points = [(self.solver.lengths, own)]
        for (sizes, probe), alignment in self.others:
            if node in alignment.nodes:
                found.append((sizes, _read(probe, alignment.nodes[node], alignment.operands[node], operand)))
            elif node in alignment.idle and has_trait(node, "pads") and setting_name(node, operand) == "pads":
                found.append((sizes, np.zeros_like(own)))
        return [(sizes, array) for sizes, array in found if array is not None]

    def shapes(self, value: Value) -> Points:
        found = [(self.solver.lengths, value.info.shape)]
        found += [(e.sizes, a.values[value].info.shape) for e, a in self.others if value in a.values]
        rank = len(value.info.shape or ())
        return [(at, shape) for at, shape in found if shape and len(shape) == rank]

    def points(self, site: Site) -> Points:
        """Returns the number at a site, or the array if the site is a whole operand of unequal entries."""
        node, operand, entry = site
        is_target = setting_name(node, operand) in ("shape", "sizes") and "axes" not in node.attrs
        if entry is not None and is_target and has_trait(node, "regroups", "resamples"):
            # The result tells more than the target, which may hold -1 or be left out with its node.
            found = [(sizes, shape[entry]) for sizes, shape in self.shapes(node.output)]
            return found if all(isinstance(size, int) for _, size in found) else []
        arrays = self.operands(node, operand)
        if entry is None and not all(array.size and (array == array.flat[0]).all() for _, array in arrays):
            return arrays
        return [(sizes, array.item(entry or 0)) for sizes, array in arrays if array.size > (entry or 0)]

    def gives(self, formula: Any, points: Points) -> bool:
        """Returns whether a formula has the value of each point at its sizes."""
        for sizes, value in points:
            found = value_at(formula, sizes)
            if found is None or np.shape(found) != np.shape(value):
                return False
            relative = 0 if isinstance(value, int) else 4 * self.tolerance
            if not np.allclose(found, value, relative, 1e-5 if np.ndim(value) else 0):
                return False
        return True

    def fits(self, node: Node, points: Points, dims: Sequence[Dim]) -> list[Formula]:
        """Returns the simplest formulas for `points`: of `dims`, unless other dims give simpler ones."""
        solver, pads = self.solver, has_trait(node, "pads")
        shapes = [solver.info(x).shape or () for x in (*node.inputs, node.output) if x is not None]
        near = self._closed(dim for shape in shapes for dim in shape)
        asked = self._closed(dims) or near
        if len({value for _, value in points}) == 1:
            # These are the rivals of a constant. Some share of any length is 0, 1 or 2.
            is_telling = abs(points[0][1]) not in (0, 1, 2) or (pads and points[0][1])
            return self._checked_fits(points, asked, pads) if is_telling else []
        inner = self._closed(dim for info in set(solver.infos.values()) for dim in info.shape or ())
        inner.sort(key=lambda dim: (len(str(dim)), str(dim)))
        every = self._closed([*asked, *near, *map(symbol, solver.lengths), *inner[:_MOST_DIMS]])
        related = [dim for dim in every if symbols_of(dim) <= symbols_of(*asked)]
        remainders = has_trait(node, "pads", "cuts")
        found = [self._checked_fits(points, tier, remainders) for tier in (asked, related)]
        simplest = min(filter(None, found), key=lambda fits: fits[0].cost, default=None)
        return simplest or self._checked_fits(points, every, remainders)

    def _closed(self, dims: Iterable[Dim]) -> list[Dim]:
        """Returns those of `dims` that are solved, and follow the lengths."""
        resolved, names = dict.fromkeys(map(self.solver.resolve, dims)), self.solver.lengths.keys()
        return [dim for dim in resolved if isinstance(dim, Expr) and dim.symbols <= names]

    def _checked_fits(self, points: Points, dims: list[Dim], remainders: bool) -> list[Formula]:
        """Of three exports or more, each in turn is kept back from the fit, and must then bear it out."""
        key = (*[(*sizes.values(), value) for sizes, value in points], *dims, remainders)
        if key not in self._fits:
            subsets = [points[:index] + points[index + 1 :] for index in range(len(points))]
            found: dict[object, Formula] = {}  # without the floats, which differ in their last bits
            for subset in subsets if len(points) > 2 else [points]:
                sizes, values = zip(*subset)
                fits = fit(values, sizes, dims, remainders=remainders, tolerance=self.tolerance)
                found |= {formula[:4]: formula for formula in fits if self.gives(formula, points)}
            least = min((formula.cost for formula in found.values()), default=0)
            self._fits[key] = [formula for formula in found.values() if formula.cost == least]
        return self._fits[key]


def setting_name(node: Node, operand: int | str) -> int | str:
    """Returns the name of the setting in an input's slot, or else `operand`."""
    return next((name for name, param in PARAMS.get(node.op, {}).items() if param.index == operand), operand)


def _read(probe: Probe, node: Node, inputs: Sequence[Value | None], operand: int | str) -> Array | None:
    name = setting_name(node, operand)
    if isinstance(name, int):
        slot = name
    elif name in node.attrs:
        given = node.attrs[name]
        return given.array() if isinstance(given, Tensor) else np.array(given)
    elif name in PARAMS.get(node.op, {}):
        slot = PARAMS[node.op][name].index
    else:
        return None
    value = inputs[slot] if slot < len(inputs) else None
    return None if value is None else probe.array(value)
