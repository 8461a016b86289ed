"""Pads, and the padding of convolutions, which may have been worked out from the baked size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from ....builder import Builder
from ....dims import Dim, Relation, at_most, equal, evaluate, product
from ....graph import Info, Node, Unknown, Value, downstream
from ....ops import Op, has_trait
from ....ops.slicing import cuts
from ....ops.windows import CONVOLUTIONS, Window, is_channels_last, windows
from ..choices import Candidate, Site
from ..lookalikes import shares
from ..solver import SizeSolver, Stage, handles

_BLOCK = 8
"""Inputs are commonly padded to a multiple of this."""


class _Amounts(NamedTuple):
    """One way to pad an axis."""

    rule: str
    what: str
    before: Dim
    after: Dim


def spatial(op: Op) -> tuple[Dim, ...]:
    dims = op.input(0).dims
    return dims[1:-1] if is_channels_last(op) else dims[2:]


def whole_windows(solver: SizeSolver, size: Dim, new: Dim) -> int | None:
    """Returns the window that the axis `new` is cut into, if it is `size` rounded up to whole ones."""
    _, *inner = solver.equations.factors(new)
    window = solver.baked_value(product(inner))
    if not inner or solver.varies(*inner) or not 0 <= solver.baked_value(new - size) < window:
        return None
    solver.equations.fix(product(inner))
    return window


def _same(solver: SizeSolver, size: Dim, window: Window, before: int, after: int) -> _Amounts | None:
    """Returns TensorFlow's "same" padding, if that gives `before` and `after` at the baked size."""
    reach = solver.baked_value(window.reach)
    total = reach - window.stride + -size % window.stride
    same = _Amounts("same", 'pads as "same" does', total // 2, total - total // 2)
    fits = (solver.baked_value(same.before), solver.baked_value(same.after)) == (before, after)
    return same if fits and reach >= window.stride > 1 else None


def _baked_remainder(solver: SizeSolver, size: Dim, stride: int) -> list[Relation]:
    return [equal(size % stride, solver.baked_value(size) % stride)]


def _computes_pads(solver: SizeSolver) -> bool:
    """Returns whether the file still works out the padding of some convolution from its map's size."""
    graph = solver.baked.model.graph
    sources = [node.input(0).producer for node in graph.nodes if node.op in CONVOLUTIONS]
    amounts = [source.optional_input(1) for source in sources if source and source.op == "Pad"]
    return bool(amounts) and not downstream(graph, solver.inputs).isdisjoint(amounts)


def _is_ported(solver: SizeSolver) -> bool:
    """Returns whether the first convolution has uneven padding, as that of a model from TensorFlow does."""
    first = next((node for node in solver.baked.model.graph.nodes if node.op in CONVOLUTIONS), None)
    source = first and first.input(0).producer
    pads = first.attrs.get("pads", ()) if first else ()
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :] or (source is not None and source.op == "Pad")


def _may_be_same(solver: SizeSolver, op: Op) -> bool:
    """Returns whether a window's even padding may be "same" padding that happened to come out even."""
    if solver.is_from("tf2onnx"):
        return op.has("pads")  # it writes none at all for "valid"
    source = op.node.input(0).producer
    if op.attr("auto_pad") == "VALID" or (source and source.op == "Pad"):
        return False
    # Where maps are padded to whole windows, an idle pad before a downsampling may have been dropped.
    if solver.windows.pads_maps and op.input(0).dims[1] != op.outputs[0].dims[1]:
        return all(window.kernel == window.stride for window in windows(op))
    return any(user.attrs.get("perm") == (0, 3, 1, 2) for x in solver.inputs for user in x.uses)


@handles(*CONVOLUTIONS)
def convolution(solver: SizeSolver, op: Op) -> Sequence[Info] | None:
    """Has a strided window work out its own padding, where the file spells "same" padding out."""
    node, sizes, axes = op.node, spatial(op), windows(op)
    doubted, can_be_same = [], True
    for index, (size, window) in enumerate(zip(sizes, axes)):
        same = _same(solver, size, window, window.before, window.after) if window.stride > 1 else None
        can_be_same &= window.dilation == 1 and (same is not None or _is_half(solver, window))
        if window.stride > 1 and not window.same and not isinstance(size, int):
            sites = Site(node, "pads", index), Site(node, "pads", index + len(axes))
            if (
                window.before != window.after
                or any(map(solver.differs, sites))
                or (same and _may_be_same(solver, op))
            ):
                doubted.append((sites, size, window))
    if not doubted:
        return None
    if not can_be_same or any(map(solver.equations.is_open, sizes)) or not solver.varies(*sizes):
        solver.review(partial(_keep_remainders, solver, node, [(size, w.stride) for _, size, w in doubted]))
        return None
    ways = [
        _Padding(solver, sites, size, w.before, w.after).for_window(w, True) for sites, size, w in doubted
    ]
    if all(way.rule != "same" for way in ways):
        return None
    solver.edits[node].append(lambda build: build.set(node, auto_pad="SAME_UPPER", pads=None))
    spread = [(size + window.stride - 1) // window.stride for size, window in zip(sizes, axes)]
    results = solver.by_rule(node, op.inputs)
    batch, *rest = results[0].dims
    shape = (batch, *spread, rest[-1]) if is_channels_last(op) else (batch, rest[0], *spread)
    return [info.with_shape(*shape) for info in results]


def _is_half(solver: SizeSolver, window: Window) -> bool:
    """Returns whether a window with no stride is padded as "same" pads it."""
    spare = solver.baked_value(window.reach) - 1
    return window.stride == 1 and (window.before, window.after) == (spare // 2, spare - spare // 2)


def _keep_remainders(solver: SizeSolver, node: Node, axes: list[tuple[Dim, int]]) -> None:
    for size, stride in axes:
        if solver.varies(size):
            solver.decisions.guard(node, *_baked_remainder(solver, size, stride))
            solver.decisions.note("bounded", node, "has padding that suits only the baked remainder", size)


@handles("ConvTranspose")
def conv_transpose(solver: SizeSolver, op: Op) -> Info | None:
    """Turns an output shape that is the input's times the stride into the padding that it stands for."""
    if not op.has("output_shape"):
        return None
    sizes, axes, baked = spatial(op), windows(op), solver.baked_value
    spread = [size * window.stride for size, window in zip(sizes, axes)]
    if tuple(map(baked, spread)) != op.ints("output_shape")[-len(axes) :]:
        raise Unknown
    spare = [baked(window.reach) - window.stride for window in axes]
    smaller = [max(total, 0) // 2 for total in spare]
    larger = [max(total, 0) - half for total, half in zip(spare, smaller)]
    pads = (*smaller, *larger) if op.attr("auto_pad") == "SAME_UPPER" else (*larger, *smaller)
    extra = tuple([max(-total, 0) for total in spare])
    edit = partial(Builder.set, output_shape=None, auto_pad=None, pads=pads, output_padding=extra)
    solver.edit_if(op.node, sizes, lambda build: edit(build, op.node))
    return op.input(0).with_shape(op.input(0).dims[0], op.outputs[0].dims[1], *spread)


@handles("Pad")
def pad(solver: SizeSolver, op: Op) -> Info | None:
    x, pads = op.input(0), op.sizes("pads")
    axes, dims = op.axes(x.rank, range(x.rank)), list(x.dims)
    if None in pads or not pads or all(isinstance(dim, int) for dim in dims):
        return None
    rows = list(zip(axes, op.dims("pads"), op.dims("pads")[len(axes) :]))
    # Nobody pads by nothing, so an idle Pad fills up at other sizes. So may one that fills another axis up.
    fills = all(
        before == 0 and (after == 0 or not isinstance(dims[axis], int)) for axis, before, after in rows
    )
    for index, (axis, before, after) in enumerate(rows):
        size, sites = dims[axis], (Site(op.node, "pads", index), Site(op.node, "pads", index + len(axes)))
        dims[axis] = size + before + after
        is_literal = isinstance(before, int) and isinstance(after, int) and not isinstance(size, int)
        is_table = solver.equations.is_open(size) and op.node.input(0) not in solver.roles.data
        if is_literal and not is_table and (before or after or fills or any(map(solver.differs, sites))):
            dims[axis] = _Padding(solver, sites, size, before, after).padded(axis, any(pads))  # type: ignore[arg-type]
    return x.with_shape(*dims)


class _Padding:
    """Decides the two amounts that one axis is padded by."""

    def __init__(
        self, solver: SizeSolver, sites: tuple[Site, Site], size: Dim, before: int, after: int
    ) -> None:
        self._solver, self._sites, self._node = solver, sites, sites[0].node
        self._size, self._before, self._after = size, before, after
        self._keep = _Amounts("keep", "keeps the padding", before, after)
        self._differs = any(map(solver.differs, sites))
        self._is_decided = False

    def padded(self, axis: int, pads_any: bool) -> Dim:
        """Returns the size of the padded axis."""
        solver, size, total = self._solver, self._size, self._before + self._after
        window = _window_along(solver, self._node.output, axis)
        if window is not None:
            reach = solver.baked_value(window.reach)
            is_own = not window.before + window.after and 0 < total < reach
            if not is_own and (total or window.stride == 1 or (pads_any and reach != window.stride)):
                window = None
        if window is not None and not solver.equations.is_open(size):
            return self._declared(self.for_window(window)) if solver.varies(size) else size + total
        new = solver.equations.unknown(solver.baked_value(size) + total)
        solver.padded[new] = size
        solver.default(Stage.RESIZES, new, partial(self._settle, new, window), after=(size,))
        solver.review(partial(self._review, new))
        return new

    def _declared(self, amounts: _Amounts) -> Dim:
        self._is_decided = True
        for site, dim in zip(self._sites, (amounts.before, amounts.after)):
            self._solver.declare(site, dim)
        return self._size + amounts.before + amounts.after

    def _ask(self, ways: list[_Amounts], named: bool = False, **fields: Any) -> _Amounts:
        """Asks about each side that the ways differ on. With `named`, nothing but one of `ways` will do."""
        solver, chosen = self._solver, ways[0]
        unclear = f"pads by {self._before} and {self._after}, which may be fixed or follow the size"
        sides = [[way.before for way in ways], [way.after for way in ways]]
        asked = [
            len({*map(solver.resolve, dims)}) > 1 or solver.differs(site)
            for dims, site in zip(sides, self._sites)
        ]
        asked[1] |= not asked[0]
        for name, dims, site in compress(zip(("before", "after"), sides, self._sites), asked):
            options = [Candidate(way.rule, way.what, dim) for way, dim in zip(ways, dims)]
            taken = solver.ask(site, "pad", unclear, options, self._size, any_formula=not named, **fields)
            amount: dict[str, Any] = {name: taken.formula}
            chosen = chosen._replace(rule=taken.rule, **amount)
        return chosen

    def _filling(self, rule: str, what: str, total: Dim) -> list[_Amounts]:
        """Returns the ways to add `total` that give the baked amounts: after, around or before."""
        ways = [
            _Amounts(rule, what, 0, total),
            _Amounts(f"{rule} around", f"{what}, on both sides", total // 2, total - total // 2),
            _Amounts(f"{rule} before", f"{what}, at the start", total, 0),
        ]
        return [way for way in ways if self._solver.baked_value(way.before) == self._before]

    def _to_multiple(self, of: int) -> list[_Amounts]:
        total = -self._size % of
        if self._solver.baked_value(total) != self._before + self._after:
            return []
        return self._filling("multiple", f"pads to a multiple of {of}", total)

    def for_window(self, window: Window, named: bool = False) -> _Amounts:
        """Decides padding that a sliding window reads."""
        solver, size, total = self._solver, self._size, self._before + self._after
        same = _same(solver, size, window, self._before, self._after)
        fills = not total or (not self._before and solver.baked_value(window.reach) == window.stride)
        if fills and not named and (ways := self._to_multiple(window.stride)):
            return self._ask([*ways[:1], self._keep], idiom=True)
        is_even = self._before == self._after
        if window.stride == 1 or (is_even and not (same and (named or self._differs))):
            return self._ask([self._keep], idiom=True) if self._differs else self._keep
        agree = _baked_remainder(solver, size, window.stride)
        if same is None:
            return self._ask([self._keep], named, agree=agree)
        # Keras pads evenly by hand too, as before the first convolution of a ResNet.
        is_idiom = (
            not (is_even and total) if solver.is_from("tf2onnx") else not is_even and _computes_pads(solver)
        )
        is_likely = is_idiom or _is_ported(solver) or (solver.windows.pads_maps and window.stride == 2)
        ways = [same, self._keep] if is_likely else [self._keep, same]
        chosen = self._ask(ways, named, idiom=is_idiom, agree=agree)
        # Within the bound both give the same, and runtimes fuse a constant Pad into its convolution.
        return self._keep if solver.decisions.made[-1].grade == "bounded" else chosen

    def _settle(self, new: Dim, window: Window | None) -> None:
        solver = self._solver
        # A model may pad its input to whole windows, though each of its blocks pads again.
        repadded = next((other for other, size in solver.padded.items() if size == new), new)
        if not solver.varies(self._size):
            amounts = self._keep
        elif window is not None:
            amounts = self.for_window(window)
        elif (length := whole_windows(solver, self._size, repadded)) and (ways := self._to_multiple(length)):
            amounts = self._ask([*ways[:1], self._keep], idiom=True)
        else:
            amounts = self._for_nothing(solver.baked_value(new))
        solver.equations.equate(new, self._declared(amounts))

    def _for_nothing(self, new_size: int) -> _Amounts:
        """Decides padding that neither a window nor the shapes account for."""
        solver, size, before, after = self._solver, self._size, self._before, self._after
        for earlier in solver.lookalikes.get(new_size, []) if after and not before else []:
            gap = solver.resolve(earlier - size)
            if solver.varies(gap) and _is_remainder(solver, gap):
                return self._ask(
                    [_Amounts("restore", f"pads back to `{earlier}`", 0, gap), self._keep], idiom=True
                )
        ways = [self._keep]
        if before == after:
            options = [*shares(solver, self._node, before, size), *solver.lookalikes.get(before, [])]
            ways += [_Amounts(f"share {i}", f"pads by `{dim}`", dim, dim) for i, dim in enumerate(options)]
        if before + after:
            ways += self._to_multiple(_BLOCK)
        if (before, after) not in ((1, 0), (after, after)):
            ways += self._filling("fill", f"pads to {new_size}", new_size - size)
        is_doubted = len(ways) > 1 or (before != after and (before, after) != (1, 0))
        return self._ask(ways, idiom=not is_doubted) if is_doubted or self._differs else self._keep

    def _review(self, new: Dim) -> None:
        solver, total = self._solver, self._solver.resolve(new - self._size)
        if not solver.varies(total):
            return
        if not self._is_decided:  # the shapes force the total
            ways = self._filling("fill", f"pads to `{solver.resolve(new)}`", total)[:2]
            if not ways:
                raise solver.decisions.refusal(
                    self._node, f"must pad by `{total}`, but on which side is unclear", total
                )
            solver.decisions.guard(self._node, at_most(0, total))
            is_sure = len(ways) == 1 or solver.facts.upper(total) <= 1
            self._declared(self._ask(ways[: 1 if is_sure else 2], idiom=is_sure, agree=[at_most(total, 1)]))
        elif not self._before + self._after and not solver.policy.exports and self._is_returned(new):
            solver.decisions.guard(self._node, equal(total, 0))
            solver.decisions.note(
                "bounded", self._node, "pads, and the file may have lost a crop of the output", total
            )

    def _is_returned(self, new: Dim) -> bool:
        solver = self._solver
        sizes = [
            solver.resolve(dim) for value in solver.baked.model.graph.outputs for dim in solver.shape(value)
        ]
        return any(
            solver.resolve(new * (solver.baked_value(dim) // solver.baked_value(new))) == dim != 0
            for dim in sizes
        )


def _is_remainder(solver: SizeSolver, gap: Dim) -> bool:
    """Returns whether `gap` stays small, and comes down to 0, as the lengths grow."""
    baked = solver.equations.baked_values
    values = {
        evaluate(gap, {**baked, **{name: baked[name] + 7 * i for name in solver.lengths}}) for i in range(128)
    }
    return min(values) == 0 and max(values) < _BLOCK


def _window_along(solver: SizeSolver, value: Value, axis: int) -> Window | None:
    """Returns the window that next slides along `axis` of `value`, if all its readers agree."""
    found = {_window_of(solver, user, axis) for user in value.uses if not has_trait(user, "reads_shape")}
    return found.pop() if len(found) == 1 else None


def _window_of(solver: SizeSolver, node: Node, axis: int) -> Window | None:
    if not node.outputs:
        return None
    op, old, new = solver.baked.call(node), node.input(0).info.shape or (), node.output.info.shape or ()
    if node.op == "Transpose" and "perm" in node.attrs:
        return _window_along(solver, node.output, node.attrs["perm"].index(axis))
    if has_trait(node, "regroups"):
        kept = [
            i for i, size in enumerate(new) if (product(new[:i]), size) == (product(old[:axis]), old[axis])
        ]
        return _window_along(solver, node.output, kept[0]) if kept else None
    if node.op == "Slice" and old:
        taken = cuts(op, op.input(0))
        if axis not in taken:
            return _window_along(solver, node.output, axis)
        step = getattr(taken[axis], "step", 1)
        return Window(step, step, 1, 0, 0, False) if step > 1 else None
    if node.op not in CONVOLUTIONS and not (has_trait(node, "pools") and op.has("kernel_shape")):
        return None
    axes, index = windows(op), axis - (1 if is_channels_last(op) else 2)
    return axes[index] if 0 <= index < len(axes) else None
