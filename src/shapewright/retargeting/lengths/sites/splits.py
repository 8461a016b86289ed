"""An axis that a Reshape splits in two: into a count and a window, either of which may be the fixed one."""

from __future__ import annotations

from math import isqrt

from ....dims import Dim, at_most, equal, multiple
from ....ops import Op
from ..choices import Candidate, Site
from ..solver import SizeSolver, Stage, handles
from ..windows import cuts_windows


@handles("Softmax")
def softmax(solver: SizeSolver, op: Op) -> None:
    """Doubts an attention over a whole map that is as large as the windows of the earlier levels."""
    queries, tokens = (1, 1, *op.input(0).dims)[-2:]

    def check() -> None:
        size, sides = solver.baked_value(tokens), solver.equations.factors(tokens)
        window = isqrt(size)
        # Where a map of one window is still cut, the exporter has dropped no such cut.
        counts = solver.window_counts.get(window, ())
        is_window = window**2 == size and len(counts) > 1 and 1 not in counts
        # Nor where the tokens are the windows themselves, as in MobileViT.
        is_window = is_window and any(solver.equations.whole_of(side, window) is None for side in sides)
        if is_window and solver.varies(tokens) and solver.resolve(queries) == solver.resolve(tokens):
            unclear = f"attends over {size} positions, which may be the whole map or one window"
            whole = Candidate("whole", "attends over the whole map")
            agree = [equal(side, solver.baked_value(side)) for side in sides]
            solver.ask(Site(op.node, "window"), "window", unclear, [whole], tokens, agree=agree)

    solver.review(check)


class AxisSplit:
    def __init__(self, solver: SizeSolver, site: Site, lead: Dim, whole: Dim, outer: Dim, inner: Dim) -> None:
        """The Reshape's target holds `lead * outer` at `site`."""
        self._solver, self._site, self._lead = solver, site, lead
        self._whole, self._outer, self._inner = whole, outer, inner
        self._count, self._window = solver.baked_value(outer), solver.baked_value(inner)
        self._cuts_windows, self._is_asked = cuts_windows(site.node), False
        if self._cuts_windows:
            solver.window_counts[self._window].add(self._count)
        solver.default(Stage.SPLITS, inner, self._settle, after=(whole,))
        solver.review(self._review)

    def _ask(self) -> str:
        solver, count, window, self._is_asked = self._solver, self._count, self._window, True
        options = [Candidate("inner", f"keeps the {window} fixed", self._lead * (self._whole // window))]
        is_open = solver.equations.is_open(self._inner)
        if is_open:
            options.append(Candidate("outer", f"keeps the {count} fixed", self._lead * count))
        # The same window cuts other levels of a pyramid, or a table fixes it where they have another.
        counts = solver.window_counts
        is_window = self._cuts_windows and (len(counts[window]) > 1 or (not is_open and len(counts) > 1))
        # But where those shift their windows, a map of one window has lost its shift.
        is_whole = count > 1 or not solver.windows.shifts
        unclear = f"splits an axis into {count} by {window}, of which either may be fixed"
        agree = [equal(self._whole, window)] if count == 1 else []
        fields = {"idiom": is_window and is_whole, "agree": agree, "assumable": is_whole}
        return solver.ask(self._site, "split", unclear, options, self._whole, **fields).rule

    def _settle(self) -> None:
        is_outer = self._solver.varies(self._whole) and self._ask() == "outer"
        self._solver.equations.fix(self._outer if is_outer else self._inner)

    def _review(self) -> None:
        solver = self._solver
        for part in map(solver.resolve, (self._outer, self._inner)):
            if isinstance(part, int):  # a Reshape checks only the product of all its axes
                solver.decisions.guard(self._site.node, multiple(self._whole, part))
        if self._count == 1 and not self._is_asked and solver.varies(self._outer):
            self._ask()
        if self._cuts_windows:
            self._bound_windows()

    def _bound_windows(self) -> None:
        """Keeps a map on its baked side of the usual window, which some models shrink to fit."""
        solver, node = self._solver, self._site.node
        usual = max((size for size, counts in solver.window_counts.items() if counts - {1}), default=0)
        shrinks = any(size < usual and counts == {1} for size, counts in solver.window_counts.items())
        is_sure = solver.policy.exports or (solver.decisions.may_assume(node) and not shrinks)
        if solver.varies(self._inner) and self._count == 1 and self._window <= usual:
            solver.decisions.guard(node, at_most(self._inner, usual))
        elif solver.windows.shifts and self._count > 1 and not is_sure:
            solver.decisions.guard(node, at_most(2, self._outer))
